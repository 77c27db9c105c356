"""Every route of the console, and its first page."""

from dataclasses import replace

from starlette.responses import Response
from starlette.routing import BaseRoute, Mount
from starlette.staticfiles import StaticFiles

from gateway.admin.calls import queue_of
from gateway.admin.closings import undelivered
from gateway.admin.permissions import calls_in_sight
from gateway.app import App
from gateway.identity.agents import Status, all_agents
from gateway.identity.openid import Provider
from gateway.rates import RateLimit
from gateway.store.database import Transaction
from gateway.web.console import (
    activity,
    agents,
    approvals,
    closed,
    connectors,
    mandates,
    sign_in,
    teams,
    users,
)
from gateway.web.console.frame import STATIC
from gateway.web.console.pages import ConsoleSite, Pages, Visit, route

pages = Pages()


@pages.get("/")
async def home(visit: Visit) -> Response:
    """Leads to what waits, or else to what to set up, or else to what has happened."""

    def first(tx: Transaction) -> str:
        if queue_of(tx, visit.user).ids or undelivered(tx, visit.user, 1):
            return "/approvals"
        if visit.user.admin and all(agent.status is Status.REVOKED for agent in all_agents(tx)):
            return "/agents"
        own = calls_in_sight(tx, replace(visit.user, admin=False))
        return "/activity" if own.mandate_ids or own.led or own.joined else "/mandates"

    return visit.redirect(await visit.read(first))


_MODULES = sign_in, approvals, closed, mandates, activity, agents, teams, users, connectors
PAGES = [*pages, *(page for module in _MODULES for page in module.pages)]


def page_routes(app: App, url: str) -> list[BaseRoute]:
    failures = app.settings.failed_sign_ins_per_minute
    configured = app.settings.oidc_issuer or app.settings.oidc_client_id
    openid = Provider(app.settings, url + sign_in.CALLBACK) if configured else None
    site = ConsoleSite(app, url, RateLimit(failures / 60, failures), openid)
    return [
        *(route(page, site) for page in PAGES),
        Mount("/static", StaticFiles(directory=STATIC)),
    ]
