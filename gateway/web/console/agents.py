"""Agents: adding them, their keys, pausing and revoking, and letting a client act as one."""

from typing import Any

from starlette.responses import Response

from gateway.admin import accounts, client_grants
from gateway.admin.addresses import client_configurations
from gateway.admin.client_grants import revoke_grant
from gateway.admin.permissions import grantable_agents, grants_for
from gateway.errors import Code, Refusal
from gateway.identity.agents import Agent, Status, all_agents
from gateway.identity.oauth.server import Server
from gateway.identity.users import all_users
from gateway.mandates.signed import Mandate, mandates_of
from gateway.store.database import Transaction
from gateway.web.console.pages import Pages, Visit

pages = Pages()


@pages.get("/agents", "admins")
async def agents(visit: Visit, error: Refusal | None = None) -> Response:
    def load(tx: Transaction) -> list[tuple[Agent, list[Mandate]]]:
        listed = sorted(all_agents(tx), key=lambda a: (a.status is Status.REVOKED, a.name.lower()))
        return [(agent, _in_force(tx, agent)) for agent in listed]

    return await visit.render("agents.html", agents=await visit.read(load), error=error)


@pages.post("/agents", "admins")
async def add(visit: Visit) -> Response:
    name, user = visit.field("name"), visit.user
    try:
        return _to_key(visit, *await visit.write(lambda tx: accounts.create_agent(tx, name, user)))
    except Refusal as refusal:
        return await agents(visit, refusal)


@pages.get("/agents/{id}", "admins")
async def one(visit: Visit) -> Response:
    def load(tx: Transaction) -> dict[str, Any]:
        agent = _agent(tx, visit)
        return {"agent": agent, "mandates": _in_force(tx, agent)}

    context = await visit.read(load)
    key = (visit.cookies.take("key") or {}).get(visit.id)
    clients = client_configurations(f"{visit.url}/mcp", key or "YOUR_KEY")
    return await visit.render("agent.html", key=key, clients=clients, **context)


@pages.post("/agents/{id}/key", "admins")
async def replace_key(visit: Visit) -> Response:
    def work(tx: Transaction) -> tuple[Agent, str]:
        agent = _agent(tx, visit)
        return agent, accounts.replace_key(tx, agent, visit.user)

    return _to_key(visit, *await visit.write(work))


@pages.post("/agents/{id}/pause", "admins")
async def pause(visit: Visit) -> Response:
    return await _change(visit, Status.PAUSED, "is paused. Its calls are refused.")


@pages.post("/agents/{id}/resume", "admins")
async def resume(visit: Visit) -> Response:
    return await _change(visit, Status.ACTIVE, "is active again.")


@pages.post("/agents/{id}/revoke", "admins")
async def revoke(visit: Visit) -> Response:
    return await _change(visit, Status.REVOKED, "is revoked.")


async def _change(visit: Visit, status: Status, words: str) -> Response:
    def work(tx: Transaction) -> Agent:
        agent = _agent(tx, visit)
        accounts.set_agent_status(tx, agent, status, visit.user)
        return agent

    agent = await visit.write(work)
    return visit.redirect("/agents", f"{agent.name} {words}")


def _to_key(visit: Visit, agent: Agent, key: str) -> Response:
    """By a redirect, so that reloading the page neither shows the key again nor replaces it."""
    visit.cookies.keep("key", {agent.id: key}, 60)
    return visit.redirect(f"/agents/{agent.id}")


def _agent(tx: Transaction, visit: Visit) -> Agent:
    for agent in all_agents(tx):
        if agent.id == visit.id:
            return agent
    raise Refusal(Code.NOT_FOUND, "There is no such agent. Choose one from the list.", "id")


def _in_force(tx: Transaction, agent: Agent) -> list[Mandate]:
    held = () if agent.status is Status.REVOKED else mandates_of(tx, agent.id)
    return [mandate for mandate in held if mandate.status(tx.now) == "active"]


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
async def revoke_client(visit: Visit) -> Response:
    grant = await visit.write(lambda tx: revoke_grant(tx, visit.id, visit.user))
    return visit.redirect("/grants", f"Revoked. The client no longer acts as {grant.agent.name}.")
