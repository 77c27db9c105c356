"""The first page."""

from starlette.responses import Response

from gateway.web.console.routing import Pages
from gateway.web.console.visits import Visit

pages = Pages()


@pages.get("/")
async def home(visit: Visit) -> Response:
    return await visit.render("base.html")
