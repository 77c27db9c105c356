"""Prints Markdown tables. Needs wrk and nginx, and TEST_POSTGRES_URL for the Postgres rows."""

import argparse
import os
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from bench.throughput.chart import bars
from bench.throughput.history import fill
from bench.throughput.targets import Target, Targets

PARTS = ("proxies", "simulator", "history", "memory")
Runs = dict[tuple[str, str, int], list[dict[str, float]]]

parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; default: all")
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--seconds", type=int, default=3, help="of each run")
parser.add_argument("--tickets", type=int, default=1_000_000, help="for history")
parser.add_argument("--calls", type=int, default=200_000, help="for memory")
parser.add_argument("--chart", type=Path, help="where to write an SVG")
parser.add_argument("--only", choices=["SQLite", "Postgres"])
options = parser.parse_args()

DATABASES: dict[str, str | None] = {"SQLite": None}
if postgres := os.environ.get("TEST_POSTGRES_URL"):
    DATABASES["Postgres"] = postgres
if options.only:
    DATABASES = {options.only: DATABASES[options.only]}


def interleaved(targets: Sequence[Target], loads: Sequence[tuple[str, int]]) -> Runs:
    runs: Runs = defaultdict(list)
    for target in targets:
        target.load("send", 32, 2)  # to warm up
    for _ in range(options.rounds):
        for kind, connections in loads:
            for target in targets:
                run = target.load(kind, connections, options.seconds)
                runs[target.name, kind, connections].append(run)
    return runs


def middle(runs: list[dict[str, float]], figure: str) -> float:
    return median(run[figure] for run in runs)


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def compare(targets: Sequence[Target], title: str) -> Runs:
    runs = interleaved(targets, [(kind, n) for kind in ("send", "read") for n in (32, 1)])
    for kind in ("send", "read"):
        columns = ("Calls/s (range)", "× FastMCP", "p50, p99 at 32 (ms)", "At 1", "MB")
        heading(f"{title}: {kind}s", "Through", *columns)
        peer = runs.get(("FastMCP", kind, 32))
        for target in targets:
            many, one = runs[target.name, kind, 32], runs[target.name, kind, 1]
            rates = sorted(run["rate"] for run in many)
            ratios = [a["rate"] / b["rate"] for a, b in zip(many, peer or (), strict=False)]
            row(
                target.name,
                f"{median(rates):,.0f} ({rates[0]:,.0f} to {rates[-1]:,.0f})",
                f"{median(ratios):.1f}" if peer else "",
                *(f"{middle(r, 'p50'):.2f}, {middle(r, 'p99'):.2f}" for r in (many, one)),
                f"{many[-1]['megabytes']:.0f}",
            )
    return runs


def proxies(made: Targets) -> None:
    gateways = [made.gateway(f"gateway, {db}", made.stack(url)) for db, url in DATABASES.items()]
    shown = [made.fastmcp(), *gateways]
    runs = compare([made.direct, made.nginx(), *shown], "A trivial connector")
    if options.chart:
        groups = {
            f"{kind.capitalize()}s a second, at 32 connections": {
                target.name: middle(runs[target.name, kind, 32], "rate") for target in shown
            }
            for kind in ("send", "read")
        }
        options.chart.write_text(bars(groups))


def simulator(made: Targets) -> None:
    stacks = {db: made.stack(url, simulator=True) for db, url in DATABASES.items()}
    compare([made.gateway(f"gateway, {db}", s) for db, s in stacks.items()], "The real simulator")


def history(made: Targets) -> None:
    title = f"Sends a second, with {options.tickets:,} tickets stored and 1,000 agents calling"
    heading(title, "Database", "None stored, one agent", "With the history", "Ratio", "MB")
    for db, url in DATABASES.items():
        empty = made.gateway("empty", made.stack(url))
        full = made.gateway("full", stack := made.stack(url), agents=1000)
        full.load("send", 1, 1)
        stack.gateway.stop()
        fill(stack, options.tickets, options.tickets // 10)
        full.pid = stack.start_gateway(fresh=True).pid
        full.load("send", 32, 5)  # until every agent has called once
        runs = interleaved([empty, full], [("send", 32)])
        none, many = (middle(runs[name, "send", 32], "rate") for name in ("empty", "full"))
        row(db, f"{none:,.0f}", f"{many:,.0f}", f"{many / none:.2f}", f"{full.megabytes():.0f}")


def memory(made: Targets) -> None:
    marks = [options.calls * quarter // 4 for quarter in (1, 2, 3, 4)]
    heading(
        "Resident MB after so many calls, sends and reads in turn", "Database", *map(str, marks)
    )
    for db, url in DATABASES.items():
        target, done, sizes = made.gateway(db, made.stack(url)), 0.0, []
        for mark in marks:
            while done < mark:
                done += sum(target.load(kind, 32, 10)["good"] for kind in ("send", "read"))
            sizes.append(f"{target.megabytes():.0f}")
        row(db, *sizes)


for part in (proxies, simulator, history, memory):
    if part.__name__ in (options.parts or PARTS):
        with tempfile.TemporaryDirectory() as folder, Targets(Path(folder)) as started:
            part(started)
