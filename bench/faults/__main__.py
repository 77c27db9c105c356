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
from bench.faults.recovery import BACK_SECONDS
from bench.faults.run import Figures, Plan, run
from bench.faults.world import FAULTS

_HELPERS = ("email_connector/live/servers", "detours", "machine", "processes", "relay")
_LASTING = "fill the disk,fail Postgres over,silence Postgres,step the clock"
"""The first release does not come back from these."""


def _listed(counts: Counter[str]) -> str:
    return f"{counts.total():,} ({', '.join(f'{k} {n:,}' for k, n in counts.most_common())})"


def _late(figures: Figures) -> list[str]:
    """Prints the longest wait for service after each kind of fault. Gives those that were late."""
    longest: Counter[str] = Counter()
    for recovery in figures.recoveries:
        kind = "several at once" if recovery.faults[1:] else recovery.faults[0]
        longest[kind] = max(longest[kind], recovery.seconds)
    said = ", ".join(f"{fault} {seconds:.1f}" for fault, seconds in longest.most_common())
    print(f"most seconds until service was back: {said}")
    return [
        f"{each.seconds:.0f} s after {', '.join(each.faults)}; the last was {each.last}."
        for each in figures.recoveries
        if each.seconds > BACK_SECONDS
    ]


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
        for helper in _HELPERS:
            shutil.copy(checkout / f"tests/{helper}.py", f"{tree}/tests/{helper}.py")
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
    if plan.database not in ("Postgres", "SQLite"):
        parser.error("--database is Postgres or SQLite")
    if unknown := {fault.strip() for fault in plan.without.split(",")} - {"", *FAULTS}:
        parser.error(f"--without has {', '.join(unknown)}. The faults are: {', '.join(FAULTS)}")
    if release:
        options["without"] += f",{_LASTING}"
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
    found = violations(evidence) | {f"service was back within {BACK_SECONDS} s": _late(figures)}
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
