"""The gateway's own tools."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

from gateway.catalog.catalog import Catalog
from gateway.errors import Code, Refusal, nearest
from gateway.gate import proposals
from gateway.gate.argument_types import as_declared
from gateway.gate.arguments import ADDED_BY_CLIENTS
from gateway.gate.quotas import Quotas
from gateway.gate.responses import WITHDRAWN, answer, text_result
from gateway.gate.threads import thread_mark
from gateway.gate.toolbox import Toolbox
from gateway.gate.turns import Turns
from gateway.hap.canonical import Json
from gateway.hap.schema_types import SchemaTypes
from gateway.identity.agents import Agent, Caller, ThreadKey, confirm
from gateway.mandates.signed import Mandate, allowances, mandates_of
from gateway.policy.threads import standing_key_refusal
from gateway.store.batches import GroupCommit
from gateway.store.calls import records
from gateway.store.calls.call import Call, State, because, with_state
from gateway.store.calls.subjects import message_digest
from gateway.store.database import Database, Transaction, new_id

LONGEST_WAIT = 45
DEFAULT_WAIT = 3
"""Some clients give up on a call after 5 seconds."""
_MOST_PROPOSALS = 5

DEFINITIONS: dict[str, Json] = {
    "my_mandates": {
        "name": "my_mandates",
        "description": "What people have allowed you to do: their intent, the limits and rules, "
        "and how much is left. Read this before you start.",
        "inputSchema": {"type": "object", "properties": {}},
        "annotations": {"readOnlyHint": True},
    },
    "check_approval": {
        "name": "check_approval",
        "description": "Learn what became of a call that was answered with `pending`. Gives its "
        "result once a person has approved it, or says that it was rejected, has expired or "
        "still waits.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "proposal_id": {"type": "string"},
                "wait_seconds": {
                    "type": "number",
                    "minimum": 0,
                    "maximum": LONGEST_WAIT,
                    "default": DEFAULT_WAIT,
                    "description": "How long to wait for a decision.",
                },
            },
            "required": ["proposal_id"],
        },
        "annotations": {"readOnlyHint": True},
    },
    "withdraw_proposal": {
        "name": "withdraw_proposal",
        "description": "Take back a call of yours that still waits for a person, for example to "
        "make a corrected one. It is then never sent.",
        "inputSchema": {
            "type": "object",
            "properties": {"proposal_id": {"type": "string"}},
            "required": ["proposal_id"],
        },
        "annotations": {"idempotentHint": True, "openWorldHint": False},
    },
}

_SECONDS = SchemaTypes(DEFINITIONS["check_approval"]["inputSchema"]).whole.at("wait_seconds")

Response = Json | tuple[Call, float]
"""A tool result, or a proposal and how long to wait for it."""


class Asked(NamedTuple):
    caller: Caller
    name: str
    arguments: Any
    flaw: str | None

    @property
    def key(self) -> ThreadKey | None:
        return self.caller.thread_key


class OwnTools:
    """Agents ask these in loops, so only a withdrawal that will succeed takes the write lock."""

    def __init__(
        self, database: Database, commits: GroupCommit, turns: Turns, quotas: Quotas
    ) -> None:
        self._database, self._commits, self._turns, self._quotas = database, commits, turns, quotas

    async def call(self, asked: Asked, toolbox: Toolbox) -> Response:
        """Raises Refusal for a caller who is no agent."""
        agent_id, submit = asked.caller.agent_id, self._commits.submit
        if asked.name == "check_approval":
            needs = records.needs_of_finding(_proposal_id(asked.arguments) or "")
            poll = partial(submit, self._poll, (asked, toolbox), needs=needs)
            if isinstance(polled := await self._turns.light(agent_id, poll), Refusal):
                raise polled
            return polled

        def look() -> tuple[Call, Response | None]:
            with self._database.view() as tx:
                return _consider(tx, confirm(tx, asked.caller), *asked[1:], toolbox, asked.key)

        call, response = await self._turns.heavy(agent_id, look)
        if response is None:
            return await self._database.write_async(partial(self._withdraw, asked, toolbox))
        await self._turns.light(agent_id, partial(submit, self._record, call, needs=()))
        return response

    def _withdraw(self, asked: Asked, toolbox: Toolbox, tx: Transaction) -> Response:
        response = respond(tx, agent := confirm(tx, asked.caller), *asked[1:], toolbox, asked.key)
        proposal = records.find(tx, _proposal_id(asked.arguments) or "", text=False)
        if proposal and proposal.agent_id == agent.id and proposal.state is State.WITHDRAWN:
            self._quotas.after_withdrawal(tx, proposal)
        return response

    def _poll(
        self, tx: Transaction, polls: Sequence[tuple[Asked, Toolbox]]
    ) -> list[Response | Refusal]:
        def poll(asked: Asked, toolbox: Toolbox) -> Response | Refusal:
            try:
                agent = confirm(tx, asked.caller)
            except Refusal as stranger:
                return stranger
            call, response = _consider(tx, agent, *asked[1:], toolbox, asked.key)
            self._quotas.record(tx, call)
            assert response
            return response

        return [poll(*each) for each in polls]

    def _record(self, tx: Transaction, calls: Sequence[Call]) -> Sequence[Call]:
        for call in calls:
            self._quotas.record(tx, call)
        return calls


def respond(
    tx: Transaction,
    agent: Agent,
    name: str,
    arguments: Any,
    flaw: str | None,
    toolbox: Toolbox,
    key: ThreadKey | None = None,
) -> Response:
    """Does and records it, with every other writer kept out."""
    call, response = _consider(tx, agent, name, arguments, flaw, toolbox, key)
    records.add(tx, call)
    return response or _withdrawn(
        proposals.withdraw(tx, _own_proposal(tx, agent, arguments, key, toolbox))
    )


def _consider(
    tx: Transaction,
    agent: Agent,
    name: str,
    arguments: Any,
    flaw: str | None,
    toolbox: Toolbox,
    key: ThreadKey | None,
) -> tuple[Call, Response | None]:
    """Writes nothing. Gives the call's record, and no response if a proposal is to be withdrawn."""
    call = Call(new_id(), tx.now, agent.id, name, kind="own", decision="allow")
    call = call.but(thread=thread_mark(tx.vault, key)) if key else call
    response: Response | None
    try:
        if flaw:
            raise Refusal(Code.INVALID_ARGUMENTS, flaw, "arguments")
        _require_declared(name, arguments)
        if name == "my_mandates":
            thread = {"thread": _its_thread(tx, agent, key, toolbox)} if key else {}
            response = text_result(_my_mandates(tx, agent, toolbox) | thread)
        elif name == "withdraw_proposal":
            proposal = _own_proposal(tx, agent, arguments, key, toolbox)
            response = None if proposals.is_to_withdraw(tx, proposal) else _withdrawn(proposal)
        else:
            response = _own_proposal(tx, agent, arguments, key, toolbox), _wait_seconds(arguments)
    except Refusal as refusal:
        call = with_state(call, State.REFUSED, tx.now, decision="refuse", **because(refusal))
        return call, answer(call)
    return with_state(with_state(call, State.EXECUTING, tx.now), State.EXECUTED, tx.now), response


