"""What a chat is to be told, in the gateway's words: never an agent's or a customer's."""

from collections.abc import Container, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from gateway.approvals.views import team_of_call
from gateway.hap.windows import DAY
from gateway.identity.agents import agent_by_id
from gateway.identity.teams import all_teams
from gateway.identity.users import all_users
from gateway.mandates import signed
from gateway.mandates.signed import Mandate, allowances, is_about_to_expire, mandate_by_id
from gateway.mandates.words import duration
from gateway.policy.tools import REVIEW
from gateway.store.calls import history, records, remarks
from gateway.store.calls.call import Call, State
from gateway.store.calls.history import Progress
from gateway.store.calls.records import Summary
from gateway.store.calls.remarks import Remark
from gateway.store.database import Transaction
from gateway.upstream.listings import Listing, stored_with_a_problem
from gateway.waking.states import states_with_an_address

_REASONS = {
    "commitment_mode": "its mandate has every change reviewed",
    "permission": "a person approves every call of that tool",
    "second_reply": "the message has another answer",
    "reply_only": "the message that it answers may not be genuine",
    "replies_per_sender_daily": "that address has had its mails for today",
    "ask_if": "it has a word that the mandate asks a person about",
    "other_customers": "it may hold another customer's details",
    "left": "a person has taken the message",
    "attachments": "a document goes to someone whose it is not",
    "restore": "it may have gone before a backup was restored",
    REVIEW: "the agent asked for a person",
}
_ACTS = {"send_message": "mail", "hand_over": "hand-over", "close_message": "closing of a message"}
OVERDUE_SECONDS = 900
"""After this, an approved call that has not gone is told."""


class Notice(NamedTuple):
    key: str
    """Names the event, which is told once."""
    until: float | None
    """When the key may be forgotten."""
    text: str
    """Equal texts are told as one line, with their number."""
    page: str
    ends: bool = False
    """Whether it says that the event of its key is over. The key is then forgotten."""
    team_id: str | None = None
    """The team whose chat it is for, if that has one."""
    own_page: str | None = None
    """Linked in place of `page`, where the line stands for this notice alone."""


def of_calls(tx: Transaction, told: Container[str]) -> Iterator[Notice]:
    """From the calls' present states, so that no one is told of what has been dealt with."""
    yield from _of_dropped_calls(tx, told)
    yield from _of_undelivered_mail(tx, told)
    for row in records.summaries(tx, [State.PENDING, State.APPROVED, State.UNKNOWN]):
        if found := _of_open_call(tx, row, told):
            yield _for_its_team(tx, found, row)


def _of_open_call(tx: Transaction, row: Summary, told: Container[str]) -> Notice | None:
    whose = _whose(tx, row)
    arrived, ending = (f"{kind} {row.id} {row.proposed_at}" for kind in ("arrived", "ending"))
    if row.state == State.UNKNOWN:
        if (key := f"unknown {row.id} {row.ticket_id}") not in told:
            return Notice(key, None, f"The outcome of {whose} is unknown.", "/activity")
    elif row.state == State.APPROVED:
        if tx.now - (row.due_at or tx.now) >= OVERDUE_SECONDS:
            text = f"{whose} was approved over {duration(OVERDUE_SECONDS)} ago, and has not gone."
            key = f"overdue {row.id} {row.proposed_at}"
            return Notice(key, tx.now + DAY, text, "/activity?outcome=approved")
    elif row.expires_at <= tx.now:
        return None
    elif arrived not in told:
        if call := records.find(tx, row.id, text=False):
            text = f"{whose} waits for a person: {_why(tx, call)}."
            return Notice(arrived, row.expires_at, text, "/")
    elif ending not in told and is_about_to_expire(row.proposed_at, row.expires_at, tx.now):
        text = f"{whose} still waits for a person, and is about to expire."
        return Notice(ending, row.expires_at, text, "/")
    return None


def _of_dropped_calls(tx: Transaction, told: Container[str]) -> Iterator[Notice]:
    untold = {id: at for id, at in records.dropped(tx).items() if f"unsent {id} {at}" not in told}
    for call in records.find_all(tx, untold, text=False) if untold else ():
        if call.lapsed(tx.now):
            text = f"{_whose(tx, call)} was approved, but did not go, and is not tried again."
            notice = Notice(f"unsent {call.id} {untold[call.id]}", tx.now + DAY, text, "/")
            yield _for_its_team(tx, notice, call)


def _of_undelivered_mail(tx: Transaction, told: Container[str]) -> Iterator[Notice]:
    came_back = remarks.standing(tx, Remark.UNDELIVERED, tx.now - DAY)
    untold = [id for id in came_back if f"undelivered {id}" not in told]
    for call in records.find_all(tx, untold, text=False) if untold else ():
        text = f"{_whose(tx, call)} went, and came back undelivered."
        notice = Notice(f"undelivered {call.id}", tx.now + 2 * DAY, text, "/approvals")
        yield _for_its_team(tx, notice, call)


def _for_its_team(tx: Transaction, notice: Notice, call: Call | Summary) -> Notice:
    if (team := team_of_call(tx, call)) is None:
        return notice
    return notice._replace(team_id=team.id, own_page=f"/approvals/{call.id}")


