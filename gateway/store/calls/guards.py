"""The duplicate guard: rows by which a call claims what it asks, what it answers, and whom."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from sqlalchemy import bindparam, delete, insert, select

from gateway.hap.windows import DAY
from gateway.store.calls import records
from gateway.store.calls.call import OPEN, REMEMBERED, TICKETED, WAITING, State
from gateway.store.database import Transaction
from gateway.store.statements import Lookup, Need, one_of
from gateway.store.tables.base import recovered_tickets
from gateway.store.tables.calls import calls, guards

_CLAIM = insert(guards)
_OF_DIGEST = guards.c.digest == bindparam("digest")
_HOLDERS = Lookup(
    select(guards.c.turn, calls.c.id, calls.c.state, calls.c.settled_at)
    .join_from(guards, calls, calls.c.id == guards.c.call_id, isouter=True)
    .where(_OF_DIGEST)
    .order_by(guards.c.turn),
    "digest",
)
_LAST_TURN = Lookup(
    select(guards.c.turn).where(_OF_DIGEST).order_by(guards.c.turn.desc()).limit(1), "digest"
)
_ANSWERING = {False: sorted(TICKETED), True: sorted({*TICKETED, *WAITING})}
"""The states in which a call answers its message: without proposals, and with them."""
_OTHER_ANSWER = {
    proposals: Lookup(
        select(calls.c.id)
        .where(calls.c.answers.is_not(None), calls.c.answers == bindparam("answers"))
        .where(one_of(calls.c.state, states), calls.c.id != bindparam("besides"))
        .limit(1),
        "answers",
        "besides",
    )
    for proposals, states in _ANSWERING.items()
}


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
        return list(filter(None, self))

    @property
    def identifying(self) -> list[str]:
        """The digests that find a duplicate. With a key, equal content is no duplicate."""
        return self.digests[1:] or [self.content]


def needs_of_finding(fingerprint: Fingerprint) -> list[Need]:
    """What `Guards` asks about a fingerprint."""
    return [_HOLDERS(digest) for digest in fingerprint.identifying]


def needs_of_holding(fingerprint: Fingerprint) -> list[Need]:
    """With a key, the content may have been sent any number of times. Only the last is read."""
    content = [_LAST_TURN(fingerprint.content)] if fingerprint.key else []
    return [*needs_of_finding(fingerprint), *content]


def needs_of_answering(digest: str, call_id: str, *, asks: bool) -> list[Need]:
    """For `claim_answer`, and for `is_answered` if the call `asks`. The digest names its lock.

    The turn is read first, so an answer that the second question misses has taken that turn.
    """
    return [digest, _LAST_TURN(digest), *([_OTHER_ANSWER[True](digest, call_id)] if asks else [])]


def needs_of_counting(digest: str) -> list[Need]:
    """For `count_sent` and `claim_answer`. The digest names its lock."""
    return [digest, _LAST_TURN(digest), _HOLDERS(digest)]


class Guards:
    """Which calls hold the digests of some fingerprints."""

    def __init__(self, tx: Transaction, prints: Iterable[Fingerprint], whole: bool = False) -> None:
        """With `whole`, every digest is read, as `others` needs, and not only the identifying."""
        self._tx = tx
        self._holders: dict[str, list[str]] = {}
        self._turns: dict[str, int] = {}
        for digest in {d for each in prints for d in (each.digests if whole else each.identifying)}:
            self._turns[digest] = 0
            for turn, id, state, settled_at in tx.look_up(_HOLDERS(digest)):
                self._turns[digest] = turn
                if state in OPEN or (state in REMEMBERED and settled_at > tx.ago(DAY)):
                    self._holders.setdefault(digest, []).append(id)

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
                self._claim(digest, call_id)

    def claim_answer(self, digest: str, call_id: str) -> None:
        self._tx.require(digest)
        self._claim(digest, call_id)

    def _claim(self, digest: str, call_id: str) -> None:
        """The database refuses it if another writer has claimed the digest since it was read."""
        if digest not in self._turns:
            self._turns[digest] = max(
                (t for (t,) in self._tx.look_up(_LAST_TURN(digest))), default=0
            )
        self._turns[digest] += 1
        self._tx.defer(_CLAIM, {"digest": digest, "call_id": call_id, "turn": self._turns[digest]})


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
    held = Guards(tx, ())
    for version in versions:
        held.hold(version, call_id)


def free_settled(tx: Transaction, connector: str, pin: str) -> None:
    """After test data is loaded or cleared, so that a trial can run again. Live guards stay."""
    own = calls.c.id == guards.c.call_id, calls.c.connector == connector, calls.c.open.is_(None)
    same_mode = calls.c.pin.startswith(f"{pin.rpartition(':')[0]}:", autoescape=True)
    tx.execute(delete(guards).where(select(calls.c.id).where(*own, same_mode).exists()))


def stale(tx: Transaction, limit: int) -> list[str]:
    """The digests of guards that no longer hold, to be dropped."""
    old = select(guards.c.digest).join(calls, calls.c.id == guards.c.call_id)
    return list(tx.execute(old.where(calls.c.settled_at < tx.ago(DAY)).limit(limit)).scalars())


def drop_stale(tx: Transaction, digests: Collection[str]) -> None:
    old = select(calls.c.id).where(calls.c.id == guards.c.call_id, calls.c.settled_at < tx.ago(DAY))
    tx.execute(delete(guards).where(guards.c.digest.in_(digests), old.exists()))


def sent_since_the_backup(tx: Transaction) -> Mapping[str, int]:
    """When each content hash was last sent by a call that a restore has lost."""

    def load() -> dict[str, int]:
        lost = recovered_tickets.c
        recent = select(lost.content_hash, lost.at).where(lost.at >= tx.ago(DAY)).order_by(lost.at)
        return {row.content_hash: row.at for row in tx.execute(recent) if row.content_hash}

    return tx.cached("sent since the backup", load)


def is_answered(tx: Transaction, digest: str, besides: str, *, proposals: bool) -> bool:
    """Whether another call answers the same message. With `proposals`, those count too."""
    return bool(tx.look_up(_OTHER_ANSWER[proposals](digest, besides))) or any(
        row["answers"] == digest and row["state"] in _ANSWERING[proposals]
        for row in records.unwritten(tx)
    )


def count_sent(tx: Transaction, digest: str, besides: str) -> int:
    """How many other calls that claim the digest have gone in the last day, or may have."""
    went = {
        id
        for _, id, state, settled_at in tx.look_up(_HOLDERS(digest))
        if state in TICKETED and (settled_at is None or settled_at > tx.ago(DAY))
    }
    claiming = {row["call_id"] for row in tx.deferred(_CLAIM) if row["digest"] == digest}
    went |= {row["id"] for row in records.unwritten(tx) if row["state"] in TICKETED} & claiming
    return len(went - {besides})


def has_an_approved_answer(tx: Transaction, digest: str) -> bool:
    """One that has no ticket yet, and so does not count for `is_answered`."""
    same = calls.c.answers.is_not(None), calls.c.answers == digest
    query = select(calls.c.id).where(*same, calls.c.state == State.APPROVED).limit(1)
    return tx.execute(query).first() is not None
