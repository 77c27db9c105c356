"""Prints Markdown tables. Needs wrk and nginx; for Postgres, PgBouncer and TEST_POSTGRES_URL."""

import argparse
import os
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from bench.throughput.chart import bars
from bench.throughput.customers import AGENTS_OF_A_TEAM, SEARCHES, TEAMS, company, search_times
from bench.throughput.details import measure
from bench.throughput.history import COLLEAGUE, customer, fill
from bench.throughput.neighbours import DOINGS, harm_of
from bench.throughput.targets import KINDS, Target, Targets
from tests.detours import pgbouncer, relay

PARTS = (
    "proxies",
    "distance",
    "simulator",
    "history",
    "customers",
    "details",
    "memory",
    "neighbours",
)
TITLES = {
    "send": "Sends, with no rules",
    "reply": "Replies, under the README's rules",
    "read": "Reads",
}
AGENTS = 1000
CPU = "CPU µs: its own + Postgres"
Runs = dict[tuple[str, str, int], list[dict[str, float]]]

parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; default: all")
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--seconds", type=int, default=2, help="of each run")
parser.add_argument("--tickets", type=int, default=1_000_000, help="for history and customers")
parser.add_argument("--messages", type=int, default=100_000, help="for details")
parser.add_argument("--calls", type=int, default=200_000, help="for memory")
parser.add_argument("--delay", type=float, default=5, help="in ms, for distance")
parser.add_argument("--neighbour", type=int, help="for neighbours: only that one")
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
        for kind in {kind for kind, _ in loads}:
            target.load(kind, 32, 3)  # to warm up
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


def ratio(runs: list[dict[str, float]], others: list[dict[str, float]], figure: str) -> float:
    """The median of the rounds' own ratios, since the machine's speed drifts."""
    return median(a[figure] / b[figure] for a, b in zip(runs, others, strict=True))


def rate(runs: list[dict[str, float]]) -> str:
    rates = sorted(run["rate"] for run in runs)
    return f"{median(rates):,.0f} ({rates[0]:,.0f} to {rates[-1]:,.0f})"


def cpu(runs: list[dict[str, float]]) -> str:
    return f"{middle(runs, 'cpu'):,.0f} + {middle(runs, 'database_cpu'):,.0f}"


def compare(targets: Sequence[Target], kinds: Sequence[str], connector: str) -> Runs:
    runs = interleaved(targets, [(kind, n) for kind in kinds for n in (32, 1)])
    for kind in kinds:
        busy = ("Calls/s (range)", "× FastMCP", CPU, "p50, p99 (ms)")
        heading(f"{TITLES[kind]}: {connector}", "Through", *busy, "Alone: p50, p99", "× FastMCP")
        peer_many, peer_one = (runs.get(("FastMCP", kind, n)) for n in (32, 1))
        for target in targets:
            many, one = runs[target.name, kind, 32], runs[target.name, kind, 1]
            row(
                target.name,
                rate(many),
                f"{ratio(many, peer_many, 'rate'):.1f}" if peer_many else "",
                cpu(many),
                *(f"{middle(r, 'p50'):.2f}, {middle(r, 'p99'):.2f}" for r in (many, one)),
                f"{ratio(one, peer_one, 'p50'):.2f}" if peer_one else "",
            )
    return runs


def proxies(made: Targets) -> None:
    shown = [made.fastmcp()]
    shown += (made.gateway(f"gateway, {db}", made.stack(url)) for db, url in DATABASES.items())
    pooled = []
    if url := DATABASES.get("Postgres"):
        pooler = made.enter_context(pgbouncer(url))
        pooled.append(made.gateway("gateway, PgBouncer", made.stack(url), through=pooler))
    runs = compare([made.nginx(), *shown, *pooled], KINDS, "a trivial connector")
    if options.chart:
        groups = {
            f"{TITLES[kind]}: calls a second, at 32 connections": {
                target.name: middle(runs[target.name, kind, 32], "rate") for target in shown
            }
            for kind in KINDS
        }
        options.chart.write_text(bars(groups))


def distance(made: Targets) -> None:
    if not (url := DATABASES.get("Postgres")):
        return
    far, counting = (made.enter_context(relay(url, delay)) for delay in (options.delay, 0))
    away = f"{options.delay:g} ms away"
    places = [("here", 1, None), (away, 1, far), (away, 4, far)]
    targets = [
        made.gateway(f"{place}, {n}", made.stack(url), agents=16, owners=16, workers=n, through=way)
        for place, n, way in places
    ]
    runs = interleaved(targets, [("send", 32), ("send", 1)])
    columns = ("Sends/s (range)", "× the row above", CPU, "Alone: p50 (ms)")
    heading("16 agents of 16 owners", "Postgres, processes", *columns)
    above = None
    for target in targets:
        many, one = runs[target.name, "send", 32], runs[target.name, "send", 1]
        change = f"{ratio(many, above, 'rate'):.2f}" if above else ""
        row(target.name, rate(many), change, cpu(many), f"{middle(one, 'p50'):.1f}")
        above = many

    heading("Round trips to Postgres, with those of background work", "Call", "Alone", "At 32")
    target = made.gateway("counted", made.stack(url), through=counting)
    for kind in KINDS:
        target.load(kind, 32, 1)
        trips = []
        for connections in (1, 32):
            before = counting.round_trips
            calls = target.load(kind, connections, options.seconds)["good"]
            trips.append(f"{(counting.round_trips - before) / calls:.1f}")
        row(kind, *trips)


