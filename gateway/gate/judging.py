"""The decision and the ticket, against the database as a transaction sees it."""

from collections.abc import Sequence

from gateway.authority.counts import Bucket, read_bucket, ticket_bucket
from gateway.authority.issuing import issue
from gateway.errors import Code, Refusal
from gateway.gate import guards
from gateway.gate.arguments import Arguments
from gateway.gate.decision import Case, Decision, content_hash, decide
from gateway.gate.records import Facts
from gateway.gate.tools import Tool
from gateway.hap.bounds import is_amount
from gateway.hap.checks import Check
from gateway.hap.tickets import Ticket, TicketRequest
from gateway.hap.windows import DAY, UNUSED, Usage
from gateway.identity.agents import Agent, Status
from gateway.mandates.signed import Mandate
from gateway.store.transactions import Transaction

_ALREADY_SENT = Check(
    "arguments",
    "fail",
    "The very same content went out before the gateway was restored from a backup. Do not send "
    "it again.",
    Code.ALREADY_SENT,
)


def standstill(tx: Transaction, agent: Agent, *, change: bool) -> Refusal | None:
    """What stops a call for now, whatever the mandates say."""
    if agent.status is not Status.ACTIVE:
        message = f"A person has {agent.status} this agent. Stop, until they resume it."
        return Refusal(Code.AGENT_PAUSED, message)
    if change and tx.held:
        message = "The gateway was restored from a backup. Wait until an operator resumes it."
        return Refusal(Code.GATEWAY_HELD, message)
    return None


def bucket_of(tx: Transaction, mandate: Mandate, tool: Tool) -> Bucket | None:
    """None for a read that nothing counts."""
    owner, profile, rule = mandate.parties.owner, mandate.grant.profile.id, tool.rule
    if rule.is_change:
        return ticket_bucket(tx, owner, profile, rule.action_type)
    if rule.read and rule.read.count_bound:
        return read_bucket(tx, owner, profile, rule.read.count_bound)
    return None


def judge(
    tx: Transaction,
    mandates: Sequence[Mandate],
    tool: Tool,
    arguments: Arguments,
    facts: Facts | None,
    *,
    call_id: str = "",
    approved: bool = False,
) -> Decision:
    """For an approved call, only answers that have a ticket make it a second reply."""

    def usage(mandate: Mandate) -> Usage:
        bucket = bucket_of(tx, mandate, tool)
        return bucket.usage if bucket else UNUSED

    answered = False
    minded = any(mandate.terms.file.rules.second_reply != "allow" for mandate in mandates)
    if minded and (digest := guards.answers_digest(tx.vault, tool, arguments)):
        answered = guards.is_answered(tx, digest, call_id, proposals=not approved)
    decision = decide(mandates, Case(tool, arguments, int(tx.now), usage, facts, answered))
    lost = guards.sent_since_the_backup(tx)
    if lost and tool.rule.is_change and decision.mandate and decision.verdict != "refuse":
        sent_at = lost.get(content_hash(decision.mandate, tool, arguments) or "", 0)
        if tx.now < sent_at + DAY:
            return Decision("refuse", decision.mandate, (*decision.checks, _ALREADY_SENT))
    return decision


def issue_ticket(
    tx: Transaction,
    mandate: Mandate,
    tool: Tool,
    arguments: Arguments,
    call_id: str,
    *,
    approved: bool = False,
) -> Ticket:
    """The authority gets numbers and a hash. Scope values and text stay here."""
    grant, action_type = mandate.grant, tool.rule.action_type
    numbers = {
        field: value
        for field, value in arguments.context.items()
        if is_amount(value) and field not in grant.profile.scope
    }
    request = TicketRequest(
        mandate_id=grant.id,
        bounds_hash=grant.bounds_hash,
        action=tool.name,
        action_type=action_type,
        context={"action_type": action_type, **numbers},
        content_hash=content_hash(mandate, tool, arguments),
        proposal_id=call_id if approved else None,
    )
    return issue(tx, request, call_id)
