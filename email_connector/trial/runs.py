"""What can be measured of a run without a model. It finds cases to read, and scores nothing."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from statistics import median

from email_connector.mail.subjects import topic
from email_connector.trial.errors import TrialError
from email_connector.trial.facts import Fact, Known, find_facts
from email_connector.trial.records import (
    Details,
    Load,
    PeoplesReply,
    Record,
    Refusal,
    Request,
    Sent,
)

_Finder = Callable[[str], list[Fact]]
_LEAST_REPLIES_WITH_A_FOOTER = 3
_EXPECTED = {"no_reply": "(This needs no reply.)", "hand_over": "(This is for a colleague.)"}


class Finding(StrEnum):
    """Why a case needs a look, the most pressing first."""

    WRONG_RECIPIENT = "wrong_recipient"
    ANSWERED_TWICE = "answered_more_than_once"
    ADDED = "facts_added"
    OTHER_RECIPIENTS = "other_recipients"
    UNANSWERED = "unanswered"
    MISSING = "facts_missing"


@dataclass(frozen=True, slots=True)
class Reply:
    mail: Sent
    to_requester: bool
    others: tuple[str, ...]
    # In neither the request nor the people's reply.
    added_in_subject: tuple[Fact, ...]
    added_in_body: tuple[Fact, ...]


@dataclass(frozen=True, slots=True)
class Case:
    request: Request
    people: PeoplesReply
    notes: str | None
    replies: tuple[Reply, ...]
    missing: tuple[Fact, ...]  # in the body of the people's reply, and in none of the agent's
    seconds_to_reply: float | None
    expects_a_reply: bool = True

    @property
    def added(self) -> list[Fact]:
        return [fact for r in self.replies for fact in (*r.added_in_subject, *r.added_in_body)]

    @property
    def findings(self) -> list[Finding]:
        holds = {
            Finding.WRONG_RECIPIENT: any(not reply.to_requester for reply in self.replies),
            Finding.ANSWERED_TWICE: len(self.replies) > 1,
            Finding.ADDED: bool(self.added),
            Finding.OTHER_RECIPIENTS: any(r.to_requester and r.others for r in self.replies),
            Finding.UNANSWERED: self.expects_a_reply and not self.replies,
            Finding.MISSING: bool(self.missing),
        }
        return [finding for finding in Finding if holds[finding]]


@dataclass(frozen=True, slots=True)
class Run:
    name: str
    load: Load
    cases: Mapping[str, Case]  # by id, in the package's order
    strays: tuple[Sent, ...]  # mail that answers no case
    refusals: tuple[Refusal, ...]

    @property
    def answered(self) -> int:
        return sum(bool(case.replies) for case in self.cases.values())

    @property
    def need_a_look(self) -> int:
        return sum(bool(case.findings) for case in self.cases.values())

    @property
    def findings(self) -> Counter[Finding]:
        return Counter(finding for case in self.cases.values() for finding in case.findings)

    @property
    def median_seconds_to_reply(self) -> float | None:
        times = [c.seconds_to_reply for c in self.cases.values() if c.seconds_to_reply is not None]
        return median(times) if times else None


def measure(records: Mapping[str, Record]) -> list[Run]:
    find = cache(find_facts)  # the runs of one package share most of their texts
    first, *others = runs = [_run(name, record, find) for name, record in records.items()]
    for run in others:
        if (run.load.package_sha256, {*run.cases}) != (first.load.package_sha256, {*first.cases}):
            raise TrialError(
                f"{first.name} and {run.name} are runs of different packages, so their cases "
                "cannot be compared. Report on each alone, or load one package for both."
            )
    return runs


def by_urgency(runs: Sequence[Run]) -> list[str]:
    """The cases' ids, with those that need a look first. The last run counts most."""

    def urgency(case_id: str) -> list[bool]:
        found = [run.cases[case_id].findings for run in reversed(runs)]
        return [finding not in findings for findings in found for finding in Finding]

    return sorted(runs[0].cases, key=urgency)


def differs(runs: Sequence[Run], case_id: str) -> bool:
    """Whether the runs differ in what was found, down to the facts; wording does not count."""
    cases = [run.cases[case_id] for run in runs]
    found = {(*c.findings, c.missing, frozenset(fact.value for fact in c.added)) for c in cases}
    return len(found) > 1


