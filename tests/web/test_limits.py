"""Each limit, just below it and just past it, with the gateway's memory capped."""

import json
import resource
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import pytest

from gateway.rates import HeldBytes, Share
from tests.held_connector import HeldConnector
from tests.processes import eventually
from tests.stack import mail

MEGABYTE = 1024 * 1024
pytestmark = pytest.mark.timeout(120)


@pytest.fixture
def limited(new_stack):
    """Gives (stack, connector), started with these settings."""

    def start(**settings):
        stack = new_stack(MALLOC_ARENA_MAX=2, **settings)
        connector = cleanup.enter_context(HeldConnector(stack.connector_port))
        cap = 1024 * MEGABYTE
        resource.prlimit(stack.start_gateway().pid, resource.RLIMIT_DATA, (cap, cap))
        return stack, connector

    with ExitStack() as cleanup:
        yield start


def call(**arguments):
    params = {"name": "send_message", "arguments": mail(**arguments)}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}


def assert_limited(response, setting):
    assert response.status_code == 429 and int(response.headers["Retry-After"]) > 0
    assert setting in response.json()["message"]


def test_a_request_of_16_megabytes_goes_and_a_larger_one_is_refused_unread(limited):
    stack, connector = limited()
    agent = stack.agent()
    padding = 16 * MEGABYTE - len(json.dumps(call(body="")))
    assert not agent.post(call(body="x" * padding)).json()["result"]["isError"]

    with socket.create_connection(("127.0.0.1", stack.port)) as client:
        head = f"POST /mcp HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {agent.key}\r\n"
        client.sendall(f"{head}Content-Length: {16 * MEGABYTE + 1}\r\n\r\n".encode())
        assert client.recv(100).startswith(b"HTTP/1.1 413")
    chunked = agent.post(iter([b" " * MEGABYTE] * 17))
    assert chunked.status_code == 413 and "HAP_MAX_REQUEST_BYTES" in chunked.text
    assert len(connector.calls) == 1


def test_json_values_are_limited_in_a_request_and_over_time(limited):
    stack, connector = limited()
    agent = stack.agent()

    def holding(values):  # the envelope and the mail have 12
        return call(extra=[0] * (values - 12))

    past = agent.post(holding(1_000_001))
    assert past.status_code == 413 and "HAP_MAX_JSON_VALUES" in past.text
    assert "is not an argument" in agent.post(holding(1_000_000)).text
    flood = (agent.post(holding(1_000_000)) for _ in range(4))
    assert_limited(next(each for each in flood if each.status_code != 200), "HAP_MAX_JSON_VALUES")
    assert agent.send(body='[{",' * MEGABYTE).status == "ok"
    assert len(connector.calls) == 1


def test_large_requests_in_a_row_are_slowed_for_that_agent_alone(limited):
    stack, _ = limited()
    flooder, blank = stack.agent(), b" " * (16 * MEGABYTE)
    assert [flooder.post(blank).status_code for _ in range(4)] == [400] * 4
    responses = (flooder.post(blank) for _ in range(40))
    assert_limited(next(r for r in responses if r.status_code != 400), "HAP_MAX_REQUEST_BYTES")
    assert stack.agent().send().status == "ok"


def test_bodies_that_stall_are_dropped(limited):
    stack, connector = limited(HAP_BODY_TIMEOUT=1.5)
    agent, body = stack.agent(), json.dumps(call(body="x" * 1_000_000)).encode()
    head = "POST {} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\nAuthorization: Bearer {}"
    with ExitStack() as opened:
        clients = []
        for path, content in [("/mcp", body)] * 4 + [("/oauth/register", b"{}")]:
            clients.append(socket.create_connection(("127.0.0.1", stack.port)))
            begun = f"{head.format(path, len(content), agent.key)}\r\n\r\n".encode() + content[:-1]
            opened.enter_context(clients[-1]).sendall(begun)
        for client in clients:
            answer = client.makefile("rb").read()  # to its end, so the gateway has hung up
            assert answer.startswith(b"HTTP/1.1 408") and b"HAP_BODY_TIMEOUT" in answer
    assert not agent.post(body).json()["result"]["isError"] and len(connector.calls) == 1


