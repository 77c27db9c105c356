"""What would happen to a call now. It asks the policy, as the gate does, and writes nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from gateway.approvals.views import ForeignDetail, foreign_details
from gateway.errors import Check, Code, Refusal, nearest, quote
from gateway.gate.arguments import parse_call
from gateway.gate.documents import Documents, Order
from gateway.gate.look_ups import LookUpFailed, fetch_message, look_up
from gateway.gate.memory import gather_evidence
from gateway.gate.snapshots import fingerprint, take_snapshot
from gateway.gate.threads import is_in_thread, key_for
from gateway.gate.toolbox import LiveTools
from gateway.hap.scope import items
from gateway.identity.agents import Agent, ThreadKey
from gateway.mandates.signed import Mandate, mandates_of
from gateway.policy.attachments import UNFETCHED
from gateway.policy.customers import is_watched
from gateway.policy.decision import Decision, decide, needs_look_up
from gateway.policy.mandates import governing
from gateway.policy.snapshot import ParsedCall, Snapshot, Stage
from gateway.settings import Settings
from gateway.store.calls import records
from gateway.store.calls.call import TICKETED, WAITING, Call
from gateway.store.calls.guards import Guards
from gateway.store.database import Database, Transaction

_SHOWN_OF_A_SCOPE = 20


@dataclass(frozen=True)
class Explanation:
    decision: str
    """allow, review or refuse. For a duplicate, what became of the call whose answer it gets."""
    checks: tuple[Check, ...]
    mandate: Mandate | None = None
    others: tuple[Decision, ...] = ()
    """What each of the agent's other mandates says."""
    repeat_of: str | None = None
    foreign: tuple[ForeignDetail, ...] = ()


async def explain(
    settings: Settings,
    database: Database,
    tools: LiveTools,
    agent: Agent,
    name: str,
    given: Any,
    woken_for: tuple[str, str] | None = None,
) -> Explanation:
    """It reaches a connector only if it has to, so a command can run it while one is down.

    With `woken_for`, a connector's id and a message's, the call comes with that wake-up's key.
    """
    if (tool := tools.current.tools.get(name)) and tool.definition is None:
        await tools.connectors.ready(tool.connector)
    if (tool := tools.current.tools.get(name)) is None:
        detail = f"No manifest offers a tool {quote(name)}. {nearest(name, tools.current.tools)}"
        return Explanation("refuse", (Check("tool", "fail", detail, Code.TOOL_NOT_FOUND),))
    parsed = parse_call(tool, given, settings.max_recipients)
    mandates = await database.read_async(lambda tx: mandates_of(tx, agent.id))
    key = await _key(tools, agent, mandates, *woken_for) if woken_for else None
    message, is_in = None, await is_in_thread(tools.connectors, parsed, key) if key else None
    if needs_look_up(mandates, tool, parsed.arguments, key):
        parsed = parsed._replace(reachable=await tools.connectors.ready(tool.connector))
        if parsed.reachable:
            message = await look_up(tools.connectors, tool, parsed.arguments.values)
    gather = partial(gather_evidence, database, tools.connectors, agent.id)
    evidence = await gather(parsed, message, mandates)
    digests = fingerprint(database.vault, agent.id, tool, parsed.arguments)

    def now(tx: Transaction) -> Snapshot:
        duplicate = Guards(tx, [digests]).find_duplicate(digests) if digests else None
        call, room = Call("", tx.now, agent.id, name), settings.max_open_proposals
        snapshot = take_snapshot(
            tx, Stage.ARRIVAL, call, parsed, message, duplicate, room, evidence
        )
        return snapshot._replace(thread_key=key, is_in_thread=is_in)

    if bool(parsed.arguments.references) and (
        await database.read_async(lambda tx: decide(parsed, now(tx)).stop is UNFETCHED)
    ):
        with_text = any(is_watched(mandate.terms.file.rules, tool) for mandate in mandates)
        order = Order(parsed, agent.id, None, with_text, key)
        parsed = (await Documents(settings, database, tools.connectors).fetch(order)).put_into(
            parsed
        )
        evidence = await gather(parsed, message, mandates)
    return await database.read_async(
        lambda tx: _explained(tx, parsed, now(tx), guarded=digests is not None)
    )


