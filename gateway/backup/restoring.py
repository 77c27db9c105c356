"""Going back to a backup without sending anything twice.

The world went on after the backup: what waited then may have been approved and sent since.
"""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, delete, func, insert, select, update

from gateway.admin.accounts import pause_all
from gateway.admin.ties import tie_as_before
from gateway.audit.reconciling import Record
from gateway.authority import keys
from gateway.backup.files import Backup
from gateway.errors import Code, Refusal
from gateway.hap.tickets import Ticket, verify_ticket
from gateway.hap.windows import DAY
from gateway.identity.agents import ALL, agent_by_id, all_agents, all_are_paused, end_thread_keys
from gateway.identity.wake_addresses import all_addresses
from gateway.settings import Settings
from gateway.store import details, locks, wake_ups
from gateway.store.calls import erasure, history, records
from gateway.store.calls.call import OPEN, Outcome, State
from gateway.store.database import RESTORE_EPOCHS, Transaction
from gateway.store.engines import migrate, open_engine
from gateway.store.tables import metadata
from gateway.store.tables.authority import tickets
from gateway.store.tables.base import events, recovered_tickets, state
from gateway.store.tables.identity import agents, users
from gateway.store.vault import load_vault

_SLACK = 300
"""Seconds. A ticket is dated before its commit, and by the database's clock."""
_PEOPLE = (users, agents)


class Restored(NamedTuple):
    backup_at: float
    unknown: int
    """Calls that are left to a person."""
    recovered: int
    """Tickets that the replaced database had and the backup did not."""
    new_issuer: str | None = None
    """The key that was started, if the backup's had been retired since."""


def restore(settings: Settings, path: Path, *, replace: bool) -> Restored:
    """In one transaction, with every other writer kept out: servers may be running."""
    backup = Backup(path)
    vault = load_vault(settings, may_create=False)
    backup.authenticate(vault)
    with ExitStack() as stack:
        engine = open_engine(settings)
        stack.callback(engine.dispose)
        connection = stack.enter_context(migrate(engine))
        if connection.dialect.name == "postgresql":
            connection.execute(locks.EXCLUSIVE)
        epoch = connection.scalar(select(state.c.epoch))
        if not replace and any(connection.execute(select(t).limit(1)).first() for t in _PEOPLE):
            message = (
                "This database is in use. Restore into an empty one, or save it with "
                "`hap-gateway backup create` and pass --replace. Nothing was changed."
            )
            raise Refusal(Code.NOT_PERMITTED, message, "replace")
        now = time.time()
        later = list(_tickets_that_may_have_run(connection, now - DAY))
        retired = {
            *keys.issuers(connection)[:-1],
            *keys.published_as_retired(settings.issuers_file),
        }
        tied, erased = _ties(connection), erasure.logged(connection)
        remembered = details.all_sources(connection)
        backed_up_epoch = _load(connection, backup)
        # From the clock too, since the database that was lost may have been restored itself.
        moved = max(epoch or 0, backed_up_epoch, int(now) * RESTORE_EPOCHS) + RESTORE_EPOCHS
        row = {"id": 1, "epoch": moved, "held": True, "key_fingerprint": vault.fingerprint}
        connection.execute(insert(state) if epoch is None else update(state), row)
        tx = Transaction(connection, vault, now, moved, True, {})
        # A backup may be taken of a database that was itself put back from an older copy.
        last = connection.scalar(select(func.max(events.c.at))) or 0
        made = backup.header.created_at
        tx.record("restored", backup_at=made, known_until=min(last, made))
        tie_as_before(tx, tied)
        if all_are_paused(tx) or any(each.paused_with == ALL for each in all_agents(tx)):
            pause_all(tx)
        for agent_id in list(all_addresses(tx)):  # a key that was ended since must not come back
            end_thread_keys(tx, agent_by_id(tx, agent_id))
            wake_ups.keys_were_ended(tx, agent_id)
        restored = Restored(backup.header.created_at, _leave_to_a_person(tx), _recover(tx, later))
        known = erasure.logged(tx)
        if any(entry not in known for entry in erased):
            # The log does not say whom. But whoever was erased had gone from the replaced database.
            for id in details.all_sources(tx) - remembered:
                details.forget_sources(tx, [id])
        erasure.redo(tx, erased)
        if keys.issuers(tx)[-1] in retired:  # perhaps because it had leaked
            restored = restored._replace(new_issuer=keys.rotate(tx, settings.issuers_file))
        tx.flush()
        keys.publish(tx, settings.issuers_file)
    return restored


