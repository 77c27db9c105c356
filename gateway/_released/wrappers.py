"""Released functions and classes whose shape has changed. Each is a thin layer over today's.

A released `Gate` held every part, so today's `App` stands for it wherever one is passed.
"""

import copy
import functools
import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement
from starlette.types import ASGIApp

from gateway import app
from gateway.admin import accounts, permissions
from gateway.app import App
from gateway.approvals.chat import ChatNotifier
from gateway.approvals.decisions import Decider
from gateway.approvals.views import CallView
from gateway.approvals.webhook import ApprovalWebhook
from gateway.catalog.manifests import OWN_TOOLS
from gateway.cli import example
from gateway.diagnostics import explain as explaining
from gateway.errors import Check, Refusal
from gateway.gate import proposals
from gateway.gate.admission import ArrivingCall
from gateway.gate.forwarding import Forwarder
from gateway.gate.outcomes import record_attempts
from gateway.gate.pipeline import ToolCall
from gateway.gate.snapshots import take_snapshot
from gateway.gate.worker import CallWorker
from gateway.hap.canonical import Json
from gateway.hap.content import Binding
from gateway.hap.windows import Usage
from gateway.identity.agents import Agent, Caller, Status
from gateway.identity.oauth.clients import Client
from gateway.identity.oauth.grants import add_grant
from gateway.identity.users import User
from gateway.mandates.addresses import Address
from gateway.mandates.drafts import Draft
from gateway.mandates.file_format import Rules
from gateway.mandates.signed import Mandate
from gateway.policy import decision as policy
from gateway.policy import rules
from gateway.policy.snapshot import Arguments, ParsedCall, Snapshot, Stage
from gateway.policy.tools import Tool
from gateway.replay import report
from gateway.replay.ledgers import Ledger
from gateway.replay.mandates import held_at
from gateway.replay.replayer import Replayer
from gateway.store.calls import guards, records
from gateway.store.calls.call import WAITING, AnsweredMessage, Call, State
from gateway.store.calls.guards import Fingerprint, Guards
from gateway.store.calls.history import CallFilter
from gateway.store.database import Transaction
from gateway.web import mcp_endpoint, monitoring, oauth, server
from gateway.web.console import cards, routes
from gateway.web.console.frame import page_frame
from gateway.web.console.pages import ConsoleSite
from gateway.web.sdk import SdkRoute

# The same thing, with a parameter that had another name.


def _called(target: Any, **released: str) -> Any:
    """`released` is from today's name of a parameter to the name that it had."""
    if inspect.isclass(target):
        return type(target.__name__, (target,), {"__init__": _called(target.__init__, **released)})
    today = {old: new for new, old in released.items()}

    @functools.wraps(target)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        return target(*arguments, **{today.get(k, k): value for k, value in options.items()})

    if inspect.iscoroutinefunction(target):
        plain = wrapper

        @functools.wraps(target)
        async def wrapper(*arguments: Any, **options: Any) -> Any:
            return await plain(*arguments, **options)

    signature = inspect.signature(target)
    parameters = [
        p.replace(name=released.get(p.name, p.name)) for p in signature.parameters.values()
    ]
    vars(wrapper)["__signature__"] = signature.replace(parameters=parameters)
    return wrapper


Site = _called(ConsoleSite, app="gate")
background_jobs = _called(app.background_jobs, app="gate")
configure_connectors = _called(App.configure_connectors, self="gate")
console_routes = _called(routes.page_routes, app="gate")
deciders = _called(policy.deciders, parties="self")
frame = _called(page_frame, app="gate")
health_routes = _called(monitoring.health_routes, app="gate")
is_ending = _called(Mandate.about_to_expire, self="mandate")
metrics_route = _called(monitoring.metrics_route, app="gate")
oauth_routes = _called(oauth.oauth_server_routes, app="gate")
with_answered = _called(cards.with_answered_message, app="gate")
claim_guards = _called(Guards.hold, fingerprint="mark")
claim_in_world = _called(Ledger.hold, fingerprint="mark")
has_twin = _called(Ledger.has_duplicate, fingerprint="mark")
held = _called(held_at, periods="tenures")
record_ending = _called(Forwarder.record_attempt, attempt="ending")
record_endings = _called(record_attempts, attempts="endings")
turn = _called(Replayer.change_state, change="turn")
Walk = _called(Replayer, mandates="cast", look_ups="facts")


# What took the whole gate, and now takes the parts that it needs.


async def app_call(self: App, request: ToolCall) -> Json:
    return await self.gate.call(request)


