"""The calls that wait for a user, and settling one whose outcome the gateway could not learn."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gateway.admin.closings import take_back
from gateway.admin.permissions import calls_in_sight, may_see, may_settle, require_may_settle
from gateway.approvals.decisions import Decider, record_verdict
from gateway.approvals.views import CallView, team_of_call, view, view_call
from gateway.authority.tickets import stored_ticket
from gateway.errors import Code, Refusal
from gateway.gate.forwarding import Forwarder, TicketFate
from gateway.gate.outcomes import AttemptResult, record_attempts
from gateway.gate.toolbox import LiveTools, Toolbox
from gateway.hap.profiles import Kind
from gateway.hap.windows import DAY
from gateway.identity.users import User
from gateway.mandates.signed import Allowance, Mandate, allowances, mandate_by_id
from gateway.policy.decision import may_approve
from gateway.settings import Settings
from gateway.store.calls import history, records
from gateway.store.calls.call import IN_DOUBT, Call, Outcome, State
from gateway.store.database import Database, Transaction

LAPSED_DAYS = 14
NOT_SENT_WARNING = (
    "If you say that it did not go through, it can be sent again. If you are wrong, or it is only "
    "slow, the customer gets it twice. An empty Sent folder is no proof: wait a few minutes, and "
    "look in the mail server's log or in the other system."
)


class Queue(NamedTuple):
    """Call ids, oldest first."""

    proposals: list[str]
    unknown: list[str]
    for_others: int
    """How many proposals the user can see, and only others may decide."""
    of_teams: Sequence[str] = ()
    """Those of them that are their own teams'."""
    unsent: Sequence[str] = ()
    """Those that are approved, and have not gone yet."""

    @property
    def ids(self) -> list[str]:
        return [*self.unknown, *self.proposals]


def queue_of(tx: Transaction, user: User) -> Queue:
    """Every page shows the count, so a call is decrypted only if it may need several yeses."""
    needy = records.summaries(tx)
    proposals, unknown, others, of_teams, unsent = [], [], 0, [], []
    for row in sorted(needy, key=lambda row: row.proposed_at or 0):
        mandate = mandate_by_id(tx, row.mandate_id) if row.mandate_id else None
        if row.state == State.UNKNOWN:
            if may_settle(tx, user, row):
                unknown.append(row.id)
        elif row.state != State.PENDING:
            if row.proposed_at and may_see(tx, user, row):
                unsent.append(row.id)
        elif mandate and row.expires_at > tx.now:
            if may_approve(mandate.parties, user.id, above_cap=row.code == Code.APPROVAL_REQUIRED):
                if not _has_said_yes(tx, user, mandate, row.id):
                    proposals.append(row.id)
            elif may_see(tx, user, row):
                others += 1
                if (team := team_of_call(tx, row)) and user.id in team.members:
                    of_teams.append(row.id)
    return Queue(proposals, unknown, others, of_teams, unsent)


def _has_said_yes(tx: Transaction, user: User, mandate: Mandate, call_id: str) -> bool:
    call = records.find(tx, call_id, text=False) if mandate.needs_every_cap_approver else None
    return call is not None and user.id in call.request.yeses


def allowances_for(tx: Transaction, toolbox: Toolbox, seen: CallView) -> list[Allowance]:
    """The running limits on a proposal. What is approved has no ticket yet, but counts here."""
    mandate, tool = seen.mandate, toolbox.tools.get(seen.call.tool)
    if not (mandate and tool):
        return []

    def load() -> list[Allowance]:
        bucket = mandate.parties.counted_for, mandate.grant.profile.id
        actions = [
            its_tool.rule.action_type
            for row in records.summaries(tx, [State.APPROVED])
            if (its_tool := toolbox.tools.get(row.tool))
            and (under := mandate_by_id(tx, str(row.mandate_id)))
            and (under.parties.counted_for, under.grant.profile.id) == bucket
        ]
        found = []
        for each in allowances(tx, mandate):
            coming = sum(map(each.bound.governs, actions)) if each.bound.kind is Kind.COUNT else 0
            found.append(each._replace(used=each.used + coming, left=max(each.left - coming, 0)))
        return found

    every = tx.memo(("allowances", mandate.id), load)
    return [each for each in every if each.action_type == tool.rule.action_type]


def objection_to_a_yes(
    tx: Transaction, toolbox: Toolbox, seen: CallView, *, knows_of_other_answer: bool
) -> Refusal | None:
    """Why a yes that was given on a page cannot be what its giver meant. The proposal stays."""
    if seen.other_answer and not knows_of_other_answer:
        message = f"Nothing was sent. {seen.other_answer} Approve this one only if both should go."
        return Refusal(Code.PROPOSAL_MISMATCH, message, "version")
    for each in allowances_for(tx, toolbox, seen):
        if each.bound.kind is Kind.COUNT and each.bound.window and each.left < 1:
            message = (
                f"Nothing was sent: “{each.bound.label}” is limited to {each.limit} "
                f"{each.bound.window.words}, and with what is approved already, none is left. It "
                "still waits. Approve it later, or have the limit raised."
            )
            return Refusal(Code.CUMULATIVE_LIMIT_EXCEEDED, message)
    return None


def lapsed_for(tx: Transaction, user: User, limit: int) -> list[str]:
    """The lapsed proposals that still deserve a look: recent, and not answered otherwise."""
    theirs = replace(calls_in_sight(tx, replace(user, admin=False)), joined=None)
    since = tx.now - LAPSED_DAYS * DAY
    return history.lapsed_and_unanswered(tx, theirs, since, limit)


