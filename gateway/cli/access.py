"""How a command gets at the settings, the database and the rest of the app."""

import asyncio
import logging
import os
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from pydantic import ValidationError

from gateway.authority.keys import open_storage
from gateway.errors import Code, Refusal
from gateway.settings import Settings
from gateway.store.database import Database, Transaction, open_database
from gateway.store.engines import copy_sqlite
from gateway.store.vault import KEY_FILE

if TYPE_CHECKING:
    from gateway.app import App
    from gateway.catalog.catalog import Catalog

T = TypeVar("T")


def settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        name = name if name.isupper() else f"HAP_{name.upper()}"
        cause = problem["msg"].removeprefix("Value error, ").partition("\n")[0]
        raise Refusal(Code.INVALID_INPUT, f"{name} is wrong: {cause}.", name) from None


def catalog() -> "Catalog":
    """The profiles and manifests, with the added mailboxes."""
    from gateway.catalog.catalog import load_catalog
    from gateway.catalog.mailboxes import current_mailboxes

    current = settings()
    files = load_catalog(current.profiles_dir)
    with reading() as tx:
        return files.with_mailboxes(current_mailboxes(tx), current.mailboxes_host)


@contextmanager
def database_to_read() -> Iterator[Database]:
    """For a command that changes nothing of its own accord, though it may seal or upgrade.

    Where SQLite's folder cannot be written, that happens in a private copy.
    """
    current = settings()
    with ExitStack() as stack:
        folder = current.data_dir
        if not folder.exists() or os.access(folder, os.W_OK):
            database = open_storage(current)
        elif current.database_url:
            database = open_database(current)
        else:
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            copy_sqlite(folder, copy)
            if (folder / KEY_FILE).exists():
                (copy / KEY_FILE).symlink_to(folder / KEY_FILE)
            database = open_database(current.model_copy(update={"data_dir": copy}))
        yield stack.enter_context(closing(database))


@contextmanager
def reading() -> Iterator[Transaction]:
    with database_to_read() as database, database.view(patient=True) as tx:
        yield tx


@contextmanager
def writing() -> Iterator[Transaction]:
    """Holds the write lock: never ask a person anything inside."""
    with closing(open_storage(settings())) as database, database.write() as tx:
        yield tx


def with_app(work: Callable[["App"], Awaitable[T]]) -> T:
    """For a command that needs the tools. It connects to a connector only if `work` does."""
    from gateway.app import open_app
    from gateway.catalog.catalog import LiveCatalog

    logging.getLogger("gateway").addHandler(logging.NullHandler())
    current = settings()
    catalog = LiveCatalog(current.profiles_dir)

    async def run() -> T:
        async with open_app(current, database, catalog, serving=False) as app:
            return await work(app)

    with closing(open_storage(current)) as database:
        catalog.follow_mailboxes(database, current.mailboxes_host)
        return asyncio.run(run())
