"""What an agent is told: what happened, whether anything was sent, and what to do next."""

import json

from gateway.errors import Code
from gateway.hap.canonical import Json
from gateway.store.calls.call import IN_DOUBT, Call, State

_WAIT = "Do not send it again: call check_approval with this proposal_id to learn the outcome."
_NOT_AGAIN = "Nothing was sent. Do not send it again; leave the matter to a person."
_IN_DOUBT = (
    "It may have run all the same. Repeating the very same call will not run it a second time. "
    "Make a corrected call only if the error shows that nothing was done; otherwise leave the "
    "matter to a person."
)
WITHDRAWN = "You withdrew the proposal. Nothing was sent, and it never will be."
_WORDS = {
    State.PENDING: ("pending", "{why} Nothing was sent; a person will decide. " + _WAIT),
    State.APPROVED: (
        "pending",
        "It is approved, and waits to go. {why}Nothing was sent yet. " + _WAIT,
    ),
    State.EXECUTING: ("pending", "It is on its way. " + _WAIT),
    State.DELAYED: ("pending", "{why} Nothing was sent yet; it will be tried again. " + _WAIT),
    State.REJECTED: ("rejected", "A person rejected the call. " + _NOT_AGAIN + " {why}"),
    State.EXPIRED: ("expired", "The proposal has expired. {why} " + _NOT_AGAIN),
    State.UNKNOWN: ("unknown", "{why} It may have been sent, and is being looked into. " + _WAIT),
    State.ERRORED: ("unknown", "{why} " + _IN_DOUBT),
    State.WITHDRAWN: ("withdrawn", WITHDRAWN),
    State.FAILED: ("failed", "{why} {nothing}"),
}


def text_result(value: object, *, is_error: bool = False) -> Json:
    text = json.dumps(value, ensure_ascii=False).encode(errors="replace").decode()
    return {"content": [{"type": "text", "text": text}], "isError": is_error}


def statement(status: str, code: Code, message: str, **more: object) -> Json:
    """The gateway's own word. It has no structuredContent, which clients would validate."""
    said = {"status": status, "code": code, "message": message}
    return text_result(said | {k: v for k, v in more.items() if v is not None}, is_error=True)


def answer(call: Call, *, replayed: bool = False) -> Json:
    if call.state is State.EXECUTED or call.outcome.result is not None:
        return _connectors_result(call, replayed)
    return _statement(call)


def _statement(call: Call) -> Json:
    status, code, message = _words(call)
    return statement(
        status,
        code,
        message.strip(),
        field=call.outcome.field,
        proposal_id=call.id if call.proposed_at or status in ("pending", "unknown") else None,
        retry_after=call.outcome.retry_after,
    )


def _connectors_result(call: Call, replayed: bool) -> Json:
    done = {"status": "executed", "message": "It went through. Do not send it again."}
    result = call.outcome.result or text_result(done)
    hap: Json = {"ticket_id": call.ticket_id, "replayed": replayed}
    if call.outcome.retry_after is not None:
        hap["retry_after"] = call.outcome.retry_after
    if call.state in IN_DOUBT:  # an error, which may have come after the connector acted
        hap["outcome"] = "unknown"
        result = result | {"content": [*result.get("content", ()), *_statement(call)["content"]]}
    if edited := call.request.edited:
        hap["edited"] = edited
        arguments = call.request.arguments or {}
        note: Json = {"message": "A person edited the call before approving it."}
        if arguments:
            note["message"] += " These values were used."
            note["edited"] = {name: arguments.get(name) for name in edited}
        result = result | {"content": [*result.get("content", ()), *text_result(note)["content"]]}
    meta = result.get("_meta")
    return result | {"_meta": (meta if isinstance(meta, dict) else {}) | {"hap": hap}}


def _words(call: Call) -> tuple[str, Code, str]:
    why, asks = call.outcome.message, (c.detail for c in call.request.checks if c.result == "ask")
    if call.state is State.PENDING:
        why = why or " ".join(asks)
    if call.state is State.APPROVED:
        why = f"{why} " if call.request.failed_tries else ""
    if call.state is State.REJECTED:
        why = why and f"Their reason: {why}"
    if call.code is Code.NOT_SENT and call.state is State.FAILED:
        why += " It may be made again."
    nothing = {"read": "Nothing was read.", "own": ""}.get(call.kind or "", "Nothing was sent.")
    status, words = _WORDS.get(call.state, ("refused", "{why} {nothing}"))
    return status, call.code or Code.IN_PROGRESS, words.format(why=why, nothing=nothing)
