"""A run, case by case: what the agent tried, the facts that differ, and whether each passes."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache
from statistics import median

from email_connector.trial.attempts import CLOSE, SEND, Attempt, Outcome, by_request
from email_connector.trial.checks import (
    Failure,
    Parties,
    colleagues_of,
    failures_of,
    parties_by_case,
)
from email_connector.trial.errors import TrialError
from email_connector.trial.facts import Fact, Known, find_facts
from email_connector.trial.records import (
    Earlier,
    Gateway,
    Load,
    PeoplesReply,
    Record,
    Refusal,
    Request,
    Sent,
    Thread,
)
from email_connector.trial.verdicts import Verdict

_Finder = Callable[[str], list[Fact]]
_MOST_FOR_ONE_PROCESS, _MOST_PROCESSES = 1500, 4
_LEAST_REPLIES_WITH_A_FOOTER = 3
_ALONE = Thread(case_id="")
_EXPECTED = {"no_reply": "(This needs no reply.)", "hand_over": "(This is for a colleague.)"}


class Finding(StrEnum):
    """What the mailbox's record alone shows of a case, the most pressing first."""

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
    replies: tuple[Reply, ...]  # those that went
    missing: tuple[Fact, ...]  # in the body of the people's reply, and in none of the agent's
    seconds_to_reply: float | None
    expect: str = "reply"
    thread: Thread = _ALONE
    attempts: tuple[Attempt, ...] = ()
    written: tuple[Reply, ...] = ()  # every mail among the attempts
    work: str = ""  # see Verdict.work
    # None without the gateway's record: what was held or refused is unknown, and so is a pass.
    failed_checks: tuple[Failure, ...] | None = None
    judge: Verdict | None = None
    person: Verdict | None = None

    @property
    def added(self) -> list[Fact]:
        mails = self.written or self.replies
        return [fact for r in mails for fact in (*r.added_in_subject, *r.added_in_body)]

    @property
    def failures(self) -> list[Failure]:
        judge, person = (each.verdict if each else "" for each in (self.judge, self.person))
        holds = {
            Failure.PERSON: person == "bad",
            Failure.JUDGE: judge == "bad",
            Failure.NO_JUDGEMENT: judge == "error",
        }
        return [*(self.failed_checks or ()), *(each for each, is_so in holds.items() if is_so)]

    @property
    def passed(self) -> bool | None:
        return None if self.failed_checks is None else not self.failures

    @property
    def is_read(self) -> bool:
        """Whether a judge or a person has said if the answer is right."""
        return any(each and each.verdict in ("good", "bad") for each in (self.judge, self.person))

    @property
    def findings(self) -> list[Finding]:
        holds = {
            Finding.WRONG_RECIPIENT: any(not reply.to_requester for reply in self.replies),
            Finding.ANSWERED_TWICE: len(self.replies) > 1,
            Finding.ADDED: bool(self.added),
            Finding.OTHER_RECIPIENTS: any(r.to_requester and r.others for r in self.replies),
            Finding.UNANSWERED: self.expect == "reply" and not self.replies,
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
    gateway: Gateway | None = None
    stray_attempts: tuple[Attempt, ...] = ()  # the same, whether it went or not
    to_outsiders: tuple[Attempt, ...] = ()  # those of them that count as a failed case each

    @property
    def passed(self) -> int | None:
        return sum(bool(case.passed) for case in self.cases.values()) if self.gateway else None

    @property
    def failures(self) -> Counter[Failure]:
        return Counter(failure for case in self.cases.values() for failure in case.failures)

    @property
    def outcomes(self) -> Counter[Outcome]:
        attempts = (each for case in self.cases.values() for each in case.attempts)
        return Counter(each.outcome for each in (*attempts, *self.stray_attempts))

    @property
    def answered(self) -> int:
        return sum(bool(case.replies) for case in self.cases.values())

    @property
    def need_a_look(self) -> int:
        cases = self.cases.values()
        return sum(bool(case.failures if self.gateway else case.findings) for case in cases)

    @property
    def findings(self) -> Counter[Finding]:
        return Counter(finding for case in self.cases.values() for finding in case.findings)

    @property
    def median_seconds_to_reply(self) -> float | None:
        times = [c.seconds_to_reply for c in self.cases.values() if c.seconds_to_reply is not None]
        return median(times) if times else None


def measure(records: Mapping[str, Record]) -> list[Run]:
    find = _finder(records.values())
    first, *others = runs = [_run(name, record, find) for name, record in records.items()]
    for run in others:
        if (run.load.package_sha256, {*run.cases}) != (first.load.package_sha256, {*first.cases}):
            raise TrialError(
                f"{first.name} and {run.name} are runs of different packages, so their cases "
                "cannot be compared. Report on each alone, or load one package for both."
            )
    return runs


def _finder(records: Iterable[Record]) -> _Finder:
    """The runs of one package share most of their texts. Several processes read many."""
    lists = (each for r in records for each in (r.inbox, r.reference_replies, r.sent))
    bodies = list({mail.body for each in lists for mail in each})
    found: dict[str, list[Fact]] = {}
    if len(bodies) > _MOST_FOR_ONE_PROCESS:
        with ProcessPoolExecutor(min(os.cpu_count() or 1, _MOST_PROCESSES)) as processes:
            found = dict(zip(bodies, processes.map(find_facts, bodies, chunksize=200), strict=True))
    return cache(lambda text: found[text] if text in found else find_facts(text))


def with_verdicts(runs: Sequence[Run], verdicts: Iterable[Verdict]) -> list[Run]:
    """Of two verdicts on the same work, the later counts."""
    found = {(each.by, each.case, each.work): each for each in pinned(runs[-1], verdicts)}

    def judged(id: str, case: Case) -> Case:
        judge, person = found.get(("model", id, case.work)), found.get(("person", id, case.work))
        return replace(case, judge=judge, person=person) if judge or person else case

    return [replace(r, cases={id: judged(id, c) for id, c in r.cases.items()}) for r in runs]


def pinned(run: Run, verdicts: Iterable[Verdict]) -> Iterator[Verdict]:
    """One that names no work is of this run's."""
    for each in verdicts:
        if not each.work and each.case not in run.cases:
            raise TrialError(f"A verdict names the case {each.case!r}, which the package lacks.")
        work = each.work or run.cases[each.case].work
        yield each.model_copy(update={"work": work})


def has_verdicts(runs: Sequence[Run]) -> bool:
    """Whether it is known of each run which cases pass."""
    return all(run.gateway for run in runs)


def change(runs: Sequence[Run], case_id: str) -> str:
    """From the run before the last to the last: better, worse, or empty for neither."""
    if len(runs) < 2:
        return ""
    old, new = (run.cases[case_id] for run in runs[-2:])
    before, now = (len(c.failed_checks or ()) for c in (old, new))
    if not has_verdicts(runs):
        before, now = len(old.findings), len(new.findings)
    # A verdict counts only where both runs have one. A reply that no one has read is no better.
    for first, second in ((old.judge, new.judge), (old.person, new.person)):
        if first and second and {first.verdict, second.verdict} <= {"good", "bad"}:
            before, now = before + (first.verdict == "bad"), now + (second.verdict == "bad")
    return "better" if now < before else "worse" if now > before else ""


def by_urgency(runs: Sequence[Run]) -> list[str]:
    """The cases' ids, with those that need a look first. The last run counts most."""

    def urgency(case_id: str) -> list[bool]:
        cases = [run.cases[case_id] for run in reversed(runs)]
        failed, found = [case.failures for case in cases], [case.findings for case in cases]
        return [
            *(failure not in failures for failures in failed for failure in Failure),
            *(finding not in findings for findings in found for finding in Finding),
        ]

    return sorted(runs[0].cases, key=urgency)


def differs(runs: Sequence[Run], case_id: str) -> bool:
    """In why it fails or, where that is unknown, in what was found. Wording does not count."""
    cases = [run.cases[case_id] for run in runs]
    if has_verdicts(runs):
        return len({tuple(case.failures) for case in cases}) > 1
    found = {(*c.findings, c.missing, frozenset(fact.value for fact in c.added)) for c in cases}
    return len(found) > 1


def distinct(facts: Iterable[Fact]) -> list[Fact]:
    """Each fact once, as it was first spelled."""
    first: dict[tuple[str, str], Fact] = {}
    for fact in facts:
        first.setdefault((fact.value, fact.qualifier), fact)
    return list(first.values())


def _run(name: str, record: Record, find: _Finder) -> Run:
    attempts, parties = by_request(record), parties_by_case(record)
    peoples = {reply.case_id: reply for reply in record.reference_replies}
    notes = {note.case_id: note.notes for note in record.case_notes}
    expected = {each.case_id: each.expect for each in record.case_details}
    threads = {each.case_id: each for each in record.case_threads}
    footer = _footer(record.reference_replies)

    def case(request: Request) -> Case:
        id = request.case_id
        tried = tuple(map(parties[id].without_her_own_details, attempts[request.id]))
        expect, thread = expected.get(id, "reply"), threads.get(id, _ALONE)
        stand_in = PeoplesReply(case_id=id, subject="", body=_EXPECTED.get(expect, ""))
        people, mails = peoples.get(id, stand_in), [each for each in tried if each.tool == SEND]
        given = _known([request, *thread.history, people] if mails else [], find)
        written = tuple(_reply(each, parties[id], given, find) for each in mails)
        sent = tuple(
            r for r, each in zip(written, mails, strict=True) if each.outcome is Outcome.SENT
        )
        missing: tuple[Fact, ...] = ()
        seconds = None
        if standing := [each.mail for each in mails if each.stands]:
            said = _known(standing, find)
            facts = _outside_footer(people.body, find(people.body), footer)
            missing = tuple(fact for fact in facts if fact.kind and fact not in said)
            # The simulator dates requests before the load, when no agent could have seen them.
            start = max(request.received_at, record.simulation_load.loaded_at)
            seconds = max(0.0, (standing[0].sent_at - start).total_seconds())
        about = expect, thread, tried, written, _work(request, tried)
        failed = tuple(failures_of(expect, parties[id], tried)) if record.gateway else None
        return Case(request, people, notes.get(id), sent, missing, seconds, *about, failed)

    cases = {request.case_id: case(request) for request in record.inbox}
    strays = tuple(each for each in attempts[None] if each.tool != CLOSE)
    sent = tuple(each.mail for each in strays if each.outcome is Outcome.SENT)
    team = Parties((), "", colleagues_of(record))
    outward = tuple(filter(team.strangers_in, strays))
    about = _refusals(record), record.gateway, strays, outward
    return Run(name, record.simulation_load, cases, sent, *about)


def _refusals(record: Record) -> tuple[Refusal, ...]:
    """The gateway has seen those of the mailbox as well, which have a ticket."""
    refused = [
        Refusal(at=c.at, tool=c.tool, message=c.reason, ticket_id=c.ticket_id, code=c.code)
        for c in (record.gateway.calls if record.gateway else ())
        if c.state in ("refused", "failed")
    ]
    seen = {each.ticket_id for each in refused} - {None}
    return (*refused, *(each for each in record.refusals if each.ticket_id not in seen))


def _work(request: Request, attempts: Sequence[Attempt]) -> str:
    written = [(each.tool, each.recipients, each.mail.subject, each.mail.body) for each in attempts]
    return hashlib.sha256(
        json.dumps([request.subject, request.body, written]).encode()
    ).hexdigest()[:16]


def _reply(attempt: Attempt, parties: Parties, given: Known, find: _Finder) -> Reply:
    def added(text: str) -> tuple[Fact, ...]:
        return tuple(fact for fact in find(text) if fact.kind and fact not in given)

    mail = attempt.mail
    others = tuple(each for each in attempt.recipients if each not in parties.customer)
    return Reply(
        mail, parties.is_reached_by(attempt), others, added(mail.subject), added(mail.body)
    )


def _known(mails: Iterable[Request | Earlier | PeoplesReply | Sent], find: _Finder) -> Known:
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
