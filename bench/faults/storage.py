"""The run's database, its disk and its clock, and the faults of each."""

import random
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import psycopg

from bench.faults.postgres import Postgres
from tests.detours import relay
from tests.machine import Disk, MachineClock, PostgresClock, own_disk

_OF_POSTGRES = {"crash Postgres", "restart Postgres", "fail Postgres over", "silence Postgres"}
STORAGE_FAULTS = {"fill the disk", "step the clock", *_OF_POSTGRES}
_STEPS = (600, 3 * 3600, 2 * 86_400, 40 * 86_400)


class Storage:
    """SQLite: the gateways and the simulator keep their files in one data directory."""

    url = ""

    def __init__(self, folder: Path, disk: Disk | None) -> None:
        self._folder, self._disk = folder, disk
        self.faults = {"step the clock"} | ({"fill the disk"} if disk else set())
        self._clock: MachineClock | PostgresClock = MachineClock(folder / "clock")
        self.environment = self._clock.environment

    def inflict(self, fault: str, chance: random.Random) -> None:
        """Returns once it is over."""
        if fault == "step the clock":
            self._clock.set_ahead(chance.choice(_STEPS) * chance.choice((1, -1)))
            time.sleep(chance.uniform(0.5, 3))
            self._clock.set_ahead(0)
        elif self._disk:
            self._disk.fill()
            time.sleep(chance.uniform(0.5, 3))
            self._disk.make_room()

    def simulator_has(self, body: str) -> bool | None:
        """None if its database cannot be asked."""
        file = self._folder / "data/email.db"
        with suppress(sqlite3.OperationalError), closing(sqlite3.connect(file)) as mailbox:
            return bool(mailbox.execute("SELECT 1 FROM messages WHERE body = ?", [body]).fetchone())
        return None


class PostgresStorage(Storage):
    """Everyone reaches it under one address, which a failover moves only after a while."""

    def __init__(self, folder: Path, disk: Disk | None, ending: ExitStack) -> None:
        super().__init__(folder, disk)
        self._postgres = postgres = Postgres(folder)
        ending.callback(postgres.close)
        postgres.create()
        self._clock, self.environment = PostgresClock(postgres.url), {}
        self._relay = ending.enter_context(relay(postgres.primary.url))
        self.url = self._relay.to(postgres.primary.url)
        self.faults |= _OF_POSTGRES

    def inflict(self, fault: str, chance: random.Random) -> None:
        match fault:
            case "crash Postgres" | "restart Postgres":
                self._postgres.restart("immediate" if "crash" in fault else "fast")
            case "fail Postgres over":
                self._postgres.fail_over()
                time.sleep(chance.uniform(0.5, 2))  # everyone connects to the old one, read-only
                self._relay.lead_to(self._postgres.primary.url)
            case "silence Postgres":
                self._relay.fall_silent()
            case _:
                super().inflict(fault, chance)
                self._postgres.until_in_step()

    def simulator_has(self, body: str) -> bool | None:
        with (
            suppress(psycopg.OperationalError),
            psycopg.connect(self._postgres.primary.url) as mailbox,
        ):
            return mailbox.execute("SELECT FROM messages WHERE body = %s", [body]).rowcount > 0
        return None


@contextmanager
def running_storage(database: str, stack_folder: Path) -> Iterator[Storage]:
    with ExitStack() as ending:
        if database == "SQLite":
            yield Storage(stack_folder, ending.enter_context(own_disk(stack_folder / "data")))
        else:
            folder = Path(ending.enter_context(tempfile.TemporaryDirectory(prefix="postgres-")))
            yield PostgresStorage(folder, ending.enter_context(own_disk(folder)), ending)
