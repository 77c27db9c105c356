"""Erasing one customer from this database, in every mode and mailbox that it has served.

What goes: the threads whose correspondent they are, and our other mail that names them. Other
people's messages that name them lose only the address, since those may be open work.

A message leaves an empty row in the index. That keeps an answered thread answered, and tells a
live mailbox not to copy the message again. live/erased.py knows the copies that have no row.
"""

import hashlib
import json
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from email_connector import addresses, blanking, reads, tickets
from email_connector.blanking import ERASED_TEXT, Cause
from email_connector.customers import Customer
from email_connector.details import as_it_came
from email_connector.engines import Row, Transaction
from email_connector.errors import Refused
from email_connector.index import ERASED, EXPIRED, Index
from email_connector.ledger import Ledger
from email_connector.mail.masks import key_of
from email_connector.messages import Message, snippet, timestamp
from email_connector.tickets import Issuers

_LEDGERS = Ledger("simulation"), Ledger("live")
ROBOTS = ("bounce", "auto_reply")
_FACTS = "id, mailbox, folder, thread_id, party, kind, ticket_id, is_open, reader, recipients"
_CASE_TABLES = {
    "reference_replies": ("subject", "body"),
    "case_notes": ("notes",),
    "case_details": ("reply_to",),
}


class Order(NamedTuple):
    """What `hap/erase` is asked."""

    customer: Customer
    keep: Collection[str]
    """The tickets whose calls have not ended. Their threads stay as they are."""
    only_shows: bool


def read_order(order: object, issuers: Issuers | None, target: str) -> Order:
    """It is signed with the key of tickets, so the bearer token alone erases nothing."""
    if not isinstance(order, dict) or order.get("kind") != "erasure":
        raise Refused("hap/erase needs `order`. Use `hap-gateway erase`.")
    if issuers:
        try:
            tickets.authentic(order, issuers)
        except Refused:
            raise Refused("The order is not signed by a key in HAP_TRUSTED_ISSUERS.") from None
    signed_at, address, keep = order.get("timestamp"), order.get("address"), order.get("keep", [])
    if not isinstance(signed_at, int) or abs(time.time() - signed_at) > tickets.FRESH_SECONDS:
        raise Refused("The order is not fresh. Compare the gateway's clock with the mailbox's.")
    if order.get("target") != target:
        raise Refused("The order was meant for another mailbox than the one that is connected.")
    if not (addresses.is_bare(address) and isinstance(keep, list)):
        raise Refused("The order needs one `address`, such as ana@example.com, and a list `keep`.")
    return Order(Customer(str(address)), set(map(str, keep)), order.get("dry_run") is not False)


@dataclass
class _Found:
    whole: list[Row]
    """The rows of the index whose messages go."""
    mentions: list[Row]
    """Other people's messages, which lose the address."""
    kept: list[Row]
    unindexed: list[Row]
    """What an earlier release stored, and no mailbox has read since."""
    emptied: list[Row]
    """What another customer's erasure has left of our mail. It may still have this address."""

    @property
    def ids(self) -> set[str]:
        return {row["id"] for row in (*self.whole, *self.unindexed)}


def carry_out(transaction: Transaction, order: Order, *, has_all: bool) -> dict[str, Any]:
    """Gives what goes. By its ids and tickets the gateway finds further calls of its own.

    Unless the index `has_all` of the customer's mail, the rest is not barred from being copied.
    It would otherwise leave the agent's work, and no one would have been told.
    """
    customer = order.customer
    found = _find(transaction, order)
    filings = _filings(transaction, order, found)
    theirs = [*found.whole, *found.kept, *found.unindexed]
    ticket_ids = {row["ticket_id"] for row in theirs} | {row["receipt_id"] for row in filings}
    if not order.only_shows:
        _remember(transaction, customer.keys if has_all else (), found.whole)
        _erase_records(transaction, customer, found.ids, ticket_ids - {None})
        blanking.blank_filings(transaction, filings, Cause.ERASURE)
        _erase_cases(transaction, customer, found.ids)
        _erase_messages(transaction, customer, found)
        _take_out(transaction, customer, "finishings", "quote")
        # A crash can leave files whose mail was never stored, and so whose they are is not known.
        transaction.run("DELETE FROM simulated_files WHERE id NOT IN (SELECT id FROM mail_index)")
    return {
        "messages": len(found.ids),
        "open": sum(row["is_open"] for row in found.whole),
        "mentions": len(found.mentions),
        "kept": len(found.kept),
        "others": _other_correspondents(customer, found.whole),
        "server_unchecked": not has_all,
        "ids": sorted({row["id"] for row in theirs if row["folder"] == "inbox"}),
        "tickets": sorted(ticket_ids - {None}),
    }


