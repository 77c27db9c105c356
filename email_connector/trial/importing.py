"""Old mail into a simulation package, in two passes: headers to pair, then the pairs' text.

Only an envelope per message stays in memory, and each case is written as soon as it is made.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import chain
from typing import BinaryIO, Protocol, TypeVar

from email_connector.mail import reading
from email_connector.trial.archives import Archive
from email_connector.trial.cases import (
    CUT_SHORT,
    MAX_MESSAGE_BYTES,
    MAX_TEXT_CHARACTERS,
    CaseReader,
    CaseWriter,
    Texts,
)
from email_connector.trial.envelopes import Company, Envelope, Skipped, envelope, participants
from email_connector.trial.errors import TrialError
from email_connector.trial.pairing import Exchange, exchanges
from email_connector.trial.renaming import Renamer

__all__ = ["CUT_SHORT", "MAX_MESSAGE_BYTES", "MAX_TEXT_CHARACTERS", "Choices", "Import", "Track"]

MAX_HEADER_BYTES = 128 * 1024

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
    keep_attachments: bool = False
    """Also with renaming, which cannot reach into them."""


class Import:
    def __init__(self, archive: Archive, choices: Choices, track: Track) -> None:
        self.messages = len(archive)
        self.cases = 0
        self.skipped: Counter[Skipped] = Counter()
        self.unreplied: Counter[str] = Counter()
        """The cases that expect no reply from the agent: hand_over, or else the request's kind."""
        self.files_left_out = 0
        self.renamer = None if choices.keep_names else Renamer(choices.company, choices.name)
        self._archive = archive
        self._choices = choices
        self._track = track
        keeps_files = choices.keep_names or choices.keep_attachments
        self._reader = CaseReader(archive, choices.company, keeps_files=keeps_files)
        self._sender_domains: Counter[str] = Counter()

    def write(self, output: BinaryIO) -> None:
        """Writes the package, or nothing at all if there is no case."""
        found = exchanges(self._envelopes(), self.skipped)
        # Robots alone are what a wrong --company leaves, or an inbox without its sent mail.
        if self.skipped[Skipped.UNANSWERED] and not any(each.response for each in found):
            raise TrialError(self._why_no_case())
        chosen = self._chosen(found)
        mailbox = self._mailbox(chosen)
        cases = self._cases(chosen, mailbox)
        first = next(cases, None)
        if first is None:
            raise TrialError(self._why_no_case())
        head = {
            "name": self._choices.name,
            "email": self.renamer.address(mailbox) if self.renamer else mailbox,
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
                is_junk = self._archive.is_junk(number)
                found = envelope(number, message, self._choices.company, is_junk=is_junk)
                if self.renamer and found.skipped is not Skipped.BROKEN:
                    for person in participants(message):
                        self.renamer.meet(
                            person, is_a_person=found.kind in ("person", "auto_reply")
                        )
            except Exception:  # whatever is wrong with one message, the rest are still read
                self.skipped[Skipped.BROKEN] += 1
                continue
            if found.sender:
                self._sender_domains[found.sender.rpartition("@")[2]] += 1
            yield found

    def _chosen(self, found: list[Exchange]) -> list[Exchange]:
        since, limit = self._choices.since, self._choices.limit
        limit = limit if limit is not None and limit < len(found) else None
        chosen: list[Exchange] = []
        for each in reversed(found):
            if len(chosen) == limit or (since and (each.request.sent_at or 0) < since.timestamp()):
                self.skipped[Skipped.NOT_CHOSEN] += 1 + bool(each.response)
            elif limit is None or self._read(each):
                chosen.append(each)
        return chosen[::-1]

    def _mailbox(self, chosen: list[Exchange]) -> str:
        """The address that most customers wrote to, whoever answered them."""
        written_to = Counter(each.request.mailbox for each in chosen if each.request.mailbox)
        senders = Counter(e.response.sender for e in chosen if e.response and e.response.sender)
        usual = (written_to or senders).most_common(1)
        return usual[0][0] if usual else f"office@{min(self._choices.company.domains)}"

    def _cases(self, chosen: list[Exchange], mailbox: str) -> Iterator[dict[str, object]]:
        for each in self._track(chosen, "Writing cases"):
            if texts := self._read(each):
                self.cases += 1
                if each.expect != "reply":
                    self.unreplied[
                        each.request.kind if each.expect == "no_reply" else each.expect
                    ] += 1
                shown = *texts.history, texts.request
                self.files_left_out += sum(len(m.file_names) for m in shown if not m.files)
                id = f"c{self.cases:0{len(str(len(chosen)))}}"
                yield CaseWriter(texts, mailbox, self.renamer).case(id)

    def _read(self, exchange: Exchange) -> Texts | None:
        try:
            texts = self._reader.read(exchange)
        except Exception:  # as above; its partner is then left without a case
            self.skipped.update([Skipped.BROKEN, *[Skipped.NO_TEXT] * bool(exchange.response)])
            return None
        if texts is None:
            self.skipped[Skipped.NO_TEXT] += 2
        return texts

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


def _json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, indent=2).encode()
