import asyncio
import json

import pytest
from aiohttp import web

from gateway.catalog.manifests import HttpEndpoint
from gateway.upstream import replies
from gateway.upstream.connector import CHANGED
from gateway.upstream.listings import stored_listings
from gateway.upstream.replies import Answered, MaybeRun, NotRun
from tests.upstream.conftest import until
from tests.upstream.scripted import DONE, Scripted, error, result, stream

pytestmark = pytest.mark.anyio


def names(listing):
    return [tool["name"] for tool in listing.tools]


def held(server):
    """Makes calls wait for the event that it returns."""
    go_on = asyncio.Event()

    async def answer(message, _):
        await go_on.wait()
        return result(message)

    server.on["tools/call"] = answer
    return go_on


async def test_a_connector_that_is_down_leaves_the_others_alone_and_comes_back(connect, server):
    late = Scripted()
    connectors = await connect(mail=server.endpoint, late=late.endpoint)
    assert "connection refused" in connectors.listings["late"].problem
    assert not await connectors.ready("late")
    assert await connectors.call("late", "send", {}) == NotRun(replies.UNREACHABLE)
    assert await connectors.call("mail", "send", {}) == Answered(DONE)

    await late.start()
    await until(lambda: connectors.listings["late"].up)
    assert await connectors.call("late", "send", {}) == Answered(DONE)

    await late.stop()
    assert await connectors.call("late", "send", {}) == NotRun(replies.UNREACHABLE)
    await until(lambda: not connectors.listings["late"].up)
    assert names(connectors.listings["late"]) == ["send"]


async def test_a_slow_connector_holds_up_no_other(connect, server):
    slow = Scripted()
    await slow.start()
    connectors = await connect(mail=server.endpoint, slow=slow.endpoint)
    go_on = held(slow)
    waiting = asyncio.gather(*(connectors.call("slow", "send", {}) for _ in range(150)))
    await until(lambda: len(slow.calls) == 150)
    assert await connectors.call("mail", "send", {}) == Answered(DONE)
    go_on.set()
    assert await waiting == [Answered(DONE)] * 150
    await slow.stop()


async def test_a_connector_that_falls_silent_is_not_ready(connect, server):
    connectors = await connect(mail=server.endpoint)
    server.on["tools/list"] = lambda *_: asyncio.Event().wait()

    async def given_up():
        return not await connectors.ready("mail")

    await until(given_up)
    assert connectors.listings["mail"].up, "a call does not wait for the list's own time limit"


async def test_a_call_in_flight_gets_its_answer_though_its_connector_is_removed(connect, server):
    connectors = await connect(mail=server.endpoint)
    go_on = held(server)
    call = asyncio.create_task(connectors.call("mail", "send", {}))
    await until(lambda: server.calls)
    await connectors.configure({}, watch=True)
    assert connectors.listings == {}
    assert await connectors.call("mail", "send", {}) == NotRun(replies.UNREACHABLE)
    go_on.set()
    assert await call == Answered(DONE)


async def test_only_a_changed_endpoint_is_connected_anew(connect, server):
    connectors = await connect(mail=server.endpoint)
    before = connectors.listings
    await connectors.configure({"mail": HttpEndpoint(url=server.url)}, watch=True)
    await connectors.refresh("mail")
    assert connectors.listings is before
    await connectors.configure({"mail": HttpEndpoint(url=f"{server.url}?two")}, watch=True)
    await connectors.tried()
    assert connectors.listings["mail"].address != before["mail"].address
    assert server.handshakes == 2


async def test_an_empty_cursor_is_a_cursor(connect, server):
    pages = {
        None: {"tools": [{"name": "b"}, "junk"], "nextCursor": ""},
        "": {"tools": [], "nextCursor": "last"},
        "last": {"tools": [{"name": "a"}, {"name": "b"}]},
    }
    server.on["tools/list"] = lambda m, _: result(m, pages[m["params"].get("cursor")])
    assert names((await connect(mail=server.endpoint)).listings["mail"]) == ["b", "a"]


@pytest.mark.parametrize("length", [1, 3])
@pytest.mark.parametrize("to_an_empty_cursor", ["starts again", -32602, -32603, -32000, "nothing"])
async def test_an_empty_cursor_may_also_mean_the_end(connect, server, length, to_an_empty_cursor):
    def page(message, _):
        cursor = message["params"].get("cursor")
        if cursor == "" and isinstance(to_an_empty_cursor, int):
            return error(message, to_an_empty_cursor, "Invalid cursor")
        if cursor == "" and to_an_empty_cursor == "nothing":
            return result(message, {"tools": [], "nextCursor": ""})
        place = int(cursor or 0)
        following = str(place + 1) if place + 1 < length else ""
        return result(message, {"tools": [{"name": f"t{place}"}], "nextCursor": following})

    server.on["tools/list"] = page
    connectors = await connect(mail=server.endpoint)
    assert names(connectors.listings["mail"]) == [f"t{place}" for place in range(length)]
    assert await connectors.call("mail", "t0", {}) == Answered(DONE)


