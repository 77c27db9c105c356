"""What each answer says about whether a call ran. None that may have run is sent again."""

import asyncio
import gzip
import json
import socket

import pytest
from aiohttp import web

from gateway.catalog.manifests import HttpEndpoint
from gateway.upstream import replies
from gateway.upstream.replies import Answered, MaybeRun, NotRun, TurnedDown
from tests.upstream.scripted import DONE, error, result, stream

pytestmark = pytest.mark.anyio


def hang_up(message, request):
    request.transport.abort()
    return web.Response()


def raw(text, **options):
    return lambda m, _: web.Response(text=text.replace("ID", str(m["id"])), **options)


MAY_HAVE_RUN = {
    "a dropped connection": hang_up,
    "408": raw("", status=408),
    "409": raw("", status=409),
    "500": raw("", status=500),
    "a proxy's 504": raw("<html>", status=504),
    "a redirect": raw("", status=307, headers={"Location": "/elsewhere"}),
    "202 and nothing": raw("", status=202),
    "a page": raw("<html>", content_type="text/html"),
    "half an answer": raw('{"id": ID, "result": {"content'),
    "NaN": raw('{"id": ID, "result": {"content": [], "n": NaN}}'),
    "endless nesting": raw("[" * 200_000),
    "another's answer": lambda m, _: result({"id": m["id"] + 1}),
    "both result and error": raw(
        '{"id": ID, "result": {"content": []}, "error": {"code": -32602}}'
    ),
    "no content": lambda m, _: result(m, {}),
    "an unclear isError": lambda m, _: result(m, {"content": [], "isError": "false"}),
    "a wish for input": lambda m, _: result(m, DONE | {"resultType": "input_required"}),
    "an internal error": lambda m, _: error(m, -32603),
    "an internal error under 400": lambda m, _: error(m, -32603, status=400),
    "-32000 with no wait": lambda m, _: error(m, -32000),
    "-32000 with a wait in words": lambda m, _: error(m, -32000, data={"retryAfter": "soon"}),
    "a bad result called bad params": lambda m, _: error(m, -32602, "Invalid tools/call result"),
    "a stream with no answer": lambda m, _: stream(": keep-alive\n\n"),
    "a stream that cannot be resumed": lambda m, _: stream("id: 1\nretry: 1\ndata:\n\n"),
}
TURNED_DOWN = {
    **{str(code): lambda m, _, c=code: error(m, c) for code in (-32600, -32601, -32602)},
    "bad params under 400": lambda m, _: error(m, -32602, status=400),
    "an error under 403": lambda m, _: error(m, -32001, status=403),
    "400 that speaks of a session": raw("The API's session has ended", status=400),
    **{f"a bare {n}": raw("", status=n) for n in (400, 401, 403, 404, 413, 424, 429)},
}
DID_NOT_RUN = {
    "429": (raw("", status=429, headers={"Retry-After": "7"}), 7),
    "the budget refusal": (lambda m, _: error(m, -32000, data={"retryAfter": 1.5}), 1.5),
    "the same under 429": (lambda m, _: error(m, -32000, status=429, data={"retryAfter": 0}), 0),
}


@pytest.mark.parametrize("in_session", [False, True])
@pytest.mark.parametrize("answer", MAY_HAVE_RUN)
async def test_a_call_that_may_have_run_is_reported_so_and_sent_once(
    connect, server, answer, in_session
):
    server.sessions = set() if in_session else None
    connectors = await connect(mail=server.endpoint)
    server.on["tools/call"] = MAY_HAVE_RUN[answer]
    assert isinstance(await connectors.call("mail", "send", {}), MaybeRun)
    assert len(server.calls) == 1
    server.on.clear()
    assert await connectors.call("mail", "send", {}) == Answered(DONE)


@pytest.mark.parametrize("in_session", [False, True])
async def test_an_error_that_reads_as_not_run_proves_nothing_and_is_sent_once(
    connect, server, in_session
):
    server.sessions = set() if in_session else None
    connectors = await connect(mail=server.endpoint)
    for count, (name, server.on["tools/call"]) in enumerate(TURNED_DOWN.items(), 1):
        assert isinstance(await connectors.call("mail", "send", {}), TurnedDown), name
        assert len(server.calls) == count, name


async def test_a_connectors_words_are_kept_without_secrets_or_control_characters(
    connect, server, settings
):
    settings.connectors_file.write_text("MAIL_TEST_KEY=open-sesame\n")
    endpoint = HttpEndpoint(url=server.url, headers={"Authorization": "Bearer ${MAIL_TEST_KEY}"})
    connectors = await connect(mail=endpoint)
    server.on["tools/call"] = lambda m, r: error(m, -32602, f"No\n{r.headers['Authorization']}")
    assert (await connectors.call("mail", "send", {})).words == "No Bearer ${MAIL_TEST_KEY}"


@pytest.mark.parametrize("answer", DID_NOT_RUN)
async def test_a_call_that_was_told_to_wait_did_not_run(connect, server, answer):
    connectors = await connect(mail=server.endpoint)
    server.on["tools/call"], wait = DID_NOT_RUN[answer]
    reply = await connectors.call("mail", "send", {})
    assert isinstance(reply, NotRun)
    assert (reply.retry_after, len(server.calls)) == (wait, 1)


async def test_a_call_past_the_time_limit_may_have_run(connect, server):
    connectors = await connect(mail=server.endpoint, connector_timeout=0.1)
    server.on["tools/call"] = lambda *_: asyncio.Event().wait()
    assert await connectors.call("mail", "send", {}) == MaybeRun(replies.TIMED_OUT)


