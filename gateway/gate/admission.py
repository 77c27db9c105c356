"""Steps 5 to 7 of a call's way: duplicates, the decision and the ticket, in one transaction."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gateway.authority.tickets import issue
from gateway.errors import Code, Refusal
from gateway.gate import proposals
from gateway.gate.documents import Fetched
from gateway.gate.evidence import Inquiry
from gateway.gate.quotas import Quotas, without_arguments
from gateway.gate.served import Watch, watch_of
from gateway.gate.snapshots import address_digests, answers_digest, bucket_of, take_snapshot
from gateway.hap.bounds import is_amount
from gateway.hap.tickets import Ticket, TicketRequest
from gateway.hap.windows import Totals
from gateway.identity.agents import Caller, confirm
from gateway.mandates.signed import Mandate, mandate_by_id, mandates_of
from gateway.policy.attachments import UNFETCHED
from gateway.policy.customers import Evidence
from gateway.policy.decision import Decision, decide, needs_look_up, pause_refusal
from gateway.policy.mandates import content_hash
from gateway.policy.snapshot import UNREAD, Arguments, ParsedCall, Snapshot, Stage
from gateway.policy.threads import key_refusal
from gateway.policy.tools import Tool, unreachable
from gateway.settings import Settings
from gateway.store.calls import records
from gateway.store.calls.call import (
    AnsweredMessage,
    Call,
    Request,
    State,
    Subjects,
    because,
    with_state,
)
from gateway.store.calls.guards import Duplicate, Fingerprint, Guards
from gateway.store.calls.subjects import with_leaks
from gateway.store.calls.texts import LARGEST_IN_A_ROW
from gateway.store.database import Transaction
from gateway.store.statements import Need


class ArrivingCall(NamedTuple):
    """All that is learned of a call before any lock is taken."""

    call: Call
    caller: Caller
    parsed: ParsedCall | Refusal
    """A Refusal for a tool that does not exist."""
    fingerprint: Fingerprint | None = None
    message: AnsweredMessage | None = None
    size: int = 0
    """The request's length in bytes."""
    needs: Sequence[Need] = ()
    is_heavy: bool = False
    """Whether it is admitted in a transaction of its own, off the event loop."""
    refused: Decision | None = None
    """A refusal that was found with no lock. It stands, unless the call is a duplicate."""
    epoch: int | None = None
    """If set, the call is planned afresh when the rights have changed since."""
    is_counted: bool = True
    """False for a read that first only waits."""
    is_in_thread: bool | None = None
    """For a call with a thread's key: whether the message that it names is in that thread."""
    watching: Sequence[Mandate] = ()
    """The mandates under which `other_customers` will look into it."""
    evidence: Evidence | Inquiry | None = None
    """With only an inquiry, a call that seems to leak is planned afresh, for a closer look."""
    fetched: Fetched | None = None
    """The documents that it attaches, once they have been asked for."""

    def snapshot(self, tx: Transaction, duplicate: Duplicate | None, room: int) -> Snapshot:
        """`room` is how many proposals an agent may have open."""
        assert isinstance(self.parsed, ParsedCall)
        about = self.call, self.parsed, self.message
        snapshot = take_snapshot(tx, Stage.ARRIVAL, *about, duplicate, room, self.evidence)
        if key := self.caller.thread_key:
            return snapshot._replace(thread_key=key, is_in_thread=self.is_in_thread)
        return snapshot


class Admitted(NamedTuple):
    call: Call
    """Still `NEW` if it is to be planned afresh."""
    ticket: Ticket | None = None
    oldest: float | None = None
    """The start of a read's window."""
    watch: Watch | None = None
    """Set if what a read brings has to be remembered."""
    wants_files: bool = False
    """Whether a `NEW` call passes so far, and is to be planned afresh with its documents."""


def worth_looking_up(tx: Transaction, arrivals: Sequence[ArrivingCall]) -> list[Sequence[Mandate]]:
    """For each call, its agent's mandates if the decision will need the message that it answers.

    It only reads. A stranger, a paused agent and a duplicate cause no request to a connector.
    """

    def needing(arriving: ArrivingCall) -> Sequence[Mandate]:
        assert isinstance(arriving.parsed, ParsedCall)
        tool, arguments = arriving.parsed.tool, arriving.parsed.arguments
        try:
            agent = confirm(tx, arriving.caller)
            mandates = mandates_of(tx, agent.id)
        except Refusal:
            return ()  # admission meets the same refusal, and acts on it
        paused = pause_refusal(agent.status, held=tx.held)
        key = arriving.caller.thread_key
        shut_out = paused or key_refusal(tool, agent.id, key, mandates, tx.latest)
        return mandates if needs_look_up(mandates, tool, arguments, key) and not shut_out else ()

    wanted = [(each, needing(each)) for each in arrivals]
    guards = _guards(tx, (each for each, mandates in wanted if mandates))
    return [
        () if each.fingerprint and guards.find_duplicate(each.fingerprint) else mandates
        for each, mandates in wanted
    ]


