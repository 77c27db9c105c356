"""A person says what became of a call whose outcome the gateway could not find out."""

from gateway.approvals.deciders import Decider, record_verdict
from gateway.approvals.views import CallView, view, view_call
from gateway.authority.issuing import stored_ticket
from gateway.gate import records
from gateway.gate.gate import Gate
from gateway.gate.records import Outcome
from gateway.gate.states import State
from gateway.hap.errors import Code, Refusal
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

    call = (await gate.database.look(unknown)).call
    proof = None
    if call.ticket_id and call.connector and await gate.connectors.ready(call.connector):
        ticket = await gate.database.look(lambda tx: stored_ticket(tx, str(call.ticket_id)))
        if tool := gate.toolbox.as_pinned(call.tool, call.pin):
            proof = await gate.settler.ask(call, tool, ticket)
    ran = sent if proof is None else proof.state is State.EXECUTED

    def work(tx: Transaction) -> CallView:
        call = unknown(tx).call
        record_verdict(tx, call, "sent" if sent else "not_sent", by)
        if ran:
            outcome = proof.outcome if proof else Outcome()
            return view(tx, records.move(tx, call, State.EXECUTED, outcome=outcome))
        why = Outcome("A person found that it did not go through. It may be made again.")
        return view(tx, records.move(tx, call, State.FAILED, code=Code.NOT_SENT, outcome=why))

    settled = await gate.database.run(work)
    if ran != sent:
        message = f"The connector knows better: it {'did' if ran else 'did not'} go through."
        raise Refusal(Code.ALREADY_DECIDED, f"{message} The call is settled that way.", "id")
    return settled
