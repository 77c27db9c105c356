"""The few statements that every call needs, compiled once so that a driver can run them directly.

They are written with SQLAlchemy, like all others, in the module that owns their table.
"""

from collections.abc import Collection, Hashable, Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    BindParameter,
    ColumnElement,
    CompoundSelect,
    Dialect,
    LargeBinary,
    Select,
    bindparam,
    literal,
)
from sqlalchemy.sql import visitors
from sqlalchemy.sql.compiler import SQLCompiler

Rows = Sequence[Sequence[Any]]

SECOND = bindparam("second", type_=BigInteger)
"""The transaction's time in whole seconds. A look-up can use it before the asker has learned it."""


class Lookup:
    """A query that a batch can put before its work begins. Calling it gives a `Question`."""

    def __init__(
        self, query: Select[*tuple[Any, ...]] | CompoundSelect[Any], *parameters: str
    ) -> None:
        self.query, self.parameters = query, parameters
        self.timed = any(part is SECOND for part in visitors.iterate(query))

    def __call__(self, *values: Hashable) -> "Question":
        return Question(self, values)


class Question(NamedTuple):
    lookup: Lookup
    values: tuple[Hashable, ...]


Need = Question | str
"""What a piece of work will ask the database, or the name of a lock that it must hold."""


def one_of(column: ColumnElement[str], values: Sequence[str]) -> ColumnElement[bool]:
    """`in_` for a compiled statement, which cannot spell out a list when it runs."""
    return column.in_([literal(str(value)) for value in values])


def padded(values: Collection[str | None]) -> list[str | None]:
    """For an `IN` list that is asked often: filled up to a power of two with NULLs.

    Each length is another statement, and each SQLite connection keeps 128 of those compiled.
    """
    length = 1 << max(len(values) - 1, 0).bit_length()
    return [*values, *[None] * (length - len(values))]


class Compiled(NamedTuple):
    sql: str
    binary: tuple[bool, ...]
    """For each parameter, whether it takes bytes."""


@cache
def compiled(
    statement: Any, parameters: tuple[str, ...], dialect: Dialect, mark: str, second: str
) -> Compiled:
    """The parameters are numbered in their order, each after `mark`, and `second` spells SECOND.

    Constants are written into the text, so that one plan suits every use of it.
    """
    compiler: SQLCompiler = statement.compile(dialect=dialect, column_keys=list(parameters))
    binds: dict[str, BindParameter[Any]] = {n: bind for bind, n in compiler.bind_names.items()}
    spelled = {name: f"{mark}{number}" for number, name in enumerate(parameters, 1)}
    spelled[SECOND.key] = second
    for name in binds.keys() - spelled.keys():
        if binds[name].required:
            raise ValueError(f"The statement has no value for {name}.")
        spelled[name] = compiler.render_literal_value(binds[name].value, binds[name].type)
    binary = tuple(isinstance(binds[name].type, LargeBinary) for name in parameters)
    return Compiled(compiler.string % spelled, binary)