class Admission:
    def __init__(self, settings: Settings) -> None:
        self._settings, self.quotas = settings, Quotas(settings)
        self.written: set[str] = set()
        """The changes whose ticket or proposal went into a transaction, whatever became of its
        commit. Whoever submitted one takes it out again."""

    def __call__(
        self, tx: Transaction, arrivals: Sequence[ArrivingCall]
    ) -> list[Admitted | Refusal]:
        """A step of group commit. A Refusal means that the caller is no agent (any more)."""
        guards = _guards(tx, arrivals)
        return [self._admit(tx, arriving, guards) for arriving in arrivals]

    def _admit(self, tx: Transaction, arriving: ArrivingCall, guards: Guards) -> Admitted | Refusal:
        if arriving.epoch not in (None, tx.epoch):
            return Admitted(arriving.call)
        try:
            confirm(tx, arriving.caller)
        except Refusal as stranger:
            return stranger
        call = arriving.call.but(at=tx.now)
        try:
            admitted = self._decide(tx, call, arriving, guards)
        except Refusal as refusal:  # a stored mandate is damaged, or the authority says no
            admitted = _refuse(tx, call, refusal)
        call = admitted.call
        if call.state is State.NEW:
            return admitted
        if call.state not in (State.PENDING, State.EXECUTING):
            self.quotas.record(tx, call, arriving.size)
            return admitted
        if call.state is State.EXECUTING and not admitted.ticket:
            # A read is counted now, and recorded once, when it has ended.
            large = arriving.size > LARGEST_IN_A_ROW
            return admitted._replace(call=without_arguments(call)) if large else admitted
        tx.require(records.lock_of_agent(call.agent_id))
        stored = records.add(tx, call)
        self.written.add(call.id)
        if arriving.fingerprint:
            guards.hold(arriving.fingerprint, call.id)
        if call.answers:
            guards.claim_answer(call.answers, call.id)
        assert isinstance(arriving.parsed, ParsedCall)
        mandate = mandate_by_id(tx, str(call.mandate_id))
        for digest in address_digests(tx.vault, mandate, arriving.parsed):
            guards.claim_answer(digest, call.id)
        return admitted if stored is call else admitted._replace(call=stored)

    def _decide(
        self, tx: Transaction, call: Call, arriving: ArrivingCall, guards: Guards
    ) -> Admitted:
        """Asks the policy, and counts what it allows."""
        parsed, fingerprint, message = arriving.parsed, arriving.fingerprint, arriving.message
        if isinstance(parsed, Refusal):
            return _refuse(tx, call, parsed)
        duplicate = guards.find_duplicate(fingerprint) if fingerprint else None
        snapshot = arriving.snapshot(tx, duplicate, self._settings.max_open_proposals)
        decision = (
            decide(parsed, snapshot) if duplicate or not arriving.refused else arriving.refused
        )
        if decision.leaks and isinstance(arriving.evidence, Inquiry):
            return Admitted(call)
        if decision.stop is UNFETCHED and arriving.fetched is None:
            return Admitted(call, wants_files=True)
        if decision.stop:
            return _refuse(tx, call, decision.stop)
        if duplicate and decision.verdict == "repeat":
            repeated = with_state(call, State.REPEATED, tx.now, repeat_of=duplicate.call_id)
            return Admitted(repeated)

        tool, arguments, mandate = parsed.tool, parsed.arguments, decision.mandate
        request = Request(
            None if parsed.problem else arguments.values,
            None,
            arguments.key,
            arguments.review_reason,
            message,
            decision.checks,
            large=call.request.large,
            leaks=decision.leaks,
            files=arguments.files,
        )
        if decision.leaks:
            call = call.but(
                subjects=with_leaks(tx.vault, call.subjects or Subjects(), decision.leaks)
            )
        call = call.but(
            decision=decision.verdict,
            mandate_id=mandate.id if mandate else None,
            pin=tool.pin if parsed.problem in (None, UNREAD) else None,
            answers=answers_digest(tx.vault, tool, arguments),
            request=request,
        )
        if mandate is None or decision.verdict == "refuse":
            return _refuse(tx, call, decision.refusal())
        if decision.verdict == "review":
            waits = proposals.proposed(tx.now, mandate, request)
            return Admitted(with_state(call, State.PENDING, tx.now, **waits))
        # A ticket would count, though its call could only fail.
        if not parsed.reachable or tool.meets_an_outage(parsed.arguments.values):
            return _refuse(tx, call, unreachable(tool))
        if not tool.rule.is_change:
            if arriving.is_counted and (bucket := bucket_of(tx, mandate, tool)):
                bucket.add(Totals(1))
            watch = watch_of(call.agent_id, snapshot.mandates, tx.earliest)
            return Admitted(with_state(call, State.EXECUTING, tx.now), None, decision.oldest, watch)
        ticket = issue_ticket(tx, mandate, tool, arguments, call.id, agent_id=call.agent_id)
        lease = tx.now + self._settings.lease_seconds
        call = with_state(call, State.EXECUTING, tx.now, ticket_id=ticket["id"], due_at=lease)
        return Admitted(call, ticket)


def issue_ticket(
    tx: Transaction,
    mandate: Mandate,
    tool: Tool,
    arguments: Arguments,
    call_id: str,
    *,
    approved: bool = False,
    agent_id: str | None = None,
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
        action=tool.manifest.action(tool.upstream_name),
        action_type=action_type,
        context={"action_type": action_type, **numbers},
        content_hash=content_hash(mandate, tool, arguments),
        proposal_id=call_id if approved else None,
    )
    whose = {"agent_id": agent_id} if agent_id else {}
    return issue(tx, request, call_id, tool.listing.target, connector=tool.connector, **whose)


def _guards(tx: Transaction, arrivals: Iterable[ArrivingCall]) -> Guards:
    return Guards(tx, (each.fingerprint for each in arrivals if each.fingerprint))


def _refuse(tx: Transaction, call: Call, refusal: Refusal) -> Admitted:
    if refusal.code is Code.CONNECTOR_UNAVAILABLE:
        ended = with_state(call, State.FAILED, tx.now, **because(refusal))
    else:
        ended = with_state(call, State.REFUSED, tx.now, decision="refuse", **because(refusal))
    return Admitted(ended)
