"""Reaching connectors: HTTP, stdio, and their credentials."""
