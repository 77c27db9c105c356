"""Where the names of earlier releases are now. Every path here leaves out `gateway.`."""

# From a released module to the modules that have its names now, spelled as they were.
MOVED: dict[str, list[str]] = {
    "hap.errors": ["errors"],
    "operate.restoring": ["store.database"],
    "store.tables.audit": ["store.tables.base"],
    "store.tables.channels": ["store.tables.calls", "store.tables.base"],
    "store.tables.oauth": ["store.tables.identity"],
    "store.tables.sessions": ["store.tables.identity"],
}

# By released module: its names that are spelled differently now, or are served by a wrapper.
RENAMED: dict[str, dict[str, str]] = {}

# By the module that has the class now: the released members that the class has lost.
MEMBERS: dict[str, dict[str, str]] = {
    "store.database": {
        "Database.look": "store.database:Database.read_async",
        "Database.run": "store.database:Database.write_async",
    },
    "store.vault": {
        "Vault.seal": "store.vault:Vault.encrypt",
        "Vault.open": "store.vault:Vault.decrypt",
    },
}