async def app_list_tools(self: App, caller: Caller) -> list[Json]:
    return await self.gate.list_tools(caller)


app_waiting = property(lambda self: self.watcher)
site_gate = property(lambda self: self.app)


def _as_its_own_gate(gate: App) -> Any:
    """The same parts, with calls going to `gate.call`, which a program may have overridden."""
    parts = copy.copy(gate)
    vars(parts)["gate"] = gate
    return parts


class McpEndpoint(mcp_endpoint.McpEndpoint):
    def __init__(self, gate: App, sdk: SdkRoute, url: str) -> None:
        super().__init__(_as_its_own_gate(gate), sdk, url)


def build_app(gate: App, sdk: SdkRoute, url: str) -> ASGIApp:
    return server.asgi_app(_as_its_own_gate(gate), sdk, url)


async def make_example(gate: App) -> example.MadeExample | None:
    return await example.make_example(_as_its_own_gate(gate))


class Worker(CallWorker):
    def __init__(self, gate: App) -> None:
        super().__init__(
            gate.settings, gate.database, gate.tools, gate.forwarder, gate.settler, gate.spawn
        )

    drop_lapsed_guards = CallWorker.drop_stale_guards


class Chat(ChatNotifier):
    def __init__(self, gate: App, url: str) -> None:
        super().__init__(gate.settings, gate.database, gate.spawn, url)


class Webhook(ApprovalWebhook):
    def __init__(self, gate: App, ask_seconds: float = 30, poll_seconds: float = 10) -> None:
        parts = gate.settings, gate.database, gate.approvals, gate.spawn, gate.is_stopping
        super().__init__(*parts, ask_seconds, poll_seconds)


async def approve(
    gate: App,
    proposal_id: str,
    by: Decider,
    *,
    version: str | None = None,
    arguments: Json | None = None,
    proposed_at: float | None = None,
) -> CallView:
    return await gate.approvals.approve(
        proposal_id, by, version=version, arguments=arguments, proposed_at=proposed_at
    )


async def reopen(gate: App, proposal_id: str, by: Decider) -> CallView:
    return await gate.approvals.reopen(proposal_id, by)


async def settle(gate: App, call_id: str, by: Decider, *, sent: bool) -> CallView:
    return await gate.settlements.settle(call_id, by, sent=sent)


async def explain(gate: App, agent: Agent, name: str, given: Any) -> explaining.Explanation:
    said = await explaining.explain(gate.settings, gate.database, gate.tools, agent, name, given)
    others: Any = tuple(Decision(*each[:3]) for each in said.others)
    return replace(said, others=others)


