"""What may stand between a gateway and Postgres: a pooler, a long way, or a failing proxy."""

import mmap
import os
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

from sqlalchemy import make_url

from tests.conftest import free_port, program
from tests.processes import listening

PGBOUNCER = """[databases]
* = host={url.host} port={postgres} user={url.username} {password}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = {size}
server_round_robin = 1
"""


@dataclass
class Detour:
    port: int

    def to(self, database_url):
        """The URL that leads to the same database, this way."""
        url = make_url(database_url).set(host="127.0.0.1", port=self.port)
        return url.render_as_string(hide_password=False)


@dataclass
class Relay(Detour):
    numbers: memoryview
    """They are shared with `relay.py`."""

    @property
    def round_trips(self):
        return self.numbers[0]

    def lead_to(self, postgres):
        """As when a name in the DNS changes: connections that are open stay where they are."""
        self.numbers[1] = make_url(postgres).port or 5432

    def fall_silent(self):
        """The open connections stay open, and nothing passes them again. New ones work."""
        self.numbers[2] += 1

    def lose_the_answer_to_a_calls_commit(self):
        """For a call on a new connection: only there does the statement's text pass."""
        self.numbers[3] += 1


@contextmanager
def pgbouncer(postgres, size=20):
    """In transaction mode. Each transaction gets the connection that has been idle longest."""
    port, url = free_port(), make_url(postgres)
    password = f"password={url.password}" if url.password else ""
    where = {"url": url, "postgres": url.port or 5432, "password": password, "port": port}
    not_as_root = ["--user", "nobody"] if os.geteuid() == 0 else []
    with TemporaryDirectory() as folder:
        (file := Path(folder, "pgbouncer.ini")).write_text(PGBOUNCER.format(**where, size=size))
        with listening(port, program("pgbouncer"), "--quiet", *not_as_root, file):
            yield Detour(port)


@contextmanager
def relay(postgres, milliseconds=0):
    """Each round trip is counted, and takes that much longer."""
    port, script = free_port(), Path(__file__).with_name("relay.py")
    with NamedTemporaryFile() as file:
        file.truncate(4 * 8)
        way = Relay(port, memoryview(mmap.mmap(file.fileno(), 0)).cast("q"))
        way.lead_to(postgres)
        arguments = port, make_url(postgres).host, milliseconds, file.name
        with listening(port, sys.executable, script, *arguments):
            yield way
