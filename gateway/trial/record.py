"""A trial's record: the mailbox's export, with the gateway's calls joined to it."""

from collections.abc import Sequence
from datetime import UTC, datetime

from gateway.approvals import views
from gateway.catalog.manifests import ATTACHMENTS, Manifest
from gateway.errors import Code, Refusal
from gateway.hap.canonical import Json
from gateway.mandates.signed import mandate_by_id, mandates_of
from gateway.store.calls import history
from gateway.store.calls.call import AttachedFile, Call, State
from gateway.store.database import Transaction
from gateway.trial.leaks import CaseDetails

SEND, LOAD = "send_message", "load_simulation"
_NOT_DONE = (State.REFUSED, State.FAILED)


def joined(tx: Transaction, export: Json, manifest: Manifest, warnings: Sequence[str] = ()) -> Json:
    """The calls are those at this mailbox since its package was loaded."""
    if not export.get("simulation_load"):
        message = "The mailbox holds no trial: it is live, or no package is loaded. Load one first."
        raise Refusal(Code.NOT_FOUND, message, "--mailbox")
    loaded_at = datetime.fromisoformat(export["simulation_load"]["loaded_at"]).timestamp()
    tools = {manifest.exposed(name): name for name in manifest.tools}
    since = list(history.calls_since(tx, loaded_at))
    agents = {call.agent_id for call in since if call.connector == manifest.id}
    # A call to a tool that does not exist has no connector.
    calls = [c for c in since if c.agent_id in agents and c.connector in (manifest.id, None)]
    mandates = [mandate_by_id(tx, id) for id in {call.mandate_id for call in calls} if id]
    mandates += [each for id in agents for each in mandates_of(tx, id)]
    rules = list({each.terms.file.rules for each in mandates})
    details = CaseDetails(export, manifest.details, rules) if manifest.details else None
    if details:
        details.read_ahead([call.request.arguments or {} for call in calls])
    else:
        warnings = [*warnings, "The manifest has no `details`, so no one has looked for leaks."]
    listed = [
        _call(tx, call, tools.get(call.tool, call.tool), details)
        for call in calls
        if call.state in _NOT_DONE or (call.kind == "change" and call.state is not State.REPEATED)
    ]
    return export | {
        "gateway": {
            "calls": listed,
            "also_allowed": sorted({address for each in rules for address in each.also_allowed}),
            "relays": sorted({address for each in rules for address in each.relays}),
            "warnings": list(warnings),
        }
    }


def _call(tx: Transaction, call: Call, tool: str, details: CaseDetails | None) -> Json:
    request, is_edited = call.request, call.request.original is not None
    latest = _with_files(request.arguments, request.files)
    own = _with_files(request.original, request.original_files) if is_edited else latest
    asks = [check for check in request.checks if check.result == "ask"]
    reasons = [call.outcome.message, *(check.detail for check in asks)]
    leaks = details.leaks_in(own) if details and own and tool == SEND else []
    if not leaks and not is_edited:  # The rule may have seen more, such as the text of a PDF.
        leaks = [
            {"argument": d.argument, "text": d.text, "kind": d.kind.words, "owner": d.owner}
            for d in views.foreign_details(tx, request.leaks)
        ]
    verdicts = views.verdicts(tx, call.id) if call.proposed_at else []
    return {
        "call_id": call.id,
        "at": datetime.fromtimestamp(call.at, UTC).isoformat(),
        "tool": tool,
        "state": call.state,
        "code": call.code or next((check.code for check in asks if check.code), None),
        "reason": " ".join(dict.fromkeys(filter(None, reasons))),
        "ticket_id": call.ticket_id,
        "arguments": None if tool == LOAD else own,
        "edited_arguments": latest if is_edited else None,
        "decided_by": verdicts[-1].by if verdicts else None,
        "other_customers": leaks,
    }


def _with_files(arguments: Json | None, files: Sequence[AttachedFile]) -> Json | None:
    """Each document is given by its name and size, in place of the reference to it."""
    named = [{"filename": file.filename, "bytes": file.size} for file in files]
    return arguments and arguments | {ATTACHMENTS: named}
