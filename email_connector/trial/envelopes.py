"""What pairing needs to know of a message, small enough to hold for a whole archive."""

import sys
from collections.abc import Collection
from dataclasses import dataclass
from email.message import Message
from enum import StrEnum

from email_connector.addresses import is_bare
from email_connector.mail import reading
from email_connector.mail.kinds import has_lost_its_address, kind_of
from email_connector.mail.reading import Address
from email_connector.mail.subjects import is_forward, is_reply, topic

_NEAREST_ANCESTORS = 8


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


_ROBOTS = {"auto_reply": Skipped.AUTOMATIC, "bounce": Skipped.BOUNCE}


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
    mailbox: str = ""  # the company's address that a request went to
    kind: str = "person"
    is_passed_on: bool = False  # the company forwards it, or writes only to colleagues
    is_a_follow_up: bool = False  # by its subject


@dataclass(frozen=True, slots=True)
class Company:
    domains: Collection[str]

    def owns(self, address: str) -> bool:
        domain = "." + address.rpartition("@")[2].lower()
        return any(domain.endswith(f".{own}") for own in self.domains)


def author(message: Message, company: Company) -> Address | None:
    """Who wrote it. A contact form or a group sends as the company and names them in Reply-To."""
    if has_lost_its_address(message):
        return Address(reading.header(message, "From").partition("<")[0].strip('" '), "")
    sender = next(iter(_addresses(message, "From")), None)
    if sender and company.owns(sender.email):
        behind = [a for a in _addresses(message, "Reply-To") if not company.owns(a.email)]
        if behind and all(company.owns(a.email) for a in _addresses(message, "To", "Cc")):
            return behind[0]
    return sender


def participants(message: Message) -> list[Address]:
    return _addresses(message, "From", "Reply-To", "To", "Cc")


def envelope(number: int, message: Message, company: Company, *, is_junk: bool = False) -> Envelope:
    """`is_junk` says that it lies in a folder for spam."""
    writer = author(message, company)
    sender = sys.intern(writer.email.lower()) if writer else ""
    from_company = company.owns(sender) or (writer is not None and not sender)
    subject = reading.header(message, "Subject")
    if from_company:
        others = _addresses(message, "To", "Cc", "Bcc")
    else:
        others = [Address("", sender), *_addresses(message, "Reply-To")]
    customers = dict.fromkeys(a.email.lower() for a in others if not company.owns(a.email))
    labels = reading.header(message, "X-Gmail-Labels").lower().split(",")
    kind = kind_of(message)
    if kind in ("person", "bulk") and not from_company and (is_junk or "spam" in labels):
        kind = "spam"
    skipped = _ROBOTS.get(kind) or (None if sender or from_company else Skipped.BROKEN)
    if reading.header(message, "X-Unsent") == "1" or "draft" in labels or "drafts" in labels:
        skipped = Skipped.DRAFT
    is_internal = bool(from_company and others and not customers)
    is_passed_on = from_company and not skipped and (is_forward(subject) or is_internal)
    if kind == "bounce" and is_internal:  # It came in, from the company's own mail server.
        from_company = False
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
        skipped=Skipped.NO_REPLY if is_passed_on else skipped,
        mailbox="" if from_company else _written_to(message, company),
        kind=kind,
        is_passed_on=is_passed_on,
        is_a_follow_up=is_reply(subject),
    )


def _written_to(message: Message, company: Company) -> str:
    own = (each.email for each in _addresses(message, "To", "Cc") if company.owns(each.email))
    return sys.intern(next(own, "").lower())


def _addresses(message: Message, *names: str) -> list[Address]:
    found = (address for name in names for address in reading.addresses(message, name))
    return [a for a in found if len(a.email) <= 254 and is_bare(a.email)]
