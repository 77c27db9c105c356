"""Looking for a text in everything that is stored."""

import os
import re
from contextlib import suppress
from pathlib import Path

import psycopg


def files_holding(folder, *texts):
    """The names of the files in which any of the texts is, in any letter case."""
    needles = [text.lower().encode() for text in texts]
    contents = {}
    for file in [Path(place, name) for place, _, names in os.walk(folder) for name in names]:
        with suppress(FileNotFoundError):  # a backup may be being made
            contents[file] = file.read_bytes().lower()
    assert contents
    return {file.name for file, data in contents.items() if any(n in data for n in needles)}


def tables_holding(url, *texts):
    """The same for Postgres's tables, whose files are out of a client's reach."""
    names = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    pattern = "|".join(map(re.escape, texts))
    with psycopg.connect(url) as connection:
        return {
            table
            for (table,) in connection.execute(names).fetchall()
            if connection.execute(
                f"SELECT 1 FROM {table} t WHERE t::text ~* %s", [pattern]
            ).fetchone()
        }


def holding(environment, *texts):
    if url := environment.get("DATABASE_URL"):
        return tables_holding(url, *texts)
    return files_holding(environment["HAP_DATA_DIR"], *texts)
