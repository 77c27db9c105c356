import uuid
from contextlib import ExitStack, closing

import psycopg
import pytest
from sqlalchemy import make_url

from tests.email_connector.harness import ISSUER, InProcess
from tests.email_connector.live.servers import Dovecot, Office


@pytest.fixture
def closed_later():
    with ExitStack() as stack:
        yield lambda thing: stack.enter_context(closing(thing))


@pytest.fixture
def environment(tmp_path):
    return {"HAP_DATA_DIR": str(tmp_path / "data"), "HAP_TRUSTED_ISSUERS": ISSUER.did}


@pytest.fixture
def start(environment, closed_later):
    """Starts a connector, with more settings. A second start finds the first one's data."""
    return lambda kind=InProcess, **settings: closed_later(kind(environment | settings))


@pytest.fixture
def simulator(start):
    return start()


@pytest.fixture
def postgres_schema(postgres_server):
    """The URL of a new schema, which is quicker to make and drop than a database."""
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(postgres_server, autocommit=True) as admin:
        admin.execute(f"CREATE SCHEMA {name}")
        url = make_url(postgres_server).update_query_dict({"options": f"-csearch_path={name}"})
        yield url.render_as_string(hide_password=False)
        admin.execute(f"DROP SCHEMA {name} CASCADE")


@pytest.fixture(params=["sqlite", "postgres"])
def stored(request, start):
    """The simulator, on each kind of database."""
    is_postgres = request.param == "postgres"
    return start(DATABASE_URL=request.getfixturevalue("postgres_schema") if is_postgres else "")


@pytest.fixture(scope="session")
def dovecot():
    with closing(Dovecot()) as server:
        yield server


@pytest.fixture
def office(dovecot, closed_later):
    return closed_later(Office(dovecot))


@pytest.fixture
def live(office, start):
    return start(**office.settings)
