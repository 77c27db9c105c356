"""The thin route answers as the SDK's server does.

Each request goes twice: as it is, and with a harmless header doubled, which sends it to the SDK.
"""

import json
import re
import uuid

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp_types.methods import validate_server_result

from tests.stack import Result, Stack, mail
from tests.web import fixture_connector
from tests.web.fixture_connector import AUDIO, IMAGE, RESOURCE, TEXT

MODERN = "2026-07-28"
REVISIONS = [None, "2025-03-26", "2025-06-18", "2025-11-25", MODERN]
RESERVED = "io.modelcontextprotocol/"
DOUBLED = [("X-Twice", "1"), ("X-Twice", "2")]
ABSENT = object()
http = httpx.Client(trust_env=False, timeout=60)

LINK = {"type": "resource_link", "uri": "HTTP://Example.com", "name": "a", "size": 1}
SOUND = [
    {"content": []},
    {"content": [TEXT], "isError": False},
    {"content": [TEXT], "isError": True},
    {"content": [{"type": "text", "text": "Grüße\u2028\r\n\0😀"}]},
    {"content": [TEXT, IMAGE, AUDIO, RESOURCE, LINK]},
    {"content": [{"type": "resource", "resource": {"uri": "file:///b", "blob": "AAAA"}}]},
    {"content": [TEXT | {"annotations": {"priority": 1, "audience": ["user"]}, "_meta": {"a": 1}}]},
    {"content": [TEXT], "structuredContent": {"large": 2**64 + 1, "small": 0.1, "none": None}},
    {"content": [TEXT], "structuredContent": {}},
    {"content": [TEXT], "_meta": {"com.example/note": [1, None]}},
]
ODD = [
    {"structuredContent": {"a": 1}},
    {"content": [TEXT], "structuredContent": [1, 2]},
    {"content": [TEXT], "structuredContent": 0},
    {"content": [TEXT], "structuredContent": None, "isError": None, "_meta": None},
    {"content": [TEXT], "_meta": {"empty": None, f"{RESERVED}serverInfo": {"name": "hidden"}}},
    {"content": [TEXT | {"annotations": None, "unheard": 1}], "unheard": 2, "is_error": True},
    {"content": [TEXT, {"type": "video", "data": "AAAA"}]},
    {"content": [TEXT, {"type": "text"}, {"type": "text", "text": 1}, {"text": "a"}, "text", None]},
    {"content": [TEXT, TEXT | {"annotations": {"priority": 7}}]},
    {"content": [TEXT, {"type": "image", "data": "AAAA", "mime_type": "image/png"}]},
    {"content": [TEXT, {"type": "text", "text": "\ud83d"}], "structuredContent": {"\ud83d": 1}},
    {"content": [TEXT], "structuredContent": {"a": json.loads("[" * 300 + "]" * 300)}},
    {"content": "not a list"},
    {"resultType": "input_required", "inputRequests": {}},
]


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    made = Stack(tmp_path_factory.mktemp("thin"))
    made.caller = fixture_connector.install(made)
    yield made.start()
    made.close()


def request(revision, tool, arguments=ABSENT):
    """A sound one, as its body and headers."""
    params = {"name": tool} | ({} if arguments is ABSENT else {"arguments": arguments})
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    if revision:
        headers["MCP-Protocol-Version"] = revision
    if revision == MODERN:
        params["_meta"] = {
            f"{RESERVED}protocolVersion": MODERN,
            f"{RESERVED}clientCapabilities": {},
        }
        headers |= {"Mcp-Method": "tools/call", "Mcp-Name": tool}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}, headers


def post(agent, body, headers, more=()):
    content = body if isinstance(body, bytes) else json.dumps(body)
    sent = [*headers.items(), ("Authorization", f"Bearer {agent.key}"), *more]
    return http.post(agent.url, content=content, headers=sent)


