"""The life of a call. Every change of state is checked against this one table."""

from collections.abc import Mapping
from enum import StrEnum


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
    """It may have run."""


S = State

TRANSITIONS: Mapping[tuple[State, State], str] = {
    (S.NEW, S.REFUSED): "a check fails",
    (S.NEW, S.REPEATED): "duplicate guard",
    (S.NEW, S.PENDING): "a person must decide",
    (S.NEW, S.EXECUTING): "allowed",
    (S.NEW, S.FAILED): "connector down",
    (S.PENDING, S.PENDING): "edited",
    (S.PENDING, S.APPROVED): "yes",
    (S.PENDING, S.REJECTED): "no",
    (S.PENDING, S.EXPIRED): "timeout, revoked, connector changed",
    (S.PENDING, S.UNKNOWN): "backup restored",
    (S.APPROVED, S.EXECUTING): "ticket issued",
    (S.APPROVED, S.REFUSED): "a check now fails",
    (S.APPROVED, S.PENDING): "now above a cap",
    (S.APPROVED, S.EXPIRED): "revoked, connector changed",
    (S.APPROVED, S.UNKNOWN): "backup restored",
    (S.EXPIRED, S.PENDING): "reopened",
    (S.REFUSED, S.PENDING): "proposal reopened",
    (S.EXECUTING, S.EXECUTED): "the connector did it",
    (S.EXECUTING, S.FAILED): "refused or not reached",
    (S.EXECUTING, S.REFUSED): "a read, outside the window",
    (S.EXECUTING, S.PENDING): "approved, but not reached",
    (S.EXECUTING, S.DELAYED): "the connector says wait",
    (S.EXECUTING, S.UNKNOWN): "no answer, lease ran out",
    (S.DELAYED, S.EXECUTING): "waited",
    (S.DELAYED, S.FAILED): "revoked, connector changed",
    (S.DELAYED, S.UNKNOWN): "backup restored",
    (S.UNKNOWN, S.UNKNOWN): "backup restored",
    (S.UNKNOWN, S.EXECUTED): "settled: it ran",
    (S.UNKNOWN, S.FAILED): "settled: it never ran",
    (S.UNKNOWN, S.PENDING): "settled: approved, never ran",
}

OPEN = frozenset({S.PENDING, S.APPROVED, S.EXECUTING, S.DELAYED, S.UNKNOWN})
"""Not settled yet."""

WAITING = frozenset({S.PENDING, S.APPROVED})
"""A proposal that has no ticket yet."""

MAY_LAPSE = frozenset({S.PENDING, S.EXPIRED, S.REFUSED})

REMEMBERED = frozenset({S.EXECUTED, S.REJECTED, S.EXPIRED})
"""For a day, a duplicate gets this answer. After a refusal or a failure it is tried afresh."""

TICKETED = frozenset({S.EXECUTING, S.DELAYED, S.EXECUTED, S.UNKNOWN})
"""A change that has run, or may."""


class IllegalTransition(Exception):
    pass


def require_legal(before: State, after: State) -> None:
    if (before, after) not in TRANSITIONS:
        raise IllegalTransition(f"{before} to {after}")
