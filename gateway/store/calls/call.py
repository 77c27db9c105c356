"""What is recorded of a call, and the states that it goes through. `records.py` stores it."""

import dataclasses
import hashlib
import json
import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from enum import StrEnum
from typing import Any, NamedTuple, TypedDict, Unpack

from gateway.errors import Check, Code, Refusal
from gateway.hap.canonical import Json


class State(StrEnum):
    NEW = "new"
    """Never stored."""
    REFUSED = "refused"
    REPEATED = "repeated"
    """A duplicate of an earlier call. It got that call's answer."""
    PENDING = "pending"
    APPROVED = "approved"
    REJECTED = "rejected"
    EXPIRED = "expired"
    EXECUTING = "executing"
    DELAYED = "delayed"
    EXECUTED = "executed"
    FAILED = "failed"
    """No attempt ran, and none still can."""
    UNKNOWN = "unknown"
    """It may have run. The gateway, or a person, has to find out."""
    ERRORED = "errored"
    """Its connector answered with an error, and it may have run. Only its agent is told."""
    WITHDRAWN = "withdrawn"


S = State

# Every change of state is checked against this one table.
TRANSITIONS: Mapping[tuple[State, State], str] = {
    (S.NEW, S.REFUSED): "a check fails",
    (S.NEW, S.REPEATED): "duplicate guard",
    (S.NEW, S.PENDING): "a person must decide",
    (S.NEW, S.EXECUTING): "allowed",
    (S.NEW, S.FAILED): "connector down",
    (S.PENDING, S.PENDING): "edited",
    (S.PENDING, S.APPROVED): "yes",
    (S.PENDING, S.REJECTED): "no",
    (S.PENDING, S.WITHDRAWN): "its agent takes it back",
    (S.PENDING, S.EXPIRED): "timeout, revoked, connector changed",
    (S.PENDING, S.UNKNOWN): "backup restored",
    (S.APPROVED, S.EXECUTING): "ticket issued",
    (S.APPROVED, S.REFUSED): "a check now fails",
    (S.APPROVED, S.PENDING): "now above a cap, or overtaken",
    (S.APPROVED, S.EXPIRED): "revoked, connector changed",
    (S.APPROVED, S.UNKNOWN): "backup restored",
    (S.EXPIRED, S.PENDING): "reopened",
    (S.REFUSED, S.PENDING): "proposal reopened",
    (S.FAILED, S.PENDING): "proposal reopened",
    (S.FAILED, S.EXECUTED): "a late answer corrects a person",
    (S.EXECUTING, S.EXECUTED): "the connector did it",
    (S.EXECUTING, S.FAILED): "refused or not reached",
    (S.EXECUTING, S.REFUSED): "a read, outside the window",
    (S.EXECUTING, S.APPROVED): "approved, did not go, tried again",
    (S.EXECUTING, S.PENDING): "approved, cannot go",
    (S.EXECUTING, S.ERRORED): "an error that proves nothing",
    (S.EXECUTING, S.DELAYED): "the connector says wait",
    (S.EXECUTING, S.UNKNOWN): "no answer, lease ran out",
    (S.DELAYED, S.EXECUTING): "waited",
    (S.DELAYED, S.FAILED): "revoked, connector changed, overtaken",
    (S.DELAYED, S.UNKNOWN): "backup restored",
    (S.UNKNOWN, S.UNKNOWN): "backup restored",
    (S.UNKNOWN, S.EXECUTED): "settled: it ran",
    (S.UNKNOWN, S.FAILED): "settled: it never ran",
    (S.UNKNOWN, S.APPROVED): "settled: approved, never ran",
    (S.UNKNOWN, S.PENDING): "settled: never ran, no try left",
    (S.ERRORED, S.EXECUTING): "repeated with its first key",
    (S.ERRORED, S.EXECUTED): "a person says it ran",
    (S.ERRORED, S.FAILED): "a person says it never ran",
}

OPEN = frozenset({S.PENDING, S.APPROVED, S.EXECUTING, S.DELAYED, S.UNKNOWN})
"""Not settled yet."""

