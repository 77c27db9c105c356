"""A server's life: outages, workers and stopping."""

import json
import os
import resource
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import psycopg
import pytest
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import make_url

from tests.conftest import free_port
from tests.held_connector import HeldConnector
from tests.processes import eventually
from tests.stack import mail


def is_listening(stack):
    try:
        return httpx.get(f"{stack.url}/healthz").is_success
    except httpx.TransportError:
        return False


def attempt(agent):
    return agent.request("tools/call", {"name": "send_message", "arguments": mail()})


def test_sigterm_finishes_the_calls_in_flight(new_stack):
    stack = new_stack()
    with HeldConnector(stack.connector_port) as connector, ThreadPoolExecutor() as pool:
        gateway = stack.start_gateway()
        connector.go.clear()
        sending = pool.submit(stack.agent().send)
        eventually(lambda: connector.calls)
        os.kill(gateway.pid, signal.SIGTERM)
        eventually(lambda: not is_listening(stack))
        connector.go.set()
        assert sending.result().status == "ok"
        assert gateway.wait().returncode == 0
    assert [call["state"] for call in stack.json("calls", "list")] == ["executed"]


def test_with_postgres_away_nothing_is_forwarded_and_service_resumes(
    postgres_server, postgres_url, new_stack
):
    stack, name = new_stack(postgres_url), make_url(postgres_url).database
    with (
        HeldConnector(stack.connector_port) as connector,
        psycopg.connect(postgres_server, autocommit=True) as admin,
    ):
        stack.start_gateway()
        agent = stack.agent()
        assert agent.send().status == "ok"
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        admin.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s",
            [name],
        )
        assert "GATEWAY_UNAVAILABLE" in attempt(agent).text
        assert httpx.get(f"{stack.url}/readyz").status_code == 503
        assert len(connector.calls) == 1
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        assert agent.send().status == "ok"
        assert httpx.get(f"{stack.url}/readyz").status_code == 200


def test_with_no_room_on_disk_nothing_is_forwarded_and_service_resumes(new_stack):
    stack = new_stack()
    with HeldConnector(stack.connector_port) as connector:
        pid, unlimited = stack.start_gateway().pid, resource.RLIM_INFINITY
        agent = stack.agent()
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (1, unlimited))
        assert "GATEWAY_UNAVAILABLE" in attempt(agent).text
        assert httpx.get(f"{stack.url}/readyz").status_code == 503
        assert connector.calls == []
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
        assert agent.send().status == "ok"


def test_workers_share_limits_and_metrics_and_end_with_their_parent(postgres_url, new_stack):
    stack = new_stack(postgres_url)
    stack.start_simulator()
    parent = stack.start_gateway("--workers", "2", fresh=True)

    def serving():
        return [json.loads(line)["pid"] for line in parent.stderr.splitlines() if '"pid"' in line]

    eventually(lambda: len(serving()) == 2, 90)
    agent = stack.agent(bounds={"send_daily_max": 7})
    with ThreadPoolExecutor(40) as pool:
        list(pool.map(lambda _: agent.send(), range(40)))
    families = text_string_to_metric_families(httpx.get(f"{stack.url}/metrics").text)
    counted = {
        sample.labels["state"]: sample.value
        for family in families
        for sample in family.samples
        if sample.name == "hap_calls_total"
    }
    assert counted == {"executed": 7, "refused": 33}
    assert len(stack.sent()) == 7

    os.kill(serving()[0], signal.SIGKILL)
    eventually(lambda: len(serving()) == 3, 90)
    parent.kill()
    eventually(lambda: not is_listening(stack))


@pytest.mark.parametrize(
    ("setting", "value", "cause"),
    [
        ("DATABASE_URL", "postgres://nobody:secret@127.0.0.1:{free}/none", "DATABASE_URL"),
        ("DATABASE_URL", "mysql://host/name", "postgresql://"),
        ("HAP_PUBLIC_URL", "gateway.example.com", "HAP_PUBLIC_URL"),
        ("HAP_AGENT_CALLS_PER_SECOND", "many", "HAP_AGENT_CALLS_PER_SECOND"),
        ("DATABASE_URL", "postgres://nobody:my@secret@127.0.0.1:{free}/none", "%40"),
        ("HAP_CONNECTOR_TIMEOUT", "inf", "HAP_CONNECTOR_TIMEOUT"),
        ("HAP_DATA_DIR", "~no-such-user/hap", "HAP_DATA_DIR"),
        ("HAP_PROFILES_DIR", "absent", "HAP_PROFILES_DIR"),
        ("HAP_DATA_KEY", "another-key-of-thirty-two-letters", "another key"),
    ],
)
def test_what_stops_a_start_is_one_clear_line(new_stack, setting, value, cause):
    stack = new_stack()
    ran = stack.run(
        "serve", "--port", stack.port, env={setting: value.format(free=stack.connector_port)}
    )
    [line] = ran.stderr.splitlines()
    assert ran.returncode == 1 and cause in line and "secret" not in line


def test_a_port_in_use_is_one_clear_line(stack, new_stack):
    for argv, option in (
        (["serve", "--port", stack.port], "--port"),
        (["up", "--port", free_port(), "--connector-port", stack.port], "--connector-port"),
    ):
        [line] = new_stack().run(*argv).stderr.splitlines()
        assert "in use" in line and option in line