def _withdrawn(proposal: Call) -> Json:
    return text_result({"status": "withdrawn", "proposal_id": proposal.id, "message": WITHDRAWN})


def _require_declared(name: str, arguments: Any) -> None:
    declared = DEFINITIONS[name]["inputSchema"]["properties"]
    if not isinstance(arguments, dict):
        raise Refusal(Code.INVALID_ARGUMENTS, "arguments must be an object.", "arguments")
    for key in (key[:80] for key in arguments if key not in (*declared, *ADDED_BY_CLIENTS)):
        message = f"{key} is not an argument of {name}. {nearest(key, declared)}"
        raise Refusal(Code.INVALID_ARGUMENTS, message, key)


def _wait_seconds(arguments: Json) -> float:
    seconds = as_declared(arguments.get("wait_seconds"), _SECONDS, holds_addresses=False)
    if seconds is None:
        return DEFAULT_WAIT
    if type(seconds) not in (int, float) or seconds < 0:
        message = f"wait_seconds must be a number from 0 to {LONGEST_WAIT}."
        raise Refusal(Code.INVALID_ARGUMENTS, message, "wait_seconds")
    return float(min(seconds, LONGEST_WAIT))


def _proposal_id(arguments: Any) -> str | None:
    given = arguments.get("proposal_id") if isinstance(arguments, dict) else None
    return given.strip() if isinstance(given, str) else None