WAITING = (S.PENDING, S.APPROVED)
"""A proposal that has no ticket yet."""

MAY_LAPSE = frozenset({S.PENDING, S.EXPIRED, S.REFUSED, S.FAILED})

IN_DOUBT = (S.UNKNOWN, S.ERRORED)
"""It may have run, and a person can settle it."""

REMEMBERED = frozenset({S.EXECUTED, S.ERRORED, S.REJECTED, S.EXPIRED})
"""For a day, a duplicate gets this answer. After a refusal or a failure it is tried afresh."""

TICKETED = frozenset({S.EXECUTING, S.DELAYED, S.EXECUTED, *IN_DOUBT})
"""A change that has run, or may."""


class IllegalTransition(Exception):
    pass


def require_legal(before: State, after: State) -> None:
    if (before, after) not in TRANSITIONS:
        raise IllegalTransition(f"{before} to {after}")


class Circumstances(NamedTuple):
    """Who else is on a message, and what it is. A connector may tell none of this."""

    refusal: str | None = None
    """Why no reply may go to its sender. It completes "The message …", as `doubt` does."""
    doubt: str | None = None
    """Why a person has to see a reply."""
    reply_to: str | None = None
    own_address: str | None = None
    others: Sequence[str] = ()
    """Its other recipients."""
    is_verified: bool = False
    written_to: Sequence[str] = ()
    """Those of `others` whom we have written to in its thread."""


class ThreadState(NamedTuple):
    """What a message's thread holds, which can change while a call waits."""

    is_answered: bool = False
    """Whether it has been answered since the message came."""
    by_colleagues: Sequence[str] = ()
    """The ids of those answers that went through no gateway."""
    siblings: Sequence[str] = ()
    """The ids of its other messages that have no answer."""


class _Basics(NamedTuple):
    sender: str | None = None
    date: float | None = None
    problem: str | None = None
    """Why it cannot be answered."""


class AnsweredMessage(_Basics):
    """What the gateway itself looked up about the message that a call answers.

    Programs unpack it as three values, so the rest are attributes.
    """

    about, thread = Circumstances(), ThreadState()

    def with_details(
        self, about: Circumstances | None = None, thread: ThreadState | None = None
    ) -> "AnsweredMessage":
        copy = AnsweredMessage(*self)
        copy.about, copy.thread = about or self.about, thread or self.thread
        return copy


class Leak(NamedTuple):
    """Another correspondent's detail in a change."""

    argument: str
    line: int
    text: str
    """As the change spells it."""
    kind: str
    person: int
    """A digest of whose it is."""
    source: int
    """Where the agent read it: see `store.details.source_by_id`."""


class Reference(NamedTuple):
    """How an agent names a document."""

    connector: str
    kind: str
    id: str


class AttachedFile(NamedTuple):
    """A document as it was fetched. `files.py` stores its bytes."""

    reference: Reference
    id: str
    filename: str
    content_type: str
    size: int
    sha256: str
    owners: Sequence[str] | None = None
    """The addresses of those whose it is. None if it is for anyone."""
    answers: str | None = None
    """For a part of a message: the id of the answered message, in whose thread it was found."""
    date: float | None = None
    """That of the message which it is a part of."""

    @property
    def whose(self) -> str:
        """In words, for people."""
        if not self.owners:
            return "for anyone" if self.owners is None else "its owner is not named"
        if self.answers is not None:
            return f"from a message of {self.owners[0]}"
        return f"belongs to {', '.join(self.owners)}"

    def as_json(self) -> Json:
        about = {"filename": self.filename, "content_type": self.content_type, "bytes": self.size}
        return self.reference._asdict() | about | {"sha256": self.sha256, "owners": self.owners}


def as_bound(arguments: Json, files: Sequence[AttachedFile]) -> Json:
    """What a ticket binds has each file's name and hash in place of its reference."""
    bound = [{"filename": file.filename, "sha256": file.sha256} for file in files]
    return arguments | {"attachments": bound} if files else arguments


