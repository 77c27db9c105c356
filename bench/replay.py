"""Time and memory of `hap-gateway replay`: python -m bench.replay [--calls N] [--database-url URL]

The history is written by the gate's own steps over 29 days: a fifth reads, the rest replies of
1 kB, of which some are retried and some refused. It is replayed at a tenth and at its full size.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gateway.store.calls.call import AnsweredMessage
from tests.replay.past import Past
from tests.stack import mandate_file

SPAN = 29 * 86_400
BATCH = 20
RULES = {"reply_only": True, "second_reply": "refuse", "ask_if": ["refund", "credit note"]}
LIMITS = {"send_daily_max": 1_000_000, "read_daily_max": 1_000_000}
SIGNED = mandate_file(["helpdesk"], LIMITS, rules=RULES, ttl="60d")
DRAFTS = {
    "unchanged": SIGNED,
    "a lower limit": SIGNED | {"bounds": SIGNED["bounds"] | {"send_daily_max": 1000}},
    "new scope, rule": SIGNED
    | {
        "scope": {"allowed_domains": "example.com, example.org"},
        "rules": RULES | {"ask_if": ["refund", "lawyer"]},
    },
}
# A child's ru_maxrss starts at its parent's, so the child reports its own peak.
MEASURED = """
import atexit, re, sys, time
def report():
    peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
    print(time.process_time(), peak, file=sys.stderr)
atexit.register(report)
from gateway.cli import main
main()
"""


def write_history(past: Past, numbers: range, total: int) -> None:
    dice = random.Random(numbers.start)
    for first in numbers[::BATCH]:
        past.now += SPAN * BATCH / total
        batch: list[tuple[str, str, dict[str, object]]] = []
        sender = f"customer{first}@example.com"
        for number in range(first, first + BATCH):
            kind = dice.random()
            if kind < 0.2 or not batch:
                batch.append(("helpdesk", "get_message", {"id": f"m{number}"}))
            elif kind < 0.25:
                batch.append(batch[-1])
            else:
                mail = {
                    "to": [sender if kind > 0.3 else "someone@stranger.example"],
                    "subject": f"Re: Order {number}",
                    "body": f"Order {number}\n" + "Your parcel left our warehouse today.\n" * 26,
                    "in_reply_to": f"m{number}",
                }
                batch.append(("helpdesk", "send_message", mail))
        past.calls(*batch, facts=AnsweredMessage(sender, past.now))


def measure(folder: Path, database_url: str, name: str) -> None:
    draft, output = folder / "draft.json", folder / "report.json"
    draft.write_text(json.dumps(DRAFTS[name]))
    environment = os.environ | {"HAP_DATA_DIR": str(folder), "DATABASE_URL": database_url}
    began = time.perf_counter()
    with output.open("w") as file:
        argv = [sys.executable, "-c", MEASURED, "replay", str(draft), "--json"]
        ran = subprocess.run(argv, env=environment, stdout=file, stderr=subprocess.PIPE, check=True)
    taken, report = time.perf_counter() - began, json.loads(output.read_bytes())
    cpu, peak = map(float, ran.stderr.split()[-2:])
    print(
        f"{report['calls']:>8,} calls, {name:15} {taken:5.1f} s ({cpu:.1f} s of CPU), "
        f"{peak / 1024:.0f} MB, {len(report['changed']):,} changed, "
        f"{len(report['unjudged']):,} not judged",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--database-url", default="", help="An empty Postgres database.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, total = Path(name), options.calls
        past = Past(folder, time.time() - SPAN - 600, database_url=options.database_url)
        past.give(SIGNED)
        for numbers in (range(total // 10), range(total // 10, total)):
            write_history(past, numbers, total)
            for draft in DRAFTS:
                measure(folder, options.database_url, draft)
        past.database.close()


if __name__ == "__main__":
    main()
