"""What becomes of waiting proposals when their mandate is renewed or replaced."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from gateway.gate.arguments import parse_approved
from gateway.gate.proposals import code_of
from gateway.gate.snapshots import address_digests, take_snapshot
from gateway.gate.toolbox import Toolbox
from gateway.mandates.signed import Mandate
from gateway.policy.customers import finds_the_same
from gateway.policy.decision import decide, may_approve
from gateway.policy.snapshot import Stage
from gateway.store.calls import records, texts
from gateway.store.calls.call import Call, Leak, State
from gateway.store.calls.guards import Guards
from gateway.store.database import Transaction


def keep_proposals(
    tx: Transaction, old: Mandate, new: Mandate, toolbox: Toolbox, max_recipients: int
) -> None:
    """Move those that the new mandate would also ask about. The others stay, to expire.

    So nothing goes by itself that a person was about to judge.
    """
    for call in list(records.waiting_under_mandate(tx, old.id)):
        tool = toolbox.as_pinned(call.tool, call.pin)
        is_open = call.waits(tx.now) or call.state is State.APPROVED
        if not (tool and is_open and call.agent_id in (new.parties.owner, *new.parties.agents)):
            continue
        call = texts.with_text(tx, call).but(mandate_id=new.id)
        parsed = parse_approved(tool, call.request, max_recipients)
        snapshot = take_snapshot(tx, Stage.EDIT, call, parsed, call.request.facts)
        if finds_the_same(old.terms.file.rules, new.terms.file.rules):
            snapshot = snapshot._replace(leaks=partial(_found_before, call))
        decision = decide(parsed, snapshot)
        unseen = {leak.text for leak in decision.leaks} - {leak.text for leak in call.request.leaks}
        if decision.verdict != "review" or (unseen and call.state is State.APPROVED):
            continue
        call = call.but(request=replace(call.request, checks=decision.checks, leaks=decision.leaks))
        if call.state is State.PENDING:
            call = _waiting_under(new, call, tx.now)
        elif not may_approve(new.parties, _last_yes(tx, call), above_cap=call.above_cap):
            continue
        for digest in set(address_digests(tx.vault, new, parsed)) - set(
            address_digests(tx.vault, old, parsed)
        ):
            Guards(tx, ()).claim_answer(digest, call.id)
        records.carry_over(tx, call)


def _found_before(call: Call, _: Mandate) -> Sequence[Leak]:
    return call.request.leaks


def _waiting_under(mandate: Mandate, call: Call, now: float) -> Call:
    """It keeps the time that it had left, and gains any that the old mandate's end had cut off."""
    timeout = (call.proposed_at or now) + mandate.terms.file.approval_timeout
    end = min(max(call.expires_at or now, timeout), mandate.grant.expires_at)
    code = code_of(call.request)
    # Where every cap approver must say yes, they do so afresh.
    return call.but(code=code, expires_at=end, due_at=end, request=replace(call.request, yeses=()))


def _last_yes(tx: Transaction, call: Call) -> str | None:
    return records.stored_verdicts(tx, call.id)[-1].by
