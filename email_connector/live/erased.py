"""Keeping an erased customer's mail out of the copy, although the mail server still has it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from email_connector.customers import Customer, possible_addresses
from email_connector.details import emptied
from email_connector.engines import Transaction
from email_connector.erasing import ROBOTS, fingerprint
from email_connector.index import CLOCK_SLACK, ERASED, Arrival
from email_connector.live.imap import NoSuchFolder, Session
from email_connector.mail.masks import key_of, masked
from email_connector.messages import Links, Message, timestamp


def on_the_server(session: Session, customer: Customer) -> list[str]:
    """The locations of the customer's mail, and of ours to them, which says what is answered.

    A server also finds longer addresses that hold this one. Copying that mail does no harm.
    """

    def search(kind: str, *headers: str) -> list[str]:
        folder = session.open(kind)
        uids = {uid for each in customer.spellings for uid in session.with_address(headers, each)}
        return [folder.id_of(uid) for uid in sorted(uids)]

    found = search("inbox", "From", "Reply-To")
    with suppress(NoSuchFolder):
        found += search("sent", "To", "Cc")
    return found


def as_erased(transaction: Transaction, arrivals: Sequence[Arrival]) -> list[Arrival]:
    """Each as the erasures would have left it, had it been copied before them."""
    latest = transaction.rows("SELECT max(at) AS at FROM erasures")[0]["at"] or ""
    return [
        _returning_erased_mail(transaction, each)
        or (_as_erased(transaction, each) if each.message.received_at <= latest else each)
        for each in arrivals
    ]


def _returning_erased_mail(transaction: Transaction, arrival: Arrival) -> Arrival | None:
    """A robot's answer quotes our mail, and may come days after that mail was erased."""
    message, about = arrival.message, arrival.message.links.references[-1:]
    if message.folder != "inbox" or message.kind not in ROBOTS or not about:
        return None
    if not transaction.row("SELECT 1 FROM erasures WHERE digest = ?", key_of(about[0])):
        return None
    # If our mail was to someone else too, their thread must still learn that it came back.
    failed = message.links.failed
    links = Links(references=about, failed=failed and list(map(masked, failed)))
    empty = replace(emptied(message), links=links)
    return arrival._replace(message=empty, is_listed=False, reader=ERASED)


def _as_erased(transaction: Transaction, arrival: Arrival) -> Arrival:
    message = arrival.message
    people = [each.email for each in (message.sender, message.reply_to) if each]
    recipients = [*message.to, *message.cc, *message.links.bcc]
    texts = list(_texts(message))
    possible = {address for text in texts for address in possible_addresses(text)}
    keys = {*map(key_of, (*people, *recipients, *message.links.references))}
    sql = "SELECT digest, at FROM erasures WHERE digest"
    digests = {*keys, *map(key_of, possible), fingerprint(message)}
    notes = {row["digest"]: row["at"] for row in transaction.among(sql, digests)}
    # What a customer writes after their erasure is new work, also if the server's clock is slow.
    erased = {key for key, at in notes.items() if message.received_at < _surely_before(at)}
    suspects = (Customer(each) for each in {*possible, *recipients} if key_of(each) in erased)
    named = [each for each in suspects if each.is_named_in(*texts, *recipients)]
    keys.update(*(each.keys for each in named))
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

    for customer in named:
        message = customer.taken_out_of_message(message)
    return arrival._replace(message=message)


def _texts(message: Message) -> Iterator[str]:
    yield from (message.subject, message.body)
    yield from (each.name for each in (message.sender, message.reply_to) if each)
    yield from (each.filename for each in message.attachments)


def _refers(message: Message, notes: dict[str, str]) -> bool:
    """Whether the thread that it belongs to was erased from its start."""
    return any(key_of(id) in notes for id in message.links.references[:1])


def _surely_before(at: str) -> str:
    return timestamp(datetime.fromisoformat(at) - CLOCK_SLACK)
