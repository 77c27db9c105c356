"""How fast the console's pages answer with many calls stored: python -m bench.console"""

import argparse
import os
import random
import statistics
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from sqlalchemy import select

from gateway.hap.windows import DAY
from gateway.identity.agents import agent_named
from gateway.store.calls import records
from gateway.store.calls.call import State
from gateway.store.database import new_id
from gateway.store.tables.calls import calls
from tests.stack import Stack
from tests.web.console.browsers import Person, chromium, signed_in
from tests.web.console.scenes import REFUND, RULES, busy_desk, proposed, reply

TARGET_MILLISECONDS = 200
AGENTS, WAITING = 20, 50


def fill(stack: Stack, count: int, days: float) -> str:
    """Copies of real settled calls, spread over agents and days. Gives a member's name."""
    inbox = {message["case_id"]: message for message in stack.export()["inbox"]}
    agents = [stack.agent(scope=None, rules=RULES) for _ in range(AGENTS)]
    for number in range(WAITING):
        proposed(reply(agents[0], inbox["refund"], f"{REFUND} {number}"))
    agents[0].call("my_mandates")
    chance = random.Random(1)
    with stack.database.view() as tx:
        rows = tx.execute(
            select(calls).where(calls.c.open.is_(None), calls.c.tool != "load_simulation")
        )
        real = [records.from_row(tx.vault, row) for row in rows]
        holders = [(agent_named(tx, agent.name).id, agent.mandate_id) for agent in agents]
        start = tx.now - days * DAY
    weights = [1 if call.state is not State.EXECUTED else 6 for call in real]
    for first in range(0, count, 2000):
        with stack.database.write() as tx:
            for number in range(first, min(first + 2000, count)):
                (call,), (agent, mandate) = chance.choices(real, weights), chance.choice(holders)
                at = start + days * DAY * number / count
                copy = replace(call, id=new_id(), at=at, settled_at=at, agent_id=agent)
                answers, proposed_at = call.answers and new_id(), call.proposed_at and at
                if call.ticket_id and call.request.arguments and number % 3 == 0:  # It had waited.
                    copy, proposed_at = replace(copy, decision="review", settled_at=at + 3600), at
                records.add(
                    tx, replace(copy, mandate_id=mandate, answers=answers, proposed_at=proposed_at)
                )
    return agents[0].owner


def milliseconds(person: Person, path: str, times: int) -> list[float]:
    taken = []
    for _ in range(times):
        began = time.perf_counter()
        status = person.get(path).status_code
        taken.append((time.perf_counter() - began) * 1000)
        assert status == 200, (path, status)
    return taken


def processor_milliseconds(pid: int) -> float:
    """What a process has used, which other work on the machine changes little. Linux only."""
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) * 1000 / os.sysconf("SC_CLK_TCK")


def measure(stack: Stack, paths: dict[str, str], member_name: str, times: int) -> float:
    admin, member = Person(stack, "admin"), Person(stack, member_name)
    with stack.database.view() as tx:
        in_order = select(calls.c.id, calls.c.agent_id).order_by(calls.c.seq)
        early = tx.execute(in_order.offset(1000).limit(1)).one()
    mandate = next(m for m in stack.json("mandate", "list") if m["owner"] == member_name)
    a_week_ago = datetime.now(UTC).date() - timedelta(7)
    pages = [
        *((name, admin, path) for name, path in paths.items() if name != "refusal"),
        ("activity, one agent", admin, f"/activity?agent={early.agent_id}"),
        ("activity, a tool never called", admin, "/activity?tool=clear_simulation"),
        ("activity, an outcome that none has", admin, "/activity?outcome=repeated"),
        ("activity, far back", admin, f"/activity?before={early.id}"),
        ("activity, one day", admin, f"/activity?from={a_week_ago}&to={a_week_ago}"),
        (
            "activity, a subject that none has",
            admin,
            str(admin.submit("/activity", subject="zebra").url),
        ),
        ("member's mandate", member, f"/mandates/{mandate['mandate_id']}"),
        ("member's never-sent", member, "/never-sent"),
        ("member's activity", member, "/activity"),
        (f"member's approvals, {WAITING} waiting", member, "/approvals"),
        (
            "member's mandate-review, with replay",
            member,
            f"/mandates/{mandate['mandate_id']}/renew",
        ),
        ("the script's poll", member, "/waiting"),
    ]
    print(f"{'page':40}{'first':>8}{'median':>8}{'slowest':>8}{'CPU':>8}  (ms)")
    medians = []
    for name, person, path in pages:
        (first,), before = milliseconds(person, path, 1), processor_milliseconds(stack.gateway.pid)
        later = milliseconds(person, path, times)
        used = (processor_milliseconds(stack.gateway.pid) - before) / times
        medians.append(statistics.median(later))
        print(f"{name:40}{first:8.0f}{medians[-1]:8.0f}{max(later):8.0f}{used:8.0f}", flush=True)
    return max(medians)


def photograph(stack: Stack, paths: dict[str, str], folder: Path) -> None:
    with chromium() as browser:
        page = signed_in(browser, stack, "admin")
        for name, path in paths.items():
            page.goto(path)
            for width, height in ((1440, 950), (375, 760)):
                page.set_viewport_size({"width": width, "height": height})
                for scheme in ("light", "dark"):
                    page.emulate_media(color_scheme=scheme)
                    page.screenshot(path=folder / f"{name}-{width}-{scheme}.png", full_page=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--days", type=float, default=13, help="up to 13, the chart counts all")
    parser.add_argument("--times", type=int, default=15)
    parser.add_argument("--database-url", default="", help="an empty Postgres database")
    parser.add_argument("--screenshots", type=Path, help="only save pictures of the pages here")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Stack(Path(folder), options.database_url)) as stack,
    ):
        paths = busy_desk(stack.start()).paths
        if options.screenshots:
            return photograph(stack, paths, options.screenshots)
        slowest = measure(stack, paths, fill(stack, options.calls, options.days), options.times)
    print(f"The slowest page's median is {slowest:.0f} ms; the target is {TARGET_MILLISECONDS}.")
    raise SystemExit(slowest >= TARGET_MILLISECONDS)


if __name__ == "__main__":
    main()