def _other_correspondents(customer: Customer, rows: Collection[Row]) -> int:
    """A thread is both its sender's and its Reply-To's, and goes when either is erased."""
    parties = (row["party"] for row in rows if customer.is_among(row["party"]))
    keys = {key_of(each) for party in parties for each in party.split("\n") if each}
    return len(keys - customer.keys)


def _find(transaction: Transaction, order: Order) -> _Found:
    customer, facts = order.customer, f"SELECT {_FACTS} FROM mail_index"
    listed = customer.rows(transaction, facts, "party", "recipients")
    own_threads = {_thread(row) for row in listed if customer.is_among(row["party"])}
    rows = transaction.among(f"{facts} WHERE thread_id", {id for _, id in own_threads})
    whole = {_key(row): row for row in rows if _thread(row) in own_threads}
    # A robot's answer to our mail quotes that mail.
    answers = transaction.among(f"{facts} WHERE answers", {id for _, id in whole})
    whole |= {_key(row): row for row in answers if row["kind"] in ROBOTS}

    stored = list(_stored_mail(transaction, customer))
    naming = {row["id"] for row in stored} | set(_naming(transaction, customer))
    naming |= {row["id"] for row in listed if customer.is_among(row["recipients"])}
    mentions = []
    for row in transaction.among(f"{facts} WHERE id", naming):
        if row["folder"] == "sent" or row["kind"] == "bounce":
            whole[_key(row)] = row
        elif _key(row) not in whole and row["reader"] != ERASED:
            mentions.append(row)

    indexed = {id for _, id in whole} | {row["id"] for row in mentions}
    unindexed = [row for row in stored if row["id"] not in indexed]
    busy = {_thread(row) for row in whole.values() if row["ticket_id"] in order.keep}
    present = [row for row in whole.values() if row["reader"] != ERASED]
    kept = [row for row in present if _thread(row) in busy]
    return _Found(
        [row for row in present if _thread(row) not in busy],
        mentions,
        kept + [row for row in unindexed if row["ticket_id"] in order.keep],
        [row for row in unindexed if row["ticket_id"] not in order.keep],
        [row for row in whole.values() if row["reader"] == ERASED],
    )


def _key(row: Row) -> tuple[str, str]:
    return row["mailbox"], row["id"]


def _thread(row: Row) -> tuple[str, str]:
    return row["mailbox"], row["thread_id"]


def _stored_mail(transaction: Transaction, customer: Customer) -> Iterator[Row]:
    """The packages' requests and the tickets' mails that name the customer."""
    texts = "from_email", "to_json", "cc_json", "subject", "body"
    for ledger in _LEDGERS:
        select = f"SELECT id, folder, receipt_id AS ticket_id, {', '.join(texts)}"
        rows = customer.rows(transaction, f"{select} FROM {ledger.messages}", *texts)
        yield from (row for row in rows if customer.is_named_in(*(row[name] for name in texts)))


def _naming(transaction: Transaction, customer: Customer) -> Iterator[str]:
    """The ids of the other messages whose headers or text name the customer."""
    for row in customer.rows(transaction, "SELECT id, body FROM mail_texts", "body"):
        if customer.is_named_in(row["body"]):
            yield row["id"]
    for row in customer.rows(transaction, "SELECT id, details FROM mail_index", "details"):
        if customer.is_named_in(row["details"]):
            yield row["id"]


def _filings(transaction: Transaction, order: Order, found: _Found) -> list[Row]:
    """The closings of the messages that go, and any whose reason names the customer."""
    rows = transaction.among("SELECT * FROM filings WHERE message_id", found.ids)
    for row in order.customer.rows(transaction, "SELECT * FROM filings", "arguments"):
        if order.customer.is_named_in(*map(str, json.loads(row["arguments"]).values())):
            rows.append(row)
    return [row for row in rows if row["receipt_id"] not in order.keep]