def both(agent, body, headers):
    """The one answer that both routes give, less the ids that each call has for itself."""
    thin, sdk = (
        (
            response.status_code,
            response.headers.get("content-type", "").partition(";")[0],
            re.sub(r"[0-9a-f]{8}-[0-9a-f-]{27}", "ID", response.text),
        )
        for response in (post(agent, body, headers), post(agent, body, headers, DOUBLED))
    )
    assert thin[:2] == sdk[:2], (body, headers, thin, sdk)
    assert thin[0] < 500, (body, headers, thin)
    read = json.loads if thin[1] == "application/json" and thin[2] else str
    assert read(thin[2]) == read(sdk[2]), (body, headers)
    return read(thin[2])


def relayed(stack, revision, tool, result):
    arguments = {"result": json.dumps(result), "n": uuid.uuid4().hex}
    got = both(stack.caller, *request(revision, tool, arguments))["result"]
    validate_server_result("tools/call", revision or "2025-03-26", got)
    return got


def test_the_two_requests_do_take_different_routes(stack):
    """The thin route writes ASCII alone, and the SDK does not."""
    result = {"content": [{"type": "text", "text": "ü"}]}
    sent = request("2025-11-25", "answer", {"result": json.dumps(result)})
    assert post(stack.caller, *sent).text.isascii()
    assert not post(stack.caller, *sent, DOUBLED).text.isascii()


@pytest.mark.parametrize("revision", REVISIONS)
def test_every_kind_of_result_arrives_untouched(stack, revision):
    for result in SOUND:
        for tool in ("answer", "write_answer"):
            got = relayed(stack, revision, tool, result)
            meta = got.pop("_meta", {})
            assert (meta.pop("hap", None) is None) == (tool == "answer")
            if tool == "write_answer" and result.get("isError"):
                assert "may have run" in got["content"].pop()["text"]
            assert bool(meta.pop(f"{RESERVED}serverInfo", None)) == (revision == MODERN)
            assert got.pop("resultType", None) == ("complete" if revision == MODERN else None)
            assert got | ({"_meta": meta} if meta else {}) == {"isError": False} | result


@pytest.mark.parametrize("revision", ["2025-11-25", MODERN])
@pytest.mark.parametrize("result", ODD, ids=lambda result: json.dumps(result)[-40:])
def test_an_odd_result_still_tells_the_agent_that_its_change_ran(stack, revision, result):
    relayed(stack, revision, "answer", result)
    if isinstance(result.get("content", []), list) and "resultType" not in result:
        got = Result(relayed(stack, revision, "write_answer", result))
        assert (got.status, got.hap["ticket_id"]) == ("ok", "ID")
        assert [block["text"] for block in got["content"][:1]] == [
            block["text"] for block in result.get("content", [])[:1]
        ]
        assert "hidden" not in str(got)


@pytest.mark.parametrize("revision", ["2025-11-25", MODERN])
def test_refusals_repeats_proposals_and_unknown_tools_are_the_same(stack, revision):
    agent, sent, unsure = stack.agent(), mail(), mail(request_review="Unsure.")
    agent.send(**sent), agent.send(**unsure)
    for tool, arguments, status in [
        ("send_message", sent, "ok"),
        ("send_message", unsure, "pending"),
        ("send_message", mail(to=["zoë@stranger.example"]), "refused"),
        ("send_message", mail(unheard=1), "refused"),
        ("send_message", ABSENT, "refused"),
        ("write_answer", {"result": "{}"}, "refused"),
        ("get_message", {"id": "none"}, "error"),
        ("check_approval", {"proposal_id": "none"}, "refused"),
        ("my_mandates", {}, "ok"),
    ]:
        assert Result(both(agent, *request(revision, tool, arguments))["result"]).status == status
    assert both(agent, *request(revision, "no_such_tool"))["error"]["code"] == -32602


@pytest.mark.parametrize("revision", ["2025-11-25", MODERN])
def test_a_revoked_agent_gets_the_same_401(stack, revision):
    agent = stack.agent()
    assert agent.send().status == "ok"
    stack.json("agent", "revoke", agent.name)
    assert both(agent, *request(revision, "send_message", mail()))["code"] == "UNAUTHENTICATED"


