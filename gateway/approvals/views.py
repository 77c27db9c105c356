"""Calls as the people who decide on them see them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple

from gateway.errors import Code, Refusal, quote
from gateway.hap.canonical import Json
from gateway.identity.agents import Agent, agent_by_id
from gateway.identity.teams import Team, all_teams
from gateway.identity.users import User, all_users
from gateway.mandates.signed import Mandate, mandate_by_id
from gateway.policy.decision import deciders, missing_approvers
from gateway.policy.details import Kind
from gateway.store.calls import guards, history, records, remarks, texts
from gateway.store.calls.call import Call, Leak, State, Verdict
from gateway.store.calls.remarks import Remarked
from gateway.store.database import Transaction
from gateway.store.details import source_by_id


class ForeignDetail(NamedTuple):
    """What `other_customers` found in a call. It is for people, and never for the agent."""

    argument: str
    text: str
    kind: Kind
    owner: str | None
    """An address. None where what the agent read named no one, or has been forgotten since."""
    connector: str | None
    team: str | None = None
    """Set, in place of those two, where the connector is another team's than the call."""

    @property
    def whose(self) -> str:
        if self.team:
            return f"The agent read it in the mail or records of the team {self.team}."
        if self.connector:
            place = (
                f"the mail or record of {self.owner}" if self.owner else "what names no customer"
            )
            return f"The agent read it in {place} (connector {self.connector})."
        return "Where the agent read it is no longer known."


@dataclass(frozen=True)
class CallView:
    call: Call
    agent: Agent
    mandate: Mandate | None
    deciders: tuple[User, ...]
    answered: bool = False
    """Whether, while this one waits, another call has answered the same thing."""
    remarks: tuple[Remarked, ...] = ()
    """What became of its message after it had ended. Their `by` is a user's name."""
    team: Team | None = None
    foreign: tuple[ForeignDetail, ...] = ()
    is_about_to_be_answered: bool = False
    """Whether another answer to the same thing is approved, and has not gone yet."""

    @property
    def other_answer(self) -> str:
        """A warning, if this proposal would be the second answer."""
        if self.is_about_to_be_answered:
            return "Another answer to this message is approved, and is about to go out."
        return "Another answer to this message has gone out." if self.answered else ""

    def has(self, kind: str) -> bool:
        return any(each.kind == kind for each in self.remarks)

    @property
    def missing(self) -> tuple[User, ...]:
        """Where it waits for the yes of every cap approver, those who have not given theirs."""
        call, mandate = self.call, self.mandate
        if not (mandate and call.state is State.PENDING and call.above_cap):
            return ()
        ids = missing_approvers(mandate, call.request.yeses)
        return tuple(user for user in self.deciders if user.id in ids)

    @property
    def is_stuck(self) -> bool:
        """Whether it waits for the yes of a user who was removed."""
        call, mandate = self.call, self.mandate
        if not (mandate and call.state is State.PENDING and call.above_cap):
            return False
        return len(missing_approvers(mandate, call.request.yeses)) > len(self.missing)

    @property
    def waits_for(self) -> str:
        names = " and ".join(user.name for user in self.missing)
        if self.call.request.yeses:
            return names or "a user who was removed"
        return names or " or ".join(user.name for user in self.deciders) or "a user who was removed"

    @property
    def why(self) -> list[str]:
        """Why a person is asked."""
        asks = [check.detail for check in self.call.request.checks if check.result == "ask"]
        again = self.call.outcome.message if self.call.state is State.PENDING else ""
        edited = self.call.request.edited
        yeses = " and ".join(u.name for u in self.deciders if u.id in self.call.request.yeses)
        every = f"It needs the yes of {self.waits_for}." if self.missing[1:] else ""
        if yeses and self.call.state is State.PENDING:
            every = f"Approved by {yeses}. It still needs the yes of {self.waits_for}."
            every = f"A person has changed {', '.join(edited)}. {every}" if edited else every
        if self.is_stuck or (self.call.state is State.PENDING and not self.deciders):
            every = (
                "It cannot be approved, since a user whose yes it needs was removed or has left. "
                "Reject it, or have the mandate's owner name other approvers, and then reopen it."
            )
        halted = (
            self.mandate.why_suspended()
            if self.mandate and self.call.state is State.PENDING
            else ""
        )
        halted = halted and f"It can be approved only once a lead signs again, since {halted}."
        return [reason for reason in (halted, again, *asks, every, self.other_answer) if reason]

    def with_text(self, tx: Transaction) -> "CallView":
        return replace(self, call=texts.with_text(tx, self.call))

    def as_json(self) -> Json:
        call, request = self.call, self.call.request
        return {
            "call_id": call.id,
            "proposal_id": call.id if call.proposed_at else None,
            "at": timestamp(call.at),
            "agent": self.agent.name,
            "team": self.team and self.team.name,
            "connector": call.connector,
            "tool": call.tool,
            "decision": call.decision,
            "state": call.state,
            "code": call.code,
            "message": call.outcome.message or None,
            "mandate_id": call.mandate_id,
            "ticket_id": call.ticket_id,
            "repeat_of": call.repeat_of,
            "arguments": request.arguments,
            "original_arguments": request.original,
            "attachments": [file.as_json() for file in request.files],
            "version": request.version,
            "review_reason": request.review_reason,
            "why": self.why,
            "original_why": request.original_asks,
            "checks": [check._asdict() for check in request.checks],
            "other_customers": [each._asdict() for each in self.foreign],
            "approvers": [user.name for user in self.deciders],
            "missing_approvers": [user.name for user in self.missing],
            "remarks": [{"kind": r.kind, "at": timestamp(r.at), "by": r.by} for r in self.remarks],
            "expires_at": timestamp(call.expires_at) if call.expires_at else None,
        }


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def team_of_call(tx: Transaction, call: Call | records.Summary) -> Team | None:
    """That of its connector, or else of its agent, or else the one that its mandate names.

    A call under no mandate has not touched its connector, so that team has no part in it.
    """
    teams = all_teams(tx)
    if call.mandate_id is None:
        return teams.of_agent.get(call.agent_id)
    held = teams.of_connector.get(call.connector or "") or teams.of_agent.get(call.agent_id)
    return held or mandate_by_id(tx, call.mandate_id).team


