"""Before a call's transaction: doing all that needs no lock, and naming what is left to ask.

It goes by rights that were read without the lock. If those are out of date the plan is wrong, and
the call is planned again or admitted the slow way. So nothing here can let a call through.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gateway.authority import keys
from gateway.authority.tickets import needs_of_a_read, needs_of_a_ticket
from gateway.errors import Refusal
from gateway.gate import subjects
from gateway.gate.admission import ArrivingCall
from gateway.gate.arguments import parse_call, skim_call
from gateway.gate.evidence import inquiry
from gateway.gate.snapshots import address_digests, answers_digest, fingerprint, sibling_digests
from gateway.identity.agents import Caller, Status, confirm
from gateway.mandates.signed import Mandate, mandates_of
from gateway.policy.attachments import UNFETCHED
from gateway.policy.customers import is_watched
from gateway.policy.decision import decide, turned_away
from gateway.policy.mandates import check_ahead, governing
from gateway.policy.snapshot import ParsedCall
from gateway.policy.threads import key_refusal
from gateway.policy.tools import REVIEW
from gateway.store.calls import guards, records, remarks, texts
from gateway.store.calls.call import AnsweredMessage, Request, Subjects
from gateway.store.calls.subjects import with_answered, with_files
from gateway.store.database import Transaction
from gateway.store.statements import Need
from gateway.store.vault import Vault

LARGE_BYTES = 16_384
MANY_MANDATES = 50
"""With more of either, a call is heavy work, which is kept off the event loop."""
SHORT = 4000
"""A change with more characters is looked into for `other_customers` off the event loop."""


class Rights(NamedTuple):
    status: Status
    mandates: Sequence[Mandate]

    @property
    def are_many(self) -> bool:
        return len(self.mandates) > MANY_MANDATES


def rights_of(tx: Transaction, caller: Caller) -> Rights:
    """It also loads all else that admission will want from the cache, if `tx` can query."""
    try:
        agent = confirm(tx, caller)
        keys.signer(tx)
        guards.sent_since_the_backup(tx)
        remarks.left_digests(tx)
        return Rights(agent.status, mandates_of(tx, agent.id))
    except Refusal:
        return Rights(Status.REVOKED, ())  # admission meets the same refusal, and acts on it


class Given(NamedTuple):
    """A request's arguments, which no one has looked at yet."""

    arguments: Any
    flaw: str | None
    max_recipients: int


def plan(
    tx: Transaction, rights: Rights, arriving: ArrivingCall, given: Given, *, thrifty: bool
) -> ArrivingCall:
    """Reads the arguments. Of `tx` it needs only the time, the key and the epoch.

    A `thrifty` plan may skip work on the strength of its rights, and then holds only in its epoch.
    """
    if isinstance(arriving.parsed, Refusal):
        return arriving
    tool, call = arriving.parsed.tool, arriving.call
    # Small ones are read all the same, since `replay` can judge a refused call only by them.
    skims = (
        thrifty
        and (arriving.size > LARGE_BYTES or tool.rule.is_setup)
        and bool(
            key_refusal(tool, call.agent_id, arriving.caller.thread_key, rights.mandates, tx.latest)
            or turned_away(tool, rights.status, rights.mandates, tx.latest, held=tx.held)
        )
    )
    read = skim_call if skims else parse_call
    parsed = read(tool, given.arguments, given.max_recipients, given.flaw)
    parsed = arriving.fetched.put_into(parsed) if arriving.fetched else parsed
    arguments = parsed.arguments
    if not parsed.problem:
        request = Request(arguments.values, None, arguments.key, arguments.review_reason)
        if tool.rule.is_change and arriving.size > LARGE_BYTES:
            request = texts.request_set_apart(tx.vault, call.id, request)
        call = call.but(request=request)
    about = (
        given.arguments if parsed.problem else arguments.values | {REVIEW: arguments.review_reason}
    )
    whose = subjects.of_request(tx.vault, tool, about, given.max_recipients, is_kept=not skims)
    call = call.but(subjects=with_files(tx.vault, whose, arguments.files))
    is_known = not parsed.problem or (skims and bool(arguments.values))
    arriving = arriving._replace(
        call=call,
        parsed=parsed._replace(reachable=arriving.parsed.reachable),
        fingerprint=fingerprint(tx.vault, call.agent_id, tool, arguments) if is_known else None,
        is_heavy=rights.are_many or call.request.text_apart is not None,
    )
    is_in_a_thread = arguments.answers is not None and tool.follows_threads
    watching = _watching(rights, parsed, tx.now)
    rests_on_rights = skims or arriving.is_heavy or is_in_a_thread
    return arriving._replace(
        needs=list(_needs(tx, rights, arriving, parsed)),
        epoch=tx.epoch if thrifty and rests_on_rights else None,
        watching=watching,
    )


