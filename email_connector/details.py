"""A message as the index stores it: its row's `details`, with its text or without."""

import json
from dataclasses import replace

from email_connector.addresses import Address
from email_connector.engines import Row
from email_connector.mail import threads
from email_connector.mail.masks import masked
from email_connector.mail.threads import Role
from email_connector.messages import Attachment, Links, Message, compact, snippet


def details_of(message: Message) -> str:
    links = message.links
    return compact(
        {
            "from": message.sender,
            "reply_to": message.reply_to,
            "to": message.to,
            "cc": message.cc,
            "bcc": links.bcc,
            "subject": message.subject,
            "snippet": snippet(message.body),
            "sender_check": message.sender_check,
            "attachments": message.attachments,
            "in_reply_to": message.in_reply_to,
            "references": links.references,
            "failed": links.failed,
        }
    )


def without_text(details: str) -> str:
    return compact(json.loads(details) | {"subject": "", "snippet": "", "attachments": []})


def emptied(message: Message) -> Message:
    """With no text, and no one's name or address."""
    about = message.id, message.folder, Address("", ""), (), (), "", "", message.received_at
    return Message(*about, message.in_reply_to, kind=message.kind)


def with_masks(message: Message) -> Message:
    """With only what the rules of threads need."""
    links, failed = message.links, message.links.failed
    return replace(
        emptied(message),
        sender=Address("", masked(message.sender.email)),
        to=[masked(threads.bare(each)) for each in (*message.to, *message.cc, *links.bcc)],
        reply_to=message.reply_to and Address("", masked(message.reply_to.email)),
        links=links._replace(bcc=(), failed=failed and list(map(masked, failed))),
    )


def as_it_came(row: Row) -> Message:
    """Its `body` is only the start of its text."""
    stored = json.loads(row["details"])
    is_hand_over = row["role"] == Role.HAND_OVER
    return Message(
        row["id"],
        row["folder"],
        Address(*stored["from"]),
        stored["to"],
        stored["cc"],
        stored["subject"],
        stored["snippet"],
        row["received_at"],
        stored["in_reply_to"],
        row["thread_id"],
        row["kind"],
        stored["reply_to"] and Address(*stored["reply_to"]),
        stored["sender_check"],
        [Attachment(*each) for each in stored["attachments"]],
        Links(
            row["message_id"],
            stored["references"],
            stored["bcc"],
            row["ticket_id"] or "",
            is_hand_over,
            stored["failed"],
        ),
    )


def message_in(row: Row) -> Message:
    """Its `body` is only the start of its text, and `in_reply_to` is what it was linked to."""
    return replace(as_it_came(row), in_reply_to=row["answers"])
