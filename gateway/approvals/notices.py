"""What a person should be told, in the gateway's own words: never an agent's or a customer's."""

from collections.abc import Container, Iterator
from typing import NamedTuple

from gateway.hap.checks import Check
from gateway.identity.agents import agent_by_id
from gateway.identity.users import all_users
from gateway.mandates.signed import (
    Mandate,
    all_mandates,
    allowances,
    is_about_to_expire,
    mandate_by_id,
)
from gateway.mandates.words import duration
from gateway.policy.tools import REVIEW
from gateway.store.calls import history, records
from gateway.store.calls.history import Progress
from gateway.store.calls.states import State
from gateway.store.transactions import Transaction

_REASONS = {
    "commitment_mode": "its mandate has every change reviewed",
    "permission": "a person approves every call of that tool",
    "second_reply": "the message has another answer",
    "ask_if": "a phrase of ask_if appears",
    REVIEW: "the agent asked for a person",
}


class Notice(NamedTuple):
    key: str
    """Names the event, which is told once."""
    until: float | None
    """When the key may be forgotten."""
    text: str
    """Equal texts are told as one line, with their number."""
    page: str


def of_calls(tx: Transaction, told: Container[str]) -> Iterator[Notice]:
    """From the calls' present states, so that no one is told of what has been dealt with."""
    for row in records.summaries(tx, [State.PENDING, State.UNKNOWN]):
        whose = f"{row.tool} by {_name(tx, row.agent_id)}"
        arrived, ending = (f"{kind} {row.id} {row.proposed_at}" for kind in ("arrived", "ending"))
        if row.state == State.UNKNOWN:
            if (key := f"unknown {row.id} {row.ticket_id}") not in told:
                yield Notice(key, None, f"The outcome of {whose} is unknown.", "/activity")
        elif row.expires_at <= tx.now:
            continue
        elif arrived not in told:
            if call := records.find(tx, row.id):
                asks = [_reason(check) for check in call.request.checks if check.result == "ask"]
                why = "; ".join(asks) or "it was reopened"
                yield Notice(arrived, row.expires_at, f"{whose} waits for a person: {why}.", "/")
        elif ending not in told and is_about_to_expire(row.proposed_at, row.expires_at, tx.now):
            text = f"{whose} still waits for a person, and is about to expire."
            yield Notice(ending, row.expires_at, text, "/")


def of_ending_mandates(tx: Transaction) -> Iterator[Notice]:
    for mandate in _in_force(tx):
        if mandate.about_to_expire(tx.now):
            end = mandate.grant.expires_at
            text = f"{_described(tx, mandate)} ends in {duration(end - tx.now)}."
            yield Notice(f"mandate {mandate.id}", end, text, "/mandates")


def of_limits(tx: Transaction, since: Progress | None) -> tuple[list[Notice], Progress]:
    """Limits that are used up, or that refused a call. Only busy mandates are looked at."""
    progress = history.progress(tx)
    busy = history.mandates_used(tx, since or progress)
    refusals = history.refused_at_a_limit(tx, since or progress)
    refused = {(call.mandate_id, call.outcome.field) for call in refusals}
    found = []
    for mandate in _in_force(tx):
        for each in allowances(tx, mandate) if since is None or mandate.id in busy else ():
            name, window = each.bound.name, each.bound.window
            if window and each.limit and (not each.left or (mandate.id, name) in refused):
                text = f"{_described(tx, mandate)} has reached {name}: {each.limit} {window.words}."
                key = f"limit {mandate.id} {name}"
                found.append(Notice(key, tx.now + 86_400, text, "/mandates"))
    return found, progress


def _in_force(tx: Transaction) -> list[Mandate]:
    ids = tx.cached("unrevoked mandates", lambda: [mandate.id for mandate in all_mandates(tx)])
    mandates = (mandate_by_id(tx, mandate_id) for mandate_id in ids)
    return [mandate for mandate in mandates if mandate.status(tx.now) == "active"]


def _reason(check: Check) -> str:
    """Not the check's detail, which may quote the call."""
    return _REASONS.get(check.name, f"it is above the cap on {check.name}")


def _name(tx: Transaction, agent_id: str) -> str:
    return agent_by_id(tx, agent_id).name


def _described(tx: Transaction, mandate: Mandate) -> str:
    owner = all_users(tx)[mandate.parties.owner].name
    ids = mandate.parties.agents
    agents = ", ".join(_name(tx, agent_id) for agent_id in ids[:3]) + " and others" * (len(ids) > 3)
    return f'{owner}\'s mandate "{mandate.name}" for {agents}'
