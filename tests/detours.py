"""What may stand between a gateway and Postgres: a pooler, or a long way."""

import os
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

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
class LongWay(Detour):
    counter: Path

    @property
    def round_trips(self):
        return int.from_bytes(self.counter.read_bytes())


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
def far_away(postgres, milliseconds):
    """Each round trip is counted, and takes that much longer."""
    port, url = free_port(), make_url(postgres)
    with TemporaryDirectory() as folder:
        counter = Path(folder, "round-trips")
        arguments = port, url.host, url.port or 5432, milliseconds, counter
        with listening(port, sys.executable, Path(__file__).with_name("distance.py"), *arguments):
            yield LongWay(port, counter)
