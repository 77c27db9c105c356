import asyncio
import time

import pytest

from gateway.catalog.manifests import HttpEndpoint
from gateway.store.database import open_database
from gateway.store.tables.connectors import connector_grants
from gateway.upstream import replies
from gateway.upstream.connector import PATIENCE_SECONDS
from gateway.upstream.grants import (
    ConnectorGrant,
    claim_refresh,
    forget_grant,
    held_grant,
    store_grant,
)
from gateway.upstream.replies import Answered, NotRun
from tests.connectors.hosted import Hosted
from tests.stack import with_tables
from tests.upstream.conftest import until

pytestmark = pytest.mark.anyio


class Clock:
    ahead = 0

    def __call__(self):
        return time.time() + self.ahead


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def database(settings, clock):
    database = open_database(with_tables(settings), clock)
    yield database
    database.close()


@pytest.fixture
def hosted(database):
    with Hosted() as hosted:
        sign_in(database, hosted)
        yield hosted


@pytest.fixture
def gateway(connect, hosted):
    return lambda: connect(mail=HttpEndpoint(url=hosted.url, oauth=True), watch=False)


def sign_in(database, hosted):
    grant = ConnectorGrant(hosted.url, hosted.url, f"{hosted.origin}/oauth/token", "client")
    with database.write() as tx:
        store_grant(tx, "mail", grant.renewed(hosted.issue(), tx.now))


async def send(connectors):
    return await connectors.call("mail", "send_email", {})


class TestOnEachDatabase:
    @pytest.fixture
    def settings(self, settings, database_url):
        return settings.model_copy(update={"database_url": database_url})

    async def test_calls_that_all_meet_a_dead_token_share_one_refresh(self, gateway, hosted):
        gateways = [await gateway() for _ in range(4)]
        for round in (1, 2, 3):
            await asyncio.gather(*map(send, gateways))
            hosted.access.clear()
            answers = await asyncio.gather(*map(send, gateways * 10))
            assert {type(answer) for answer in answers} == {Answered}
            assert (hosted.refreshes, hosted.revoked, len(hosted.ran)) == (round, False, 44 * round)


@pytest.mark.parametrize(("age", "refreshes"), [(3500, 0), (3545, 1), (90_000, 1)])
async def test_a_token_is_refreshed_a_minute_early(gateway, hosted, clock, age, refreshes):
    clock.ahead = age
    assert isinstance(await send(await gateway()), Answered)
    assert hosted.refreshes == refreshes


async def test_another_process_goes_on_with_the_old_token_during_a_refresh(gateway, hosted, clock):
    clock.ahead = 3545
    hosted.refresh_gate.clear()
    first = asyncio.create_task(send(await gateway()))
    await until(lambda: hosted.refreshes)
    assert isinstance(await send(await gateway()), Answered)
    hosted.refresh_gate.set()
    assert isinstance(await first, Answered)
    assert hosted.refreshes == 1


async def test_calls_sit_out_a_slow_refresh_in_any_process(connect, hosted):
    gateways = [await connect(mail=HttpEndpoint(url=hosted.url, oauth=True)) for _ in range(2)]
    hosted.refresh_seconds = PATIENCE_SECONDS + 0.3
    hosted.access.clear()
    checks = asyncio.gather(*(each.refresh("mail") for each in gateways))
    await until(lambda: hosted.refreshes)
    assert await asyncio.gather(*(each.ready("mail") for each in gateways)) == [True, True]
    await checks
    assert hosted.refreshes == 1


async def test_a_refresh_is_stored_though_its_gateway_closes(gateway, hosted, clock):
    clock.ahead = 3600
    hosted.refresh_gate.clear()
    leaving = await gateway()
    call = asyncio.create_task(send(leaving))
    await until(lambda: hosted.refreshes)
    await leaving.close()
    assert isinstance(await call, NotRun)
    hosted.refresh_gate.set()
    assert isinstance(await send(await gateway()), Answered)
    assert hosted.refreshes == 1


@pytest.mark.parametrize("cause", ["refused", "hang up"])
async def test_a_refresh_token_that_was_refused_is_never_presented_again(
    gateway, hosted, clock, database, cause
):
    clock.ahead = 3600
    hosted.revoked = cause == "refused"
    if cause == "hang up":  # the server has taken the token, and refuses it the second time
        hosted.refresh_faults = [cause]
        assert await send(await gateway()) == NotRun(replies.UNREACHABLE)
    for connectors in [await gateway(), await gateway()]:
        assert await send(connectors) == NotRun(replies.SIGN_IN)
        assert connectors.listings["mail"].needs_sign_in
        assert "`hap-gateway connector login mail`" in connectors.listings["mail"].problem
    assert (hosted.refreshes, hosted.ran) == (1 if cause == "refused" else 2, [])

    sign_in(database, hosted)
    assert isinstance(await send(connectors), Answered)
    assert not connectors.listings["mail"].needs_sign_in


async def test_the_token_of_a_process_that_died_refreshing_is_left_alone(
    gateway, hosted, clock, database
):
    with database.write() as tx:
        assert claim_refresh(tx, "mail", held_grant(tx, "mail").version, 30)
    clock.ahead = 3600
    assert await send(await gateway()) == NotRun(replies.SIGN_IN)
    assert hosted.refreshes == 0


@pytest.mark.parametrize("fault", ["outage", "firewall", "unavailable", "drop"])
async def test_a_passing_fault_of_the_token_endpoint_costs_no_sign_in(
    gateway, hosted, clock, fault
):
    hosted.refresh_faults = [fault, fault]
    clock.ahead = 3545
    assert isinstance(await send(await gateway()), Answered)
    clock.ahead = 3600
    connectors = await gateway()
    assert await send(connectors) == NotRun(replies.UNREACHABLE)
    assert isinstance(await send(connectors), Answered)
    assert hosted.refreshes == 1


async def test_a_token_goes_to_no_other_url(connect, hosted, server):
    connectors = await connect(mail=HttpEndpoint(url=server.url, oauth=True))
    assert connectors.listings["mail"].needs_sign_in
    assert server.requests == []


async def test_signing_out_reaches_a_running_gateway(gateway, database):
    connectors = await gateway()
    assert isinstance(await send(connectors), Answered)
    await database.write_async(lambda tx: forget_grant(tx, "mail"))

    async def signed_out():
        return await send(connectors) == NotRun(replies.SIGN_IN)

    await until(signed_out)


def test_tokens_are_stored_encrypted(hosted, database):
    with database.read() as connection:
        row = repr(connection.execute(connector_grants.select()).one()._asdict())
    with database.view() as tx:
        assert held_grant(tx, "mail").grant.refresh_token == hosted.refresh_token
    assert not any(token in row for token in [hosted.refresh_token, *hosted.access])
