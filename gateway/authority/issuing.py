"""Issuing tickets, inside the caller's transaction (HAP, "Ticket Issuance")."""

import json
from collections.abc import Iterator

from sqlalchemy import select

from gateway.authority import keys
from gateway.authority.counts import ticket_bucket
from gateway.authority.grants import stored_grant
from gateway.hap.bounds import consumption
from gateway.hap.tickets import Ticket, TicketRequest, authorize, sign_ticket
from gateway.store.ids import new_id
from gateway.store.tables.authority import tickets
from gateway.store.transactions import Reader, Transaction


def issue(tx: Transaction, request: TicketRequest, call_id: str) -> Ticket:
    """Check again, from the authority's own records, and sign. A refusal writes nothing."""
    stored = stored_grant(tx, request.mandate_id)
    grant = stored.grant
    bucket = ticket_bucket(tx, stored.user_id, grant.profile.id, request.action_type)
    authorize(grant, stored.revoked_at is not None, request, bucket.usage, bucket.now)
    consumed = consumption(grant.profile, request.context)
    ticket = sign_ticket(
        grant,
        request,
        bucket.usage_with(consumed),
        keys.signer(tx),
        ticket_id=new_id(),
        user_id=stored.user_id,
        now=bucket.now,
    )
    bucket.add(consumed, id=ticket["id"], call_id=call_id, signed=json.dumps(ticket))
    tx.record("ticket", ticket_id=ticket["id"], call_id=call_id)
    return ticket


def stored_ticket(reader: Reader, ticket_id: str) -> Ticket:
    signed = reader.execute(select(tickets.c.signed).where(tickets.c.id == ticket_id)).scalar_one()
    ticket: Ticket = json.loads(signed)
    return ticket


def all_tickets(reader: Reader) -> Iterator[Ticket]:
    """Oldest first."""
    oldest_first = select(tickets.c.signed).order_by(tickets.c.seq)
    return map(json.loads, reader.execute(oldest_first.execution_options(yield_per=500)).scalars())