def continued(message, state="s", **more):
    return result(message, {"resultType": "input_required", "requestState": state} | more)


async def test_a_call_is_continued_with_the_connectors_own_state(connect, server):
    def answer(message, _):
        state = message["params"].get("requestState")
        if state == "":
            return result(message)
        return continued(message, "" if state else " Grüße\n", inputRequests={})

    server.on["tools/call"] = answer
    connectors = await connect(mail=server.endpoint)
    assert await connectors.call("mail", "send", {"to": "ana"}) == Answered(DONE)
    assert [call.pop("requestState", None) for call in server.calls] == [None, " Grüße\n", ""]
    assert server.calls == [{"name": "send", "arguments": {"to": "ana"}}] * 3


@pytest.mark.parametrize(
    "then",
    [
        lambda m: error(m, -32602, "The state has expired."),
        lambda m: error(m, -32000, data={"retryAfter": 0}),
        lambda m: web.Response(status=429, headers={"Retry-After": "0"}),
        lambda m: continued(m, inputRequests={"name": {"method": "elicitation/create"}}),
        continued,
    ],
    ids=["refused", "over budget", "429", "a question", "for ever"],
)
async def test_once_a_call_has_begun_no_failure_proves_that_it_did_not_run(connect, server, then):
    server.on["tools/call"] = lambda m, _: (then if "requestState" in m["params"] else continued)(m)
    connectors = await connect(mail=server.endpoint, connector_timeout=1)
    assert type(await connectors.call("mail", "send", {})) is MaybeRun
    assert ["requestState" in call for call in server.calls].count(False) == 1


async def test_a_tool_that_could_not_be_passed_on_is_mended_or_left_out(connect, server):
    deep = json.loads('{"not":' * 300 + "{}" + "}" * 300)
    cut = {"name": "cut", "description": "😀 and half of one: \ud83d"}
    server.listed["tools"] = [
        {"name": "deep", "inputSchema": deep},
        {"name": "listed", "inputSchema": []},
        {"name": "text", "inputSchema": {"type": "string"}},
        {"name": "numbered", "description": 7},
        cut | {"title": None},
    ]
    listing = (await connect(mail=server.endpoint)).listings["mail"]
    assert listing.tools == (
        {
            "name": "cut",
            "description": "😀 and half of one: \ufffd",
            "inputSchema": {"type": "object"},
        },
    )


async def test_a_list_that_never_ends_is_a_problem(connect, server):
    server.listed["nextCursor"] = "again"
    assert "does not end" in (await connect(mail=server.endpoint)).listings["mail"].problem


async def test_an_announced_change_of_the_list_is_picked_up(connect, server):
    connectors = await connect(mail=server.endpoint)
    server.listed = {"tools": [{"name": "new"}], "_meta": {"hap": {"mode": "live", "target": "t"}}}
    server.on["tools/call"] = lambda m, _: stream(
        {"method": "notifications/tools/list_changed"}, {"id": m["id"], "result": DONE}
    )
    await connectors.call("mail", "send", {})
    await until(lambda: names(connectors.listings["mail"]) == ["new"])
    assert (connectors.listings["mail"].mode, connectors.listings["mail"].target) == ("live", "t")


async def test_a_call_is_not_carried_over_to_a_connector_that_came_back_as_another(connect, server):
    server.sessions = set()
    connectors = await connect(mail=server.endpoint)
    server.sessions.clear()
    server.listed["_meta"] = {"hap": {"mode": "live"}}
    assert await connectors.call("mail", "send", {}) == NotRun(CHANGED)
    assert server.calls == []


async def test_a_used_up_budget_is_no_outage(connect, server):
    connectors = await connect(mail=server.endpoint)
    server.on["tools/list"] = lambda m, _: error(m, -32000, data={"retryAfter": 30})
    await connectors.refresh("mail")
    assert connectors.listings["mail"].up
    assert await connectors.ready("mail")


async def test_a_listener_that_fails_does_not_lose_the_answer(connect, server):
    connectors = await connect(mail=server.endpoint)
    server.on["tools/call"] = lambda m, _: stream(
        {"method": "notifications/progress", "params": {"progress": 1}},
        {"id": m["id"], "result": DONE},
    )

    async def gone(*_):
        raise ConnectionResetError

    assert await connectors.call("mail", "send", {}, None, gone) == Answered(DONE)


class TestOnEachDatabase:
    @pytest.fixture
    def settings(self, settings, database_url):
        return settings.model_copy(update={"database_url": database_url})

    async def test_a_command_has_the_servers_last_list_without_connecting(
        self, connect, server, database
    ):
        server.listed["tools"][0]["description"] = "NUL: \0"
        seen = (await connect(mail=server.endpoint)).listings
        await server.stop()
        command = await connect(mail=server.endpoint, watch=False)
        assert command.listings["mail"].tools == seen["mail"].tools
        with database.read() as connection:
            assert list(stored_listings(connection)["mail"].tools) == server.listed["tools"]
