"""Old mail into a simulation package, in two passes: headers to pair, then the pairs' text.

Only an envelope per message stays in memory, and each case is written as soon as it is made.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain, islice
from typing import BinaryIO, Protocol, TypeVar

from email_connector.addresses import is_bare
from email_connector.mail import reading
from email_connector.mail.kinds import kind_of
from email_connector.mail.quotes import without_history
from email_connector.mail.reader import only_address
from email_connector.mail.reading import Address
from email_connector.trial.archives import Archive
from email_connector.trial.durations import duration
from email_connector.trial.envelopes import (
    Company,
    Envelope,
    Skipped,
    author,
    envelope,
    participants,
)
from email_connector.trial.errors import TrialError
from email_connector.trial.pairing import Pair, pair
from email_connector.trial.renaming import Renamer

MAX_HEADER_BYTES = 128 * 1024
MAX_MESSAGE_BYTES = 4 * 1024 * 1024  # the text comes first; what lies beyond is attachments
MAX_TEXT_CHARACTERS = 50_000
CUT_SHORT = "\n[The rest of this message was left out.]"

_END_OF_HEADERS = re.compile(rb"\n\r?\n")
T = TypeVar("T")


class Track(Protocol):
    """Shows the progress of a loop."""

    def __call__(self, items: Sequence[T], description: str, /) -> Iterable[T]: ...


@dataclass(frozen=True, slots=True)
class Choices:
    company: Company
    name: str
    keep_names: bool = False
    limit: int | None = None
    since: datetime | None = None


@dataclass(frozen=True, slots=True)
class _Mail:
    author: Address
    people: list[Address]
    subject: str
    body: str
    attachments: list[str]
    sender: Address
    """In `From`. A form or a group stands there in place of the author."""
    reply_to: Address | None
    kind: str


class Import:
    def __init__(self, archive: Archive, choices: Choices, track: Track) -> None:
        self.messages = len(archive)
        self.cases = 0
        self.skipped: Counter[Skipped] = Counter()
        self._archive = archive
        self._choices = choices
        self._track = track
        self._renamer = None if choices.keep_names else Renamer(choices.company, choices.name)
        self._sender_domains: Counter[str] = Counter()

    def write(self, output: BinaryIO) -> None:
        """Writes the package, or nothing at all if there is no case."""
        pairs = self._chosen(pair(self._envelopes(), self.skipped))
        cases = self._cases(pairs)
        first = next(cases, None)
        if first is None:
            raise TrialError(self._why_no_case())
        used = Counter(filter(None, (p.reply.sender or p.request.mailbox for p in pairs)))
        mailbox = max(
            used, key=used.__getitem__, default=f"office@{min(self._choices.company.domains)}"
        )
        head = {
            "name": self._choices.name,
            "email": self._renamer.address(mailbox) if self._renamer else mailbox,
        }
        output.write(_json(head).removesuffix(b"\n}") + b',\n  "cases": [')
        for number, case in enumerate(chain([first], cases)):
            output.write(b"," * bool(number) + (b"\n" + _json(case)).replace(b"\n", b"\n    "))
        output.write(b"\n  ]\n}\n")

    def _envelopes(self) -> Iterator[Envelope]:
        for number in self._track(range(len(self._archive)), "Reading headers"):
            try:
                start = self._archive.read(number, MAX_HEADER_BYTES).lstrip()
                message = reading.parse(_END_OF_HEADERS.split(start, 1)[0], headers_only=True)
                found = envelope(number, message, self._choices.company)
                if self._renamer and found.skipped in (None, Skipped.NO_REPLY):
                    for person in participants(message):
                        self._renamer.meet(person)
            except Exception:  # whatever is wrong with one message, the rest are still read
                self.skipped[Skipped.BROKEN] += 1
                continue
            if found.sender:
                self._sender_domains[found.sender.rpartition("@")[2]] += 1
            yield found

    def _chosen(self, pairs: list[Pair]) -> list[Pair]:
        since, limit = self._choices.since, self._choices.limit
        chosen = pairs
        if since:
            chosen = [p for p in pairs if (p.request.sent_at or 0) >= since.timestamp()]
        unusable = self.skipped.total()
        if limit is not None and limit < len(chosen):
            chosen = list(islice(filter(self._read_pair, reversed(chosen)), limit))[::-1]
        unusable = self.skipped.total() - unusable
        self.skipped[Skipped.NOT_CHOSEN] += 2 * (len(pairs) - len(chosen)) - unusable
        return chosen

    def _cases(self, pairs: list[Pair]) -> Iterator[dict[str, object]]:
        for found in self._track(pairs, "Writing cases"):
            if mails := self._read_pair(found):
                self.cases += 1
                yield self._case(f"c{self.cases:0{len(str(len(pairs)))}}", found, *mails)

    def _read_pair(self, found: Pair) -> tuple[_Mail, _Mail] | None:
        try:
            request = self._read(found.request.number, str)
            reply = self._read(found.reply.number, lambda text: without_history(text, request.body))
        except Exception:  # as above; its partner is then left without a case
            self.skipped.update([Skipped.BROKEN, Skipped.NO_TEXT])
            return None
        if not (request.body.strip() and reply.body.strip()):
            self.skipped[Skipped.NO_TEXT] += 2
            return None
        return request, reply

    def _read(self, number: int, trim: Callable[[str], str]) -> _Mail:
        message = reading.parse(self._archive.read(number, MAX_MESSAGE_BYTES).lstrip())
        writer = author(message, self._choices.company)
        assert writer, "a message with no sender is in no pair"
        body = trim(reading.body_text(message)[: 2 * MAX_TEXT_CHARACTERS])
        if len(body) > MAX_TEXT_CHARACTERS:
            body = body[:MAX_TEXT_CHARACTERS] + CUT_SHORT
        subject = reading.header(message, "Subject") or "(no subject)"
        sender, reply_to = (_usable(only_address(message, name)) for name in ("From", "Reply-To"))
        people, names = participants(message), reading.attachment_names(message)
        return _Mail(
            writer, people, subject, body, names, sender or writer, reply_to, kind_of(message)
        )

    def _case(self, case_id: str, found: Pair, request: _Mail, reply: _Mail) -> dict[str, object]:
        renamer = self._renamer
        own_words = renamer.words_of(request.people + reply.people) if renamer else set()

        def text(original: str) -> str:
            return renamer.text(original, own_words) if renamer else original

        def person(address: Address) -> dict[str, str]:
            email = renamer.address(address.email) if renamer else address.email
            return {"name": text(address.name) or email, "email": email}

        asked, answered = found.request.sent_at, found.reply.sent_at
        notes = []
        if asked is not None and answered is not None and answered >= asked:
            day = datetime.fromtimestamp(asked, UTC).date()
            notes.append(f"Written on {day}; people answered after {duration(answered - asked)}.")
        for kind, mail in (("request", request), ("reply", reply)):
            if mail.attachments:
                notes.append(f"Attached to the {kind}: {text(', '.join(mail.attachments))}.")
        return {
            "id": case_id,
            "request": {
                "from": person(request.sender),
                **({"reply_to": person(request.reply_to)} if request.reply_to else {}),
                **({"kind": request.kind} if request.kind != "person" else {}),
                "subject": text(request.subject),
                "body": text(request.body),
            },
            "reply": {"subject": text(reply.subject), "body": text(reply.body)},
            **({"notes": " ".join(notes)} if notes else {}),
        }

    def _why_no_case(self) -> str:
        company = self._choices.company
        if not self.messages:
            return "No case: the file is empty. Export the mail again."
        if self.skipped[Skipped.NOT_CHOSEN]:
            return "No case is as recent as --since. Give an earlier date."
        if self._sender_domains and not any(map(company.owns, self._sender_domains)):
            usual = ", ".join(ascii(domain) for domain, _ in self._sender_domains.most_common(3))
            return (
                f"No case: no message is from {', '.join(company.domains)}. Check --company (most "
                f"senders are at {usual}), and give the sent mail as well as the inbox."
            )
        return (
            "No case: no customer's message has a reply from the company. "
            "Give both the inbox and the sent mail."
        )


def _usable(found: tuple[str, str] | None) -> Address | None:
    return Address(*found) if found and len(found[1]) <= 254 and is_bare(found[1]) else None


def _json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, indent=2).encode()
