"""What would happen to a call now. It takes the gate's own steps, and writes nothing."""

from dataclasses import dataclass
from typing import Any

from gateway.errors import Code, Refusal, nearest, quote
from gateway.gate import guards, proposals, records
from gateway.gate.admission import unreachable
from gateway.gate.arguments import Arguments, read_arguments
from gateway.gate.decision import Decision, governing, needs_look_up
from gateway.gate.gate import Gate
from gateway.gate.judging import judge, standstill
from gateway.gate.lookups import look_up
from gateway.gate.records import Call, Facts
from gateway.gate.states import TICKETED
from gateway.gate.tools import Tool
from gateway.hap.checks import Check
from gateway.hap.scope import items
from gateway.identity.agents import Agent
from gateway.mandates.signed import Mandate, mandates_of
from gateway.store.transactions import Transaction

_SHOWN_OF_A_SCOPE = 20


@dataclass(frozen=True)
class Explanation:
    decision: str
    """allow, review or refuse. For a twin, what became of the call whose answer it gets."""
    checks: tuple[Check, ...]
    mandate: Mandate | None = None
    others: tuple[Decision, ...] = ()
    """What each of the agent's other mandates says."""
    repeat_of: str | None = None


async def explain(gate: Gate, agent: Agent, name: str, given: Any) -> Explanation:
    try:
        tool = await _tool(gate, name)
        arguments = read_arguments(tool, given, gate.settings.max_recipients)
    except Refusal as refusal:
        return Explanation("refuse", (_failed(refusal),))
    mandates = await gate.database.read_async(lambda tx: mandates_of(tx, agent.id))
    facts = None
    if needs_look_up(mandates, tool, arguments) and await gate.connectors.ready(tool.connector):
        facts = await look_up(gate.connectors, tool, arguments.values)

    def work(tx: Transaction) -> Explanation:
        checks = [Check("arguments", "pass", f"They fit the schema of {tool.name}.")]
        try:
            if mark := guards.fingerprint(tx.vault, agent.id, tool, arguments):
                if first := records.find(tx, guards.Guards(tx, [mark]).twin(mark) or ""):
                    return _twin(checks, first)
                checks.append(Check("duplicate", "pass", "No earlier call is the same."))
            if stop := standstill(tx, agent, change=tool.rule.is_change):
                raise stop
            if facts is None and needs_look_up(mandates, tool, arguments):
                raise unreachable(tool)
        except Refusal as refusal:
            return Explanation("refuse", (*checks, _failed(refusal)))
        return _judged(gate, tx, agent, tool, arguments, facts, checks)

    return await gate.database.read_async(work)


async def _tool(gate: Gate, name: str) -> Tool:
    tools = gate.toolbox.tools
    if name not in tools:
        message = f"No manifest offers a tool {quote(name)}. {nearest(name, tools)}"
        raise Refusal(Code.TOOL_NOT_FOUND, message, "tool")
    if tools[name].definition is None:
        await gate.connectors.ready(tools[name].connector)
    tool = gate.toolbox.find(name)
    if tool.withheld or tool.definition is None:
        raise tool.withheld or unreachable(tool)
    return tool


def _twin(checks: list[Check], first: Call) -> Explanation:
    detail = (
        f"The very same call was made before ({first.id}, now {first.state}). This one would get "
        "its answer, and nothing would run or count again."
    )
    if first.state in TICKETED:
        decision, check = "allow", Check("duplicate", "pass", detail)
    elif first.state in proposals.WAITING:
        decision, check = "review", Check("duplicate", "ask", detail, first.code)
    else:
        decision, check = "refuse", Check("duplicate", "fail", detail, first.code)
    return Explanation(decision, (*checks, check), repeat_of=first.id)


def _judged(
    gate: Gate,
    tx: Transaction,
    agent: Agent,
    tool: Tool,
    arguments: Arguments,
    facts: Facts | None,
    checks: list[Check],
) -> Explanation:
    mandates = mandates_of(tx, agent.id)
    decision = _with_scope(judge(tx, mandates, tool, arguments, facts))
    others = tuple(
        _with_scope(judge(tx, [mandate], tool, arguments, facts))
        for mandate in governing(mandates, tool)
        if mandate is not decision.mandate and mandate.revoked_at is None
    )
    verdict, checks = decision.verdict, [*checks, *decision.checks]
    try:
        if verdict == "review":
            proposals.require_room(tx, agent.id, gate.settings.max_open_proposals)
    except Refusal as refusal:
        verdict, checks = "refuse", [*checks, _failed(refusal)]
    return Explanation(verdict, tuple(checks), decision.mandate, others)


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


def _failed(refusal: Refusal) -> Check:
    return Check(refusal.field or "gateway", "fail", refusal.message, refusal.code)