async def _key(
    tools: LiveTools, agent: Agent, mandates: Sequence[Mandate], connector: str, message_id: str
) -> ThreadKey:
    """It is never given out."""
    manifest = tools.current.catalog.manifests.get(connector)
    if not (manifest and manifest.threads and await tools.connectors.ready(connector)):
        message = f"The connector {quote(connector)} is down, or gives no wake-ups. Name another."
        raise Refusal(Code.INVALID_INPUT, message, "woken-for")
    tool = tools.current.find(manifest.exposed(manifest.threads.tool))
    try:
        key = key_for(
            agent, mandates, tool, await fetch_message(tools.connectors, tool, message_id), math.inf
        )
    except LookUpFailed as error:
        raise Refusal(Code.INVALID_INPUT, f"The message {error}", "woken-for") from None
    if key is None:
        message = "The message has no id where its manifest's `threads` says. Mend the manifest."
        raise Refusal(Code.INVALID_INPUT, message, "woken-for")
    return key


def _explained(
    tx: Transaction, parsed: ParsedCall, snapshot: Snapshot, *, guarded: bool
) -> Explanation:
    """The policy's decision. A person is also shown the checks that passed before the mandate's."""
    decision, checks = _with_scope(decide(parsed, snapshot)), []
    if not parsed.problem:
        checks.append(Check("arguments", "pass", f"They fit the schema of {parsed.tool.name}."))
        if guarded and not snapshot.duplicate_of:
            checks.append(Check("duplicate", "pass", "No earlier call is the same."))
    if decision.verdict == "repeat" and (
        first := records.find(tx, str(snapshot.duplicate_of), text=False)
    ):
        return _repeat(checks, first)
    checks += decision.checks
    if stop := decision.stop:
        checks.append(Check(stop.field or "gateway", "fail", stop.message, stop.code))
    others = tuple(
        _with_scope(decide(parsed, snapshot._replace(stage=Stage.WHAT_IF, mandates=[mandate])))
        for mandate in governing(snapshot.mandates, parsed.tool)
        if decision.checks and mandate is not decision.mandate and mandate.revoked_at is None
    )
    return Explanation(
        decision.verdict,
        tuple(checks),
        decision.mandate,
        others,
        None,
        foreign_details(tx, decision.leaks),
    )


def _repeat(checks: list[Check], first: Call) -> Explanation:
    detail = (
        f"The very same call was made before ({first.id}, now {first.state}). This one would get "
        "its answer, and nothing would run or count again."
    )
    if first.state in TICKETED:
        decision, check = "allow", Check("duplicate", "pass", detail)
    elif first.state in WAITING:
        decision, check = "review", Check("duplicate", "ask", detail, first.code)
    else:
        decision, check = "refuse", Check("duplicate", "fail", detail, first.code)
    return Explanation(decision, (*checks, check), repeat_of=first.id)


def _with_scope(decision: Decision) -> Decision:
    """HAP keeps a scope from the agent. The operator may see what was compared."""
    scope = decision.mandate.terms.scope if decision.mandate else {}

    def completed(check: Check) -> Check:
        if not (allowed := items(scope.get(check.name, ""))):
            return check
        more = len(allowed) - _SHOWN_OF_A_SCOPE
        listed = ", ".join(allowed[:_SHOWN_OF_A_SCOPE]) + (f" and {more} more" if more > 0 else "")
        return check._replace(detail=f"{check.detail} Allowed: {listed}.")

    return decision._replace(checks=tuple(map(completed, decision.checks)))
