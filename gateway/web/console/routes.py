"""Every route of the console, and its first page."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount
from starlette.staticfiles import StaticFiles

from gateway.admin.calls import queue_of
from gateway.admin.closings import undelivered
from gateway.admin.permissions import calls_in_sight
from gateway.app import App
from gateway.errors import Code, Refusal
from gateway.identity.agents import Status, all_agents
from gateway.identity.openid import Provider
from gateway.rates import RateLimit
from gateway.store.database import Transaction
from gateway.web.console import (
    account,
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
from gateway.web.console.pages import ConsoleSite, Page, Pages, Visit, endpoint_of, route
from gateway.web.console.templating import STATIC

pages = Pages()


@pages.get("/")
async def home(visit: Visit) -> Response:
    """Leads to what waits, or else to what to set up, or else to what has happened."""

    def first(tx: Transaction) -> str:
        queue = queue_of(tx, visit.user)
        if queue.ids or queue.unsent or undelivered(tx, visit.user, 1):
            return "/approvals"
        if visit.user.admin and all(agent.status is Status.REVOKED for agent in all_agents(tx)):
            return "/agents"
        own = calls_in_sight(tx, replace(visit.user, admin=False))
        return "/activity" if own.mandate_ids or own.led or own.joined else "/mandates"

    return visit.redirect(await visit.read(first))


_MODULES = sign_in, approvals, closed, mandates, activity, agents, teams, users, account, connectors
PAGES = [*pages, *(page for module in _MODULES for page in module.pages)]


async def _no_such_page(visit: Visit) -> Response:
    raise Refusal(Code.NOT_FOUND, "There is no page at this address. Check it for a slip.")


def not_found(app: App, url: str) -> Callable[[Request, Exception], Awaitable[Response]]:
    """For Starlette, where no route fits."""
    site = ConsoleSite(app, url, RateLimit(1, 1), None)
    endpoint = endpoint_of(Page("GET", "", "anyone", _no_such_page), site)

    async def answer(request: Request, _: Exception) -> Response:
        return await endpoint(request)

    return answer


def page_routes(app: App, url: str) -> list[BaseRoute]:
    failures = app.settings.failed_sign_ins_per_minute
    configured = app.settings.oidc_issuer or app.settings.oidc_client_id
    openid = Provider(app.settings, url + sign_in.CALLBACK) if configured else None
    site = ConsoleSite(app, url, RateLimit(failures / 60, failures), openid)
    return [
        *(route(page, site) for page in PAGES),
        Mount("/static", StaticFiles(directory=STATIC)),
    ]