@pytest.mark.parametrize("form", ["json", "gzip", "stream"])
async def test_an_answer_of_the_largest_size_arrives_and_one_byte_more_does_not(
    connect, server, form
):
    limit = 300_000
    connectors = await connect(mail=server.endpoint, max_result_bytes=limit)

    def answer(message, _):
        text = json.dumps({"id": message["id"], "result": DONE})
        text = text.ljust(message["params"]["arguments"]["size"])
        if form == "gzip":
            headers = {"Content-Encoding": "gzip"}
            return web.Response(body=gzip.compress(text.encode()), headers=headers)
        return stream(f"data: {text}\r\n\r\n") if form == "stream" else web.Response(text=text)

    server.on["tools/call"] = answer
    assert await connectors.call("mail", "send", {"size": limit}) == Answered(DONE)
    assert await connectors.call("mail", "send", {"size": limit + 1}) == MaybeRun(replies.OVERSIZE)


async def test_an_answer_left_to_be_fetched_is_fetched_without_calling_again(connect, server):
    connectors = await connect(mail=server.endpoint)

    def postpone(message, _):
        rest = {"1": stream("id: 2\ndata:\n\n"), "2": stream({"id": message["id"], "result": DONE})}
        server.on["GET"] = lambda _, request: rest[request.headers["Last-Event-ID"]]
        return stream("id: 1\nretry: 1\ndata:\n\n")

    server.on["tools/call"] = postpone
    assert await connectors.call("mail", "send", {}) == Answered(DONE)
    assert len(server.calls) == 1


async def test_a_connector_that_goes_away_before_its_answer_is_fetched_may_have_run(
    connect, server
):
    connectors = await connect(mail=server.endpoint)

    async def postpone_and_leave(message, request):
        await next(iter(server._runner.sites)).stop()
        response = stream("id: 1\nretry: 1\ndata:\n\n")
        response.force_close()
        return response

    server.on["tools/call"] = postpone_and_leave
    assert await connectors.call("mail", "send", {}) == MaybeRun(replies.LOST)


async def test_a_connectors_own_requests_are_declined_and_not_taken_for_the_answer(connect, server):
    connectors = await connect(mail=server.endpoint)
    server.on["tools/call"] = lambda m, _: stream(
        {"id": m["id"], "method": "sampling/createMessage"},
        {"id": "p", "method": "ping"},
        {"id": m["id"], "result": DONE},
    )
    assert await connectors.call("mail", "send", {}) == Answered(DONE)
    declined, pong = server.responses
    assert (declined["error"]["code"], pong["id"], pong["result"]) == (-32601, "p", {})


async def test_an_ended_session_is_opened_again_once_for_all_calls(connect, server):
    server.sessions = set()
    connectors = await connect(mail=server.endpoint)
    server.sessions.clear()
    calls = [connectors.call("mail", "send", {"n": n}) for n in range(20)]
    assert await asyncio.gather(*calls) == [Answered(DONE)] * 20
    assert sorted(call["arguments"]["n"] for call in server.calls) == list(range(20))
    assert server.handshakes == 2


async def test_closing_ends_the_session(connect, server):
    server.sessions = set()
    await (await connect(mail=server.endpoint)).close()
    last = server.requests[-1]
    assert (last.method, last.headers["Mcp-Session-Id"]) == ("DELETE", "session-1")


async def test_calls_share_a_connection(connect, server):
    connectors = await connect(mail=server.endpoint, watch=False)
    ports = set()

    def note(message, request):
        ports.add(request.transport.get_extra_info("peername"))
        return stream({"id": message["id"], "result": DONE})

    server.on["tools/call"] = note
    for _ in range(10):
        await connectors.call("mail", "send", {})
    assert len(ports) == 1


async def test_a_connection_that_the_server_has_just_closed_is_not_written_to(connect, server):
    connectors = await connect(mail=server.endpoint, watch=False)
    for _ in range(5):
        assert await connectors.call("mail", "send", {}) == Answered(DONE)
        with server.requests[-1].transport.get_extra_info("socket").dup() as end:
            end.shutdown(socket.SHUT_WR)


async def test_a_missing_final_slash_is_the_only_redirect_followed(connect, server):
    def moved_to(path):
        def answer(message, request):
            if request.path != path:
                return web.Response(status=307, headers={"Location": path})
            return result(message, {"protocolVersion": "2025-06-18"})

        return answer

    server.on["initialize"] = moved_to("/mcp/")
    assert (await connect(mail=server.endpoint)).listings["mail"].up
    server.on["initialize"] = moved_to("/other")
    assert "give the final URL" in (await connect(mail=server.endpoint)).listings["mail"].problem
    assert "/other" not in [request.path for request in server.requests]


async def test_headers_come_from_the_environment_and_stay_out_of_problems(
    connect, server, settings
):
    endpoint = HttpEndpoint(url=server.url, headers={"Authorization": "Bearer ${MAIL_TEST_KEY}"})
    connectors = await connect(mail=endpoint)
    assert "MAIL_TEST_KEY is not set" in connectors.listings["mail"].problem
    assert server.requests == []

    settings.connectors_file.write_text("MAIL_TEST_KEY=open-sesame\n")
    server.on["tools/list"] = lambda m, r: error(m, -32603, f"\x1b[2J{r.headers['Authorization']}")
    await connectors.refresh("mail")
    assert server.requests[-1].headers["Authorization"] == "Bearer open-sesame"
    assert connectors.listings["mail"].problem.endswith(": [2JBearer ${MAIL_TEST_KEY}")

    server.on["initialize"] = lambda *_: web.Response(status=401)
    await connectors.refresh("mail")
    assert 'check the manifest\'s "headers"' in connectors.listings["mail"].problem
