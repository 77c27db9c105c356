"""The database: its tables, its one write lock, and encryption at rest."""
