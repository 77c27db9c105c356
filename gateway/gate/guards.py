"""The duplicate guard: rows that tie what was asked to the call that answers it."""

import json
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from sqlalchemy import bindparam, delete, insert, select

from gateway.errors import Code, Refusal
from gateway.gate.arguments import Arguments
from gateway.gate.states import OPEN, REMEMBERED, TICKETED, State
from gateway.gate.tools import KEY, Tool
from gateway.hap.windows import DAY
from gateway.store.tables.base import recovered_tickets
from gateway.store.tables.calls import calls, guards
from gateway.store.transactions import Transaction
from gateway.store.vault import Vault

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


class Fingerprint(NamedTuple):
    content: str
    key: str | None = None
    keyed_content: str | None = None

    @property
    def digests(self) -> list[str]:
        return [digest for digest in self if digest]

    @property
    def telling(self) -> list[str]:
        """Those that show a twin. With a key, any number of calls may have the same content."""
        return self.digests[1:] or [self.content]


def fingerprint(
    vault: Vault, agent_id: str, tool: Tool, arguments: Arguments
) -> Fingerprint | None:
    """None for a call that is not guarded. A trial's calls say nothing about live ones."""
    if not tool.rule.is_change or tool.rule.is_setup:
        return None
    sender = agent_id, tool.connector, tool.listing.mode
    text = json.dumps(arguments.values, sort_keys=True)
    content = vault.digest("content", *sender, tool.upstream_name, text)
    if (key := arguments.key) is None:
        return Fingerprint(content)
    return Fingerprint(content, vault.digest("key", *sender, key), vault.digest(key, content))


class Guards:
    """The live guards of some fingerprints, read at once."""

    def __init__(self, tx: Transaction, prints: Iterable[Fingerprint], whole: bool = False) -> None:
        """`others` needs the `whole` fingerprints."""
        self._tx = tx
        self._holders: dict[str, list[str]] = {}
        digests = list({d for each in prints for d in (each.digests if whole else each.telling)})
        rows = tx.execute(_HOLDERS, {"digests": digests}).all() if digests else []
        for row in sorted(rows, key=lambda row: row.seq):
            if row.state in OPEN or (row.state in REMEMBERED and tx.now < row.settled_at + DAY):
                self._holders.setdefault(row.digest, []).append(row.id)

    def twin(self, mark: Fingerprint, besides: str | None = None) -> str | None:
        """The earlier call whose answer this one gets."""
        holders = [i for i in self._holders.get(mark.key or mark.content, ()) if i != besides]
        if not holders:
            return None
        if mark.keyed_content and holders[-1] not in self._holders.get(mark.keyed_content, ()):
            message = f"That {KEY} was used with other arguments. Leave it out, or use a new one."
            raise Refusal(Code.IDEMPOTENCY_MISMATCH, message, KEY)
        return holders[-1]

    def others(self, digest: str, call_id: str, *, earlier: bool) -> list[str]:
        """The other calls that hold a digest: those made later, and with `earlier` all."""
        others = [other for other in self._holders.get(digest, ()) if other != call_id]
        if earlier or not others:
            return others
        own = select(calls.c.seq).where(calls.c.id == call_id).scalar_subquery()
        later = select(calls.c.id).where(calls.c.id.in_(others), calls.c.seq > own)
        return list(self._tx.execute(later).scalars())

    def claim(self, mark: Fingerprint, call_id: str) -> None:
        for digest in mark.digests:
            if call_id not in (holders := self._holders.setdefault(digest, [])):
                holders.append(call_id)
                self._tx.defer(_CLAIM, {"digest": digest, "call_id": call_id})


def reclaim(
    tx: Transaction, marks: Collection[Fingerprint], call_id: str, *, on_purpose: bool = False
) -> None:
    """Claim the versions of a call that is edited or reopened, unless another call has one.

    A key says that the agent repeated earlier calls `on_purpose`. It says nothing of later ones.
    """
    held = Guards(tx, marks, whole=True)
    for mark in marks:
        rivals = held.others(mark.content, call_id, earlier=not on_purpose)
        if twin := next(iter(rivals), None) or held.twin(mark, besides=call_id):
            message = f"Call {twin} has the very same arguments. Change these, or decide that one."
            raise Refusal(Code.IDEMPOTENCY_MISMATCH, message, "arguments")
    digests = {digest for mark in marks for digest in mark.digests}
    tx.execute(delete(guards).where(guards.c.call_id == call_id, guards.c.digest.in_(digests)))
    for digest in digests:
        tx.defer(_CLAIM, {"digest": digest, "call_id": call_id})


def free_settled(tx: Transaction, connector: str, pin: str) -> None:
    """After a load or a clear, so that a trial can be run again. Live calls stay guarded."""
    own = calls.c.id == guards.c.call_id, calls.c.connector == connector, calls.c.open.is_(None)
    same_mode = calls.c.pin.startswith(f"{pin.rpartition(':')[0]}:", autoescape=True)
    tx.execute(delete(guards).where(select(calls.c.id).where(*own, same_mode).exists()))


def lapsed(tx: Transaction, limit: int) -> list[str]:
    """The digests of guards that no longer hold, to be dropped."""
    old = select(guards.c.digest).join(calls, calls.c.id == guards.c.call_id)
    return list(tx.execute(old.where(calls.c.settled_at < tx.now - DAY).limit(limit)).scalars())


def drop_lapsed(tx: Transaction, digests: Collection[str]) -> None:
    old = select(calls.c.id).where(
        calls.c.id == guards.c.call_id, calls.c.settled_at < tx.now - DAY
    )
    tx.execute(delete(guards).where(guards.c.digest.in_(digests), old.exists()))


def sent_since_the_backup(tx: Transaction) -> Mapping[str, int]:
    """When each content hash was last sent by a call that a restore has lost, with its guard."""

    def load() -> dict[str, int]:
        lost = recovered_tickets.c
        recent = select(lost.content_hash, lost.at).where(lost.at >= tx.now - DAY).order_by(lost.at)
        return {row.content_hash: row.at for row in tx.execute(recent) if row.content_hash}

    return tx.cached("sent since the backup", load)


def answers_digest(vault: Vault, tool: Tool, arguments: Arguments) -> str | None:
    if arguments.answers is None:
        return None
    return vault.digest("answers", tool.connector, tool.listing.mode, arguments.answers)


def is_answered(tx: Transaction, digest: str, besides: str, *, proposals: bool) -> bool:
    """Whether another call answers the same thing; with `proposals`, also one that may yet."""
    counted = TICKETED | {State.PENDING, State.APPROVED} if proposals else TICKETED
    wanted = {"answers": digest, "states": [state.value for state in counted], "besides": besides}
    return tx.execute(_OTHER_ANSWER, wanted).first() is not None
