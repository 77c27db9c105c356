"""What would happen to a call now. It asks the policy, as the gate does, and writes nothing."""

from dataclasses import dataclass
from typing import Any

from gateway.errors import Check, Code, nearest, quote
from gateway.gate.arguments import parse_call
from gateway.gate.look_ups import look_up
from gateway.gate.snapshots import fingerprint, take_snapshot
from gateway.gate.toolbox import LiveTools
from gateway.hap.scope import items
from gateway.identity.agents import Agent
from gateway.mandates.signed import Mandate, mandates_of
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


async def explain(
    settings: Settings, database: Database, tools: LiveTools, agent: Agent, name: str, given: Any
) -> Explanation:
    """It reaches a connector only if it has to, so a command can run it while one is down."""
    if (tool := tools.current.tools.get(name)) and tool.definition is None:
        await tools.connectors.ready(tool.connector)
    if (tool := tools.current.tools.get(name)) is None:
        detail = f"No manifest offers a tool {quote(name)}. {nearest(name, tools.current.tools)}"
        return Explanation("refuse", (Check("tool", "fail", detail, Code.TOOL_NOT_FOUND),))
    parsed = parse_call(tool, given, settings.max_recipients)
    mandates = await database.read_async(lambda tx: mandates_of(tx, agent.id))
    message = None
    if needs_look_up(mandates, tool, parsed.arguments):
        parsed = parsed._replace(reachable=await tools.connectors.ready(tool.connector))
        if parsed.reachable:
            message = await look_up(tools.connectors, tool, parsed.arguments.values)

    def work(tx: Transaction) -> Explanation:
        digests = fingerprint(tx.vault, agent.id, tool, parsed.arguments)
        duplicate = Guards(tx, [digests]).find_duplicate(digests) if digests else None
        call, room = Call("", tx.now, agent.id, name), settings.max_open_proposals
        snapshot = take_snapshot(tx, Stage.ARRIVAL, call, parsed, message, duplicate, room)
        return _explained(tx, parsed, snapshot, guarded=digests is not None)

    return await database.read_async(work)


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
    return Explanation(decision.verdict, tuple(checks), decision.mandate, others)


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
