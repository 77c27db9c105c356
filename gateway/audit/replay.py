"""Replay: what a draft mandate would have made of the recorded calls. It changes nothing."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice

from gateway.audit.replay_cast import Cast, cast_of
from gateway.audit.replay_facts import LateFacts
from gateway.audit.replay_history import PAGE, Turn, latest_calls, moments
from gateway.audit.replay_walk import Finding, Walk
from gateway.audit.replay_worlds import EarlierAnswers, World
from gateway.gate.gate import Gate
from gateway.hap.windows import DAY
from gateway.identity.users import User
from gateway.mandates.drafts import Draft

__all__ = ["Finding", "Report", "replay"]


@dataclass
class Report:
    since: float
    """When the period starts. With `max_calls`, that may be later than was asked for."""
    notes: tuple[str, ...]
    """What the reader should know about how the draft was applied."""
    calls: int = 0
    changed: list[Finding] = field(default_factory=list)
    unjudged: list[Finding] = field(default_factory=list)

    def keep(self, finding: Finding) -> None:
        (self.changed if finding.would else self.unjudged).append(finding)


async def replay(
    gate: Gate,
    draft: Draft,
    owner: User | None = None,
    *,
    since: float | None = None,
    max_calls: int | None = None,
    max_look_ups: int | None = None,
    on_finding: Callable[[Finding], None] | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> Report:
    """Judge the calls of the draft's agents again, from `since` (by default 30 days ago).

    `max_calls` takes only the latest. With `on_finding` the report's lists stay empty, so that
    memory does not grow with them. Both callbacks run in another thread.
    """
    database, toolbox = gate.database, gate.toolbox
    facts, stopped = LateFacts(gate.connectors, max_look_ups), threading.Event()

    def run() -> Report:
        with database.view() as tx:
            end, start = tx.now, tx.now - 30 * DAY if since is None else since
            cast = cast_of(tx, draft, owner, int(start))
        total, first = latest_calls(database, list(cast.agents), start, end, max_calls)
        report = Report(first if first and total == max_calls else start, cast.notes)
        if first is not None:
            for finding in walk(cast, report, total, first, end):
                (on_finding or report.keep)(finding)
        return report

    def walk(cast: Cast, report: Report, total: int, first: float, end: float) -> Iterator[Finding]:
        # Counts are stored by the second, so the walk starts on one.
        start = int(first)
        tenures = (*cast.past, *cast.drafted)
        theirs = [t.mandate for t in tenures if cast.agents.keys() & t.mandate.parties.agents]
        history = moments(database, start, end)
        with (
            closing(World(database, start, theirs)) as past,
            closing(World(database, start, theirs)) as drafted,
            closing(EarlierAnswers(database, start, [past, drafted])) as earlier,
        ):
            walker = Walk(cast, toolbox, database.vault, facts, past, drafted, earlier)
            while page := list(islice(history, PAGE)):
                if walker.minds_answers:
                    earlier.recall(m.call.answers for m in page if m.call.answers)
                for moment in page:
                    if stopped.is_set():
                        return
                    if isinstance(moment, Turn):
                        finding = walker.turn(moment)
                    else:
                        judged = moment.at >= first and moment.call.agent_id in cast.agents
                        report.calls += judged
                        finding = walker.arrive(moment, judged=judged)
                    if finding:
                        yield finding
                if on_progress:
                    on_progress(report.calls, total)

    try:
        return await asyncio.to_thread(run)
    finally:
        stopped.set()
