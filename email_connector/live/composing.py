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
from email_connector.mail.kinds import HAND_OVER_HEADER
from email_connector.mail.reader import MOST_REFERENCES, TICKET_HEADER
from email_connector.messages import Attachment, Message

_ATOM = r"[A-Za-z0-9#$&'*+/=?^_`{|}~-]+"  # no % or !, with which some servers route mail onward
_LOCAL_PART = re.compile(rf"{_ATOM}(\.{_ATOM})*")
_TICKET_ID = re.compile(r"[A-Za-z0-9_-]+")
_CONTENT_TYPE = re.compile(r"[a-z]+/[a-z0-9.+_-]+")
_MESSAGE_ID = re.compile(r"<[!-;=?-~]{1,900}>")
_NOT_ON_ONE_LINE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\x85\u2028\u2029]")
_LONGEST_PLAIN_HEADER = 900
# Headers are set ready-made. Parsed again, text that looks like an encoded word would be decoded.
_POLICY = policy.SMTP.clone(refold_source="none")


@dataclass(frozen=True)
class Outgoing:
    sender: str
    recipients: list[str]
    data: bytes


def compose(
    mail: Message,
    ticket_id: str,
    thread: Sequence[str],
    files: Sequence[tuple[Attachment, bytes]] = (),
) -> Outgoing:
    """`thread` is the Message-IDs that lead to this message, with the one it answers last."""
    if not _TICKET_ID.fullmatch(ticket_id):
        raise Refused("The ticket's id must be letters, digits and hyphens to go in a header.")
    subject = mail.subject.rstrip("\r\n")
    if _NOT_ON_ONE_LINE.search(subject):
        raise Refused("subject must be one line, with no control characters")
    to, cc = _recipients(mail.to, "to"), _recipients(mail.cc, "cc")
    origin = Address(mail.sender.name, str(wire_address(mail.sender.email)))
    references = [id for id in thread if is_message_id(id)]
    if len(references) > MOST_REFERENCES:
        references = references[:1] + references[1 - MOST_REFERENCES :]
    answer_to = mail.reply_to and wire_address(mail.reply_to.email)
    is_reply = mail.in_reply_to is not None and not mail.links.is_hand_over
    headers = {
        "Date": utils.format_datetime(datetime.fromisoformat(mail.received_at)),
        "From": _mailboxes([origin]),
        "To": _mailboxes(to),
        "Cc": _mailboxes(cc),
        "Reply-To": _mailboxes([mail.reply_to._replace(email=answer_to)])
        if mail.reply_to and answer_to
        else "",
        "Subject": subject if _is_plain(subject) else _encoded(subject),
        "Message-ID": message_id(ticket_id, mail.sender),
        "In-Reply-To": thread[-1] if thread and is_message_id(thread[-1]) else "",
        "References": "\n ".join(references),
        "Auto-Submitted": "auto-replied" if is_reply else "auto-generated",
        TICKET_HEADER: ticket_id,
        HAND_OVER_HEADER: "yes" if mail.links.is_hand_over else "",
    }
    message = EmailMessage(_POLICY)
    for name, value in headers.items():
        if value:
            message.set_raw(name, value)
    message.set_content(mail.body, cte="quoted-printable")
    for attachment, content in files:
        _attach(message, attachment, content)
    distinct: dict[str, str] = {}
    for recipient in to + cc:
        distinct.setdefault(recipient.email.lower(), recipient.email)
    return Outgoing(origin.email, list(distinct.values()), message.as_bytes())


def _attach(message: EmailMessage, attachment: Attachment, content: bytes) -> None:
    """A forwarded message comes as its words, since its own files are attached beside it."""
    name, content_type, charset = attachment.filename, attachment.content_type, attachment.charset
    if content_type.startswith("message/"):
        name, content_type, charset = f"{name or 'message'}.txt", "text/plain", "utf-8"
    if not _CONTENT_TYPE.fullmatch(content_type):
        content_type = "application/octet-stream"
    params = {"charset": charset} if charset and _TICKET_ID.fullmatch(charset) else {}
    maintype, _, subtype = content_type.partition("/")
    message.add_attachment(content, maintype, subtype, filename=name or None, params=params)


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
