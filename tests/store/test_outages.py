"""Postgres falls silent or fails over, or the disk fills, and service comes back unaided."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import httpx
import psycopg
import pytest
from sqlalchemy import text

from bench.faults import postgres
from gateway.errors import Refusal
from gateway.store import locks
from gateway.store.postgres import postgres_engine
from tests.conftest import free_port
from tests.detours import pgbouncer, relay
from tests.machine import own_disk
from tests.processes import eventually
from tests.stack import mail


def readiness(stack):
    return httpx.get(f"{stack.url}/readyz", trust_env=False, verify=False, timeout=60).status_code


def goes_in_the_end(agent, arguments):
    """The very same call, again and again, as the refusal advises."""
    eventually(lambda: agent.send(**arguments).status == "ok", 90)


def errors_of_the_doctor(stack):
    ran = stack.run("doctor")
    return ran.stdout if ran.returncode else ""


@pytest.mark.long
def test_connections_that_fall_silent_are_given_up_and_no_probe_is_green_meanwhile(
    postgres_url, new_stack
):
    with relay(postgres_url) as way, closing(new_stack(postgres_url)) as stack:
        stack.env["DATABASE_URL"] = way.to(postgres_url)
        agent, arguments = stack.start().agent(), mail()
        assert (agent.send().status, readiness(stack)) == ("ok", 200)

        way.fall_silent()
        with ThreadPoolExecutor() as pool:
            ready, doctor = pool.submit(readiness, stack), pool.submit(errors_of_the_doctor, stack)
            assert agent.send(**arguments).json["code"] == "GATEWAY_UNAVAILABLE"
        assert ready.result() == 503 and "cannot take calls" in doctor.result()
        assert "the database failed" in stack.gateway.stderr

        goes_in_the_end(agent, arguments)
        assert (readiness(stack), len(stack.sent())) == (200, 2)


def test_a_call_whose_commit_is_in_doubt_is_unknown_and_its_repeat_learns_the_outcome(
    postgres_url, new_stack
):
    with relay(postgres_url) as way, closing(new_stack(postgres_url)) as stack:
        stack.env |= {"DATABASE_URL": way.to(postgres_url), "HAP_LEASE_SECONDS": "2"}
        stack.start()
        by_itself, reviewed = stack.agent(), stack.agent(commitment_mode="review")
        small, large, proposed = mail(), mail(body="Large. " * 30_000), mail()
        for agent, arguments in (by_itself, small), (by_itself, large), (reviewed, proposed):
            way.lose_the_answer_to_a_calls_commit()
            said = agent.send(**arguments).json
            assert (said["status"], said["code"]) == ("unknown", "GATEWAY_UNAVAILABLE")
            assert "the very same call" in said["message"]

        assert len(stack.json("approvals", "list")) == 1
        assert reviewed.send(**proposed).status == "pending"
        for arguments in small, large:
            goes_in_the_end(by_itself, arguments)
        assert len(stack.sent()) == 2


def test_a_writer_that_is_cut_off_halfway_through_a_batch_loses_its_locks(postgres_url, new_desk):
    database = new_desk(postgres_url).database

    def end_stranded():
        with database.view() as tx:
            return len(tx.execute(locks.END_STRANDED, {"seconds": 0}).all())

    with closing(psycopg.connect(postgres_url)) as writer:
        writer.execute(str(locks.EXCLUSIVE.compile(compile_kwargs={"literal_binds": True})))
        with database.view() as tx:
            assert tx.execute(locks.END_STRANDED).all() == []
        writer.pgconn.enter_pipeline_mode()
        writer.pgconn.send_query_params(b"SELECT 1", None)
        writer.pgconn.send_flush_request()  # and never the message that ends the batch
        writer.pgconn.flush()
        assert eventually(end_stranded) == 1
        with database.write():
            pass


@pytest.mark.long
@pytest.mark.skipif(postgres.programs() is None, reason="Postgres is not installed")
def test_mail_goes_on_after_a_failover_by_several_hosts_and_by_an_address_that_moves(new_stack):
    with ExitStack() as ending:
        folder = Path(ending.enter_context(tempfile.TemporaryDirectory()))
        servers = ending.enter_context(closing(postgres.Postgres(folder)))
        servers.create()
        way = ending.enter_context(relay(servers.primary.url))
        stack = ending.enter_context(closing(new_stack(servers.url)))
        agent, port = stack.start().agent(bounds={"send_daily_max": 4}), free_port()
        stack.env["DATABASE_URL"] = way.to(servers.primary.url)
        stack.start_gateway(port=port)
        by_the_address, first = replace(agent, url=f"http://127.0.0.1:{port}/mcp"), mail()
        assert [agent.send(**first).status, by_the_address.send().status] == ["ok", "ok"]

        servers.fail_over()
        goes_in_the_end(agent, mail())
        late = mail()
        assert by_the_address.send(**late).json["code"] == "GATEWAY_UNAVAILABLE"
        assert httpx.get(f"http://127.0.0.1:{port}/readyz", trust_env=False).status_code == 503
        assert "read-only" in errors_of_the_doctor(stack)

        way.lead_to(servers.primary.url)
        goes_in_the_end(by_the_address, late)
        assert by_the_address.send(**first).hap["replayed"]
        assert agent.send().json["code"] == "CUMULATIVE_LIMIT_EXCEEDED"
        assert len(stack.sent()) == 4


def test_behind_a_pooler_all_works_and_no_setting_reaches_its_other_clients(
    postgres_url, new_stack
):
    with pgbouncer(postgres_url, 3) as way, closing(new_stack(way.to(postgres_url))) as stack:
        agent = stack.start().agent()
        with ThreadPoolExecutor(6) as pool:
            assert set(pool.map(lambda _: agent.send().status, range(40))) == {"ok"}
        assert (len(stack.sent()), readiness(stack), errors_of_the_doctor(stack)) == (40, 200, "")

        deadline = text("SELECT current_setting('lock_timeout')")
        for _ in range(3):  # each of the pooler's connections
            with stack.database.write() as tx:
                assert tx.execute(deadline).scalar() == "13s"
        for _ in range(3):
            with stack.database.read() as connection:
                assert connection.scalar(deadline) == "0"


@pytest.mark.parametrize(
    ("address", "hosts", "ports"),
    [
        ("postgresql://u:p%40w@one:5433,two:5434/hap", "one,two", "5433,5434"),
        ("postgres://u:p%40w@one,two/hap?sslmode=require", "one,two", "5432,5432"),
        ("postgresql://u:p%40w@[::1]:5433,two/hap", "::1,two", "5433,5432"),
    ],
)
def test_several_hosts_are_read_as_libpq_reads_them(address, hosts, ports):
    engine = postgres_engine(address)
    _, given = engine.dialect.create_connect_args(engine.url)
    assert [given[key] for key in ("host", "port", "password")] == [hosts, ports, "p@w"]


@pytest.mark.parametrize("hosts", ["secret@one,two", "one:x,two", "one,[two"])
def test_several_hosts_that_cannot_be_read_are_refused_without_the_password(hosts):
    with pytest.raises(Refusal, match="DATABASE_URL") as refused:
        postgres_engine(f"postgresql://user:secret@{hosts}/hap")
    assert "secret" not in refused.value.message


def test_on_a_full_disk_no_call_is_taken_and_an_operator_can_still_pause_and_revoke(
    tmp_path, new_stack
):
    with own_disk(tmp_path / "stack0/data") as disk:
        if disk is None:
            pytest.skip("this user may not mount a file system")
        with closing(new_stack().start()) as stack:
            paused, revoked, other = (stack.agent() for _ in range(3))
            late = mail()
            for with_a_server in (True, False):
                disk.fill()
                if with_a_server:
                    assert other.send(**late).json["code"] == "GATEWAY_UNAVAILABLE"
                    assert readiness(stack) == 503 and "Make room" in errors_of_the_doctor(stack)
                    stack.json("agent", "pause", paused.name)
                    stack.gateway.stop()
                    stack.database.close()
                else:
                    stack.json("mandate", "revoke", revoked.mandate_id, "--as", revoked.owner)
                    stack.start_gateway()
                disk.make_room()

            goes_in_the_end(other, late)
            assert paused.send().json["code"] == "AGENT_PAUSED"
            assert revoked.send().json["code"] == "MANDATE_REVOKED"
            assert (readiness(stack), len(stack.sent())) == (200, 1)