def view(tx: Transaction, call: Call) -> CallView:
    mandate = mandate_by_id(tx, call.mandate_id) if call.mandate_id else None
    ids = deciders(mandate.parties, above_cap=call.above_cap) if mandate else ()
    users = (all_users(tx)[user_id] for user_id in dict.fromkeys(ids))
    present = tuple(user for user in users if not user.removed)
    waits = call.answers if call.state is State.PENDING else None
    answered = waits is not None and guards.is_answered(tx, waits, call.id, proposals=False)
    is_next = waits is not None and not answered and guards.has_an_approved_answer(tx, waits)
    has_ended = call.kind == "change" and call.state in (State.EXECUTED, State.REJECTED)
    stored = remarks.of_call(tx, call.id) if has_ended else ()
    named = tuple(each._replace(by=each.by and all_users(tx)[each.by].name) for each in stored)
    agent = agent_by_id(tx, call.agent_id)
    team = team_of_call(tx, call)
    foreign = foreign_details(tx, call.request.leaks, lambda holder: holder == team)
    return CallView(call, agent, mandate, present, answered, named, team, foreign, is_next)


def foreign_details(
    tx: Transaction, leaks: Iterable[Leak], may_know: Callable[[Team], bool] = lambda _: True
) -> tuple[ForeignDetail, ...]:
    def named(leak: Leak) -> ForeignDetail:
        owner, connector = source_by_id(tx, leak.source) or (None, None)
        found = leak.argument, leak.text, Kind(leak.kind)
        if (team := all_teams(tx).of_connector.get(connector or "")) and not may_know(team):
            return ForeignDetail(*found, None, None, team.name)
        return ForeignDetail(*found, owner or None, connector)

    return tuple(map(named, leaks))


def view_call(tx: Transaction, call_id: str, *, text: bool = True) -> CallView:
    if call := records.find(tx, call_id.strip().lower(), text=text):
        return view(tx, call)
    message = f"There is no call {quote(call_id)}. `hap-gateway calls list` shows the ids."
    raise Refusal(Code.NOT_FOUND, message, "id")


def view_proposal(tx: Transaction, proposal_id: str, *, text: bool = True) -> CallView:
    call = records.find(tx, proposal_id.strip().lower(), text=text)
    if call is None or call.proposed_at is None:
        message = (
            f"There is no proposal {quote(proposal_id)}. `hap-gateway approvals list` has them."
        )
        raise Refusal(Code.PROPOSAL_NOT_FOUND, message, "proposal_id")
    return view(tx, call)


def open_proposals(tx: Transaction) -> list[CallView]:
    """Those that wait for a person, oldest first."""
    return [view(tx, c) for c in records.open_calls(tx, [State.PENDING]) if c.waits(tx.now)]


def waiting_rounds(tx: Transaction) -> list[tuple[str, float]]:
    """The id and proposed_at of each open proposal, oldest first. It decrypts nothing."""
    pending = records.summaries(tx, [State.PENDING])
    return [(call.id, call.proposed_at) for call in pending if call.expires_at > tx.now]


def lapsed_ids(tx: Transaction, limit: int = 200) -> list[str]:
    """The proposals that could be reopened, newest first."""
    return history.lapsed(tx, limit)


def lapsed_proposals(tx: Transaction, limit: int = 200) -> list[CallView]:
    return [view_call(tx, id) for id in lapsed_ids(tx, limit)]


def unknown_calls(tx: Transaction) -> list[CallView]:
    return [view(tx, call) for call in records.open_calls(tx, [State.UNKNOWN])]


def recent_calls(tx: Transaction, limit: int, agent: Agent | None = None) -> list[CallView]:
    """Newest first."""
    return [
        view_call(tx, call.id) for call in history.latest(tx, limit, agent.id if agent else None)
    ]


def verdicts(tx: Transaction, call_id: str) -> list[Verdict]:
    """Oldest first, with the users' names."""
    stored, users = records.stored_verdicts(tx, call_id), all_users(tx)
    return [each._replace(by=each.by and users[each.by].name) for each in stored]
