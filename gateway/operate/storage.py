"""Opening the database so that it is ready to sign."""

from gateway.authority import keys
from gateway.settings import Settings
from gateway.store.database import Clock, Database, open_database


def open_storage(settings: Settings, clock: Clock | None = None) -> Database:
    database = open_database(settings, clock)
    with database.read() as connection:
        ready = bool(keys.issuers(connection)) and settings.issuers_file.exists()
    if not ready:
        with database.write() as tx:
            keys.ensure_key(tx, settings.issuers_file)
    return database
