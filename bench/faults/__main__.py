import argparse
import asyncio
import shutil
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

from bench.faults.checker import Evidence, violations
from bench.faults.run import Figures, Plan, run


def _listed(counts: Counter[str]) -> str:
    return f"{counts.total():,} ({', '.join(f'{k} {n:,}' for k, n in counts.most_common())})"


async def _until_terminated(plan: Plan, folder: Path) -> Figures:
    """SIGTERM ends the run in order, or Postgres would stay behind."""
    task = asyncio.create_task(run(plan, folder))
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    return await task


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.faults")
    for name, default in Plan._field_defaults.items():
        kind = Plan.__annotations__[name]
        parser.add_argument(f"--{name}", type=kind, default=default, help=f"default {default}")
    parser.add_argument("--keep", action="store_true", help="keep the evidence of a clean run too")
    options = vars(parser.parse_args())
    keep, plan = options.pop("keep"), Plan(**options)
    folder = Path(tempfile.mkdtemp(prefix="faults-"))
    print(f"Seed {plan.seed}; the evidence goes to {folder}", flush=True)
    figures = asyncio.run(_until_terminated(plan, folder))
    evidence = Evidence.read(folder)
    outcomes = Counter(entry["data"]["state"] for entry in evidence.entries("outcome"))
    print(f"{figures.seconds:.0f} s of traffic; all settled {figures.settling_seconds:.0f} s later")
    print(f"calls: {_listed(figures.answers)}")
    print(f"further requests, which met an outage: {_listed(figures.unanswered)}")
    print(f"faults: {_listed(figures.faults)}")
    print(f"messages hit: {_listed(figures.messages_hit)}")
    print(f"outcomes in the log: {_listed(outcomes)}")
    print(f"acknowledged: {_listed(Counter(t['kind'] for t in evidence.told if 'mail' not in t))}")
    print(f"tickets: {len(evidence.tickets):,}; mails: {len(evidence.sent):,}")
    print(f"tracebacks in the processes' logs: {figures.tracebacks}")
    found = violations(evidence)
    for rule, broken in found.items():
        print(f"{f'{len(broken)} VIOLATIONS' if broken else 'holds'}: {rule}")
        for violation in broken[:10]:
            print(f"  {violation}")
    short = figures.answers.total() < plan.calls or figures.faults.total() < plan.faults
    if short:
        print("The time ran out before --calls and --faults were reached. Raise --seconds.")
    failed = short or any(found.values())
    if not (failed or keep):
        shutil.rmtree(folder)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
