"""Every table. Importing this package fills `metadata`."""

from gateway.store.tables import (
    audit,
    authority,
    calls,
    channels,
    connectors,
    identity,
    oauth,
    sessions,
)
from gateway.store.tables.base import metadata

__all__ = [
    "audit",
    "authority",
    "calls",
    "channels",
    "connectors",
    "identity",
    "metadata",
    "oauth",
    "sessions",
]
