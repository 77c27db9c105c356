"""Every route of the console."""

from starlette.routing import BaseRoute, Mount
from starlette.staticfiles import StaticFiles

from gateway.gate.gate import Gate
from gateway.web.console import home, oauth, sign_in
from gateway.web.console.routing import route
from gateway.web.console.templating import STATIC
from gateway.web.rates import RateLimit

_PAGES = [
    *home.pages,
    *oauth.pages,
    *sign_in.pages,
]


def console_routes(gate: Gate, url: str) -> list[BaseRoute]:
    failures = gate.settings.failed_sign_ins_per_minute
    failed_sign_ins = RateLimit(failures / 60, failures)
    return [
        *(route(page, gate, url, failed_sign_ins) for page in _PAGES),
        Mount("/static", StaticFiles(directory=STATIC)),
    ]
