"""Saying no: HAP's error codes and ours, and the types that carry a refusal or a check's result."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Literal, NamedTuple


class Code(StrEnum):
    """`make docs` copies each code's docstring into the reference."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[str]) -> str:
        return name

    # HAP, "Error Codes".
    MALFORMED_MANDATE = auto()
    """The mandate lacks a part, or what is stored of it is not what was signed."""
    BOUNDS_HASH_MISMATCH = auto()
    """The bounds are not those that were signed."""
    SCOPE_HASH_MISMATCH = auto()
    """The scope is not the one that was signed."""
    PROFILE_HASH_MISMATCH = auto()
    """The profile has changed, but its version has not."""
    PROFILE_NOT_FOUND = auto()
    """No profile has that name."""
    PROFILE_INVALID = auto()
    """The profile has a mistake, or asks for something that the gateway does not support."""
    BOUNDS_INVALID_VALUE = auto()
    """The profile does not allow that value for a bound."""
    SCOPE_INVALID_VALUE = auto()
    """A scope field is missing, is unknown, or has a value that the profile does not allow."""
    ABOVE_CAP_CONFIG_INVALID = auto()
    """The mandate's caps and their approvers do not fit together."""
    COMMITMENT_MODE_NOT_ALLOWED = auto()
    """The profile does not allow that `commitment_mode`."""
    VERSION_UNSUPPORTED = auto()
    """The request is for another version of HAP."""
    OWNER_SIGNATURE_REQUIRED = auto()
    """The profile demands the owner's own signature, which the gateway does not support."""
    INVALID_SIGNATURE = auto()
    """A signature is not its issuer's, or what it signs was changed."""
    MANDATE_EXPIRED = auto()
    """The mandate's time is up."""
    MANDATE_NOT_FOUND = auto()
    """The agent has no mandate that covers the tool."""
    MANDATE_REVOKED = auto()
    """The mandate was revoked."""
    INVALID_ACTION_TYPE = auto()
    """The manifest gives the tool an action type that the profile does not have."""
    BOUND_EXCEEDED = auto()
    """The call passes a bound for one call, or is outside the scope."""
    CUMULATIVE_LIMIT_EXCEEDED = auto()
    """The call would pass a count or a sum, such as `send_daily_max`."""
    IDEMPOTENCY_MISMATCH = auto()
    """The `idempotency_key` was used before, with other arguments."""
    APPROVAL_REQUIRED = auto()
    """The call is above a cap, and waits for the cap's approvers."""
    PROPOSAL_REQUIRED = auto()
    """The call waits for a person."""
    PROPOSAL_NOT_FOUND = auto()
    """There is no such proposal, or it is another agent's."""
    PROPOSAL_EXPIRED = auto()
    """The proposal ended before it was sent."""
    PROPOSAL_REJECTED = auto()
    """A person rejected the proposal."""
    PROPOSAL_WITHDRAWN = auto()
    """The agent took its proposal back."""
    PROPOSAL_MISMATCH = auto()
    """Something has changed since the person looked, so their decision does not count."""

    # The gateway's own.
    UNAUTHENTICATED = auto()
    """The request has no valid key or token. It comes with HTTP 401."""
    AGENT_PAUSED = auto()
    """A person paused the agent, or all agents."""
    MANDATE_SUSPENDED = auto()
    """The mandate touches a team that has not given it. See teams.md#suspended-mandates."""
    GATEWAY_HELD = auto()
    """A backup was restored, and changes wait until an operator resumes them."""
    GATEWAY_UNAVAILABLE = auto()
    """The database cannot be used, its disk is full, or the call waited too long behind the agent's
    others. With the status `unknown`, the change may still go: repeat it unchanged."""
    RATE_LIMITED = auto()
    """The caller passed a limit on its rate. It comes with HTTP 429."""
    TOOL_NOT_FOUND = auto()
    """No manifest lists the tool."""
    TOOL_DENIED = auto()
    """The tool's manifest denies it."""
    TOOL_CHANGED = auto()
    """The tool no longer matches its pin, it needs something that the gateway does not serve, or
    its connector changed while the call waited. See connectors.md#pins."""
    INVALID_ARGUMENTS = auto()
    """The arguments do not fit the tool. See calls.md#arguments."""
    INVALID_ADDRESS = auto()
    """An address cannot be read in exactly one way. See calls.md#addresses."""
    CONTENT_NOT_BINDABLE = auto()
    """An argument that the ticket must cover is blank, has over 100 accents on one letter, or
    cannot be signed."""
    ACCESS_DENIED = auto()
    """The mandate lacks the access that the tool needs."""
    READ_WINDOW_UNSET = auto()
    """The mandate does not say how far back the agent may read."""
    OUTSIDE_READ_WINDOW = auto()
    """The item is older than the mandate lets the agent read, or has no date."""
    NOT_A_REPLY = auto()
    """The mandate's rules do not admit a recipient. See rules.md#reply_only."""
    ALREADY_ANSWERED = auto()
    """The thread has an answer already. See rules.md#second_reply."""
    OTHER_CUSTOMER = auto()
    """The change holds another customer's details, and waits or is refused. The code is also given
    when a change or a read's result is too long to look into. See customers.md."""
    OUTSIDE_THREAD = auto()
    """The call came with a wake-up's key, and reaches beyond that key's thread."""
    THREAD_KEY_REQUIRED = auto()
    """The agent has the rule `one_thread`, and did not use a wake-up's key."""
    ATTACHMENT_REFUSED = auto()
    """A file does not exist, has an unusable name, is too large, or is not in the answered thread.
    See attachments.md#limits."""
    TOO_MANY_PROPOSALS = auto()
    """The agent has too many open proposals."""
    ALREADY_DECIDED = auto()
    """Someone else was first. An agent gets it when it is too late to withdraw a proposal."""
    CONNECTOR_UNAVAILABLE = auto()
    """The connector, or a server behind it, was not reached."""
    CONNECTOR_REFUSED = auto()
    """The connector said no."""
    CONNECTOR_BUSY = auto()
    """The connector said to wait."""
    IN_PROGRESS = auto()
    """The call is approved, or on its way."""
    OUTCOME_UNKNOWN = auto()
    """The change may have run. See approvals.md#unknown-outcomes."""
    NOT_SENT = auto()
    """The call was settled as not having run."""
    RESTORED = auto()
    """The call was unfinished in a backup that was restored, so it may have run since."""
    ALREADY_SENT = auto()
    """The same content went out in the time that a restore has lost."""
    EVIDENCE_BROKEN = auto()
    """An audit export fails its verification. Only people get this code, and those below."""
    INVALID_FILE = auto()
    """A file has a mistake."""
    INVALID_INPUT = auto()
    """An option, a setting or a form's field has a mistake."""
    NOT_FOUND = auto()
    """Nothing has that name or id."""
    NOT_PERMITTED = auto()
    """This user may not do that."""


