"""JSON-RPC messages, and what an answer says about whether its request ran."""

import json
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import orjson

from gateway.upstream.replies import (
    MALFORMED,
    Answered,
    MaybeRun,
    NoAnswer,
    NotRun,
    Reply,
    TurnedDown,
)

Message = dict[str, Any]
Listener = Callable[[Message], Awaitable[None]]

RESERVED_META = "io.modelcontextprotocol/"
BUDGET_REFUSAL = -32000
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
OVER_BUDGET = "the connector's budget is used up for now"
_TURNED_DOWN = {
    -32600: "the connector refused the request as invalid",
    METHOD_NOT_FOUND: "the connector does not know this request",
    INVALID_PARAMS: "the connector refused the tool's name or its arguments",
    -32020: "the connector refused the request's headers",
    -32022: "the connector no longer speaks this MCP revision",
}


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError("a number is not finite")
    return number


_decoder = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def compact(value: Any) -> bytes:
    """JSON in ASCII, to be sent. Raises as `json.dumps` does, also for NaN."""
    with suppress(orjson.JSONEncodeError):  # such as for a whole number of more than 64 bits
        quick = orjson.dumps(value)
        # orjson is many times faster, but it writes NaN as null.
        if quick.isascii() and (b"null" not in quick or orjson.loads(quick) == value):
            return quick
    return json.dumps(value, separators=(",", ":"), allow_nan=False).encode()


def encode(message: Message) -> bytes:
    try:
        return compact(message)
    except (TypeError, ValueError, RecursionError) as error:
        raise NoAnswer(NotRun("the request cannot be written as JSON")) from error


def decode(data: bytes | bytearray) -> Message | None:
    """The JSON object in `data`, or None if it holds anything else."""
    try:
        message = _decoder.decode(data.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        return None
    return message if isinstance(message, dict) else None


def member(value: object, *path: str) -> Any:
    """What lies at `path` in a connector's JSON, or None where the shape is another."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def is_number(value: object) -> bool:
    return type(value) in (int, float) and abs(value) < 1e300  # type: ignore[arg-type]


def answers(message: Message, request: Message) -> bool:
    # Both sides number their own requests, so the id alone does not tell. And true == 1.
    id = message.get("id")
    return "method" not in message and is_number(id) and id == request["id"]


def response_to(request: Message) -> Message:
    """The gateway offers connectors nothing: no sampling, no elicitation, no roots."""
    if request["method"] == "ping":
        return {"jsonrpc": "2.0", "id": request["id"], "result": {}}
    error = {"code": METHOD_NOT_FOUND, "message": "Method not found"}
    return {"jsonrpc": "2.0", "id": request["id"], "error": error}


def budget_wait(answer: Message | None) -> float | None:
    """The seconds to wait, if this is the budget refusal."""
    wait = member(answer, "error", "data", "retryAfter")
    if member(answer, "error", "code") == BUDGET_REFUSAL and is_number(wait) and wait >= 0:
        return float(wait)
    return None


def blames_result(answer: Message) -> bool:
    """The TypeScript SDK says "invalid params" also of what a tool returned, after it ran."""
    words = str(member(answer, "error", "message"))
    return "tools/call result" in words or "Output validation error" in words


def state_to_continue(answer: Message) -> str | None:
    """Set where a connector asks for no input, but only to be sent its `requestState` again."""
    match answer.get("result"):
        case {"resultType": "input_required", "requestState": str(state), **more}:
            return None if more.get("inputRequests") or answer.get("error") else state
    return None


def reply_from(answer: Message) -> Reply:
    result, error = answer.get("result"), answer.get("error")
    if isinstance(result, dict) and error is None:
        return _answered(result)
    code = member(error, "code")
    if result is not None or type(code) is not int:
        return MaybeRun(MALFORMED)
    words = str(member(error, "message") or "")
    detail = f"it answered with error {code}: {words}"
    if (wait := budget_wait(answer)) is not None:
        return NotRun(OVER_BUDGET, retry_after=wait, error_code=code, detail=detail)
    if code in _TURNED_DOWN and not blames_result(answer):
        return TurnedDown(_TURNED_DOWN[code], detail, words, code)
    return MaybeRun(f"the connector answered with error {code}", detail, words)


def _answered(result: dict[str, Any]) -> Reply:
    if result.pop("resultType", "complete") != "complete":
        return MaybeRun("the connector asked for more input, which the gateway does not relay")
    meta = result.get("_meta")
    if isinstance(meta, dict):
        kept = {key: value for key, value in meta.items() if not key.startswith(RESERVED_META)}
        if kept:
            result["_meta"] = kept
        else:
            del result["_meta"]
    return Answered(result)


def retry_after(result: dict[str, Any]) -> float | None:
    """Set where a connector says that the cause of its error may pass."""
    wait = member(result, "_meta", "hap", "retry_after")
    return float(wait) if is_number(wait) and wait >= 0 else None


def is_tool_result(result: dict[str, Any]) -> bool:
    """Whether `result` says plainly if the tool succeeded."""
    content = result.get("content", [] if "structuredContent" in result else None)
    return (
        isinstance(content, list)
        and isinstance(result.get("isError"), bool | None)
        and isinstance(result.get("_meta"), dict | None)
    )
