"""Every route of the console."""

from starlette.routing import BaseRoute, Mount
from starlette.staticfiles import StaticFiles

from gateway.gate.gate import Gate
from gateway.identity.openid import Provider
from gateway.web.console import (
    activity,
    agents,
    approvals,
    connectors,
    home,
    mandates,
    oauth,
    sign_in,
    signing,
    users,
)
from gateway.web.console.routing import route
from gateway.web.console.templating import STATIC
from gateway.web.console.visits import Site
from gateway.web.rates import RateLimit

PAGES = [
    *home.pages,
    *sign_in.pages,
    *approvals.pages,
    *signing.pages,  # before mandates, whose /mandates/{id} would take /mandates/new
    *mandates.pages,
    *activity.pages,
    *agents.pages,
    *oauth.pages,
    *users.pages,
    *connectors.pages,
]


def console_routes(gate: Gate, url: str) -> list[BaseRoute]:
    failures = gate.settings.failed_sign_ins_per_minute
    configured = gate.settings.oidc_issuer or gate.settings.oidc_client_id
    openid = Provider(gate.settings, url + sign_in.CALLBACK) if configured else None
    site = Site(gate, url, RateLimit(failures / 60, failures), openid)
    return [
        *(route(page, site) for page in PAGES),
        Mount("/static", StaticFiles(directory=STATIC)),
    ]
