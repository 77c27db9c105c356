"""What users have typed into forms, kept for a day, so that no Back and no sign-in loses it."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, delete, insert, select

from gateway.hap.windows import DAY
from gateway.store.database import Transaction
from gateway.store.tables.identity import typed_forms

Fields = Sequence[tuple[str, str]]

_MOST_FOR_A_USER = 30


def keep(tx: Transaction, user_id: str, name: str, fields: Fields, call_id: str | None) -> None:
    c = typed_forms.c
    forget(tx, user_id, name)
    newest = select(c.name).where(c.user_id == user_id).order_by(c.expires_at.desc())
    if oldest := tx.execute(newest.offset(_MOST_FOR_A_USER - 1)).scalars().all():
        tx.execute(delete(typed_forms).where(c.user_id == user_id, c.name.in_(oldest)))
    sealed = tx.vault.encrypt(fields, f"typed {user_id} {name}")
    row = {"user_id": user_id, "name": name, "call_id": call_id, "sealed": sealed}
    tx.execute(insert(typed_forms), row | {"expires_at": tx.now + DAY})


def find(tx: Transaction, user_id: str, name: str) -> Fields | None:
    c = typed_forms.c
    query = select(c.sealed).where(_named(user_id, name), c.expires_at > tx.now)
    if (sealed := tx.execute(query).scalar()) is None:
        return None
    return [(key, value) for key, value in tx.vault.decrypt(sealed, f"typed {user_id} {name}")]


def forget(tx: Transaction, user_id: str, name: str) -> None:
    tx.execute(delete(typed_forms).where(_named(user_id, name)))


def prune(tx: Transaction) -> None:
    tx.execute(delete(typed_forms).where(typed_forms.c.expires_at <= tx.now))


def _named(user_id: str, name: str) -> ColumnElement[bool]:
    return (typed_forms.c.user_id == user_id) & (typed_forms.c.name == name)