def _whose(tx: Transaction, call: Call | Summary) -> str:
    """A team's chat is read by its lead, who knows the mailbox and not the tool."""
    if team_of_call(tx, call) is None:
        return f"{call.tool} by {_name(tx, call.agent_id)}"
    tool = call.tool.removeprefix(f"{call.connector}__")
    act = _ACTS.get(tool, f'call of "{tool}"')
    return f"{_name(tx, call.agent_id)}'s {act} at {call.connector}"


def _why(tx: Transaction, call: Call) -> str:
    """Not the checks' details, which may quote the call."""
    if call.request.failed_tries:  # its page has the connector's words
        return "it was approved, but did not go"
    bounds = mandate_by_id(tx, str(call.mandate_id)).grant.profile.bounds

    def reason(name: str) -> str:
        if name in bounds:
            return f'it is above the cap on "{bounds[name].label}"'
        return _REASONS.get(name, "its mandate asks for one")

    asks = [reason(check.name) for check in call.request.checks if check.result == "ask"]
    return "; ".join(asks) or "it was reopened"


def of_connectors(
    tx: Transaction, listings: Mapping[str, Listing], told: Container[str]
) -> Iterator[Notice]:
    """An outage is told once a day. Its end is told once the stored listing agrees with ours."""
    for id, listing in listings.items():
        team = all_teams(tx).of_connector.get(id)
        about = partial(Notice, page="/connectors")
        if team:
            about = partial(about, team_id=team.id, own_page=f"/teams/{team.id}")
        failing = listing.outages if listing.up else ("connector",)
        for part in ("connector", "read", "change"):
            key = f"outage {id} {part}"
            if part in failing:
                text = f"The server behind the connector {id} is down. {listing.effect}"
                text = text if listing.up else f"The connector {id} is down."
                yield about(key, tx.now + DAY, text)
            elif key in told and not failing and id not in stored_with_a_problem(tx.connection):
                text = f"The connector {id} works again."
                yield about(key, tx.now + DAY, text, ends=True)


def of_wake_ups(tx: Transaction, told: Container[str]) -> Iterator[Notice]:
    """Each kind of trouble is told once a day, and so is the end of a failure."""
    for state in states_with_an_address(tx):
        agent, team = state.agent, all_teams(tx).of_agent.get(state.agent.id)
        about = partial(Notice, page=f"/agents/{agent.id}", team_id=team.id if team else None)
        for trouble in state.troubles:
            yield about(f"wake-ups {agent.id} {trouble.kind}", tx.now + DAY, trouble.what)
        if (key := f"wake-ups {agent.id} failing") in told and not state.counts.waiting:
            text = f"No wake-up of {agent.name} is failing any more."
            yield about(key, tx.now + DAY, text, ends=True)


def of_ending_mandates(tx: Transaction) -> Iterator[Notice]:
    for mandate in _in_force(tx):
        if mandate.about_to_expire(tx.now):
            end = mandate.grant.expires_at
            text = f"{_described(tx, mandate)} ends in {duration(end - tx.now)}."
            yield Notice(f"mandate {mandate.id}", end, text, "/mandates", team_id=_team_id(mandate))


def of_limits(tx: Transaction, since: Progress | None) -> tuple[list[Notice], Progress]:
    """Limits that are used up, or that refused a call. Only busy mandates are looked at."""
    progress = history.progress(tx, since)
    busy = history.mandates_used(tx, since or progress)
    refusals = history.refused_at_a_limit(tx, since or progress)
    refused = {(call.mandate_id, call.outcome.field) for call in refusals}
    found = []
    for mandate in _in_force(tx):
        for each in allowances(tx, mandate) if since is None or mandate.id in busy else ():
            name, window = each.bound.name, each.bound.window
            if window and each.limit and (not each.left or (mandate.id, name) in refused):
                limit = f'"{each.bound.label}": {each.limit} {window.words}'
                text = f"{_described(tx, mandate)} has reached {limit}."
                key = f"limit {mandate.id} {name}"
                found.append(
                    Notice(key, tx.now + 86_400, text, "/mandates", team_id=_team_id(mandate))
                )
    return found, progress


def _in_force(tx: Transaction) -> list[Mandate]:
    ids = tx.cached(
        "unrevoked mandates", lambda: [mandate.id for mandate in signed.all_mandates(tx)]
    )
    mandates = (mandate_by_id(tx, mandate_id) for mandate_id in ids)
    return [mandate for mandate in mandates if mandate.status(tx.now) == "active"]


def _team_id(mandate: Mandate) -> str | None:
    return next((team.id for team in mandate.teams), None)


def _name(tx: Transaction, agent_id: str) -> str:
    return agent_by_id(tx, agent_id).name


def _described(tx: Transaction, mandate: Mandate) -> str:
    owner = all_users(tx)[mandate.parties.owner].name
    ids = mandate.parties.agents
    agents = ", ".join(_name(tx, agent_id) for agent_id in ids[:3]) + " and others" * (len(ids) > 3)
    return f'{owner}\'s mandate "{mandate.name}" for {agents}'
