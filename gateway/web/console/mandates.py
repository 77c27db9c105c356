"""Mandates: those that were given, and revoking one."""

from typing import Any

from starlette.responses import Response

from gateway.admin.mandates import revoke_mandate
from gateway.admin.permissions import mandate_in_sight, mandates_in_sight
from gateway.identity.agents import agent_by_id
from gateway.identity.users import all_users
from gateway.mandates.signed import Mandate, allowances
from gateway.mandates.words import plain_words
from gateway.store.transactions import Transaction
from gateway.web.console.routing import Pages
from gateway.web.console.visits import Visit

pages = Pages()

_ENDED_SHOWN = 20


@pages.get("/mandates")
async def mandates(visit: Visit) -> Response:
    def load(tx: Transaction) -> dict[str, Any]:
        found = mandates_in_sight(tx, visit.user)
        ended = [mandate for mandate in found if mandate.revoked_at]
        ended.sort(key=lambda mandate: mandate.revoked_at or 0, reverse=True)
        return {
            "standing": [_summary(tx, m) for m in reversed(found) if not m.revoked_at],
            "ended": [_summary(tx, mandate) for mandate in ended[:_ENDED_SHOWN]],
        }

    return await visit.render("mandates.html", **await visit.app.database.read_async(load))


@pages.get("/mandates/{id}")
async def one(visit: Visit) -> Response:
    held = await visit.app.database.read_async(
        lambda tx: _summary(tx, mandate_in_sight(tx, visit.user, visit.id))
    )
    words = plain_words(held["mandate"].terms, visit.app.catalog.current, held["owner"].name)
    return await visit.render("mandate.html", held=held, words=words)


@pages.post("/mandates/{id}/revoke")
async def revoke(visit: Visit) -> Response:
    await visit.app.database.write_async(
        lambda tx: revoke_mandate(tx, mandate_in_sight(tx, visit.user, visit.id), visit.user)
    )
    return visit.redirect("/mandates", "Revoked. Its open proposals have expired.")


def _summary(tx: Transaction, mandate: Mandate) -> dict[str, Any]:
    status = mandate.status(tx.now)
    return {
        "mandate": mandate,
        "status": status,
        "ending": mandate.about_to_expire(tx.now),
        "owner": all_users(tx)[mandate.parties.owner],
        "agents": [agent_by_id(tx, agent_id) for agent_id in mandate.parties.agents],
        "allowances": list(allowances(tx, mandate)) if status == "active" else [],
    }
