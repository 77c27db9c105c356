"""Opening the database so that it is ready to sign."""

from gateway.authority import keys
from gateway.settings import Settings
from gateway.store.database import Clock, Database, open_database


def open_storage(settings: Settings, clock: Clock | None = None) -> Database:
    database = open_database(settings, clock)
    with database.read() as connection:
        ready = keys.is_published(connection, settings.issuers_file)
    if not ready:
        with database.write() as tx:
            keys.ensure_key(tx, settings.issuers_file)
    return database
