"""Every table. Importing this package fills `metadata`."""

from gateway.store.tables import authority, calls, connectors, details, identity, wake_ups
from gateway.store.tables.base import metadata

__all__ = ["authority", "calls", "connectors", "details", "identity", "metadata", "wake_ups"]
