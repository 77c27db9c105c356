"""Every table. Importing this package fills `metadata`."""

from gateway.store.tables import authority, calls, connectors, identity
from gateway.store.tables.base import metadata

__all__ = ["authority", "calls", "connectors", "identity", "metadata"]
