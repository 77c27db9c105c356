"""How often a mail server is tried."""

import asyncio

import pytest

from email_connector.live.failures import ServerFailure, SignInRefused
from email_connector.live.health import ServerHealth

pytestmark = pytest.mark.anyio


class Server:
    def __init__(self):
        self.tries, self.failure = [], None
        self.health = ServerHealth(self)

    def __call__(self, sign_in):
        self.tries.append(sign_in)
        if self.failure:
            raise self.failure


async def test_those_who_ask_together_share_a_sign_in_and_glances_cost_nothing():
    server = Server()
    await asyncio.gather(*(server.health.problem(afresh=True) for _ in range(50)))
    assert [await server.health.problem(afresh=False) for _ in range(50)] == [None] * 50
    assert server.tries == [True]


@pytest.mark.parametrize("failure", [ServerFailure("Away."), SignInRefused("Wrong password.")])
async def test_a_failed_call_has_the_server_tried_once_and_not_for_each_later_one(failure):
    server = Server()
    server.failure = failure
    server.health.doubt()
    while await server.health.problem(afresh=False) is None:
        await asyncio.sleep(0.01)
    server.health.doubt()
    assert (await server.health.problem(afresh=False), server.tries) == (str(failure), [True])

    server.failure = None
    assert await server.health.problem(afresh=True) is None