def fingerprint(message: Message) -> str:
    """It is the same when a mail server gives the message another number."""
    parts = message.links.message_id, message.received_at[:19], message.sender.email
    text = json.dumps([*parts, message.subject, snippet(message.body)])
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _remember(transaction: Transaction, keys: Collection[str], rows: Collection[Row]) -> None:
    """Hashes by which a live mailbox knows the same mail, should its server offer it again."""
    digests = set(keys)
    live = {row["id"] for row in rows if row["mailbox"]}
    for row in transaction.among("SELECT * FROM mail_index WHERE id", live):
        digests |= {fingerprint(as_it_came(row)), key_of(row["message_id"])}
    notes = [{"digest": digest, "at": timestamp()} for digest in digests - {""}]
    transaction.insert_all("erasures", notes, "ON CONFLICT (digest) DO UPDATE SET at = excluded.at")


def _erase_records(
    transaction: Transaction, customer: Customer, ids: Collection[str], ticket_ids: Collection[str]
) -> None:
    for ledger in _LEDGERS:
        sql = f"SELECT id FROM {ledger.messages} WHERE folder = 'sent' AND id"
        sent = [row["id"] for row in transaction.among(sql, ids)]
        blanking.blank_sent(transaction, ledger.messages, sent, Cause.ERASURE)
        for table, column, key, values in (
            (ledger.changes, "summary", "document_id", ids),
            (ledger.refusals, "message", "receipt_id", ticket_ids),
        ):
            select = f"SELECT id, {column} FROM {table}"
            naming = customer.rows(transaction, select, column)
            rows = [row for row in naming if customer.is_named_in(row[column])]
            rows += transaction.among(f"{select} WHERE {key}", values)
            sql = f"UPDATE {table} SET {column} = ? WHERE id = ?"
            transaction.run_each(sql, [(ERASED_TEXT, row["id"]) for row in rows])


def _erase_cases(transaction: Transaction, customer: Customer, ids: Collection[str]) -> None:
    """What a trial's package says of the customer's requests."""
    requests = transaction.among(
        "SELECT id, case_id FROM messages WHERE folder = 'inbox' AND id", ids
    )
    transaction.run_each("DELETE FROM messages WHERE id = ?", [(row["id"],) for row in requests])
    for table, columns in _CASE_TABLES.items():
        sql = f"DELETE FROM {table} WHERE case_id = ?"
        transaction.run_each(sql, [(row["case_id"],) for row in requests])
        for column in columns:
            _take_out(transaction, customer, table, column)


def _erase_messages(transaction: Transaction, customer: Customer, found: _Found) -> None:
    for row in (*found.whole, *found.emptied):
        index, is_theirs = Index(row["mailbox"], ""), customer.is_among(row["party"])
        others = (each for each in row["recipients"].split("\n") if not customer.is_among(each))
        index.erase(transaction, row["id"], "" if is_theirs else "\n".join(others), is_theirs)
        if not row["mailbox"]:
            transaction.run("DELETE FROM simulated_files WHERE id = ?", row["id"])
    for fact in found.mentions:
        index = Index(fact["mailbox"], "")
        if (stored := index.row(transaction, fact["id"])) and stored["reader"] != EXPIRED:
            body = reads.whole(transaction, index, [stored])[0].body
            message = customer.taken_out_of_message(replace(as_it_came(stored), body=body))
            index.rewrite(transaction, stored, message)
    ids = [row["id"] for row in found.mentions]
    for table, column in (("mail_texts", "body"), ("messages", "subject"), ("messages", "body")):
        _take_out(transaction, customer, table, column, ids)


def _take_out(
    transaction: Transaction,
    customer: Customer,
    table: str,
    column: str,
    ids: Collection[str] | None = None,
) -> None:
    """The address leaves a column, in the rows with these ids or in all."""
    select = f"SELECT rowid, {column} FROM {table}"
    if ids is None:
        rows = customer.rows(transaction, select, column)
    else:
        rows = transaction.among(f"{select} WHERE id", ids)
    changed = [(customer.taken_out_of(row[column]), row["rowid"]) for row in rows]
    transaction.run_each(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", changed)
