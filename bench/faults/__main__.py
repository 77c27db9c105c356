import argparse
import asyncio
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from bench.faults.checker import Evidence, violations
from bench.faults.run import Figures, Plan, run

_MAIL_SERVERS = "tests/email_connector/live/servers.py"


def _listed(counts: Counter[str]) -> str:
    return f"{counts.total():,} ({', '.join(f'{k} {n:,}' for k, n in counts.most_common())})"


async def _until_terminated(plan: Plan, folder: Path) -> Figures:
    """SIGTERM ends the run in order, or Postgres would stay behind."""
    task = asyncio.create_task(run(plan, folder))
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    return await task


def _against_release(commit: str, arguments: list[str]) -> int:
    """This run and its checker, in a tree that is otherwise the release's."""
    checkout = Path(__file__).parents[2]
    with tempfile.TemporaryDirectory(prefix="release-") as tree:
        Path(tree).chmod(0o755)
        archive = subprocess.run(["git", "archive", commit], cwd=checkout, stdout=subprocess.PIPE)
        if archive.returncode:
            return 2
        subprocess.run(["tar", "-x", "-C", tree], input=archive.stdout, check=True)
        shutil.copytree(checkout / "bench/faults", f"{tree}/bench/faults", dirs_exist_ok=True)
        shutil.copy(checkout / _MAIL_SERVERS, f"{tree}/{_MAIL_SERVERS}")
        return subprocess.run(
            [sys.executable, "-m", "bench.faults", *arguments], cwd=tree
        ).returncode


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.faults")
    for name, default in Plan._field_defaults.items():
        kind = Plan.__annotations__[name]
        parser.add_argument(f"--{name}", type=kind, default=default, help=f"default {default}")
    parser.add_argument("--keep", action="store_true", help="keep the evidence of a clean run too")
    parser.add_argument("--release", metavar="COMMIT", help="run that commit's programs instead")
    options = vars(parser.parse_args())
    keep, release, plan = options.pop("keep"), options.pop("release"), Plan(**options)
    if release:
        same = [f"--{name}={value}" for name, value in options.items()]
        return _against_release(release, same + ["--keep"] * keep)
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
    acts = Counter(
        line.get("verdict", line["kind"]) for line in evidence.told if "mail" not in line
    )
    print(f"people: {_listed(acts)}")
    print(f"tickets: {len(evidence.tickets):,}")
    print(f"mails: {_listed(Counter(mail['connector'] for mail in evidence.sent))}")
    print(f"tracebacks in the processes' logs: {figures.tracebacks}")
    found = violations(evidence)
    for rule, broken in found.items():
        print(f"{f'{len(broken)} VIOLATIONS' if broken else 'holds'}: {rule}")
        for violation in broken[:: len(broken) // 10 + 1]:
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
