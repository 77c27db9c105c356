"""A Postgres of the run's own, since it is crashed again and again."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.conftest import free_port


def programs() -> Path | None:
    """The folder of pg_ctl. Debian keeps it off the PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
    found = shutil.which("pg_ctl") or next(reversed(debian), None)
    return Path(found).parent if found else None


class Postgres:
    def __init__(self) -> None:
        if (folder := programs()) is None:
            raise SystemExit("The fault run needs Postgres's pg_ctl and initdb. Install Postgres.")
        self._programs = folder
        self._folder = Path(tempfile.mkdtemp(prefix="faults-postgres-"))
        self._user = {}
        if os.geteuid() == 0:  # Postgres refuses to run as root
            shutil.chown(self._folder, "postgres")
            self._user = {"user": "postgres", "group": "postgres", "extra_groups": []}
        self._port = free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self._port}/postgres"

    def create(self) -> None:
        self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "-N")
        self.start()

    def start(self) -> None:
        options = f"-p {self._port} -k {self._folder} -h 127.0.0.1"
        self._run("pg_ctl", "-w", "-l", str(self._folder / "log"), "-o", options, "start")

    def stop(self, mode: str) -> None:
        """`immediate` is a crash: the next start recovers from the write-ahead log."""
        self._run("pg_ctl", "-w", "-m", mode, "stop")

    def close(self) -> None:
        if (self._folder / "postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self._folder)

    def _run(self, program: str, *arguments: str) -> None:
        argv = [self._programs / program, "-D", self._folder, *arguments]
        ran = subprocess.run(argv, cwd="/", capture_output=True, text=True, **self._user)
        if ran.returncode:
            raise RuntimeError(f"{program} failed: {ran.stderr}")