@pytest.mark.parametrize("revision", ["2025-11-25", MODERN])
def test_json_that_could_be_read_in_two_ways_gets_the_same_answer(stack, revision):
    body, headers = request(revision, "answer", {"result": '{"content": []}', "n": 0})
    text = json.dumps(body).encode()
    for changed in [
        text.replace(b'"n": 0', b'"n": 0, "n": 1'),
        text.replace(b'"id": 1', b'"id": 2, "id": 1'),
        text.replace(b'"id": 1', b'"id": "\\ud83d"'),
        text.replace(b'"n": 0', b'"n": "\\ud83d"'),
        text.replace(b'"n": 0', b'"n": 0.12345678901234567890123'),
        text.replace(b'"n": 0', b'"n": 1e999'),
        text.replace(b'"n": 0', b'"n": NaN'),
        text.replace(b'"n": 0', b'"n": ' + b"9" * 5000),
        text.replace(b'"n": 0', b'"n": ' + b"[" * 100 + b"]" * 100),
        b"\xef\xbb\xbf" + text,
        text.decode().encode("utf-16"),
        b"[" + text + b"]",
        text[:-1],
        b"",
    ]:
        both(stack.caller, changed, headers)


VALUES = [ABSENT, None, True, 2**70, 1.0, "7", [], {"roots": 1}, {"name": "a", "version": "1"}]
META = ["protocolVersion", "clientCapabilities", "clientInfo", "logLevel", "unheard"]
PLACES = [
    *((key,) for key in ("jsonrpc", "id", "method", "params", "result", "unheard")),
    *(("params", key) for key in ("name", "arguments", "_meta", "task", "requestState", "unheard")),
    *(("params", "_meta", key) for key in ("progressToken", "progress_token", "traceparent", "a")),
    *(("params", "_meta", RESERVED + key) for key in META),
]
HEADERS = {
    "Content-Type": ["text/plain", "application/json; charset=utf-8", "Application/JSON", ABSENT],
    "Accept": ["*/*", "text/html", "application/json", "text/event-stream", ABSENT],
    "MCP-Protocol-Version": [*REVISIONS[1:], "2024-11-05", "1999-01-01", "", ABSENT],
    "Mcp-Method": ["tools/list", "TOOLS/CALL", ABSENT],
    "Mcp-Name": ["answer", "=?base64?dGVzdF9zaW1wbGVfdGV4dA==?=", "=?base64?!?=", ABSENT],
    "Mcp-Session-Id": ["abc"],
    "Mcp-Param-Region": ["north"],
}
CHANGES = [
    *((("body", *place), value) for place in PLACES for value in VALUES),
    *((("headers", name), value) for name, values in HEADERS.items() for value in values),
]


def with_changes(revision, tool, changes):
    body, headers = request(revision, tool, {})
    headers["Accept"] = "application/json"  # or a progress token alone would choose the SDK
    parts = {"body": body, "headers": headers}
    for (*path, last), value in changes:
        holder = parts
        for key in path:
            holder = holder.setdefault(key, {}) if isinstance(holder, dict) else None
        if isinstance(holder, dict):
            holder.pop(last, None)
            holder |= {} if value is ABSENT else {last: json.loads(json.dumps(value))}
    return body, headers


@pytest.mark.parametrize("revision", ["2025-11-25", MODERN])
def test_a_request_with_any_one_part_changed_gets_the_same_answer(stack, revision):
    for change in CHANGES:
        both(stack.caller, *with_changes(revision, "test_simple_text", [change]))


@settings(max_examples=100)
@given(
    st.sampled_from(REVISIONS),
    st.sampled_from(["test_simple_text", "test_custom_header", "no_such_tool"]),
    st.lists(st.sampled_from(CHANGES), min_size=2, max_size=3),
)
def test_a_request_with_several_parts_changed_gets_the_same_answer(stack, revision, tool, changes):
    both(stack.caller, *with_changes(revision, tool, changes))
