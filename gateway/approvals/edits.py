"""An edit can bring in more than its editor typed. It is then saved, and needs another yes."""

import asyncio
from contextlib import suppress

from gateway.approvals.threads import ending_for
from gateway.approvals.views import CallView
from gateway.catalog.manifests import ATTACHMENTS
from gateway.errors import Code, Refusal
from gateway.gate.look_ups import LookUpOutage
from gateway.policy.snapshot import ParsedCall
from gateway.store.calls.call import Request
from gateway.upstream.connectors import Connectors

_SECONDS = 10


def surprise_in(edited: Request, shown: Request, *, has_new_ending: bool) -> Refusal | None:
    asks = [c for c in edited.checks if (c.name, c.result) == (ATTACHMENTS, "ask")]
    code = Code.PROPOSAL_REQUIRED
    if {leak.text for leak in edited.leaks} - {leak.text for leak in shown.leaks}:
        code, what = (
            Code.OTHER_CUSTOMER,
            "holds another customer's details that were not marked before",
        )
    elif {file.id for file in edited.files} - {file.id for file in shown.files}:
        what = "has a file that you have not seen (`approvals show ID --save-to DIR` saves it)"
    elif any(check not in shown.checks for check in asks):
        what = "sends a document to someone whose it is not"
    elif has_new_ending:
        what = "now gets a quote that you have not seen"
    else:
        return None
    message = (
        f"Your version is saved, and not approved: it {what}. Look at the proposal again, and "
        "then approve it or edit it."
    )
    return Refusal(code, message, "version")


async def ending_grows(connectors: Connectors, seen: CallView, edit: ParsedCall) -> bool:
    """What the connector adds depends only on whom a call is to, and on what it answers."""
    tool, before, after = edit.tool, seen.call.request.arguments or {}, edit.arguments.values
    deciding = *tool.address_arguments, tool.rule.answers.argument if tool.rule.answers else ""
    if edit.problem or all(before.get(name) == after.get(name) for name in deciding):
        return False
    with suppress(LookUpOutage, TimeoutError):  # its page has then said that it cannot show any
        async with asyncio.timeout(_SECONDS):
            shown = await ending_for(connectors, tool, before)
            return await ending_for(connectors, tool, after) not in shown
    return False