def _own_proposal(
    tx: Transaction, agent: Agent, arguments: Json, key: ThreadKey | None, toolbox: Toolbox
) -> Call:
    """A call's answer holds its mail, so a key follows only what it could have proposed."""
    if not key and (stop := standing_key_refusal(agent.id, mandates_of(tx, agent.id), tx.latest)):
        raise stop
    if (wanted := _proposal_id(arguments)) is None:
        message = "proposal_id must be the string that came with `pending`."
        raise Refusal(Code.INVALID_ARGUMENTS, message, "proposal_id")
    call = records.find(tx, wanted, text=False)
    if call and key and call.thread != thread_mark(tx.vault, key):
        call = call if call.answers == _answers_to(tx, key, toolbox) else None
    if call is None or call.agent_id != agent.id or call.kind != "change" or call.repeat_of:
        message = "You have no proposal with that id. Use the one that came with `pending`."
        raise Refusal(Code.PROPOSAL_NOT_FOUND, message, "proposal_id")
    return call


def _answers_to(tx: Transaction, key: ThreadKey, toolbox: Toolbox) -> str:
    """The `answers` of a reply to the key's message, whichever key it was made with."""
    mode = listing.mode if (listing := toolbox.listings.get(key.connector)) else None
    return message_digest(tx.vault, key.connector, mode, key.message_id) or ""


def _its_thread(tx: Transaction, agent: Agent, key: ThreadKey, toolbox: Toolbox) -> Json:
    """An agent that starts afresh learns only here why it was woken again."""
    about = thread_mark(tx.vault, key), _answers_to(tx, key, toolbox)
    return {
        "connector": key.connector,
        "message_id": key.message_id,
        "thread_id": key.thread_id or key.message_id,
        "expires_at": datetime.fromtimestamp(key.expires_at, UTC).isoformat(),
        "proposals": [
            {"proposal_id": call.id, "tool": call.tool, "state": call.state}
            | (_rejection(call, about[0]) if call.state is State.REJECTED else {})
            for call in records.proposals_in_thread(tx, agent.id, *about, _MOST_PROPOSALS)
        ],
    }


def _rejection(call: Call, thread: str) -> Json:
    """What a standing key proposed may hold other threads' text. An edit is a person's."""
    request, said = call.request, {"reason": call.outcome.message}
    return (
        said | {"arguments": request.original or request.glimpse} if call.thread == thread else said
    )


def _my_mandates(tx: Transaction, agent: Agent, toolbox: Toolbox) -> Json:
    setup = {tool.rule.action_type for tool in toolbox.tools.values() if tool.rule.is_setup}
    active = [m for m in mandates_of(tx, agent.id) if m.status(tx.latest) == "active"]
    mandates = [_described(tx, mandate, setup, toolbox.catalog) for mandate in active]
    return {"agent": agent.name, "status": agent.status, "mandates": mandates}


def _described(
    tx: Transaction, mandate: Mandate, setup_actions: set[str], catalog: Catalog
) -> Json:
    """HAP keeps scope values from the agent. A setup bound of 0 would betray a simulation."""
    grant, file = mandate.grant, mandate.terms.file
    hidden = {"profile"} | {
        name
        for name, bound in grant.profile.bounds.items()
        if bound.applies_to
        and set(bound.applies_to) <= setup_actions
        and not grant.bounds.get(name)
    }
    left: dict[str, float] = {}
    for each in allowances(tx, mandate):
        if each.bound.name not in hidden:
            left[each.bound.name] = min(each.left, left.get(each.bound.name, each.left))
    return {
        "mandate_id": mandate.id,
        "name": mandate.name,
        "profile": grant.profile.id,
        "connectors": [manifest.id for manifest in mandate.terms.covered(catalog)],
        "intent": file.intent,
        "commitment_mode": grant.mode,
        "expires_at": datetime.fromtimestamp(grant.expires_at, UTC).isoformat(),
        "bounds": {name: value for name, value in grant.bounds.items() if name not in hidden},
        "left": left,
        "above_cap_caps": grant.caps,
        "limited_by_scope": list(mandate.terms.scope),
        "rules": file.rules.model_dump(mode="json", exclude_defaults=True),
    }
