"""`approvals watch`: each new proposal is put before the person at the terminal."""

import select
import sys
import termios
import time
from collections.abc import Callable
from contextlib import suppress

from sqlalchemy.exc import SQLAlchemyError

from gateway.approvals import decisions
from gateway.approvals.decisions import Decider, may_decide
from gateway.approvals.views import CallView, view, waiting_rounds
from gateway.cli import access
from gateway.cli.showing import approved, shown
from gateway.cli.terminal import described, say
from gateway.errors import Refusal
from gateway.store.calls import records
from gateway.store.database import Database

POLL_SECONDS = 0.25
_QUESTION = "Type yes to approve, no (and a reason) to reject, or just Enter to leave it open:"


class Watch:
    def __init__(self, database: Database, by: Decider) -> None:
        self._database, self._by = database, by
        self._passed: set[tuple[str, float]] = set()

    def run(self) -> None:
        """Until Ctrl-C, or the end of the input."""
        with suppress(KeyboardInterrupt):
            while True:
                seen = self._wait_for_one()
                say(f"\n{'─' * 60}\n{shown(seen)}\n")
                if (answer := self._ask(seen)) is None:
                    break
                try:
                    say(self._act(seen, answer))
                except (Refusal, SQLAlchemyError) as error:
                    say(str(described(error)))
        say()

    def _wait_for_one(self) -> CallView:
        said = ""
        while True:
            try:
                if seen := self._next():
                    return seen
                news = "Waiting for proposals. Ctrl-C ends this."
            except SQLAlchemyError:
                news = "Waiting for the database."
            if news != said:
                say(said := news)
            time.sleep(POLL_SECONDS)

    def _next(self) -> CallView | None:
        with self._database.view() as tx:
            rounds = waiting_rounds(tx)
            self._passed &= set(rounds)
            for each in (each for each in rounds if each not in self._passed):
                call = records.find(tx, each[0])
                self._passed.add(each)
                if call and call.proposed_at == each[1]:
                    seen = view(tx, call)
                    if may_decide(seen, self._by.user):
                        return seen
        return None

    def _ask(self, seen: CallView) -> str | None:
        """The question stays until it is answered: a yes on its way must not reach the next."""
        if sys.stdin.isatty():
            termios.tcflush(sys.stdin, termios.TCIFLUSH)  # typed before this one was shown
        print(_QUESTION, end=" ", flush=True)
        gone = False

        def tell_if_gone() -> None:
            nonlocal gone
            if not gone and (gone := not self._still_waits(seen)):
                print("\nThis one no longer waits for you. Press Enter:", end=" ", flush=True)

        answer = _read_line(tell_if_gone)
        if not sys.stdin.isatty():
            say()
        return answer

    def _still_waits(self, seen: CallView) -> bool:
        with suppress(SQLAlchemyError), self._database.view() as tx:
            return (seen.call.id, seen.call.proposed_at) in waiting_rounds(tx)
        return True

    def _act(self, seen: CallView, answer: str) -> str:
        by, id, version, at = (
            self._by,
            seen.call.id,
            seen.call.request.version,
            seen.call.proposed_at,
        )
        word, _, reason = answer.partition(" ")
        if answer.lower() == "yes":
            # An app of its own each time, since tools may change while this runs.
            return approved(
                access.with_app(
                    lambda app: app.approvals.approve(id, by, version=version, proposed_at=at)
                )
            )
        if word.lower().rstrip(",:.") == "no":
            with self._database.write() as tx:
                decisions.reject(tx, id, by, reason, version, at)
            return "Rejected. Nothing is sent."
        with self._database.view() as tx:
            decisions.undecided(tx, id, by)
        return f"Left open. To edit it: hap-gateway approvals approve {id} --edit --as USER"


def _read_line(meanwhile: Callable[[], None]) -> str | None:
    """None at the end of the input. Unbuffered, since select cannot see into a buffer."""
    line = b""
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as keys:
        while not line.endswith(b"\n"):
            if not select.select([keys], [], [], POLL_SECONDS)[0]:
                meanwhile()
            elif key := keys.read(1):
                line += key
            else:
                break
    return line.decode(errors="replace").strip() if line else None