def simulator(made: Targets) -> None:
    stacks = {db: made.stack(url, simulator=True) for db, url in DATABASES.items()}
    targets = [made.gateway(f"gateway, {db}", stack) for db, stack in stacks.items()]
    compare(targets, ("send", "read"), "the real simulator")


def history(made: Targets) -> None:
    title = f"Sends a second, with {options.tickets:,} tickets stored and {AGENTS:,} agents calling"
    columns = ("None stored, one agent", "With the history", "Ratio", "Agents' first calls")
    heading(title, "Database", *columns, "Most MB")
    for db, url in DATABASES.items():
        empty = made.gateway("empty", made.stack(url))
        full = made.gateway("full", stack := made.stack(url), agents=AGENTS)
        full.load("send", 1, 1)
        stack.gateway.stop()
        fill(stack, options.tickets, options.tickets // 10)
        full.pid = stack.start_gateway(fresh=True).pid
        first, seconds = full.load("send", 32, 2), 4
        while full.load("send", 32, seconds)["good"] < AGENTS:  # until every agent has called
            seconds *= 2
        runs = interleaved([empty, full], [("send", 32)])
        none, many = runs["empty", "send", 32], runs["full", "send", 32]
        kept, most = f"{ratio(many, none, 'rate'):.2f}", f"{full.megabytes('VmHWM'):.0f}"
        row(db, rate(none), rate(many), kept, f"{first['rate']:,.0f}", most)


def customers(made: Targets) -> None:
    agents, searches = TEAMS * AGENTS_OF_A_TEAM, []
    size = f"{TEAMS} teams, {agents} agents and {options.tickets:,} calls"
    columns = ("One agent, none stored", "The teams, none stored", "The teams, with the calls")
    title = f"Sends a second, each to another address, with {size}"
    heading(title, "Database", *columns, "× the first", "× the second", f"{CPU}, of each")
    for db, url in DATABASES.items():
        targets = [made.gateway("alone", made.stack(url)), company("empty", made.stack(url))]
        targets.append(full := company("full", stack := made.stack(url)))
        stack.gateway.stop()
        fill(stack, options.tickets, options.tickets // 10, by_their_agents=True)
        full.pid = stack.start_gateway(fresh=True).pid
        # The first agent, which is the first lead's, wrote to these.
        theirs = [customer(n) for n in range(0, options.tickets, agents)[:SEARCHES]]
        for whom, addresses in (("A customer", theirs), ("A colleague", [COLLEAGUE] * SEARCHES)):
            times = [search_times(stack, user, addresses) for user in ("admin", "lead-0")]
            searches.append((db, whom, *times))
        runs = interleaved(targets, [("scattered", 32)])
        *others, many = (runs[target.name, "scattered", 32] for target in targets)
        ratios = (f"{ratio(many, other, 'rate'):.2f}" for other in others)
        row(db, *map(rate, (*others, many)), *ratios, "; ".join(map(cpu, (*others, many))))
        for target in targets:
            assert target.stack
            target.stack.gateway.stop()
    title = (
        "A search by address in Activity: p50 and worst (ms). The colleague got every tenth mail"
    )
    heading(title, "Database", "The address", "An admin", "A team's lead")
    for cells in searches:
        row(*cells)


def details(made: Targets) -> None:
    title = f"One call at a time to the simulator, with {options.messages:,} messages read (ms)"
    columns = ("Rows stored", "Rule off: p50, p99", "Rule on: p50, p99", "Added")
    heading(title, "Database", "Call", *columns)
    for db, url in DATABASES.items():
        for cells in measure(stack := made.stack(url, simulator=True), options.messages):
            row(db, *cells)
        stack.gateway.stop()


def memory(made: Targets) -> None:
    marks = [options.calls * quarter // 4 for quarter in (1, 2, 3, 4)]
    title = "Resident MB after so many calls, of each kind in turn"
    heading(title, "Database", *(f"{mark:,}" for mark in marks), "Most")
    for db, url in DATABASES.items():
        target, done, sizes = made.gateway(db, made.stack(url)), 0.0, []
        for mark in marks:
            while done < mark:
                done += sum(target.load(kind, 32, 4)["good"] for kind in KINDS)
            sizes.append(f"{target.megabytes():.0f}")
        row(db, *sizes, f"{target.megabytes('VmHWM'):.0f}")


def neighbours(made: Targets) -> None:
    columns = ("Its calls", "p50 alone, beside it (ms)", "×", "Worst (ms)", "Most MB", "Stored MB")
    for db, url in DATABASES.items():
        heading(f"An ordinary send on {db}, beside a bad neighbour", "The neighbour", *columns, "")
        for number, (name, doing) in enumerate(DOINGS.items(), 1):
            if options.neighbour in (None, number):
                harm = harm_of(doing, made.stack(url, simulator=True), 6 * options.seconds)
                times = f"{harm.alone:.1f}, {harm.beside:.1f}", f"{harm.beside / harm.alone:.1f}"
                sizes = (f"{each:,.0f}" for each in (harm.worst, harm.megabytes, harm.stored))
                verdict = "met" if harm.is_within_the_targets else "MISSED"
                row(f"{number}. {name}", f"{harm.answered:,}", *times, *sizes, verdict)


for part in (proxies, distance, simulator, history, customers, details, memory, neighbours):
    if part.__name__ in (options.parts or PARTS):
        with tempfile.TemporaryDirectory() as folder, Targets(Path(folder)) as started:
            part(started)
