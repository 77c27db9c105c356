"""Running a replay over a period, and its report."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice

from gateway.gate.served import Watch
from gateway.gate.toolbox import LiveTools
from gateway.hap.windows import DAY
from gateway.identity.users import User
from gateway.mandates.drafts import Draft
from gateway.replay.details import NOTE, PastReads
from gateway.replay.ledgers import EarlierAnswers, Ledger
from gateway.replay.look_ups import LateLookUps
from gateway.replay.mandates import ReplayMandates, replay_mandates
from gateway.replay.replayer import ChangedCall, Replayer
from gateway.store.calls.timeline import PAGE, StateChange, latest_calls, moments
from gateway.store.database import Database


@dataclass
class Report:
    since: float
    """When the period starts. With `max_calls`, that may be later than was asked for."""
    notes: tuple[str, ...]
    """What the reader should know about how the draft was applied."""
    calls: int = 0
    changed: list[ChangedCall] = field(default_factory=list)
    unjudged: list[ChangedCall] = field(default_factory=list)

    def keep(self, finding: ChangedCall) -> None:
        (self.changed if finding.would else self.unjudged).append(finding)


async def replay(
    database: Database,
    tools: LiveTools,
    draft: Draft,
    owner: User | None = None,
    *,
    since: float | None = None,
    max_calls: int | None = None,
    max_look_ups: int | None = None,
    on_finding: Callable[[ChangedCall], None] | None = None,
    on_progress: Callable[[int, int], None] | None = None,
    details_seconds: float = 30 * DAY,
) -> Report:
    """Judge the calls of the draft's agents again, from `since` (by default 30 days ago).

    `max_calls` takes only the latest. With `on_finding` the report's lists stay empty, so that
    memory does not grow with them. Both callbacks run in another thread.
    """
    toolbox, stopped = tools.current, threading.Event()
    look_ups = LateLookUps(tools.connectors, max_look_ups)

    def run() -> Report:
        with database.view() as tx:
            end, start = tx.now, tx.now - 30 * DAY if since is None else since
            mandates = replay_mandates(tx, draft, owner, int(start))
        total, first = latest_calls(database, list(mandates.agents), start, end, max_calls)
        notes = mandates.notes + (NOTE,) * (draft.file.rules.other_customers != "allow")
        report = Report(first if first and total == max_calls else start, notes)
        if first is not None:
            for finding in walk(mandates, report, total, first, end):
                (on_finding or report.keep)(finding)
        return report

    def walk(
        mandates: ReplayMandates, report: Report, total: int, first: float, end: float
    ) -> Iterator[ChangedCall]:
        # Counts are stored by the second, so the walk starts on one.
        start = int(first)
        periods = (*mandates.past, *mandates.drafted)
        theirs = [t.mandate for t in periods if mandates.agents.keys() & t.mandate.parties.agents]
        history = moments(database, start, end)
        watch = Watch(draft.file.rules.relays, draft.file.rules.also_allowed)
        with (
            closing(Ledger(database, start, theirs)) as past,
            closing(Ledger(database, start, theirs)) as drafted,
            closing(EarlierAnswers(database, start, [past, drafted])) as earlier,
            closing(
                PastReads(database.vault, toolbox.tools, look_ups, watch, details_seconds)
            ) as reads,
        ):
            is_watched = any(m.terms.file.rules.other_customers != "allow" for m in theirs)
            ledgers = past, drafted, earlier, reads if is_watched else None
            replayer = Replayer(mandates, toolbox, database.vault, look_ups, *ledgers)
            while page := list(islice(history, PAGE)):
                if replayer.minds_answers:
                    earlier.recall(m.call.answers for m in page if m.call.answers)
                for moment in page:
                    if stopped.is_set():
                        return
                    if isinstance(moment, StateChange):
                        finding = replayer.change_state(moment)
                    else:
                        judged = moment.at >= first and moment.call.agent_id in mandates.agents
                        report.calls += judged
                        finding = replayer.arrive(moment, judged=judged)
                    if finding:
                        yield finding
                if on_progress:
                    on_progress(report.calls, total)

    try:
        return await asyncio.to_thread(run)
    finally:
        stopped.set()
