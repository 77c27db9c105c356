"""Keeping an erased customer's mail out of the copy, although the mail server still has it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from email_connector.blanking import ERASED_TEXT
from email_connector.details import emptied
from email_connector.engines import Transaction
from email_connector.erasing import fingerprint
from email_connector.index import CLOCK_SLACK, ERASED, Arrival
from email_connector.mail.masks import key_of
from email_connector.messages import Message, timestamp

_ADDRESS = re.compile(r"(?<![\w+-])[\w+-][\w.+'-]{0,63}@[\w-]{1,63}(?:\.[\w-]{1,63})+")


def as_erased(transaction: Transaction, arrivals: Sequence[Arrival]) -> list[Arrival]:
    """Each as the erasures would have left it, had it been copied before them."""
    latest = transaction.rows("SELECT max(at) AS at FROM erasures")[0]["at"] or ""
    return [
        _as_erased(transaction, each) if each.message.received_at <= latest else each
        for each in arrivals
    ]


def _as_erased(transaction: Transaction, arrival: Arrival) -> Arrival:
    message = arrival.message
    people = [each.email for each in (message.sender, message.reply_to) if each]
    recipients = [*message.to, *message.cc, *message.links.bcc]
    keys = {*map(key_of, (*people, *recipients, *_named(message), *message.links.references))}
    sql = "SELECT digest, at FROM erasures WHERE digest"
    notes = {
        row["digest"]: row["at"] for row in transaction.among(sql, {*keys, fingerprint(message)})
    }
    # What a customer writes after their erasure is new work, also if the server's clock is slow.
    erased = {key for key, at in notes.items() if message.received_at < _surely_before(at)}
    others = [each for each in recipients if key_of(each) not in notes]
    is_quoting = message.folder == "sent" or message.kind == "bounce"
    if fingerprint(message) in notes or erased & (keys if is_quoting else {*map(key_of, people)}):
        # Our answer to someone else must still settle that person's thread.
        is_to_others = message.folder == "sent" and others and not _refers(message, notes)
        empty = emptied(message)
        kept = replace(empty, to=others, links=message.links._replace(bcc=()))
        return arrival._replace(
            message=kept if is_to_others else empty, is_listed=False, reader=ERASED
        )

    def without(text: str) -> str:
        return _ADDRESS.sub(lambda m: ERASED_TEXT if key_of(m[0]) in erased else m[0], text)

    if not erased:
        return arrival
    to, cc = ([a for a in each if key_of(a) not in erased] for each in (message.to, message.cc))
    subject, body = without(message.subject), without(message.body)
    return arrival._replace(message=replace(message, to=to, cc=cc, subject=subject, body=body))


def _named(message: Message) -> Iterator[str]:
    for text in (message.subject, message.body):
        yield from _ADDRESS.findall(text) if "@" in text else ()


def _refers(message: Message, notes: dict[str, str]) -> bool:
    """Whether the thread that it belongs to was erased from its start."""
    return any(key_of(id) in notes for id in message.links.references[:1])


def _surely_before(at: str) -> str:
    return timestamp(datetime.fromisoformat(at) - CLOCK_SLACK)
