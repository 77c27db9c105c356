import asyncio
import inspect
import time

import pytest

from gateway.settings import Settings
from gateway.store.database import open_database
from gateway.upstream.connectors import Connectors
from tests.stack import with_tables
from tests.upstream.scripted import Scripted


async def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, "it did not happen in time"
        await asyncio.sleep(0.01)


@pytest.fixture
def settings(tmp_path):
    return Settings(data_dir=tmp_path / "data", database_url="")


@pytest.fixture
def database(settings):
    database = open_database(with_tables(settings))
    yield database
    database.close()


@pytest.fixture
async def connect(database, settings):
    """Makes the connectors of one gateway process. Each keyword is a connector or a setting."""
    made = []

    async def connect(watch=True, **named):
        changes = {key: named.pop(key) for key in Settings.model_fields if key in named}
        connectors = Connectors(database, settings.model_copy(update=changes))
        made.append(connectors)
        await connectors.configure(named, watch=watch)
        await connectors.tried()
        return connectors

    yield connect
    await asyncio.gather(*(connectors.close() for connectors in made))


@pytest.fixture
async def server():
    server = Scripted()
    await server.start()
    yield server
    await server.stop()


@pytest.fixture(scope="module")
def anyio_backend():
    """The loop that a server runs on. The commands' tests cover asyncio's own."""
    return "asyncio", {"use_uvloop": True}
