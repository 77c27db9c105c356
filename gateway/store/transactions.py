"""A transaction. One that writes holds the gateway's one write lock from start to commit."""

import json
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar, cast

from sqlalchemy import Connection, CursorResult, Executable, insert, update

from gateway.store.tables.base import events, state
from gateway.store.vault import Vault

T = TypeVar("T")

_APPEND_EVENT = insert(events)


class Transaction:
    def __init__(
        self,
        connection: Connection,
        vault: Vault,
        now: float,
        epoch: int,
        held: bool,
        rights: dict[Hashable, Any],
    ) -> None:
        self.connection = connection
        self.vault = vault
        self.now = now
        """The database's clock, which all replicas share."""
        self.epoch = epoch
        self.held = held
        self._deferred: dict[Executable, list[Mapping[str, Any]]] = {}
        self._memo: dict[Hashable, Any] = {}
        self._rights = rights

    def execute(self, statement: Executable, values: Any = None) -> CursorResult[Any]:
        """Run a statement, after everything that was deferred."""
        self.flush()
        return self.connection.execute(statement, values)

    def defer(self, statement: Executable, values: Mapping[str, Any]) -> None:
        """Write later, in one round trip with all other uses of the same statement object."""
        self._deferred.setdefault(statement, []).append(values)

    def flush(self) -> None:
        deferred, self._deferred = self._deferred, {}
        for statement, rows in deferred.items():
            self.connection.execute(statement, rows)

    def memo(self, key: Hashable, load: Callable[[], T]) -> T:
        """Load once per transaction. Nobody else can write meanwhile."""
        if key not in self._memo:
            self._memo[key] = load()
        return cast(T, self._memo[key])

    def cached(self, key: Hashable, load: Callable[[], T]) -> T:
        """Load once per process and epoch: only for what changes with `rights_changed`."""
        if key not in self._rights:
            self._rights[key] = load()
        return cast(T, self._rights[key])

    def record(self, kind: str, **body: Any) -> None:
        """Append to the event log, so that the event exists exactly if the change does."""
        self.defer(_APPEND_EVENT, {"at": self.now, "kind": kind, "body": json.dumps(body)})

    def rights_changed(self) -> None:
        """Call after any change to users, agents, credentials, mandates or keys."""
        self.epoch += 1
        self._rights = {}  # this transaction's own, since it may yet be undone
        self.execute(update(state).values(epoch=self.epoch))


Reader = Connection | Transaction
"""Either of the two, for a function that only reads."""
