"""What may go wrong with the machine itself: its disk fills, or its clock steps."""

import errno
import mmap
import os
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg

CLOCK_VARIABLE = "TEST_CLOCK_FILE"


class Disk:
    def __init__(self, folder):
        self._folder, self._filler = folder, folder / "filler"

    def fill(self):
        """To its last byte. It is made small first, which is quicker."""
        self._resize(shutil.disk_usage(self._folder).used + 2**25)
        with self._filler.open("ab", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(2**20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def make_room(self):
        self._resize("50%")
        self._filler.unlink()

    def _resize(self, size):
        subprocess.run(["mount", "-o", f"remount,size={size}", self._folder], check=True)


def own_disk(folder):
    """A file system in memory, at that folder. Gives None where this user may not mount one."""
    return _mounted(folder, "-t", "tmpfs", "-o", "mode=755", "tmpfs")


def read_only_view(folder, of):
    """The same, for a view of another folder in which not even root can write."""
    return _mounted(folder, "--bind", "-o", "ro", of)


@contextmanager
def _mounted(folder, *how):
    folder.mkdir(parents=True, exist_ok=True)
    mounting = ["mount", *how, folder]
    if not shutil.which("mount") or subprocess.run(mounting, capture_output=True).returncode:
        yield None
        return
    try:
        yield Disk(folder)
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


class MachineClock:
    """The time of day, in each forked program that has `environment`. It is SQLite's clock."""

    def __init__(self, file):
        file.write_bytes(bytes(8))
        self._lead, self.environment = _shared_number(file), {CLOCK_VARIABLE: str(file)}

    def set_ahead(self, seconds):
        self._lead[0] = seconds


def follow_machine_clock():
    """In a forked program, before it starts."""
    if file := os.environ.get(CLOCK_VARIABLE):
        lead, right_time = _shared_number(Path(file)), time.time
        time.time = lambda: right_time() + lead[0]


def _shared_number(file):
    with file.open("r+b") as opened:
        return memoryview(mmap.mmap(opened.fileno(), 8)).cast("d")


class PostgresClock:
    """A function of the same name hides Postgres's own clock from connections that open later."""

    def __init__(self, url):
        self._url = url
        with psycopg.connect(url, target_session_attrs="read-write") as connection:
            connection.execute(
                "CREATE SCHEMA clock; CREATE SEQUENCE clock.lead MINVALUE -9999999999;"
                "SELECT setval('clock.lead', 0);"
                "CREATE FUNCTION clock.clock_timestamp() RETURNS timestamptz LANGUAGE sql AS $$"
                " SELECT pg_catalog.clock_timestamp()"
                " + pg_sequence_last_value('clock.lead') * interval '1 second' $$;"
                f"ALTER DATABASE {connection.info.dbname} SET search_path = public,clock,pg_catalog"
            )

    def set_ahead(self, seconds):
        with psycopg.connect(self._url, target_session_attrs="read-write") as connection:
            connection.execute("SELECT setval('clock.lead', %s)", [round(seconds)])
