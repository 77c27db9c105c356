"""A message as the bytes and the envelope that SMTP carries."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from email import policy, utils
from email.header import Header
from email.message import EmailMessage

import idna

from email_connector import addresses
from email_connector.addresses import Address
from email_connector.arguments import as_json
from email_connector.errors import Refused
from email_connector.messages import Message

TICKET_HEADER = "X-HAP-Ticket"

_ATOM = r"[A-Za-z0-9#$&'*+/=?^_`{|}~-]+"  # no % or !, with which some servers route mail onward
_LOCAL_PART = re.compile(rf"{_ATOM}(\.{_ATOM})*")
_TICKET_ID = re.compile(r"[A-Za-z0-9_-]+")
_MESSAGE_ID = re.compile(r"<[!-;=?-~]{1,900}>")
_NOT_ON_ONE_LINE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\x85\u2028\u2029]")
_LONGEST_PLAIN_HEADER = 900
_MOST_REFERENCES = 20
# Headers are set ready-made. Parsed again, text that looks like an encoded word would be decoded.
_POLICY = policy.SMTP.clone(refold_source="none")


@dataclass(frozen=True)
class Outgoing:
    sender: str
    recipients: list[str]
    data: bytes


def compose(mail: Message, ticket_id: str, thread: Sequence[str]) -> Outgoing:
    """`thread` is the Message-IDs that lead to this message, with the one it answers last."""
    if not _TICKET_ID.fullmatch(ticket_id):
        raise Refused("The ticket's id must be letters, digits and hyphens to go in a header.")
    subject = mail.subject.rstrip("\r\n")
    if _NOT_ON_ONE_LINE.search(subject):
        raise Refused("subject must be one line, with no control characters")
    to, cc = _recipients(mail.to, "to"), _recipients(mail.cc, "cc")
    origin = Address(mail.sender.name, str(wire_address(mail.sender.email)))
    references = [id for id in thread if is_message_id(id)]
    if len(references) > _MOST_REFERENCES:
        references = references[:1] + references[1 - _MOST_REFERENCES :]
    headers = {
        "Date": utils.format_datetime(datetime.fromisoformat(mail.received_at)),
        "From": _mailboxes([origin]),
        "To": _mailboxes(to),
        "Cc": _mailboxes(cc),
        "Subject": subject if _is_plain(subject) else _encoded(subject),
        "Message-ID": message_id(ticket_id, mail.sender),
        "In-Reply-To": thread[-1] if thread and is_message_id(thread[-1]) else "",
        "References": "\n ".join(references),
        TICKET_HEADER: ticket_id,
    }
    message = EmailMessage(_POLICY)
    for name, value in headers.items():
        if value:
            message.set_raw(name, value)
    message.set_content(mail.body, cte="quoted-printable")
    distinct: dict[str, str] = {}
    for recipient in to + cc:
        distinct.setdefault(recipient.email.lower(), recipient.email)
    return Outgoing(origin.email, list(distinct.values()), message.as_bytes())


def message_id(ticket_id: str, sender: Address) -> str:
    return f"<{ticket_id}@{str(wire_address(sender.email)).partition('@')[2]}>"


def is_message_id(text: str) -> bool:
    return bool(_MESSAGE_ID.fullmatch(text))


def wire_address(email: str) -> str | None:
    """The address as SMTP carries it, or None if servers might not all read it alike."""
    local, _, domain = email.partition("@")
    if not _LOCAL_PART.fullmatch(local) or "=?" in local:
        return None
    if re.fullmatch(r"[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)+", domain):
        return email
    try:
        return f"{local}@{idna.encode(domain, uts46=True, std3_rules=True).decode()}"
    except UnicodeError:
        return None


def _recipients(typed: Sequence[str], field: str) -> list[Address]:
    found = []
    for text in typed:
        address = addresses.parse(text)
        email = address and wire_address(address.email)
        if not address or not email:
            raise Refused(f"{field} contains an invalid email address: {as_json(text)}")
        found.append(Address(address.name, email))
    return found


def _mailboxes(people: Sequence[Address]) -> str:
    return ",\n ".join(
        utils.formataddr((name, email))
        if _is_plain(name) and len(name) < 200
        else f"{_encoded(name)}\n <{email}>"
        for name, email in people
    )


def _is_plain(text: str) -> bool:
    is_readable = text.isascii() and text.isprintable() and "=?" not in text
    return is_readable and text == text.strip() and len(text) <= _LONGEST_PLAIN_HEADER


def _encoded(text: str) -> str:
    return Header(text, "utf-8", header_name="Subject").encode(maxlinelen=76)
