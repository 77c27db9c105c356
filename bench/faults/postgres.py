"""A Postgres of the run's own, with a standby, since it is crashed and failed over."""

import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import psycopg

from tests.conftest import free_port
from tests.processes import eventually

_SETTINGS = """
max_connections = 300
synchronous_standby_names = '*'
wal_retrieve_retry_interval = 100ms
wal_keep_size = 256MB
"""


def programs() -> Path | None:
    """The folder of pg_ctl. Debian keeps it off the PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
    found = shutil.which("pg_ctl") or next(reversed(debian), None)
    return Path(found).resolve().parent if found else None


class Server:
    def __init__(self, folder: Path) -> None:
        if (found := programs()) is None:
            raise SystemExit("The fault run needs Postgres's pg_ctl and initdb. Install Postgres.")
        self._programs, self._folder, self._user = found, folder, {}
        if os.geteuid() == 0:  # Postgres refuses to run as root
            shutil.chown(folder.parent, "postgres")
            self._user = {"user": "postgres", "group": "postgres", "extra_groups": []}
        self.port = free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"

    @property
    def is_running(self) -> bool:
        return (self._folder / "postmaster.pid").exists()

    def create(self) -> None:
        self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "-N")
        with (self._folder / "postgresql.conf").open("a") as file:
            file.write(_SETTINGS)
        self.start()

    def follow(self, primary: "Server") -> None:
        """Become its standby, from a new copy of it."""
        shutil.rmtree(self._folder, ignore_errors=True)
        self._run("pg_basebackup", "-d", primary.url, "-R", "-N", "-c", "fast", "--no-manifest")
        self.start()

    def start(self) -> None:
        options = f"-p {self.port} -k '' -h 127.0.0.1"
        self._run("pg_ctl", "-w", "-l", f"{self._folder}.log", "-o", options, "start")

    def promote(self) -> None:
        self._run("pg_ctl", "-w", "promote")

    def stop(self, mode: str) -> None:
        """`immediate` is a crash: the next start recovers from the write-ahead log."""
        if self.is_running:
            self._run("pg_ctl", "-w", "-m", mode, "stop")

    def _run(self, program: str, *arguments: str) -> None:
        argv = [self._programs / program, "-D", self._folder, *arguments]
        ran = subprocess.run(argv, cwd="/", capture_output=True, text=True, **self._user)
        if ran.returncode:
            raise RuntimeError(f"{program} failed: {ran.stderr}")


class Postgres:
    """No commit is acknowledged before the standby has it, so a failover loses none."""

    def __init__(self, folder: Path) -> None:
        """The user `postgres` must be able to reach the folder."""
        self.primary, self.standby = Server(folder / "one"), Server(folder / "two")

    @property
    def url(self) -> str:
        """As libpq takes several hosts."""
        hosts = ",".join(f"127.0.0.1:{each.port}" for each in (self.standby, self.primary))
        return f"postgresql://postgres@{hosts}/postgres"

    def create(self) -> None:
        self.primary.create()
        self.standby.follow(self.primary)

    def restart(self, mode: str) -> None:
        self.primary.stop(mode)
        self.primary.start()
        self.until_in_step()

    def fail_over(self) -> None:
        """The primary crashes, and comes back at its old address as the new one's standby."""
        self.primary.stop("immediate")
        self.standby.promote()
        self.primary, self.standby = self.standby, self.primary
        self.standby.follow(self.primary)
        self.until_in_step()

    def close(self) -> None:
        for server in (self.standby, self.primary):
            server.stop("immediate")

    def until_in_step(self) -> None:
        """It also starts a server that has stopped by itself, as one does on a full disk."""

        def has_caught_up() -> bool:
            for server in (self.primary, self.standby):
                if not server.is_running:
                    server.start()
            with suppress(psycopg.OperationalError), psycopg.connect(self.primary.url) as primary:
                in_step = "SELECT FROM pg_stat_replication WHERE sync_state = 'sync'"
                return primary.execute(f"{in_step} AND state = 'streaming'").rowcount > 0
            return False

        eventually(has_caught_up, 60)
