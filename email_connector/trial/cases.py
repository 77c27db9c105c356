"""One exchange of old mail as a package's case: its texts, its files and its notes."""

import base64
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.message import Message
from itertools import islice

from email_connector.addresses import is_bare
from email_connector.mail import reading
from email_connector.mail.quotes import without_history
from email_connector.mail.reader import attachment_of, only_address
from email_connector.mail.reading import Address
from email_connector.packages import MOST_IN_A_LIST
from email_connector.trial.archives import Archive
from email_connector.trial.durations import duration
from email_connector.trial.envelopes import Company, Envelope, author, participants
from email_connector.trial.pairing import Exchange
from email_connector.trial.renaming import Renamer

MAX_MESSAGE_BYTES = 4 * 1024 * 1024  # the text comes first; what lies beyond is attachments
MAX_BYTES_WITH_FILES = 10 * 1024 * 1024
MAX_TEXT_CHARACTERS = 50_000
CUT_SHORT = "\n[The rest of this message was left out.]"
_NO_ADDRESS = Address("MAILER-DAEMON", "mailer-daemon@unknown.invalid")
_NO_TEXT = "(no text)"
_NAME_FIELD = re.compile(
    r"^(?:(?:your|full|first|last|ihr|dein) |vor|nach|sur)?name ?:[ \t]*([^\d@\n]{2,60})$",
    re.IGNORECASE | re.MULTILINE,
)


@dataclass(frozen=True, slots=True)
class Mail:
    envelope: Envelope
    sender: Address
    """In `From`. A form or a group stands there in place of the author."""
    reply_to: Address | None
    people: list[Address]
    subject: str
    body: str
    file_names: list[str]
    files: list[dict[str, str]]
    """Those that are kept, as a package has them."""


@dataclass(frozen=True, slots=True)
class Texts:
    """An exchange, read."""

    expect: str
    history: list[Mail]
    request: Mail
    response: Mail | None


class CaseReader:
    def __init__(self, archive: Archive, company: Company, *, keeps_files: bool) -> None:
        self._archive, self._company, self._keeps_files = archive, company, keeps_files

    def read(self, exchange: Exchange) -> Texts | None:
        """None if the request or the people's reply says nothing."""
        request = self._mail(exchange.request, None)
        ours = exchange.response
        response = self._mail(ours, request.body, is_shown=False) if ours else None
        is_unsaid = exchange.expect == "reply" and not (response and response.body.strip())
        if is_unsaid or not (
            request.body.strip() or request.files or exchange.expect == "no_reply"
        ):
            return None
        history: list[Mail] = []
        for earlier in exchange.history:
            with suppress(Exception):  # The case is worth more than one broken message before it.
                quoted = "\n".join(each.body for each in history[-2:]) if history else None
                history.append(self._mail(earlier, quoted))
        said = [each for each in history if each.body.strip() or each.files]
        return Texts(exchange.expect, said, request, response)

    def _mail(self, envelope: Envelope, quoted: str | None, *, is_shown: bool = True) -> Mail:
        """`quoted` is earlier text, which is cut from it. The agent gets those that `is_shown`."""
        wants_files = is_shown and self._keeps_files
        limit = MAX_BYTES_WITH_FILES if wants_files else MAX_MESSAGE_BYTES
        raw = self._archive.read(envelope.number, limit)
        is_whole, message = len(raw) < 0.99 * limit, reading.parse(raw.lstrip())
        del raw
        body = reading.body_text(message)[: 2 * MAX_TEXT_CHARACTERS]
        body = body if quoted is None else without_history(body, quoted)
        if len(body) > MAX_TEXT_CHARACTERS:
            body = body[:MAX_TEXT_CHARACTERS] + CUT_SHORT
        sender, reply_to = (_usable(only_address(message, name)) for name in ("From", "Reply-To"))
        return Mail(
            envelope,
            sender or author(message, self._company) or _NO_ADDRESS,
            reply_to,
            participants(message),
            reading.header(message, "Subject") or "(no subject)",
            body,
            reading.attachment_names(message),
            _files(message, has_text=bool(body.strip())) if wants_files and is_whole else [],
        )


