"""Calls as they are stored. No module outside this package queries their tables."""
