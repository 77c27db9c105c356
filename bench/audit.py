"""Time and memory of sealing, exporting and verifying: python -m bench.audit"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gateway.audit.sealing import seal
from tests.audit.books import Books
from tests.processes import clean_environment

AT_ONCE, SECONDS_APART = 10, 100
"""Sends come in bursts, so that the smaller log spans one daily window and the larger many."""
PER_CHECKPOINT = 500

# Its own peak: what the kernel reports to a parent includes the parent's size at the fork.
_MEASURED = """
import atexit, sys, time
from gateway.cli import main
def report():
    peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
    print(peak.split()[1], time.process_time(), file=sys.stderr)
atexit.register(report)
main()
"""


def command(folder: Path, database_url: str, output: Path, *argv: str) -> str:
    environment = clean_environment(HAP_DATA_DIR=folder, DATABASE_URL=database_url)
    began = time.perf_counter()
    with output.open("w") as out:
        program = [sys.executable, "-c", _MEASURED, *argv]
        ran = subprocess.run(program, env=environment, stdout=out, stderr=subprocess.PIPE)
    assert ran.returncode == 0, ran.stderr
    kilobytes, processor = map(float, ran.stderr.split()[-2:])
    taken = time.perf_counter() - began
    return f"{taken:.1f} s ({processor:.1f} s of CPU), {kilobytes / 1024:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.audit")
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--database-url", default="", help="an empty Postgres database")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, made, sealing = Path(name), 0, 0.0
        books = Books(folder, options.database_url).give(bounds={"send_daily_max": 10**6})
        for size in (options.calls // 10, options.calls):
            while made < size:
                for _ in range(PER_CHECKPOINT // AT_ONCE):
                    books.now += SECONDS_APART
                    books.send(AT_ONCE)
                made += PER_CHECKPOINT
                began = time.process_time()
                seal(books.database)
                sealing += time.process_time() - began
            place, file = (folder, options.database_url), folder / "audit.jsonl"
            print(f"{made:,} sends; sealing took {sealing / made * 1e6:.0f} µs of CPU for each")
            print(f"  export  {command(*place, file, 'audit', 'export')}", end="; ")
            print(f"a file of {file.stat().st_size / 1e6:.0f} MB")
            print(f"  verify  {command(*place, folder / 'out', 'audit', 'verify', str(file))}")


if __name__ == "__main__":
    main()
