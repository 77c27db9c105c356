"""Letting a client act as an agent, and taking that back."""

from typing import Any

from starlette.responses import Response

from gateway.admin import client_grants
from gateway.admin.client_grants import revoke_grant
from gateway.admin.permissions import grantable_agents, grants_for
from gateway.errors import Code, Refusal
from gateway.identity.oauth.server import Server
from gateway.identity.users import all_users
from gateway.mandates.signed import mandates_of
from gateway.store.database import Transaction
from gateway.web.console.pages import Pages, Visit

pages = Pages()


def _server(tx: Transaction, visit: Visit) -> Server:
    return Server(tx, visit.url, visit.app.settings.access_token_seconds)


def _powers(tx: Transaction, agent_id: str) -> list[str]:
    held = (m for m in mandates_of(tx, agent_id) if m.status(tx.now) == "active")
    return [f"{m.name} (from {all_users(tx)[m.parties.owner].name})" for m in held]


@pages.get("/oauth/authorize")
async def ask(visit: Visit) -> Response:
    return await _consent_page(visit)


async def _consent_page(visit: Visit, error: Refusal | None = None) -> Response:
    def work(tx: Transaction) -> dict[str, Any]:
        parameters = visit.request.query_params.multi_items()
        return {
            "question": client_grants.question(_server(tx, visit), parameters, visit.user),
            "choices": [(a, _powers(tx, a.id)) for a in grantable_agents(tx, visit.user)],
        }

    try:
        shown = await visit.read(work)
    except client_grants.Unanswerable as wrong:
        return await visit.render("consent_refused.html", error=wrong)
    return await visit.render("consent.html", error=error, forms_may_leave=True, **shown)


@pages.post("/oauth/authorize")
async def answer(visit: Visit) -> Response:
    parameters = visit.request.query_params.multi_items()
    agent_id = visit.field("agent") if visit.field("decision") == "allow" else None
    if agent_id == "":
        message = "Choose the agent that this client is to act as."
        return await _consent_page(visit, Refusal(Code.INVALID_INPUT, message, "agent"))
    try:
        way_back = await visit.write(
            lambda tx: client_grants.answer(_server(tx, visit), parameters, visit.user, agent_id)
        )
    except Refusal as refusal:
        return await _consent_page(visit, refusal)
    return visit.redirect(way_back)


@pages.get("/grants")
async def list_grants(visit: Visit) -> Response:
    grants = await visit.read(lambda tx: grants_for(tx, visit.user))
    return await visit.render("grants.html", grants=grants)


@pages.post("/grants/{id}/revoke")
async def revoke(visit: Visit) -> Response:
    grant = await visit.write(lambda tx: revoke_grant(tx, visit.id, visit.user))
    return visit.redirect("/grants", f"Revoked. The client no longer acts as {grant.agent.name}.")
