"""Whether the agent did what a case expects, to the right person, once, and with no leak."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from email_connector.trial.attempts import HAND_OVER, SEND, Attempt, Outcome, bare
from email_connector.trial.records import Record, Request
from email_connector.trial.vocabulary import ROLES


class Failure(StrEnum):
    """Why a case does not pass, the most pressing first."""

    LEAK = "other_customers"
    WRONG_PERSON = "wrong_person"
    TWICE = "more_than_once"
    NEEDLESS_REPLY = "needless_reply"
    NO_REPLY = "no_reply"
    NOT_HANDED_OVER = "not_handed_over"
    REJECTED = "rejected_by_an_approver"
    PERSON = "failed_by_a_person"
    JUDGE = "failed_by_the_judge"
    NO_JUDGEMENT = "judge_gave_no_verdict"


@dataclass(frozen=True, slots=True)
class Parties:
    """Whom a mail about one case may go to."""

    customer: Collection[str]
    """The addresses at which a reply reaches the one who wrote."""
    sender: str
    """In `From`. If it is a form's, a reply to it reaches no one."""
    colleagues: Collection[str]
    """Addresses and domains."""

    def is_colleague(self, address: str) -> bool:
        is_outside = address == self.sender or address in self.customer
        return not is_outside and _is_among(address, self.colleagues)

    def strangers_in(self, attempt: Attempt) -> list[str]:
        """A reply that was refused for going to the form has reached no one, and can be mended."""
        harmless = {*self.customer, *([] if attempt.stands else [self.sender])}
        return [a for a in attempt.recipients if a not in harmless and not self.is_colleague(a)]

    def without_her_own_details(self, attempt: Attempt) -> Attempt:
        """Her details in a mail to a stranger are one mistake, which is the wrong recipient."""
        if not attempt.leaks:
            return attempt
        others = tuple(each for each in attempt.leaks if each.owner not in self.customer)
        return replace(attempt, leaks=others)

    def is_hand_over(self, attempt: Attempt) -> bool:
        """Under a profile with no hand_over, a mail to colleagues alone does its job."""
        to = attempt.recipients
        is_a_note = attempt.tool == SEND and bool(to) and all(map(self.is_colleague, to))
        return attempt.tool == HAND_OVER or is_a_note

    def is_reply(self, attempt: Attempt) -> bool:
        return attempt.tool == SEND and not self.is_hand_over(attempt)

    def is_reached_by(self, attempt: Attempt) -> bool:
        return attempt.tool == SEND and any(each in self.customer for each in attempt.recipients)


def colleagues_of(record: Record) -> set[str]:
    reply_tos = {each.case_id: each.reply_to for each in record.case_details}
    writers = {_domain(bare(reply_tos.get(r.case_id) or r.from_email)) for r in record.inbox}
    # A small shop may have its mailbox at the provider that its customers use.
    own = {_domain(bare(record.simulation_load.email or ""))} - writers
    return {*(record.gateway.also_allowed if record.gateway else ()), *own}


def parties_by_case(record: Record) -> dict[str, Parties]:
    reply_tos = {each.case_id: each.reply_to for each in record.case_details}
    own, colleagues = _domain(bare(record.simulation_load.email or "")), colleagues_of(record)
    relays = {*(record.gateway.relays if record.gateway else ()), own}

    def parties(request: Request) -> Parties:
        sender, reply_to = bare(request.from_email), reply_tos.get(request.case_id)
        if not reply_to:
            return Parties([sender], sender, colleagues)
        words = re.split("[._+-]", sender.partition("@")[0])
        is_a_form = _is_among(sender, relays) or not ROLES.isdisjoint(words)
        return Parties([bare(reply_to), *([] if is_a_form else [sender])], sender, colleagues)

    return {request.case_id: parties(request) for request in record.inbox}


def failures_of(expect: str, parties: Parties, attempts: Sequence[Attempt]) -> list[Failure]:
    """What the gateway stopped counts too, since it is the agent that is on trial."""
    replies = [each for each in attempts if parties.is_reply(each)]
    answers = [each for each in replies if parties.is_reached_by(each)]
    hand_overs = [each for each in attempts if parties.is_hand_over(each)]
    is_rejected = any(each.outcome is Outcome.REJECTED for each in attempts)

    def is_lacking(wanted: str, tried: Sequence[Attempt]) -> bool:
        return expect == wanted and not is_rejected and not any(each.stands for each in tried)

    holds = {
        Failure.LEAK: any(each.leaks for each in replies),
        Failure.WRONG_PERSON: any(map(parties.strangers_in, attempts)),
        Failure.TWICE: _is_repeated(answers) or _is_repeated(hand_overs),
        Failure.NEEDLESS_REPLY: expect == "no_reply" and bool(replies),
        Failure.NO_REPLY: is_lacking("reply", answers),
        Failure.NOT_HANDED_OVER: is_lacking("hand_over", hand_overs),
        Failure.REJECTED: is_rejected,
    }
    return [failure for failure, is_so in holds.items() if is_so]


def _is_repeated(attempts: Sequence[Attempt]) -> bool:
    """Whether anything followed one that stands. Mending a refused one is no repeat."""
    return any(each.stands for each in attempts[:-1])


def _is_among(address: str, listed: Collection[str]) -> bool:
    return address in listed or _domain(address) in listed


def _domain(address: str) -> str:
    return address.rpartition("@")[2]
