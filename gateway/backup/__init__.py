"""Saving the database in a file, and going back to one."""
