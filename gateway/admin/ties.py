"""Tying a mandate to its connectors, once, where it signed none.

An earlier release signed none, so its mandates are tied to those that they cover at the upgrade. A
mandate that was signed before its profile had any connector is tied to the first.
"""

import json
from collections.abc import Iterator, Mapping

from sqlalchemy import select

from gateway.catalog.catalog import Catalog
from gateway.identity.users import all_users
from gateway.mandates.signed import Mandate, mandate_by_id, save_tie, untied_mandates
from gateway.store.database import Transaction
from gateway.store.tables.base import events


def due_ties(tx: Transaction, catalog: Catalog) -> Iterator[tuple[Mandate, dict[str, str]]]:
    for mandate in untied_mandates(tx):
        if mandate.terms.connectors is None:
            yield mandate, {each.id: each.instance for each in mandate.terms.manifests(catalog)}
        elif not (mandate.terms.connectors or mandate.revoked_at) and (
            known := catalog.manifests_of(mandate.grant.profile)
        ):
            first = min(known, key=lambda manifest: _age_of(catalog, manifest.id))
            yield mandate, {first.id: first.instance}


def _age_of(catalog: Catalog, connector: str) -> float:
    file = catalog.manifest_files.get(connector)
    return file.stat().st_mtime if file and file.exists() else float("inf")


def tie_mandates(tx: Transaction, catalog: Catalog) -> list[str]:
    """Gives what to tell the operator. It needs the catalog of a server, or of `backup resume`."""
    due = list(due_ties(tx, catalog))
    for mandate, connectors in due:
        save_tie(tx, mandate.id, connectors)
    return [said(tx, mandate_by_id(tx, each.id)) for each, _ in due if not each.revoked_at]


def said(tx: Transaction, mandate: Mandate) -> str:
    owner, ids = all_users(tx)[mandate.parties.owner].name, mandate.terms.connectors
    tied = (
        f"is tied to {', '.join(ids)}" if ids else "will be tied to its profile's first connector"
    )
    return f"{owner}'s mandate {mandate.name!r} ({mandate.id}) {tied}."


def ties_since_the_restore(tx: Transaction) -> list[Mandate]:
    """Those in force. Their backup could not say which connectors they had covered."""
    restored = select(events.c.seq).where(events.c.kind == "restored").order_by(events.c.seq.desc())
    since = events.c.seq > (tx.execute(restored.limit(1)).scalar() or 0)
    bodies = tx.execute(select(events.c.body).where(events.c.kind == "mandate_tied", since))
    ids = dict.fromkeys(json.loads(body)["mandate_id"] for body in bodies.scalars())
    return [mandate for id in ids if not (mandate := mandate_by_id(tx, id)).revoked_at]


def tie_as_before(tx: Transaction, ties: Mapping[str, Mapping[str, str]]) -> None:
    """After a restore, by the log of the database that was replaced."""
    for mandate in untied_mandates(tx):
        if mandate.id in ties:
            save_tie(tx, mandate.id, ties[mandate.id])
