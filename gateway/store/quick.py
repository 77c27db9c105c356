"""Quick transactions: on the event loop, for work that says beforehand what it needs.

On Postgres one takes two round trips, whatever its size: the locks and every look-up, then the
writes and the commit. Work that does anything else raises `Unforeseen`, and is undone.
"""

from collections.abc import Callable, Collection, Iterator
from operator import itemgetter
from typing import Any, Literal, Protocol, TypeVar

from sqlalchemy import Executable, select
from sqlalchemy.exc import DBAPIError

from gateway.store.database import Transaction
from gateway.store.statements import Need, Question, Rows
from gateway.store.tables.base import state

T = TypeVar("T")
Work = Callable[[Transaction], T]
Mode = Literal["read", "try", "wait"]
"""`read` takes no lock. `try` goes on without the locks that others have, and `wait` waits."""

STATE = select(state.c.epoch, state.c.held)


class QuickWay(Protocol):
    """Runs one quick transaction at a time."""

    async def run(self, needs: Collection[Need], work: Work[T]) -> T:
        """The work's result, once it is committed. It may be run twice."""

    def close(self) -> None: ...


class QuickTransaction(Transaction):
    """It has no connection. It reads only through `look_up`, and writes only through `defer`."""

    answer: Callable[[Question], Rows]

    def look_up(self, question: Question) -> Rows:
        """As it was when the transaction began: `deferred` has what has been added since."""
        return self.answer(question)

    def writes(self) -> Iterator[tuple[Executable, tuple[str, ...], list[tuple[Any, ...]]]]:
        """Each deferred statement, with the names of its parameters, and its rows."""
        for statement, rows in self._deferred.items():
            names = tuple(rows[0])
            assert len(names) > 1  # or the getter would give no tuples
            yield statement, names, list(map(itemgetter(*names), rows))


def failure(error: Exception, kind: type[Exception]) -> Exception:
    """A driver's error, as SQLAlchemy would have raised it."""
    return DBAPIError.instance(None, None, error, kind)
