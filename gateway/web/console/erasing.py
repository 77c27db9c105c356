"""Erasing one customer's text: their address, what would go, and what has gone."""

import asyncio

from starlette.responses import Response

from gateway.admin.erasures import OUT_OF_REACH, Erasures, Report, calls_to_erase, customer_address
from gateway.errors import Refusal
from gateway.store import disk
from gateway.web.console.pages import Pages, Visit

pages = Pages()


@pages.get("/erase")
async def ask(visit: Visit) -> Response:
    await visit.read(lambda tx: calls_to_erase(tx, visit.user))
    return await _page(visit)


@pages.post("/erase")
async def preview(visit: Visit) -> Response:
    """The address travels in forms only, so that no URL holds it."""
    await visit.read(lambda tx: calls_to_erase(tx, visit.user))
    try:
        address = customer_address(visit.field("address"))
        report = await Erasures(visit.app.database, visit.app.tools).preview(address, visit.user)
    except Refusal as refusal:
        return await _page(visit, visit.field("address"), error=refusal)
    return await _page(visit, address, report)


@pages.post("/erase/confirm")
async def erase(visit: Visit) -> Response:
    app, address = visit.app, customer_address(visit.field("address"))
    disk.make_room(app.settings)
    # It goes on if the browser leaves.
    erasing = app.spawn(Erasures(app.database, app.tools).erase(address, visit.user))
    return await _page(visit, address, await asyncio.shield(erasing), is_done=True)


async def _page(
    visit: Visit,
    address: str = "",
    report: Report | None = None,
    *,
    is_done: bool = False,
    error: Refusal | None = None,
) -> Response:
    return await visit.render(
        "erase.html",
        error=error,
        out_of_reach=OUT_OF_REACH,
        address=address,
        report=report,
        is_done=is_done,
    )