class Refusal(Exception):
    """A no that names its cause, the field and the way out. Each edge renders it its own way."""

    def __init__(
        self, code: Code, message: str, field: str | None = None, retry_after: int | None = None
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.field = field
        self.retry_after = retry_after


@dataclass(frozen=True)
class Problem:
    """One thing wrong in a document, at a path such as `bounds.amount_max` or `agents[1]`."""

    path: str
    message: str
    code: Code = Code.INVALID_FILE

    def __str__(self) -> str:
        said = f"{self.path}: {self.message}" if self.path else self.message
        return said if self.code is Code.INVALID_FILE else f"{said} [{self.code}]"


class Invalid(Refusal):
    """A document refused whole, with everything that is wrong in it."""

    def __init__(self, problems: Sequence[Problem], source: str = "") -> None:
        lines = [f"{source}: {problem}" if source else str(problem) for problem in problems]
        super().__init__(problems[0].code, "\n".join(lines), problems[0].path or None)
        self.problems = tuple(problems)
        self.source = source


def json_path(steps: Iterable[str | int]) -> str:
    return "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in steps).removeprefix(".")


def quote(value: object, limit: int = 80) -> str:
    """Someone's value inside one of our sentences: short, and with nothing unprintable."""
    text = repr(value[: limit + 1] if isinstance(value, str) else value)
    return text if len(text) <= limit else text[:limit] + "…"


def nearest(word: str, choices: Iterable[str]) -> str:
    """The way out of a misspelling."""
    by_spelling = {choice.lower(): choice for choice in choices}
    for match in difflib.get_close_matches(word[:100].strip().lower(), by_spelling, n=1):
        return f"Did you mean {by_spelling[match]!r}?"
    return f"Use one of: {', '.join(by_spelling.values())}." if by_spelling else "None exists."


class Check(NamedTuple):
    """The result of holding a call against one rule. `ask` is for a person to decide."""

    name: str
    """The bound, scope field or rule."""
    result: Literal["pass", "ask", "fail"]
    detail: str
    """The values compared; for a failure, also the way out."""
    code: Code | None = None

    def refusal(self) -> Refusal:
        return Refusal(self.code or Code.ACCESS_DENIED, self.detail, self.name)