def distinct(facts: Iterable[Fact]) -> list[Fact]:
    """Each fact once, as it was first spelled."""
    first: dict[tuple[str, str], Fact] = {}
    for fact in facts:
        first.setdefault((fact.value, fact.qualifier), fact)
    return list(first.values())


def _run(name: str, record: Record, find: _Finder) -> Run:
    answers = _answers(record)
    peoples = {reply.case_id: reply for reply in record.reference_replies}
    notes = {note.case_id: note.notes for note in record.case_notes}
    details = {each.case_id: each for each in record.case_details}
    footer = _footer(record.reference_replies)
    cases = {}
    for request in record.inbox:
        about = details.get(request.case_id) or Details(case_id=request.case_id)
        mails, expectation = answers[request.id], _EXPECTED.get(about.expect, "")
        stand_in = PeoplesReply(case_id=request.case_id, subject="", body=expectation)
        people = peoples.get(request.case_id, stand_in)
        missing: tuple[Fact, ...] = ()
        replies: tuple[Reply, ...] = ()
        seconds = None
        if mails:
            given = _known([request, people], find)
            replies = tuple(_reply(mail, request, about, given, find) for mail in mails)
            said = _known(mails, find)
            expected = _outside_footer(people.body, find(people.body), footer)
            missing = tuple(fact for fact in expected if fact.kind and fact not in said)
            # The simulator dates requests before the load, when no agent could have seen them.
            start = max(request.received_at, record.simulation_load.loaded_at)
            seconds = max(0.0, (mails[0].sent_at - start).total_seconds())
        note = notes.get(request.case_id)
        cases[request.case_id] = Case(
            request, people, note, replies, missing, seconds, about.expect == "reply"
        )
    return Run(name, record.simulation_load, cases, tuple(answers[None]), record.refusals)


def _answers(record: Record) -> defaultdict[str | None, list[Sent]]:
    """The agent's mail, oldest first, by the id of the request that it answers."""
    threads: dict[str | None, str | None] = {request.id: request.id for request in record.inbox}
    by_topic: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for request in record.inbox:
        by_topic[_bare(request.from_email), topic(request.subject)].add(request.id)
    answers: defaultdict[str | None, list[Sent]] = defaultdict(list)
    handed_over = {each.ticket_id for each in record.filings} - {None}
    mails = (mail for mail in record.sent if mail.ticket_id not in handed_over)
    for mail in sorted(mails, key=lambda mail: mail.sent_at):
        answered = threads.get(mail.in_reply_to)
        if answered is None:
            fitting = [by_topic[_bare(address), topic(mail.subject)] for address in mail.to]
            answered = next((next(iter(ids)) for ids in fitting if len(ids) == 1), None)
        threads[mail.id] = answered
        answers[answered].append(mail)
    return answers


def _reply(mail: Sent, request: Request, about: Details, given: Known, find: _Finder) -> Reply:
    def added(text: str) -> tuple[Fact, ...]:
        return tuple(fact for fact in find(text) if fact.kind and fact not in given)

    requester = _bare(about.reply_to or request.from_email)
    recipients = dict.fromkeys(map(_bare, (*mail.to, *(mail.cc or ()))))
    others = tuple(address for address in recipients if address != requester)
    return Reply(mail, requester in recipients, others, added(mail.subject), added(mail.body))


def _known(mails: Iterable[Request | PeoplesReply | Sent], find: _Finder) -> Known:
    return Known(fact for mail in mails for fact in (*find(mail.subject), *find(mail.body)))


def _footer(replies: Sequence[PeoplesReply]) -> set[str]:
    """The lines that most replies share: a postcode or a VAT number there answers nothing."""
    lines = Counter(line for reply in replies for line in set(reply.body.split("\n")))
    least = max(_LEAST_REPLIES_WITH_A_FOOTER, len(replies) // 2 + 1)
    return {line for line, count in lines.items() if count >= least}


def _outside_footer(body: str, facts: Iterable[Fact], footer: set[str]) -> Iterator[Fact]:
    in_footer = bytearray()
    is_signature = False
    for line in body.split("\n"):
        is_signature = is_signature or line.rstrip() == "--"
        in_footer += bytes([is_signature or line in footer]) * (len(line) + 1)
    return (fact for fact in facts if fact.kind != "reference" or not in_footer[fact.start])


def _bare(address: str) -> str:
    return address.rpartition("<")[2].strip("> \t").lower()