def test_only_so_many_bytes_are_held_for_an_agent_and_for_all():
    held = HeldBytes(largest_request=100)
    shares = [Share(held, agent) for agent in "aaaaabbbbc"]
    assert [share.grow_to(100) for share in shares] == [*[True] * 4, False, *[True] * 4, False]
    shares[0].give_back()
    assert shares[-1].grow_to(100)


def test_nesting(limited):
    agent = limited()[0].agent()

    def nested(depth):  # the envelope is three levels deep
        return json.dumps(call(subject="@")).replace('"@"', "[" * (depth - 3) + "]" * (depth - 3))

    assert "must be of type string" in agent.post(nested(64)).text
    for depth in (65, 500_000):
        response = agent.post(nested(depth))
        assert response.status_code == 400 and "HAP_MAX_JSON_DEPTH" in response.text


def test_recipients(limited):
    agent = limited()[0].agent(bounds={"recipient_max": 5000})
    addresses = [f"user{number}@example.com" for number in range(1001)]
    assert agent.send(to=addresses[:1000]).status == "ok"
    assert "1000 addresses" in agent.send(to=addresses).json["message"]


def test_a_result_that_is_too_large_or_too_late_leaves_the_outcome_unknown(limited):
    stack, connector = limited(HAP_MAX_RESULT_BYTES=100_000, HAP_CONNECTOR_TIMEOUT=2)
    agent, late = stack.agent(), mail()
    connector.text = "x" * 99_800
    assert agent.send().status == "ok"
    connector.text = "x" * 100_000
    assert agent.send().status == "unknown"
    connector.go.clear()
    assert [agent.send(**late).status for _ in range(2)] == ["unknown", "unknown"]
    assert len(connector.calls) == 3


def test_an_agent_past_its_rate_is_refused_and_another_is_not(limited):
    stack, connector = limited(HAP_AGENT_CALLS_PER_SECOND=0.01)
    flooder, other = stack.agent(), stack.agent()
    assert flooder.send().status == "ok"
    assert_limited(flooder.post(call()), "HAP_AGENT_CALLS_PER_SECOND")
    assert other.send().status == "ok"
    assert len(connector.calls) == 2


def test_the_default_rate_lets_a_burst_of_500_through(limited):
    agent = limited()[0].add_agent()
    with ThreadPoolExecutor(50) as pool:
        assert set(pool.map(lambda _: agent.post(call()).status_code, range(500))) == {200}


def test_calls_in_flight_are_limited_for_each_agent_and_in_all(limited):
    stack, connector = limited(HAP_AGENT_CALLS_IN_FLIGHT=2, HAP_MAX_CALLS_IN_FLIGHT=3)
    first, second = stack.agent(), stack.agent()
    connector.go.clear()
    with ThreadPoolExecutor() as pool:
        held = [pool.submit(first.send) for _ in range(2)]
        eventually(lambda: len(connector.calls) == 2)
        one_more = first.post(call())
        held.append(pool.submit(second.send))
        eventually(lambda: len(connector.calls) == 3)
        another = second.post(call())
        connector.go.set()
    assert_limited(one_more, "HAP_AGENT_CALLS_IN_FLIGHT")
    assert_limited(another, "HAP_MAX_CALLS_IN_FLIGHT")
    assert [each.result().status for each in held] == ["ok"] * 3


def test_failed_sign_ins_are_slowed_and_lock_no_agent_out(limited):
    agent = limited(HAP_FAILED_SIGN_INS_PER_MINUTE=2)[0].agent()
    stranger = replace(agent, key="hap_wrong")
    assert [stranger.post(call()).status_code for _ in range(2)] == [401, 401]
    assert_limited(stranger.post(call()), "HAP_FAILED_SIGN_INS_PER_MINUTE")
    assert agent.send().status == "ok"