class LargeText(NamedTuple):
    """Stands for arguments, or a result, that are stored apart from their call. See `texts.py`."""

    id: str
    size: int
    parts: tuple[Any, ...]
    """The very objects that it stands for. Each is None while they are not loaded."""
    sealed: bytes | None = None
    """Only between their being encrypted and their being stored."""
    version: str = ""
    edited: Sequence[str] = ()
    glimpse: Json | None = None
    """The short arguments, by which a person knows the call in a list."""

    @property
    def is_loaded(self) -> bool:
        return self.parts[0] is not None

    def if_it_stands_for(self, *parts: Any) -> "LargeText | None":
        return self if all(map(operator.is_, self.parts, parts)) else None


@dataclass(frozen=True, slots=True)
class Request:
    """What was asked, and how it was checked. Stored encrypted; erased after the retention."""

    arguments: Json | None = None
    """As checked, shown and forwarded. None if they were unreadable, not kept or erased, or if
    they are large and the call was read without its text."""
    original: Json | None = None
    """The agent's own version, if a person edited it."""
    key: str | None = None
    review_reason: str | None = None
    facts: AnsweredMessage | None = None
    """The message that the call answers, as it was looked up."""
    checks: tuple[Check, ...] = ()
    failed_tries: int = 0
    """How many tickets came to nothing since it was last approved."""
    yeses: tuple[str, ...] = ()
    """Where every cap approver must say yes, the ids of those who have, since it was proposed."""
    large: LargeText | None = dataclasses.field(default=None, compare=False, repr=False)
    """Read it through `text_apart`: an edit leaves it behind."""
    leaks: tuple[Leak, ...] = ()
    """What `other_customers` found. They are for people, and never shown to the agent."""
    files: tuple[AttachedFile, ...] = ()
    """One for each document that the arguments name, if those were fetched."""
    original_files: tuple[AttachedFile, ...] = ()
    """Those of the agent's own version, if a person edited it."""
    original_asks: tuple[str, ...] = ()
    """Why that version was held. `checks` are those of the edit."""

    @property
    def text_apart(self) -> LargeText | None:
        return self.large and self.large.if_it_stands_for(self.arguments, self.original)

    @property
    def glimpse(self) -> Json | None:
        """For a list only: the arguments, or the short ones of those that were not loaded."""
        return self.arguments or (self.text_apart and self.text_apart.glimpse)

    @property
    def version(self) -> str:
        """A hash of the arguments and files. A decision names it, and so binds what was seen."""
        if not self.files:
            return self.text_version
        text = json.dumps(as_bound({"text": self.text_version}, self.files))
        return "sha256:" + hashlib.sha256(text.encode()).hexdigest()

    @property
    def text_version(self) -> str:
        if apart := self.text_apart:
            return apart.version
        text = json.dumps(self.arguments, sort_keys=True)
        return "sha256:" + hashlib.sha256(text.encode()).hexdigest()

    @property
    def edited(self) -> list[str]:
        """The arguments that a person changed."""
        if apart := self.text_apart:
            return list(apart.edited)
        now, before = self.arguments or {}, self.original
        return (
            [k for k in before | now if before.get(k) != now.get(k)] if before is not None else []
        )


@dataclass(frozen=True, slots=True)
class Outcome:
    """How it ended, or why it waits. Stored and erased as the request is."""

    message: str = ""
    field: str | None = None
    retry_after: int | None = None
    result: Json | None = None
    """The connector's own result. Only a change keeps one."""
    large: LargeText | None = dataclasses.field(default=None, compare=False, repr=False)

    @property
    def text_apart(self) -> LargeText | None:
        return self.large and self.large.if_it_stands_for(self.result)


_NO_REQUEST, NO_OUTCOME = Request(), Outcome()


class Subjects(NamedTuple):
    """Digests of whom and what a call is about. `subjects.py` makes and stores them."""

    digests: Collection[str] = ()
    message: str | None = None
    """The message that it reads or answers."""
    senders: Collection[str] = ()
    """Those whom that message is from, if they are known."""


class Cause(TypedDict, total=False):
    """Why a call is in its state."""

    code: Code | None
    outcome: Outcome


