"""The database: its tables, its locks, and encryption at rest."""