class Settlements:
    def __init__(
        self, settings: Settings, database: Database, tools: LiveTools, forwarder: Forwarder
    ) -> None:
        self._settings, self._database = settings, database
        self._tools, self._forwarder = tools, forwarder

    async def settle(
        self, call_id: str, by: Decider, *, sent: bool, ticket_id: str | None = None
    ) -> CallView:
        """The connector is asked first. If it knows the outcome, that outcome is recorded.

        "Not sent" frees the call, so it is refused while the connector could still send it.
        With the `ticket_id` that the person was shown, their verdict counts for no later try.
        """
        call = await self._database.read_async(lambda tx: in_doubt(tx, call_id, by))
        if ticket_id and ticket_id != call.ticket_id:
            raise _tried_again()
        fate = await self._ask_connector(call)
        # After a restore, "void" proves nothing if the call may have had another ticket since.
        doubtful = call.code is Code.RESTORED and (sent or call.proposed_at)
        proof = None if doubtful and fate.said == "void" else fate.proof
        if not (proof or sent):
            if fate.may_still_run:
                raise _too_early(fate)
            await self._stop_repeating(call)
        tool = self._tools.current.as_pinned(call.tool, call.pin)
        if not (proof or sent) and tool and tool.follows_threads and call.ticket_id:
            await take_back(self._database, self._tools.connectors, tool, call.ticket_id)
        went = AttemptResult(call, State.EXECUTED, setup=bool(tool and tool.rule.is_setup))

        def work(tx: Transaction) -> CallView:
            now = in_doubt(tx, call_id, by)
            if (now.state, now.ticket_id) != (call.state, call.ticket_id):
                raise _tried_again()
            record_verdict(tx, call, "sent" if sent else "not_sent", by)
            if proof or sent:
                return view(tx, record_attempts(tx, [proof or went])[0])
            # Without proof, a second try should be someone's own act. A proposal can be reopened.
            why = Outcome("A person found that it did not go through.")
            failed = records.save_transition(
                tx, call, State.FAILED, code=Code.NOT_SENT, outcome=why
            )
            return view(tx, failed)

        settled = await self._database.write_async(work)
        if proof and (ran := proof.state is State.EXECUTED) != sent:
            message = f"The connector knows better: it {'did' if ran else 'did not'} go through."
            raise Refusal(Code.ALREADY_DECIDED, f"{message} The call is settled that way.", "id")
        return await self._database.read_async(settled.with_text)

    async def _ask_connector(self, call: Call) -> TicketFate:
        """Asking voids a ticket that is unspent. A connector that has changed cannot be asked."""
        up = call.ticket_id and await self._tools.connectors.ready(call.connector or "")
        tool = self._tools.current.as_pinned(call.tool, call.pin)
        if tool is None and call.ticket_id and call.due_at:
            return TicketFate("out of reach")  # a gateway that cannot ask either clears `due_at`
        if not (call.ticket_id and tool and tool.listing.target):
            return TicketFate("unknown")
        if not up:
            return TicketFate("nothing")
        ticket = await self._database.read_async(lambda tx: stored_ticket(tx, str(call.ticket_id)))
        return await self._forwarder.ask_about(call, tool, ticket)

    async def _stop_repeating(self, call: Call) -> None:
        """While the gateway may be repeating a call, "not sent" is refused. The repeats stop."""
        tool = self._tools.current.tools.get(call.tool)
        if call.due_at and tool and tool.rule.idempotency:
            await self._database.write_async(lambda tx: records.extend_lease(tx, [call.id], None))
            message = (
                "The gateway was still repeating this call with its key, so it may go through yet. "
                f"That has stopped now. Look again in {self._settings.connector_timeout:g} "
                "seconds, and settle it then."
            )
            raise Refusal(Code.IN_PROGRESS, message, "id")


def next_step(settled: CallView) -> str:
    """What a person who has settled a proposal as not sent has to know."""
    return {
        State.APPROVED: "The connector confirms that it did not go, so it is tried again.",
        State.PENDING: "It waits for its approver again.",
        State.FAILED: "To send it after all, reopen it." if settled.call.proposed_at else "",
    }.get(settled.call.state, "")


def _tried_again() -> Refusal:
    message = "The call has been tried again meanwhile. Look again, and settle it then."
    return Refusal(Code.ALREADY_DECIDED, message, "id")


def _too_early(fate: TicketFate) -> Refusal:
    if fate.said == "out of reach":
        message = (
            "The connector cannot be asked, since it is not set up as it was for this call. Settle "
            "it in the console, or give this command the gateway's settings. If the connector has "
            "really changed, wait until a running gateway has noticed that."
        )
        return Refusal(Code.IN_PROGRESS, message, "id")
    cause = "may still be working on this call" if fate.said == "in flight" else "does not answer"
    message = (
        f"The connector {cause}, so it may go through yet. It stays unknown, and is not sent "
        "again. Once the connector can tell, the gateway settles it; if it is still here then, "
        "settle it again."
    )
    return Refusal(Code.IN_PROGRESS, message, "id")


def in_doubt(tx: Transaction, call_id: str, by: Decider) -> Call:
    """The call, if it may have run, and this user may settle it."""
    seen = view_call(tx, call_id, text=False)
    require_may_settle(tx, by.user, seen.call)
    if seen.call.state not in IN_DOUBT:
        message = f"The call is {seen.call.state}, so there is nothing to settle."
        raise Refusal(Code.ALREADY_DECIDED, message, "id")
    return seen.call
