"""The calls that wait for a user, and settling one whose outcome the gateway could not learn."""

from typing import NamedTuple

from gateway.admin.permissions import mandates_naming, may_see_and_settle
from gateway.approvals.decisions import Decider, record_verdict
from gateway.approvals.views import CallView, view, view_call
from gateway.authority.tickets import stored_ticket
from gateway.errors import Code, Refusal
from gateway.gate.forwarding import AttemptResult, record_attempts
from gateway.gate.toolbox import LiveTools
from gateway.gate.worker import Settler
from gateway.hap.windows import DAY
from gateway.identity.users import User
from gateway.mandates.signed import mandate_by_id
from gateway.policy.decision import may_approve
from gateway.settings import Settings
from gateway.store.calls import history, records
from gateway.store.calls.call import Call, Outcome, State
from gateway.store.database import Database, Transaction

LAPSED_DAYS = 14


class Queue(NamedTuple):
    """Call ids, oldest first."""

    proposals: list[str]
    unknown: list[str]
    for_others: int
    """For an admin: the proposals that only other users may decide."""

    @property
    def ids(self) -> list[str]:
        return [*self.unknown, *self.proposals]


def queue_of(tx: Transaction, user: User) -> Queue:
    """Every page shows the count, so no call is decrypted for it."""
    needy = records.summaries(tx, [State.PENDING, State.UNKNOWN])
    proposals, unknown, others = [], [], 0
    for row in sorted(needy, key=lambda row: row.proposed_at or 0):
        mandate = mandate_by_id(tx, row.mandate_id) if row.mandate_id else None
        if row.state == State.UNKNOWN:
            if may_see_and_settle(user, mandate):
                unknown.append(row.id)
        elif mandate and row.expires_at > tx.now:
            if may_approve(mandate.parties, user.id, above_cap=row.code == Code.APPROVAL_REQUIRED):
                proposals.append(row.id)
            elif user.admin:
                others += 1
    return Queue(proposals, unknown, others)


def lapsed_for(tx: Transaction, user: User, limit: int) -> list[str]:
    """The lapsed proposals that still deserve a look: recent, and not answered otherwise."""
    theirs = [mandate.id for mandate in mandates_naming(tx, user)]
    since = tx.now - LAPSED_DAYS * DAY
    return [call.id for call in history.lapsed_and_unanswered(tx, theirs, since, limit)]


class Settlements:
    def __init__(
        self, settings: Settings, database: Database, tools: LiveTools, settler: Settler
    ) -> None:
        self._settings, self._database = settings, database
        self._tools, self._settler = tools, settler

    async def settle(self, call_id: str, by: Decider, *, sent: bool) -> CallView:
        """The connector is asked first. If it knows the outcome, that outcome is recorded."""
        call = await self._database.read_async(lambda tx: _unknown(tx, call_id, by))
        proof = await self._proof(call, sent=sent)
        if not (proof or sent):
            await self._stop_repeating(call)
        tool = self._tools.current.as_pinned(call.tool, call.pin)
        went = AttemptResult(call, State.EXECUTED, setup=bool(tool and tool.rule.is_setup))

        def work(tx: Transaction) -> CallView:
            if _unknown(tx, call_id, by).ticket_id != call.ticket_id:
                message = "The call has been tried again meanwhile. Look again, and settle it then."
                raise Refusal(Code.ALREADY_DECIDED, message, "id")
            record_verdict(tx, call, "sent" if sent else "not_sent", by)
            if proof or sent:
                return view(tx, record_attempts(tx, [proof or went])[0])
            # Not back to its approver: without proof, a second try should be someone's own act.
            why = Outcome("A person found that it did not go through. It may be made again.")
            failed = records.save_transition(
                tx, call, State.FAILED, code=Code.NOT_SENT, outcome=why
            )
            return view(tx, failed)

        settled = await self._database.write_async(work)
        if proof and (ran := proof.state is State.EXECUTED) != sent:
            message = f"The connector knows better: it {'did' if ran else 'did not'} go through."
            raise Refusal(Code.ALREADY_DECIDED, f"{message} The call is settled that way.", "id")
        return settled

    async def _proof(self, call: Call, *, sent: bool) -> AttemptResult | None:
        """What the connector says of the call's ticket. Asking voids a ticket that is unspent."""
        up = call.ticket_id and await self._tools.connectors.ready(call.connector or "")
        if not (up and (tool := self._tools.current.as_pinned(call.tool, call.pin))):
            return None
        ticket = await self._database.read_async(lambda tx: stored_ticket(tx, str(call.ticket_id)))
        proof = await self._settler.ask(call, tool, ticket)
        # After a restore, "not sent" proves nothing if the call may have had another ticket since.
        doubtful = call.code is Code.RESTORED and (sent or call.proposed_at)
        return None if doubtful and proof and proof.state is not State.EXECUTED else proof

    async def _stop_repeating(self, call: Call) -> None:
        """While the gateway may be repeating a call, "not sent" is refused. The repeats stop."""
        tool = self._tools.current.tools.get(call.tool)
        if call.due_at and (tool is None or tool.rule.idempotency):
            await self._database.write_async(lambda tx: records.extend_lease(tx, [call.id], None))
            message = (
                "The gateway was still repeating this call with its key, so it may go through yet. "
                f"That has stopped now. Look again in {self._settings.connector_timeout:g} "
                "seconds, and settle it then."
            )
            raise Refusal(Code.IN_PROGRESS, message, "id")


def _unknown(tx: Transaction, call_id: str, by: Decider) -> Call:
    seen = view_call(tx, call_id)
    if by.user is None or not may_see_and_settle(by.user, seen.mandate):
        message = "Only the mandate's owner, its approvers or an admin may settle this call."
        raise Refusal(Code.NOT_PERMITTED, message, "user")
    if seen.call.state is not State.UNKNOWN:
        message = f"The call is {seen.call.state}, so there is nothing to settle."
        raise Refusal(Code.ALREADY_DECIDED, message, "id")
    return seen.call
