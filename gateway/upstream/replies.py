"""What can come of a request to a connector.

`reason` is safe to show an agent: no URL, secret or connector id. `words` are the connector's own
error message, which an agent is shown as well. `detail` is for operators.
"""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Answered:
    result: dict[str, Any]


@dataclass(frozen=True, slots=True)
class NotRun:
    """The request did not run, and never will.

    It never left, or it was refused in one of the three ways that are defined to come before any
    work: its credentials, its session or the budget. docs/reference/connectors.md says what these
    assume.
    """

    reason: str
    retry_after: float | None = None
    error_code: int | None = None
    detail: str = field(default="", compare=False)


@dataclass(frozen=True, slots=True)
class MaybeRun:
    """The request may have run, or may still."""

    reason: str
    detail: str = field(default="", compare=False)
    words: str = field(default="", compare=False)


@dataclass(frozen=True, slots=True)
class TurnedDown(MaybeRun):
    """An error that reads as "it did not run". Real servers also give it after the tool ran."""

    error_code: int | None = None
    """JSON-RPC's. None for a bare HTTP status."""


Reply = Answered | NotRun | MaybeRun

UNREACHABLE = "the connector cannot be reached"
SIGN_IN = "a person must sign the gateway in to the connector again"
CREDENTIALS = "the connector refused the gateway's credentials"
TIMED_OUT = "the connector did not answer in time"
LOST = "the connection to the connector was lost"
MALFORMED = "the connector's answer was malformed"
OVERSIZE = "the connector's answer was larger than the gateway accepts"
SESSION_ENDED = "the connector ended its session"


def in_doubt(reply: NotRun | MaybeRun) -> MaybeRun:
    """The same failure, for a request of which an earlier part has reached the connector."""
    return MaybeRun(reply.reason, reply.detail, reply.words if isinstance(reply, MaybeRun) else "")


class NoAnswer(Exception):
    """A request ended without a JSON-RPC answer, so the connector's state is in doubt."""

    def __init__(self, reply: NotRun | MaybeRun) -> None:
        super().__init__(reply.detail or reply.reason)
        self.reply = reply