class Changes(Cause, total=False):
    """The fields of a `Call` that are filled in, or change, on its way."""

    connector: str
    kind: str
    decision: str
    mandate_id: str | None
    ticket_id: str | None
    repeat_of: str
    pin: str | None
    answers: str | None
    proposed_at: float
    expires_at: float
    due_at: float | None
    request: Request


class _AnyChanges(Changes, total=False):
    at: float
    state: State
    settled_at: float | None
    subjects: Subjects
    thread: str


@dataclass(frozen=True)
class Call:
    id: str
    at: float
    agent_id: str
    tool: str
    """The name that the agent used."""
    connector: str | None = None
    kind: str | None = None
    """read, change, or own (the gateway's own tools); None for a tool that does not exist."""
    decision: str | None = None
    """allow, review or refuse, as first decided; None where no decision was needed."""
    state: State = State.NEW
    code: Code | None = None
    mandate_id: str | None = None
    ticket_id: str | None = None
    repeat_of: str | None = None
    pin: str | None = None
    """The connector's address and the tool's mapping, hashed, when the call was made."""
    answers: str | None = None
    """A digest of the message that it answers."""
    proposed_at: float | None = None
    """When it last became a proposal."""
    expires_at: float | None = None
    due_at: float | None = None
    """When the worker next has to look at it. For an executing call, the end of its lease."""
    settled_at: float | None = None
    request: Request = _NO_REQUEST
    outcome: Outcome = NO_OUTCOME
    subjects: Subjects | None = dataclasses.field(default=None, compare=False, repr=False)
    """Only on its way to being stored, if they were worked out before the lock."""
    thread: str | None = None
    """If it came with a thread's key: that key's connector, a colon, and the thread's digest."""

    def but(self, **changes: Unpack[_AnyChanges]) -> "Call":
        """`dataclasses.replace`, at a tenth of the cost: a call is copied six times on its way."""
        if not changes.keys() <= _FIELDS:
            raise TypeError(f"A call has no field {', '.join(changes.keys() - _FIELDS)}.")
        copy = object.__new__(Call)
        vars(copy).update(vars(self), **changes)
        return copy

    @property
    def above_cap(self) -> bool:
        return any(check.code is Code.APPROVAL_REQUIRED for check in self.request.checks)

    @property
    def keeps_its_files(self) -> bool:
        """While it may still go, and for the record of what a person was shown."""
        return self.state in OPEN or self.state is State.ERRORED or self.proposed_at is not None

    def waits(self, now: float) -> bool:
        """Whether a person can still decide on it."""
        return self.state is State.PENDING and (self.expires_at or 0) > now

    def lapsed(self, now: float) -> bool:
        """Whether it is a proposal that ended unsent, without a person's no.

        A person can reopen such a one. `history.lapsed` asks the database the same.
        """
        return self.proposed_at is not None and self.state in MAY_LAPSE and not self.waits(now)

    def for_logs(self) -> dict[str, str | None]:
        """Nothing that an agent wrote, not even the name of a tool that does not exist."""
        return {
            "call_id": self.id,
            "agent_id": self.agent_id,
            "tool": self.tool if self.kind else None,
            "decision": self.decision,
            "state": str(self.state),
            "code": self.code and str(self.code),
            "ticket_id": self.ticket_id,
        }


_FIELDS = frozenset(each.name for each in fields(Call))


def with_state(call: Call, state: State, now: float, **changes: Unpack[Changes]) -> Call:
    """The call in its next state, not stored yet."""
    require_legal(call.state, state)
    fresh: Changes = {"code": None, "due_at": None, "outcome": NO_OUTCOME, **changes}
    return call.but(state=state, settled_at=None if state in OPEN else now, **fresh)


def because(refusal: Refusal) -> Cause:
    outcome = Outcome(refusal.message, refusal.field, refusal.retry_after)
    return {"code": refusal.code, "outcome": outcome}


class Verdict(NamedTuple):
    """What a person decided about a call."""

    at: float
    verdict: str
    """approve, reject, reopen, sent or not_sent."""
    by: str | None
    """None for the webhook, which names no one."""
    channel: str