def _watching(rights: Rights, parsed: ParsedCall, now: float) -> list[Mandate]:
    watching = [m for m in rights.mandates if is_watched(m.terms.file.rules, parsed.tool)]
    if not watching or parsed.problem or rights.status is not Status.ACTIVE:
        return []
    return [m for m in governing(watching, parsed.tool) if m.status(now) == "active"]


def with_message(
    vault: Vault, arriving: ArrivingCall, message: AnsweredMessage | None
) -> ArrivingCall:
    """What was looked up can bring more to ask: about the thread, and about room for a proposal."""
    call, needs = arriving.call, list(arriving.needs)
    assert isinstance(arriving.parsed, ParsedCall)
    for digest in sibling_digests(vault, arriving.parsed.tool, message):
        needs += guards.needs_of_answering(digest, call.id, asks=True)
    if message and message.about.doubt:
        needs.append(records.needs_of_counting_proposals(call.agent_id))
    # In an outage a call can still become a proposal, whose thread is checked at its approval.
    parsed = arriving.parsed._replace(reachable=message is not None)
    call = call.but(subjects=with_answered(vault, call.subjects or Subjects(), message))
    return arriving._replace(call=call, parsed=parsed, message=message, needs=needs)


def with_inquiry(vault: Vault, arriving: ArrivingCall) -> ArrivingCall:
    """For `other_customers`, a short change asks along with its other needs: no round trip more."""
    parsed = arriving.parsed
    if not (arriving.watching and isinstance(parsed, ParsedCall)) or arriving.evidence:
        return arriving
    arguments = parsed.arguments
    if arriving.is_heavy or arguments.file_texts or texts.is_large(arguments.values, SHORT):
        return arriving
    asked = inquiry(vault, arriving.call.agent_id, parsed, arriving.message)
    return arriving._replace(evidence=asked, needs=[*arriving.needs, *asked.questions])


def decided_ahead(tx: Transaction, arriving: ArrivingCall, max_proposals: int) -> ArrivingCall:
    """For an agent with many mandates. A refusal counts nothing, so finding it takes no lock."""
    parsed = arriving.parsed
    if isinstance(parsed, Refusal) or tx.epoch != arriving.epoch:
        return arriving
    snapshot = arriving.snapshot(tx, None, max_proposals)
    if (decision := decide(parsed, snapshot)).verdict != "refuse" or decision.stop is UNFETCHED:
        return arriving
    needs = guards.needs_of_finding(arriving.fingerprint) if arriving.fingerprint else []
    return arriving._replace(refused=decision, needs=needs, is_heavy=False)


def _needs(
    tx: Transaction, rights: Rights, arriving: ArrivingCall, parsed: ParsedCall
) -> Iterator[Need]:
    if arriving.fingerprint:
        yield from guards.needs_of_holding(arriving.fingerprint)
    if parsed.problem or rights.status is not Status.ACTIVE:
        return
    mandates = [m for m in governing(rights.mandates, parsed.tool) if m.status(tx.now) == "active"]
    rule = parsed.tool.rule
    if rule.is_change and mandates:
        yield from _needs_of_a_change(tx, arriving, parsed, mandates)
    elif rule.read and (bound := rule.read.count_bound):
        for mandate in mandates:
            yield from needs_of_a_read(
                tx, mandate.parties.counted_for, mandate.grant.profile.id, bound
            )


def _needs_of_a_change(
    tx: Transaction, arriving: ArrivingCall, parsed: ParsedCall, mandates: list[Mandate]
) -> Iterator[Need]:
    call, tool = arriving.call, parsed.tool
    yield records.lock_of_agent(call.agent_id)
    for mandate in mandates:
        owner, profile = mandate.parties.counted_for, mandate.grant.profile
        yield from needs_of_a_ticket(tx, owner, profile, tool.rule.action_type)
        for counted in address_digests(tx.vault, mandate, parsed):
            yield from guards.needs_of_counting(counted)
        if check_ahead(mandate, parsed):
            yield records.needs_of_counting_proposals(call.agent_id)
    if digest := answers_digest(tx.vault, tool, parsed.arguments):
        asks = any(mandate.terms.file.rules.second_reply != "allow" for mandate in mandates)
        yield from guards.needs_of_answering(digest, call.id, asks=asks)
