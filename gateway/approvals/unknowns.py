"""A person says what became of a call whose outcome the gateway could not find out."""

from gateway.approvals.deciders import Decider, record_verdict
from gateway.approvals.views import CallView, view, view_call
from gateway.authority.issuing import stored_ticket
from gateway.errors import Code, Refusal
from gateway.gate import records
from gateway.gate.endings import Ending, record_endings
from gateway.gate.gate import Gate
from gateway.gate.records import Outcome
from gateway.gate.states import State
from gateway.store.transactions import Transaction


async def settle(gate: Gate, call_id: str, by: Decider, *, sent: bool) -> CallView:
    """The connector is asked first, which voids an unspent ticket. Its word prevails."""

    def unknown(tx: Transaction) -> CallView:
        seen = view_call(tx, call_id)
        # An admin may too: the mandate's own people may be gone.
        if by.user is None or not (by.user.admin or seen.concerns(by.user)):
            message = "Only the mandate's owner, its approvers or an admin may settle this call."
            raise Refusal(Code.NOT_PERMITTED, message, "user")
        if seen.call.state is not State.UNKNOWN:
            message = f"The call is {seen.call.state}, so there is nothing to settle."
            raise Refusal(Code.ALREADY_DECIDED, message, "id")
        return seen

    call = (await gate.database.read_async(unknown)).call
    proof = None
    up = call.ticket_id and call.connector and await gate.connectors.ready(call.connector)
    tool = gate.toolbox.as_pinned(call.tool, call.pin)
    if up and tool:
        ticket = await gate.database.read_async(lambda tx: stored_ticket(tx, str(call.ticket_id)))
        proof = await gate.settler.ask(call, tool, ticket)
    if sent and call.code is Code.RESTORED and proof and proof.state is not State.EXECUTED:
        proof = None  # it may have gone since, under a ticket that the backup does not have
    if proof and proof.state is State.FAILED and call.code is Code.RESTORED and call.proposed_at:
        proof = None  # since the backup it may have been approved again, under another ticket
    named = gate.toolbox.tools.get(call.tool)
    if not (proof or sent) and call.due_at and (named is None or named.rule.idempotency):
        await gate.database.write_async(lambda tx: records.extend_lease(tx, [call.id], None))
        message = (
            "The gateway was still repeating this call with its key, so it may go through yet. "
            f"That has stopped now. Look again in {gate.settings.connector_timeout:g} seconds, "
            "and settle it then."
        )
        raise Refusal(Code.IN_PROGRESS, message, "id")
    if proof:
        ending = proof
    elif sent:
        ending = Ending(call, State.EXECUTED, setup=bool(tool and tool.rule.is_setup))
    else:
        why = Outcome("A person found that it did not go through. It may be made again.")
        ending = Ending(call, State.FAILED, Code.NOT_SENT, why)

    def work(tx: Transaction) -> CallView:
        if unknown(tx).call.ticket_id != call.ticket_id:
            message = "The call has been tried again meanwhile. Look again, and settle it then."
            raise Refusal(Code.ALREADY_DECIDED, message, "id")
        record_verdict(tx, call, "sent" if sent else "not_sent", by)
        if proof or sent:
            return view(tx, record_endings(tx, [ending])[0])
        # Not back to its approver: without proof, a second try should be someone's own act.
        failed = records.move(tx, call, State.FAILED, code=ending.code, outcome=ending.outcome)
        return view(tx, failed)

    settled = await gate.database.write_async(work)
    if (ran := ending.state is State.EXECUTED) != sent:
        message = f"The connector knows better: it {'did' if ran else 'did not'} go through."
        raise Refusal(Code.ALREADY_DECIDED, f"{message} The call is settled that way.", "id")
    return settled
