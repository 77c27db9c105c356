"""The signing keys. They are encrypted in the database, so that every replica has the same ones."""

import secrets
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import func, insert, select, update

from gateway.hap.signatures import Signer, handover
from gateway.settings import Settings
from gateway.store import disk
from gateway.store.clock import SMALLEST_STEP
from gateway.store.database import Clock, Database, Reader, Transaction, open_database
from gateway.store.files import write_file
from gateway.store.tables.authority import signing_keys, tickets

_IN_USE = signing_keys.c.retired_at.is_(None)


def issuers(reader: Reader) -> list[str]:
    """Every key's DID, oldest first. A retired key still vouches for what it signed."""
    dids = select(signing_keys.c.did).order_by(signing_keys.c.created_at)
    return list(reader.execute(dids).scalars())


def signer(tx: Transaction) -> Signer:
    def load() -> Signer:
        row = tx.execute(select(signing_keys).where(_IN_USE)).one()
        return Signer(bytes.fromhex(tx.vault.decrypt(row.sealed_seed, row.did)))

    return tx.cached("signer", load)


def is_published(reader: Reader, file: Path) -> bool:
    lines = set(_published_lines(reader))
    return bool(lines) and file.exists() and lines <= set(file.read_text("latin-1").splitlines())


def publish(tx: Transaction, file: Path) -> None:
    """Under the write lock, so that an older list never replaces a newer one."""
    write_file(file, "".join(f"{line}\n" for line in _published_lines(tx)), mode=0o644)


def _published_lines(reader: Reader) -> Iterator[str]:
    """The time of retirement is a comment, which a connector that does not know it passes over."""
    keys = select(signing_keys.c.did, signing_keys.c.retired_at).order_by(signing_keys.c.created_at)
    for key in reader.execute(keys):
        retired = key.retired_at and datetime.fromtimestamp(key.retired_at, UTC)
        yield f"{key.did} # retired {retired:%Y-%m-%dT%H:%M:%SZ}" if retired else key.did


def published_as_retired(file: Path) -> set[str]:
    lines = file.read_text("latin-1").splitlines() if file.exists() else ()
    return {line.split()[0] for line in lines if " # retired " in line}


def ensure_key(tx: Transaction, file: Path) -> None:
    if issuers(tx):
        publish(tx, file)
    else:
        rotate(tx, file)


def rotate(tx: Transaction, file: Path) -> str:
    """Start a new key. It is published before the commit, and so before it can sign."""
    seed = secrets.token_bytes(32)
    did = Signer(seed).did
    retired = tx.execute(select(signing_keys.c.did).where(_IN_USE)).scalar()
    vouched = signer(tx).sign(handover(retired, did)) if retired else None
    # A clock that has gone back must neither disown the old key's tickets nor reorder the keys.
    last_ticket = tx.execute(select(func.max(tickets.c.at))).scalar() or 0
    tx.execute(update(signing_keys).where(_IN_USE).values(retired_at=max(tx.now, last_ticket)))
    last_key = tx.execute(select(func.max(signing_keys.c.created_at))).scalar() or 0
    at = max(tx.now, last_key + 0.001)
    row = {"did": did, "sealed_seed": tx.vault.encrypt(seed.hex(), did), "created_at": at}
    tx.execute(insert(signing_keys), row | {"handover": vouched})
    tx.record("key_started", issuer=did, retired=retired)
    tx.rights_changed()
    publish(tx, file)
    return did


def retired_ahead(tx: Transaction) -> bool:
    """Whether a fast clock has left a retired key able to sign for a time that is still to come."""
    ahead = signing_keys.c.retired_at > tx.now + SMALLEST_STEP
    return tx.execute(select(signing_keys.c.did).where(ahead)).first() is not None


def retire_by_now(tx: Transaction) -> None:
    tx.execute(
        update(signing_keys).where(signing_keys.c.retired_at > tx.now).values(retired_at=tx.now)
    )


def open_storage(settings: Settings, clock: Clock | None = None) -> Database:
    """The database, ready to sign: it has a key, and its keys are published."""
    disk.make_room(settings)
    database = open_database(settings, clock)
    with database.read() as connection:
        ready = is_published(connection, settings.issuers_file)
    if not ready:
        with database.write() as tx:
            ensure_key(tx, settings.issuers_file)
    return database
