"""The seals over the event log."""