class CaseWriter:
    def __init__(self, texts: Texts, mailbox: str, renamer: Renamer | None) -> None:
        """`mailbox` is the package's address, before renaming."""
        self._texts, self._mailbox, self._renamer = texts, mailbox, renamer
        mails = filter(None, (*texts.history, texts.request, texts.response))
        people = [person for mail in mails for person in mail.people]
        if renamer:
            for person in _named_in_forms([*texts.history, texts.request]):
                renamer.meet(person)
                people.append(person)
        self._own_words = renamer.words_of(people) if renamer else set()

    def case(self, id: str) -> dict[str, object]:
        """A key that has its default is left out."""
        texts, reply = self._texts, self._texts.response
        case = {
            "id": id,
            "history": [self._letter(each) for each in texts.history],
            "request": self._letter(texts.request),
            "expect": texts.expect != "reply" and texts.expect,
            "reply": reply
            and not reply.envelope.is_passed_on
            and reply.body.strip()
            and {"subject": self._text(reply.subject), "body": self._text(reply.body)},
            "notes": " ".join(self._notes()),
        }
        return {key: value for key, value in case.items() if value}

    def _letter(self, mail: Mail) -> dict[str, object]:
        envelope, sender, reply_to = mail.envelope, mail.sender, mail.reply_to
        if envelope.from_company:  # The simulator knows our own mail by the mailbox's domain.
            is_ours = sender.email.lower().endswith(f"@{self._mailbox.rpartition('@')[2]}")
            sender, reply_to = sender if is_ours else Address(sender.name, self._mailbox), None
        letter = {
            "from": self._person(sender),
            "to": envelope.mailbox not in ("", self._mailbox) and self._address(envelope.mailbox),
            "reply_to": reply_to and self._person(reply_to),
            "kind": envelope.kind != "person" and envelope.kind,
            "subject": self._text(mail.subject),
            "body": self._text(mail.body) if mail.body.strip() else not mail.files and _NO_TEXT,
            "attachments": [
                file | {"filename": self._file_name(file["filename"])} for file in mail.files
            ],
        }
        return {key: value for key, value in letter.items() if value}

    def _notes(self) -> list[str]:
        request, response, notes = self._texts.request, self._texts.response, []
        if (asked := request.envelope.sent_at) is not None:
            after = ""
            if response and (wait := (response.envelope.sent_at or 0) - asked) >= 0:
                did = "passed it on" if response.envelope.is_passed_on else "answered"
                after = f"; people {did} after {duration(wait)}"
            notes.append(f"Written on {datetime.fromtimestamp(asked, UTC).date()}{after}.")
        if response and self._texts.expect == "reply" and _misses(response, request):
            notes.append("The people's reply went to someone else at the sender's domain.")
        if request.file_names and not request.files:
            notes.append(f"Attached to the request: {self._names(request.file_names)}.")
        if response and response.file_names and self._texts.expect == "reply":
            notes.append(f"Attached to the reply: {self._names(response.file_names)}.")
        return notes

    def _names(self, names: Sequence[str]) -> str:
        return ", ".join(map(self._file_name, names))

    def _file_name(self, name: str) -> str:
        return self._renamer.file_name(name, self._own_words) if self._renamer else name

    def _text(self, original: str) -> str:
        return self._renamer.text(original, self._own_words) if self._renamer else original

    def _address(self, email: str) -> str:
        return self._renamer.address(email) if self._renamer else email

    def _person(self, address: Address) -> dict[str, str]:
        email = self._address(address.email)
        return {"name": self._text(address.name) or email, "email": email}


def _named_in_forms(mails: Sequence[Mail]) -> Iterator[Address]:
    """A contact form often has the customer's name only in its text."""
    for mail in mails:
        if not mail.envelope.from_company and (names := _NAME_FIELD.findall(mail.body[:4000])):
            yield Address(" ".join(names[:2]), (mail.reply_to or mail.sender).email)


def _misses(reply: Mail, request: Mail) -> bool:
    went_to = set(reply.envelope.customers)
    return bool(went_to) and went_to.isdisjoint(request.envelope.customers)


def _files(message: Message, *, has_text: bool) -> list[dict[str, str]]:
    """A picture in the text is most often a logo. It is kept only where there is nothing else."""
    kept = []
    for file in islice(reading.files(message), MOST_IN_A_LIST):
        if not (file.is_inline and has_text) and (content := file.content()):
            about = attachment_of(file)
            named = {
                "filename": about.label.strip() or "attachment",
                "content_type": about.content_type,
            }
            kept.append(named | {"base64": base64.b64encode(content).decode()})
    return kept


def _usable(found: tuple[str, str] | None) -> Address | None:
    return Address(*found) if found and len(found[1]) <= 254 and is_bare(found[1]) else None
