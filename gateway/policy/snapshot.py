"""What a decision rests on: the call as it was parsed, and a snapshot of everything else."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from gateway.errors import Check, Code, Refusal
from gateway.hap.canonical import Json, Values
from gateway.hap.content import Binding
from gateway.hap.windows import NO_OTHERS, OtherUsage, Usage
from gateway.identity.agents import Status, ThreadKey
from gateway.mandates.addresses import Address
from gateway.mandates.signed import Mandate
from gateway.policy.tools import Tool
from gateway.store.calls.call import AnsweredMessage, AttachedFile, Leak, Reference


@dataclass(frozen=True, slots=True)
class Arguments:
    values: Json
    """What is checked, hashed, shown and forwarded."""
    context: Values
    """HAP's execution context: the counts, amounts and scope values that the manifest maps."""
    recipients: tuple[tuple[str, Address], ...]
    """Each address, with the name of the argument that it is in."""
    answers: str | None
    """The id of the message that the call answers."""
    key: str | None = None
    review_reason: str | None = None
    references: tuple[Reference, ...] = ()
    """The documents that it attaches."""
    files: tuple[AttachedFile, ...] = ()
    """One for each of those, or none until they are fetched."""
    file_texts: tuple[str, ...] = ()
    """Their words, where `other_customers` needs them."""
    hashes: dict[Binding, str] = field(default_factory=dict, init=False, compare=False)
    """The content hashes so far: the decision and the ticket need the same one."""
    checked: dict[str, "CheckedAhead"] = field(default_factory=dict, init=False, compare=False)
    """By a mandate's id."""


class CheckedAhead(NamedTuple):
    """The checks that depend only on the arguments and a mandate, made before any lock."""

    mandate: Mandate
    arguments: Sequence[Check]
    phrases: Check | None


UNREAD = Refusal(Code.GATEWAY_UNAVAILABLE, "The agent's rights have just changed. Call again.")
"""The `problem` of arguments that were only skimmed, since the agent may not use the tool."""


class ParsedCall(NamedTuple):
    tool: Tool
    arguments: Arguments = Arguments({}, {}, (), None)
    problem: Refusal | None = None
    """Why the arguments could not be read. gate/arguments.py says when that is so."""
    reachable: bool = True
    """Whether the tool's connector is up."""
    fetch_problem: Refusal | None = None
    """Why the documents that it attaches could not be had."""


class Stage(Enum):
    """The moments at which a call is decided."""

    ARRIVAL = auto()
    """An agent makes the call, or `explain` asks what would happen if it did."""
    EDIT = auto()
    """A person changes a proposal's arguments."""
    REOPENING = auto()
    """A person puts a lapsed proposal before its approvers again."""
    APPROVAL = auto()
    """A person has said yes. The policy is asked then, and again just before the ticket."""
    RETRY = auto()
    """The gateway forwards a call again under its old ticket, as it was: its connector was busy,
    or takes an idempotency key and gave no answer or an error. An agent's own retry is an
    arrival, and an approved call that gets a new ticket is an approval."""
    WHAT_IF = auto()
    """Only the mandates are asked, as `replay` does with a draft. Nothing is ever forwarded."""


class Snapshot(NamedTuple):
    """What would take a query is a function, so that only a check that needs it pays for it."""

    stage: Stage
    now: float
    mandates: Sequence[Mandate]
    """The agent's own, newest first. For an edit, an approval or a retry, only the call's."""
    usage: Callable[[Mandate], Usage]
    """What all of the owner's mandates under the profile have used of this tool's action type."""
    message: AnsweredMessage | None = None
    """The message that the call answers, if it was looked up."""
    is_answered: Callable[[], bool] = lambda: False
    """Whether another call, of any agent, has answered that message or one of its siblings, or
    may have. Until this one is approved, a proposal that waits counts as well."""
    duplicate_of: str | None = None
    """The agent's other change with the same arguments or, if this one has an idempotency key,
    the same key. It counts while it is open, and for a day after it ran, errored, was
    rejected or expired. A setup tool has no duplicates."""
    key_reused: bool = False
    """Whether that call has the same key, but other arguments."""
    agent_status: Status = Status.ACTIVE
    held: bool = False
    """True from the restore of a backup until an operator resumes."""
    sent_before_restore: Mapping[str, int] = {}
    """When each content hash was sent by a call that a restore has lost."""
    open_proposals: Callable[[], int] = lambda: 0
    """How many of the agent's proposals have no ticket yet."""
    max_open_proposals: int = 0
    approver: str | None = None
    """At an approval, the id of the user who said yes. None for the approval webhook."""
    known_hash: tuple[Binding, str] | None = None
    """The arguments' content hash under one binding, where `replay` has it from the record."""
    other_usage: Callable[[Mandate], OtherUsage] = lambda _: NO_OTHERS
    """Like `usage`, for the action types that share a bound with this tool's."""
    yeses: Collection[str] = ()
    """At an approval that needs every cap approver, the ids of all who have said yes."""
    mails_to: Callable[[str], int] = lambda _: 0
    """How many went to an address in the last day, under mandates that count them."""
    is_overtaken: bool = False
    """Whether a colleague has answered the thread since the call was allowed, or since the
    person who approved it had looked."""
    is_left: bool = False
    """Whether a person has taken the message that the call is about, or one of its siblings."""
    agent_id: str = ""
    thread_key: ThreadKey | None = None
    """At an arrival, the wake-up's key that the call came with."""
    is_in_thread: bool | None = None
    """Whether the message that the call names is in that key's thread. None if that is unknown."""
    leaks: Callable[[Mandate], Sequence[Leak]] = lambda _: ()
    """Other correspondents' details in the call. At an approval, those that its approver saw."""
