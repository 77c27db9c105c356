"""The duplicate guard: rows that tie what was asked to the call that answers it."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from sqlalchemy import bindparam, delete, insert, select

from gateway.hap.windows import DAY
from gateway.store.calls.call import OPEN, REMEMBERED, TICKETED, WAITING
from gateway.store.database import Transaction
from gateway.store.tables.base import recovered_tickets
from gateway.store.tables.calls import calls, guards

_CLAIM = insert(guards)
_HOLDERS = (
    select(guards.c.digest, calls.c.id, calls.c.state, calls.c.settled_at, calls.c.seq)
    .join(calls, calls.c.id == guards.c.call_id)
    .where(guards.c.digest.in_(bindparam("digests", expanding=True)))
)
_OTHER_ANSWER = (
    select(calls.c.id)
    .where(calls.c.answers.is_not(None), calls.c.answers == bindparam("answers"))
    .where(calls.c.state.in_(bindparam("states", expanding=True)))
    .where(calls.c.id != bindparam("besides"))
    .limit(1)
)


class Duplicate(NamedTuple):
    call_id: str
    """The earlier call."""
    key_reused: bool = False
    """Whether that one has the same idempotency key, but other arguments."""


class Fingerprint(NamedTuple):
    """Digests of a call: of its arguments, of its idempotency key, and of the two together."""

    content: str
    key: str | None = None
    keyed_content: str | None = None

    @property
    def digests(self) -> list[str]:
        return [digest for digest in self if digest]

    @property
    def identifying(self) -> list[str]:
        """The digests that find a duplicate. With a key, equal content is no duplicate."""
        return self.digests[1:] or [self.content]


class Guards:
    """Which calls hold the digests of some fingerprints. They are read in one query."""

    def __init__(self, tx: Transaction, prints: Iterable[Fingerprint], whole: bool = False) -> None:
        """With `whole`, every digest is read, as `others` needs, and not only the identifying."""
        self._tx = tx
        self._holders: dict[str, list[str]] = {}
        digests = list(
            {d for each in prints for d in (each.digests if whole else each.identifying)}
        )
        rows = tx.execute(_HOLDERS, {"digests": digests}).all() if digests else []
        for row in sorted(rows, key=lambda row: row.seq):
            if row.state in OPEN or (row.state in REMEMBERED and tx.now < row.settled_at + DAY):
                self._holders.setdefault(row.digest, []).append(row.id)

    def find_duplicate(self, fingerprint: Fingerprint, besides: str = "") -> Duplicate | None:
        content, key, keyed_content = fingerprint
        holders = [id for id in self._holders.get(key or content, ()) if id != besides]
        if not holders:
            return None
        same_content = not keyed_content or holders[-1] in self._holders.get(keyed_content, ())
        return Duplicate(holders[-1], key_reused=not same_content)

    def others(self, digest: str, call_id: str, *, earlier: bool) -> list[str]:
        """The later calls that hold a digest. With `earlier`, those made before this one too."""
        others = [other for other in self._holders.get(digest, ()) if other != call_id]
        if earlier or not others:
            return others
        own = select(calls.c.seq).where(calls.c.id == call_id).scalar_subquery()
        later = select(calls.c.id).where(calls.c.id.in_(others), calls.c.seq > own)
        return list(self._tx.execute(later).scalars())

    def hold(self, fingerprint: Fingerprint, call_id: str) -> None:
        for digest in fingerprint.digests:
            if call_id not in (holders := self._holders.setdefault(digest, [])):
                holders.append(call_id)
                self._tx.defer(_CLAIM, {"digest": digest, "call_id": call_id})


def find_rival(
    tx: Transaction, versions: Collection[Fingerprint], call_id: str, *, on_purpose: bool = False
) -> Duplicate | None:
    """Another call that is the same as a version of this one, which is edited or reopened.

    With a key, the agent repeated its earlier calls `on_purpose`. Later ones still count.
    """
    found = Guards(tx, versions, whole=True)
    for version in versions:
        if rivals := found.others(version.content, call_id, earlier=not on_purpose):
            return Duplicate(rivals[0])
        if duplicate := found.find_duplicate(version, besides=call_id):
            return duplicate
    return None


def hold_versions(tx: Transaction, versions: Collection[Fingerprint], call_id: str) -> None:
    """The call also keeps its old guards, so that repeating any version of it is a duplicate."""
    digests = {digest for version in versions for digest in version.digests}
    tx.execute(delete(guards).where(guards.c.call_id == call_id, guards.c.digest.in_(digests)))
    for digest in digests:
        tx.defer(_CLAIM, {"digest": digest, "call_id": call_id})


def free_settled(tx: Transaction, connector: str, pin: str) -> None:
    """After test data is loaded or cleared, so that a trial can run again. Live guards stay."""
    own = calls.c.id == guards.c.call_id, calls.c.connector == connector, calls.c.open.is_(None)
    same_mode = calls.c.pin.startswith(f"{pin.rpartition(':')[0]}:", autoescape=True)
    tx.execute(delete(guards).where(select(calls.c.id).where(*own, same_mode).exists()))


def stale(tx: Transaction, limit: int) -> list[str]:
    """The digests of guards that no longer hold, to be dropped."""
    old = select(guards.c.digest).join(calls, calls.c.id == guards.c.call_id)
    return list(tx.execute(old.where(calls.c.settled_at < tx.now - DAY).limit(limit)).scalars())


def drop_stale(tx: Transaction, digests: Collection[str]) -> None:
    old = select(calls.c.id).where(
        calls.c.id == guards.c.call_id, calls.c.settled_at < tx.now - DAY
    )
    tx.execute(delete(guards).where(guards.c.digest.in_(digests), old.exists()))


def sent_since_the_backup(tx: Transaction) -> Mapping[str, int]:
    """When each content hash was last sent by a call that a restore has lost."""

    def load() -> dict[str, int]:
        lost = recovered_tickets.c
        recent = select(lost.content_hash, lost.at).where(lost.at >= tx.now - DAY).order_by(lost.at)
        return {row.content_hash: row.at for row in tx.execute(recent) if row.content_hash}

    return tx.cached("sent since the backup", load)


def is_answered(tx: Transaction, digest: str, besides: str, *, proposals: bool) -> bool:
    """Whether another call answers the same message. With `proposals`, those count too."""
    counted = {*TICKETED, *WAITING} if proposals else TICKETED
    wanted = {"answers": digest, "states": [state.value for state in counted], "besides": besides}
    return tx.execute(_OTHER_ANSWER, wanted).first() is not None
