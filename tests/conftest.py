"""What the tests need from the machine. Anything absent is a skip, and under CI=true a failure."""

import gc
import os
import shutil
import signal
import socket
import threading
import uuid
from pathlib import Path

import psycopg
import pytest
from hypothesis import HealthCheck, settings
from sqlalchemy import make_url

pytest_plugins = ["tests.stack", "tests.approvals.desk"]

ROOT = Path(__file__).parent.parent

gc.set_threshold(50_000)  # each collection walks all that the tests have imported

# A shell starts a background job with Ctrl-C ignored, which the programs under test would inherit.
if threading.current_thread() is threading.main_thread():
    signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.get_closest_marker("long"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"A skip fails under CI=true. {report.longrepr[2]}"
    return report


def program(name):
    """The path of a program on PATH or in .tools/bin; skips the test where there is none."""
    search = os.pathsep.join([str(ROOT / ".tools/bin"), os.environ["PATH"], "/usr/sbin"])
    return shutil.which(name, path=search) or pytest.skip(f"{name} is not installed")


_handed_out = set()


def free_port():
    """A port below the range that the kernel gives to outgoing connections, so it stays free."""
    while True:
        port = 10_000 + uuid.uuid4().int % 22_000
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        if port not in _handed_out:
            _handed_out.add(port)
            return port


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def shared():
    """The folder of outside test data: HAP's vectors, its published profiles and packages."""
    folder = ROOT.parent / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("the outside test data (../shared) is not here")
    return folder


@pytest.fixture(scope="session")
def node():
    """Node 22, for scripts in tests/node."""
    if not (ROOT / "tests/node/node_modules").is_dir():
        pytest.skip("the Node packages are not installed (npm install, in tests/node)")
    return program("node")


@pytest.fixture(scope="session")
def postgres_server():
    """A superuser's URL."""
    return os.environ.get("TEST_POSTGRES_URL") or pytest.skip("TEST_POSTGRES_URL is not set")


@pytest.fixture
def postgres_url(postgres_server):
    """The URL of a new, empty database."""
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(postgres_server, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
    yield make_url(postgres_server).set(database=name).render_as_string(hide_password=False)
    with psycopg.connect(postgres_server, autocommit=True) as admin:
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request):
    """DATABASE_URL for each kind of database in turn; empty means SQLite."""
    return request.getfixturevalue("postgres_url") if request.param == "postgres" else ""
