"""Before a call's transaction: doing all that needs no lock, and naming what is left to ask.

It goes by the rights that the process remembers. If those are out of date the plan is wrong, and
the call is admitted the slow way. So nothing here can let a call through.
"""

from collections.abc import Iterator

from gateway.authority import keys
from gateway.authority.tickets import needs_of_a_read, needs_of_a_ticket
from gateway.errors import Refusal
from gateway.gate.admission import ArrivingCall
from gateway.gate.snapshots import answers_digest
from gateway.identity.agents import Status, confirm
from gateway.mandates.signed import Mandate, mandates_of
from gateway.policy.mandates import check_ahead, governing
from gateway.policy.snapshot import ParsedCall
from gateway.store.calls import guards, records
from gateway.store.database import Transaction
from gateway.store.statements import Need


def needs_of_admission(tx: Transaction, arriving: ArrivingCall) -> list[Need]:
    """It also loads the rights that admission will want, if `tx` can query."""
    try:
        return list(_needs(tx, arriving))
    except Refusal:
        return []  # admission meets the same refusal, and acts on it


def _needs(tx: Transaction, arriving: ArrivingCall) -> Iterator[Need]:
    agent, parsed = confirm(tx, arriving.caller), arriving.parsed
    if isinstance(parsed, Refusal):
        return
    held = mandates_of(tx, agent.id)
    keys.signer(tx)
    guards.sent_since_the_backup(tx)
    if arriving.fingerprint:
        yield from guards.needs_of_holding(arriving.fingerprint)
    if parsed.problem or agent.status is not Status.ACTIVE:
        return
    mandates = [m for m in governing(held, parsed.tool) if m.status(tx.now) == "active"]
    rule = parsed.tool.rule
    if rule.is_change and mandates:
        yield from _needs_of_a_change(tx, arriving, parsed, mandates)
    elif rule.read and (bound := rule.read.count_bound):
        for mandate in mandates:
            yield from needs_of_a_read(tx, mandate.parties.owner, mandate.grant.profile.id, bound)


def _needs_of_a_change(
    tx: Transaction, arriving: ArrivingCall, parsed: ParsedCall, mandates: list[Mandate]
) -> Iterator[Need]:
    call, tool = arriving.call, parsed.tool
    yield records.lock_of_agent(call.agent_id)
    for mandate in mandates:
        owner, profile = mandate.parties.owner, mandate.grant.profile
        yield from needs_of_a_ticket(tx, owner, profile, tool.rule.action_type)
        if check_ahead(mandate, parsed):
            yield records.needs_of_counting_proposals(call.agent_id)
    if digest := answers_digest(tx.vault, tool, parsed.arguments):
        asks = any(mandate.terms.file.rules.second_reply != "allow" for mandate in mandates)
        yield from guards.needs_of_answering(digest, call.id, asks=asks)
