"""Agents: adding them, their keys, pausing and revoking, and letting a client act as one."""

from typing import Any

from starlette.responses import Response

from gateway.admin import accounts, client_grants, wake_ups
from gateway.admin.addresses import client_configurations
from gateway.admin.client_documents import DocumentRefused, allowed_document, learn_client
from gateway.admin.client_grants import revoke_grant
from gateway.admin.permissions import agents_in_charge, grantable_agents, grants_for
from gateway.admin.summaries import agent_summary
from gateway.errors import Code, Refusal
from gateway.identity.agents import Agent, Status, all_are_paused
from gateway.identity.oauth.server import Server
from gateway.identity.teams import all_teams
from gateway.identity.users import all_users
from gateway.mandates.signed import Mandate, mandates_of
from gateway.store.database import Transaction
from gateway.waking.destinations import origin_of
from gateway.web.console.pages import Keeping, Pages, Visit

pages = Pages()


@pages.get("/agents")
async def agents(visit: Visit, error: Refusal | None = None) -> Response:
    def load(tx: Transaction) -> dict[str, Any]:
        theirs = agents_in_charge(tx, visit.user)
        theirs.sort(key=lambda agent: (agent.status is Status.REVOKED, agent.name.lower()))
        return {
            "agents": [(agent, _in_force(tx, agent)) for agent in theirs],
            "team_of": all_teams(tx).of_agent,
            "all_are_paused": all_are_paused(tx),
            "wake_ups": {each.agent.id: each for each in wake_ups.states_in_charge(tx, visit.user)},
        }

    return await visit.render("agents.html", error=error, **await visit.read(load))


@pages.post("/agents/pause-all", "admins")
async def pause_all(visit: Visit) -> Response:
    await visit.write(lambda tx: accounts.pause_all(tx, None, visit.user))
    return visit.redirect("/agents", "Every agent is paused, from its next call.")


@pages.post("/agents/resume-all", "admins")
async def resume_all(visit: Visit) -> Response:
    await visit.write(lambda tx: accounts.resume_all(tx, None, visit.user))
    return visit.redirect("/agents", "Resumed. Any that was paused before stays paused.")


@pages.post("/agents", "admins")
async def add(visit: Visit) -> Response:
    name, user = visit.field("name"), visit.user
    try:
        return _to_key(visit, *await visit.write(lambda tx: accounts.create_agent(tx, name, user)))
    except Refusal as refusal:
        return await agents(visit, refusal)


@pages.get("/agents/{id}")
async def one(visit: Visit, error: Refusal | None = None) -> Response:
    def load(tx: Transaction) -> dict[str, Any]:
        agent = _agent(tx, visit)
        held = [] if agent.status is Status.REVOKED else mandates_of(tx, agent.id)
        wake = wake_ups.state_for(tx, agent, visit.user, visit.app.catalog.current)
        return {
            "agent": agent,
            "wake": wake,
            "wake_origin": wake.address and origin_of(wake.address.url),
            "wake_setter": wake.address and all_users(tx).get(wake.address.set_by or ""),
            "may_set_wake": wake_ups.may_set(tx, visit.user, agent),
            "team": all_teams(tx).of_agent.get(agent.id),
            "mandates": [(m, all_users(tx)[m.parties.owner]) for m in held if not m.revoked_at],
            "together": agent_summary(tx, agent.id, visit.user, visit.app.catalog.current),
        }

    context = await visit.read(load)
    key = (visit.cookies.take("key") or {}).get(visit.id)
    clients = client_configurations(f"{visit.url}/mcp", key or "YOUR_KEY")
    context["wake_secret"] = (visit.cookies.take("wake_secret") or {}).get(visit.id)
    return await visit.render("agent.html", error=error, key=key, clients=clients, **context)


@pages.post("/agents/{id}/wake")
async def set_wake_address(visit: Visit) -> Response:
    url, user = visit.field("url"), visit.user
    try:
        secret = await visit.write(
            lambda tx: wake_ups.set_address(tx, _agent(tx, visit), url, user)
        )
    except Refusal as refusal:
        return await one(visit, refusal)
    visit.cookies.keep("wake_secret", {visit.id: secret}, 60)
    return visit.redirect(f"/agents/{visit.id}#wake-ups")


@pages.post("/agents/{id}/wake/off")
async def remove_wake_address(visit: Visit) -> Response:
    await visit.write(lambda tx: wake_ups.remove_address(tx, _agent(tx, visit), visit.user))
    return visit.redirect(f"/agents/{visit.id}", "Its wake-ups are off, and their keys have ended.")


@pages.post("/agents/{id}/wake/again")
async def wake_again(visit: Visit) -> Response:
    count = await visit.write(lambda tx: wake_ups.send_again(tx, _agent(tx, visit), visit.user))
    return visit.redirect(f"/agents/{visit.id}", f"Wake-ups that are posted again: {count:,}.")


@pages.post("/agents/{id}/key", "admins")
async def replace_key(visit: Visit) -> Response:
    def work(tx: Transaction) -> tuple[Agent, str]:
        agent = _agent(tx, visit)
        return agent, accounts.replace_key(tx, agent, visit.user)

    return _to_key(visit, *await visit.write(work))


@pages.post("/agents/{id}/pause")
async def pause(visit: Visit) -> Response:
    return await _change(visit, Status.PAUSED, "is paused. Its calls are refused.")


@pages.post("/agents/{id}/resume")
async def resume(visit: Visit) -> Response:
    return await _change(visit, Status.ACTIVE, "is active again.")


@pages.post("/agents/{id}/revoke")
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
    for agent in agents_in_charge(tx, visit.user):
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
    settings, parameters = visit.app.settings, visit.request.query_params.multi_items()
    try:
        if client_id := allowed_document(settings, parameters):
            await learn_client(visit.app.database, settings, client_id)
    except DocumentRefused as wrong:
        return await visit.render("consent_refused.html", error=wrong)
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


@pages.post(
    "/oauth/authorize", keeps=lambda visit: Keeping(f"/oauth/authorize?{visit.request.url.query}")
)
async def answer(visit: Visit) -> Response:
    parameters = visit.request.query_params.multi_items()
    try:
        allowed_document(visit.app.settings, parameters)
    except DocumentRefused as wrong:
        return await visit.render("consent_refused.html", error=wrong)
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
    left = await visit.read(lambda tx: grants_for(tx, visit.user))
    if still := {each.agent.name for each in left if each.client_id == grant.client_id}:
        notice = (
            f"Revoked. Under another grant, the client still acts as {', '.join(sorted(still))}."
        )
        return visit.redirect("/grants", notice, "warn")
    return visit.redirect("/grants", f"Revoked. The client no longer acts as {grant.agent.name}.")
