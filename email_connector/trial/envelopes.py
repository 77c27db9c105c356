"""What pairing needs to know of a message, small enough to hold for a whole archive."""

import re
import sys
from collections.abc import Collection
from dataclasses import dataclass
from email.message import Message
from enum import StrEnum

from email_connector import reading
from email_connector.addresses import is_bare
from email_connector.reading import Address
from email_connector.trial.subjects import is_forward, topic

_NEAREST_ANCESTORS = 8
_BOUNCE_SENDERS = {"mailer-daemon", "postmaster"}
_AUTOMATIC_HEADERS = ("X-Autoreply", "X-Autorespond", "X-Autoresponder")
_AUTOMATIC_SUBJECT = re.compile(
    r"(?:auto(?:matic|mated)?[ -]?(?:reply|response)|out of (?:the )?office|automatische antwort"
    r"|abwesenheitsnotiz|réponse automatique|respuesta automática|risposta automatica"
    r"|automatisch antwoord)(?: auto-?reply)?(?: ?[:(-]|$)",
    re.IGNORECASE,
)


class Skipped(StrEnum):
    """Why a message is in no case, as `import` counts it."""

    AUTOMATIC = "auto-replies"
    BOUNCE = "bounces"
    DUPLICATE = "duplicates"
    UNANSWERED = "with no answer"
    LATER_REPLY = "later replies"
    NO_REPLY = "from the company, answering no customer"
    DRAFT = "drafts"
    BROKEN = "broken"
    NO_TEXT = "in a case with no text"
    NOT_CHOSEN = "left out by --since or --limit"


@dataclass(frozen=True, slots=True)
class Envelope:
    number: int  # its place in the archive
    id: int | None  # ids and subjects are kept as hashes
    ancestors: tuple[int, ...]  # nearest first
    topic: int
    sent_at: float | None
    sender: str
    # A reply's recipients outside the company, or where a request wants its answer.
    customers: tuple[str, ...]
    from_company: bool
    skipped: Skipped | None


@dataclass(frozen=True, slots=True)
class Company:
    domains: Collection[str]

    def owns(self, address: str) -> bool:
        domain = "." + address.rpartition("@")[2].lower()
        return any(domain.endswith(f".{own}") for own in self.domains)


def author(message: Message, company: Company) -> Address | None:
    """Who wrote it. A contact form or a group sends as the company and names them in Reply-To."""
    sender = next(iter(_addresses(message, "From")), None)
    if sender and company.owns(sender.email):
        behind = [a for a in _addresses(message, "Reply-To") if not company.owns(a.email)]
        if behind and all(company.owns(a.email) for a in _addresses(message, "To", "Cc")):
            return behind[0]
    return sender


def participants(message: Message) -> list[Address]:
    return _addresses(message, "From", "Reply-To", "To", "Cc")


def envelope(number: int, message: Message, company: Company) -> Envelope:
    writer = author(message, company)
    sender = sys.intern(writer.email.lower()) if writer else ""
    from_company = company.owns(sender)
    subject = reading.header(message, "Subject")
    if from_company:
        others = _addresses(message, "To", "Cc", "Bcc")
    else:
        others = [Address("", sender), *_addresses(message, "Reply-To")]
    customers = dict.fromkeys(a.email.lower() for a in others if not company.owns(a.email))
    skipped = _skipped(message, subject) or (None if sender else Skipped.BROKEN)
    if from_company and not skipped and (is_forward(subject) or (others and not customers)):
        skipped = Skipped.NO_REPLY
    ancestors = dict.fromkeys(
        reading.message_ids(message, "In-Reply-To")
        + reading.message_ids(message, "References")[::-1]
    )
    moment = reading.sent_at(message)
    return Envelope(
        number=number,
        id=next(map(hash, reading.message_ids(message, "Message-ID")), None),
        ancestors=tuple(map(hash, ancestors))[:_NEAREST_ANCESTORS],
        topic=hash(topic(subject)),
        sent_at=moment.timestamp() if moment else None,
        sender=sender,
        customers=tuple(map(sys.intern, customers)),
        from_company=from_company,
        skipped=skipped,
    )


def _addresses(message: Message, *names: str) -> list[Address]:
    found = (address for name in names for address in reading.addresses(message, name))
    return [a for a in found if len(a.email) <= 254 and is_bare(a.email)]


def _skipped(message: Message, subject: str) -> Skipped | None:
    def value(name: str) -> str:
        return reading.header(message, name).lower()

    is_report = message.get_content_type() == "multipart/report"
    if is_report and "disposition-notification" in value("Content-Type"):
        return Skipped.AUTOMATIC  # a read receipt
    if is_report or value("X-Failed-Recipients"):
        return Skipped.BOUNCE
    if value("From").rpartition("<")[2].partition("@")[0].strip("> ") in _BOUNCE_SENDERS:
        return Skipped.BOUNCE
    if (
        value("Auto-Submitted").partition(";")[0].strip() not in ("", "no")
        or value("Precedence") in ("auto_reply", "bulk", "junk")
        or any(value(name) not in ("", "no") for name in _AUTOMATIC_HEADERS)
        or _AUTOMATIC_SUBJECT.match(subject)
    ):
        return Skipped.AUTOMATIC
    if value("Return-Path") == "<>":
        return Skipped.BOUNCE
    labels = value("X-Gmail-Labels").split(",")
    if value("X-Unsent") == "1" or "draft" in labels or "drafts" in labels:
        return Skipped.DRAFT
    return None