async def replay(
    gate: App,
    draft: Draft,
    owner: User | None = None,
    *,
    since: float | None = None,
    max_calls: int | None = None,
    max_look_ups: int | None = None,
    on_finding: Callable[[Any], None] | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> report.Report:
    return await report.replay(
        gate.database,
        gate.tools,
        draft,
        owner,
        since=since,
        max_calls=max_calls,
        max_look_ups=max_look_ups,
        on_finding=on_finding,
        on_progress=on_progress,
    )


# Checks that were made outside the policy, and the policy's earlier arguments.


@dataclass(frozen=True, slots=True)
class Case:
    tool: Tool
    arguments: Arguments
    now: int
    usage: Callable[[Mandate], Usage]
    facts: AnsweredMessage | None = None
    answered: bool = False
    hashed: tuple[Binding, str] | None = None


class Decision(NamedTuple):
    verdict: str
    mandate: Mandate | None
    checks: tuple[Check, ...]

    def refusal(self) -> Refusal:
        return self.checks[-1].refusal()


def decide(mandates: Sequence[Mandate], case: Case) -> Decision:
    snapshot = Snapshot(Stage.WHAT_IF, case.now, mandates, case.usage, case.facts)
    snapshot = snapshot._replace(is_answered=lambda: case.answered, known_hash=case.hashed)
    return Decision(*policy.decide(ParsedCall(case.tool, case.arguments), snapshot)[:3])


def judge(
    tx: Transaction,
    mandates: Sequence[Mandate],
    tool: Tool,
    arguments: Arguments,
    facts: AnsweredMessage | None,
    *,
    call_id: str = "",
    approved: bool = False,
) -> Decision:
    parsed = ParsedCall(tool, arguments)
    if not mandates:
        return decide(mandates, Case(tool, arguments, int(tx.now), lambda _: {}))
    # The snapshot needs some caller and some mandate. Only the mandates given here are asked.
    first = mandates[0]
    call = Call(call_id, tx.now, first.parties.owner, tool.name, mandate_id=first.id)
    snapshot = take_snapshot(tx, Stage.APPROVAL if approved else Stage.ARRIVAL, call, parsed, facts)
    only_these = snapshot._replace(stage=Stage.WHAT_IF, mandates=mandates)
    return Decision(*policy.decide(parsed, only_these)[:3])


def standstill(tx: Transaction, agent: Agent, *, change: bool) -> Refusal | None:
    return policy.pause_refusal(agent.status, held=change and tx.held)


def require_room(tx: Transaction, agent_id: str, limit: int) -> None:
    if refusal := policy.room_refusal(records.count_waiting(tx, agent_id), limit):
        raise refusal


def twin(self: Guards, mark: Fingerprint, besides: str | None = None) -> str | None:
    found = self.find_duplicate(mark, besides or "")
    if found and (
        refusal := policy.duplicate_refusal(
            Stage.ARRIVAL, found.call_id, key_reused=found.key_reused
        )
    ):
        raise refusal
    return found.call_id if found else None


def reclaim(
    tx: Transaction, marks: Collection[Fingerprint], call_id: str, *, on_purpose: bool = False
) -> None:
    rival = guards.find_rival(tx, marks, call_id, on_purpose=on_purpose)
    if rival and (
        refusal := policy.duplicate_refusal(Stage.EDIT, rival.call_id, key_reused=rival.key_reused)
    ):
        raise refusal
    guards.hold_versions(tx, marks, call_id)


def reply_checks(
    self: Rules, recipients: Sequence[tuple[str, Address]], sender: str | None, argument: str | None
) -> Iterator[Check]:
    yield rules.recipients_check(self, recipients, sender, argument)


def second_reply_checks(self: Rules, answered: bool) -> Iterator[Check]:
    yield rules.second_reply_check(self, answered)


def phrase_checks(self: Rules, arguments: Json) -> Iterator[Check]:
    yield rules.phrase_check(self, arguments)


class Readable(NamedTuple):
    tool: Tool
    arguments: Arguments
    mark: Fingerprint | None
    reachable: bool
    facts: AnsweredMessage | None = None


@dataclass(frozen=True)
class Arrival:
    """It has the attributes of an `ArrivingCall` too."""

    call: Call
    caller: Caller
    reading: Readable | Refusal

    @property
    def parsed(self) -> ParsedCall | Refusal:
        if isinstance(read := self.reading, Refusal):
            return read
        return ParsedCall(read.tool, read.arguments, reachable=read.reachable)

    def __getattr__(self, name: str) -> Any:
        if name not in vars(ArrivingCall) or name.startswith("_"):
            raise AttributeError(name)
        mark, facts = (getattr(self.reading, each, None) for each in ("mark", "facts"))
        return getattr(ArrivingCall(self.call, self.caller, self.parsed, mark, facts), name)


# Rules about people, and queries, that have found their owner.


def concerns(self: CallView, user: User) -> bool:
    return self.mandate is not None and user.id in self.mandate.parties.users


def revoke_agent(tx: Transaction, agent: Agent, by: User | None = None) -> None:
    accounts.set_agent_status(tx, agent, Status.REVOKED, by)


def give_grant(
    tx: Transaction,
    user: User,
    agent_id: str,
    client: Client,
    *,
    code: str,
    code_challenge: str,
    redirect_uri: str,
) -> None:
    permissions.require_may_grant(tx, user, agent_id)
    add_grant(
        tx,
        user,
        agent_id,
        client,
        code=code,
        code_challenge=code_challenge,
        redirect_uri=redirect_uri,
    )


@dataclass(frozen=True)
class Filter:
    """It has the attributes of a `CallFilter` too."""

    mandates: list[Mandate] | None
    agent_id: str | None = None
    tool: str | None = None
    state: State | None = None
    first: date | None = None
    last: date | None = None

    hidden_tools = OWN_TOOLS
    led = joined = teamless = None
    whose, conditions = CallFilter.whose, CallFilter.conditions

    @property
    def mandate_ids(self) -> list[str] | None:
        return None if self.mandates is None else [mandate.id for mandate in self.mandates]

    @property
    def caller_ids(self) -> set[str]:
        return {id for m in self.mandates or () for id in (m.parties.owner, *m.parties.agents)}


def expire_where(tx: Transaction, condition: ColumnElement[bool], why: str) -> None:
    proposals.expire_all(tx, records.open_calls(tx, WAITING, condition), why)


def first_failure(checks: Iterable[Check]) -> Check | None:
    return next((check for check in checks if check.result == "fail"), None)
