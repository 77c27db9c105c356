"""Connectors: how each is doing, and how each of its tools is gated."""

from collections.abc import Iterator

from starlette.responses import Response

from gateway.admin.going_live import live_connectors, real_senders
from gateway.catalog.manifests import Manifest, ToolRule
from gateway.mandates.signed import edited_profiles
from gateway.upstream.listings import Listing
from gateway.upstream.mailbox_processes import start_problems
from gateway.web.console import mailboxes
from gateway.web.console.pages import Pages, Visit

pages = Pages(mailboxes.pages)


@pages.get("/connectors", "admins")
async def connectors(visit: Visit) -> Response:
    toolbox = visit.app.toolbox
    listed = [
        (manifest, toolbox.listings.get(id) or Listing(id))
        for id, manifest in toolbox.catalog.manifests.items()
    ]
    catalog, live = toolbox.catalog, live_connectors(toolbox.catalog, toolbox.listings)
    return await visit.render(
        "connectors.html",
        connectors=listed,
        tools=toolbox.tools,
        mailboxes=catalog.mailboxes,
        cannot_start=start_problems(visit.app.settings),
        live=await visit.read(lambda tx: {id: real_senders(tx, catalog, id) for id in live}),
        gating=_gating,
        unmapped=_unmapped,
        broken=visit.app.catalog.problem,
        edited=await visit.read(lambda tx: edited_profiles(tx, toolbox.catalog)),
    )


def _gating(rule: ToolRule) -> Iterator[str]:
    if rule.is_change:
        yield f"Needs a ticket, and counts as “{rule.action_type}”."
    if rule.bound_field:
        yield f"Needs {rule.bound_field} to be {rule.required_value}."
    if rule.read and (bounds := [b for b in (rule.read.age_bound, rule.read.count_bound) if b]):
        yield f"Limited by {' and '.join(bounds)}."
    if rule.read_governance:
        yield f"Under no bound: {rule.read_governance_reason}"
    if rule.execution_mapping:
        yield f"Checks {', '.join(rule.execution_mapping)} against the mandate."
    if rule.answers:
        yield f"{rule.answers.argument} names the message that it answers."
    if rule.blocked_args:
        yield f"Refuses {', '.join(rule.blocked_args)}."


def _unmapped(manifest: Manifest, listing: Listing) -> list[str]:
    return [tool["name"] for tool in listing.tools or () if tool["name"] not in manifest.tools]
