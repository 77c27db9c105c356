"""Saying no: HAP's error codes and ours, and the types that carry a refusal or a check's result."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Literal, NamedTuple


class Code(StrEnum):
    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[str]) -> str:
        return name

    # HAP, "Error Codes".
    MALFORMED_MANDATE = auto()
    BOUNDS_HASH_MISMATCH = auto()
    SCOPE_HASH_MISMATCH = auto()
    PROFILE_HASH_MISMATCH = auto()
    PROFILE_NOT_FOUND = auto()
    PROFILE_INVALID = auto()
    BOUNDS_INVALID_VALUE = auto()
    SCOPE_INVALID_VALUE = auto()
    ABOVE_CAP_CONFIG_INVALID = auto()
    COMMITMENT_MODE_NOT_ALLOWED = auto()
    VERSION_UNSUPPORTED = auto()
    OWNER_SIGNATURE_REQUIRED = auto()
    INVALID_SIGNATURE = auto()
    MANDATE_EXPIRED = auto()
    MANDATE_NOT_FOUND = auto()
    MANDATE_REVOKED = auto()
    INVALID_ACTION_TYPE = auto()
    BOUND_EXCEEDED = auto()
    CUMULATIVE_LIMIT_EXCEEDED = auto()
    IDEMPOTENCY_MISMATCH = auto()
    APPROVAL_REQUIRED = auto()
    PROPOSAL_REQUIRED = auto()
    PROPOSAL_NOT_FOUND = auto()
    PROPOSAL_EXPIRED = auto()
    PROPOSAL_REJECTED = auto()
    PROPOSAL_WITHDRAWN = auto()
    PROPOSAL_MISMATCH = auto()

    # The gateway's own. docs/reference/calls.md explains each.
    UNAUTHENTICATED = auto()
    AGENT_PAUSED = auto()
    MANDATE_SUSPENDED = auto()
    GATEWAY_HELD = auto()
    GATEWAY_UNAVAILABLE = auto()
    RATE_LIMITED = auto()
    TOOL_NOT_FOUND = auto()
    TOOL_DENIED = auto()
    TOOL_CHANGED = auto()
    INVALID_ARGUMENTS = auto()
    INVALID_ADDRESS = auto()
    CONTENT_NOT_BINDABLE = auto()
    ACCESS_DENIED = auto()
    READ_WINDOW_UNSET = auto()
    OUTSIDE_READ_WINDOW = auto()
    NOT_A_REPLY = auto()
    ALREADY_ANSWERED = auto()
    OTHER_CUSTOMER = auto()
    OUTSIDE_THREAD = auto()
    THREAD_KEY_REQUIRED = auto()
    ATTACHMENT_REFUSED = auto()
    TOO_MANY_PROPOSALS = auto()
    ALREADY_DECIDED = auto()
    CONNECTOR_UNAVAILABLE = auto()
    CONNECTOR_REFUSED = auto()
    CONNECTOR_BUSY = auto()
    IN_PROGRESS = auto()
    OUTCOME_UNKNOWN = auto()
    NOT_SENT = auto()
    RESTORED = auto()
    ALREADY_SENT = auto()
    EVIDENCE_BROKEN = auto()
    INVALID_FILE = auto()
    INVALID_INPUT = auto()
    NOT_FOUND = auto()
    NOT_PERMITTED = auto()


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