def resume(tx: Transaction, record: Record | None = None, *more: Record) -> int:
    """Let changes through again. Gives how many lost tickets the mailboxes' records had."""
    given = [record, *more] if record else more
    restores = tx.execute(select(events.c.at, events.c.body).where(events.c.kind == "restored"))
    gaps = [(json.loads(r.body)["known_until"] - _SLACK, r.at + _SLACK) for r in restores]
    if not (tx.held or (given and gaps)):
        raise Refusal(Code.INVALID_INPUT, "The gateway is not held, so there is nothing to resume.")
    # A ticket from any other time was not lost, and `audit reconcile` must go on reporting it.
    spent = (ticket for each in given for ticket in _authentic(each))
    recovered = _recover(tx, (t for t in spent if any(a <= t["timestamp"] <= b for a, b in gaps)))
    if tx.held:
        tx.execute(update(state).values(held=False))
        tx.record("resumed")
    tx.rights_changed()
    return recovered


def _load(connection: Connection, backup: Backup) -> int:
    """Replace every row but the state's. Gives the backup's epoch."""
    tables = [table for table in metadata.sorted_tables if table is not state]
    for table in reversed(tables):
        connection.execute(delete(table))
    epoch = 0
    for table, rows in backup.batches():
        if table is state:
            epoch = rows[0]["epoch"]
        else:
            connection.execute(insert(table), rows)
    if connection.dialect.name == "postgresql":
        for table in tables:
            if (serial := table.autoincrement_column) is not None:
                sequence = func.pg_get_serial_sequence(table.name, serial.name)
                # Never backwards: a sequence is not undone if this transaction is.
                highest = func.greatest(func.max(serial), func.nextval(sequence))
                connection.execute(select(func.setval(sequence, highest)))
    return epoch


def _ties(connection: Connection) -> dict[str, dict[str, str]]:
    logged = select(events.c.body).where(events.c.kind == "mandate_tied").order_by(events.c.seq)
    return {
        tie["mandate_id"]: tie["connectors"] for tie in map(json.loads, connection.scalars(logged))
    }


def _leave_to_a_person(tx: Transaction) -> int:
    """Even a void ticket proves nothing now: the call may have had another one since."""
    why = Outcome("The gateway was restored from a backup, in which this call had not ended.")
    unfinished = list(records.open_calls(tx, OPEN, text=False))
    for call in unfinished:
        records.save_transition(tx, call, State.UNKNOWN, code=Code.RESTORED, outcome=why)
    return len(unfinished)


def _tickets_that_may_have_run(connection: Connection, since: float) -> Iterator[Ticket]:
    yield from map(json.loads, history.tickets_that_may_have_run(connection, since))
    earlier = select(events.c.body).where(events.c.kind == "ticket_recovered", events.c.at >= since)
    yield from (json.loads(body)["ticket"] for body in connection.scalars(earlier))


def _authentic(record: Record) -> Iterator[Ticket]:
    """The issuer is the connector's to trust: its key may have been started after the backup."""
    for spent in record.spent_tickets:
        if spent.ticket and spent.state != "void":
            try:
                verify_ticket(spent.ticket, [str(spent.ticket.get("issuer"))])
            except Refusal:
                message = f"In the record, ticket {spent.ticket_id} was changed. Export it again."
                raise Refusal(Code.INVALID_SIGNATURE, message, "record") from None
            yield spent.ticket


def _recover(tx: Transaction, found: Iterable[Ticket]) -> int:
    """Keep the tickets that this database lacks. The gate then refuses their content for a day."""
    count = 0
    for ticket in found:
        own = (select(t.c.id).where(t.c.id == ticket["id"]) for t in (tickets, recovered_tickets))
        if not any(tx.execute(query).first() for query in own):
            row = {"id": ticket["id"], "at": ticket["timestamp"]}
            tx.execute(insert(recovered_tickets), row | {"content_hash": ticket.get("contentHash")})
            tx.record("ticket_recovered", ticket=ticket)
            count += 1
    return count
