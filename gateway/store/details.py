"""What agents have read, as keyed digests: which detail, and who holds it. No detail is stored.

Each agent has digests of its own. A row counts until it is deleted, so a clock that jumps ahead
lets nothing through.
"""

import json
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Executable,
    Subquery,
    Table,
    Text,
    bindparam,
    cast,
    column,
    delete,
    func,
    literal,
    or_,
    select,
    tuple_,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import GenericFunction

from gateway.store.database import Database, Reader, Transaction
from gateway.store.statements import Lookup, Question
from gateway.store.tables.details import correspondents, details
from gateway.store.vault import Vault

NO_ONE = ""
"""The address of the owner of what names none."""
CHUNK = 1000
"""Rows for each turn at the write lock, and details for each look-up."""
_SEEN = 3
_ROLES = range(-2, _SEEN + 1)
"""Every `Role` of policy/details. Spelling them out lets the database use the whole key."""
_STEPS = 720
"""A row's end is rounded up to this part of its life, so that reading it again seldom writes."""


def detail_digests(vault: Vault, agent_id: str, keys: Iterable[str]) -> dict[int, str]:
    digest = vault.numbering("detail", agent_id)
    return {digest(key): key for key in keys}


def person_digest(vault: Vault, address: str) -> int:
    return vault.numbering("person")(address)


class Reading(NamedTuple):
    """The rows for what one read has served. Making them takes no lock."""

    owners: list[Mapping[str, Any]]
    holdings: list[Mapping[str, Any]]


class Holding(NamedTuple):
    key: str
    role: int
    holder: str
    owner: str
    """The address of the one in whose mail or record it is."""


def reading(
    vault: Vault, agent_id: str, connector: str, read: Iterable[Holding], now: float, life: float
) -> Reading:
    step = max(life // _STEPS, 1)
    until = {"expires_at": int(math.ceil((now + life) / step) * step)}
    sources: dict[str, int] = {}
    rows: dict[tuple[int, int, int], int] = {}
    detail = vault.numbering("detail", agent_id)
    person = cache(partial(person_digest, vault))
    for key, role, holder, owner in read:
        if owner not in sources:
            sources[owner] = vault.numbering("source", agent_id, connector)(owner)
        rows[detail(key), role, person(holder)] = sources[owner]
    return Reading(
        [
            {"id": id, "agent_id": agent_id, "connector": connector, "person": person(address)}
            | {"sealed": vault.encrypt(address, f"correspondent {id}"), **until}
            for address, id in sources.items()
        ],
        [
            {"digest": digest, "role": role, "person": holder, "source": source, **until}
            for (digest, role, holder), source in sorted(rows.items())
        ],
    )


def lock_of_agent(agent_id: str) -> str:
    """Two writers of one agent's rows could otherwise each wait for a row of the other's."""
    return f"details {agent_id}"


def in_parts(read: Reading) -> Iterator[Reading]:
    for start in range(0, len(read.holdings), CHUNK):
        yield Reading([] if start else read.owners, read.holdings[start : start + CHUNK])


def store(tx: Transaction, read: Reading) -> None:
    for table, rows in ((correspondents, read.owners), (details, read.holdings)):
        if rows:
            tx.execute(_upsert(table, tx.connection.dialect.name), rows)


@cache
def _upsert(table: Table, dialect: str) -> Executable:
    insert = (sqlite if dialect == "sqlite" else postgresql).insert(table)
    newer = {name: insert.excluded[name] for name in ("expires_at", "source") if name in table.c}
    is_later = table.c.expires_at < insert.excluded.expires_at
    upsert: Executable = insert.on_conflict_do_update(
        index_elements=list(table.primary_key), set_=newer, where=is_later
    )
    return upsert


class _Elements(GenericFunction[Any]):
    """The items of a JSON list, as rows. One parameter then serves for any number of values."""

    name, package, inherit_cache = "json_each", "details", True


@compiles(_Elements, "postgresql")
def _elements_on_postgres(element: _Elements, compiler: SQLCompiler, **options: Any) -> str:
    return f"json_array_elements_text(CAST({compiler.process(element.clauses, **options)} AS json))"


class _Joined(GenericFunction[str]):
    """Texts, with commas between. SQLAlchemy's own cannot be compiled ahead of its use."""

    name, package, inherit_cache = "group_concat", "details", True


@compiles(_Joined, "postgresql")
def _joined_on_postgres(element: _Joined, compiler: SQLCompiler, **options: Any) -> str:
    return f"string_agg({compiler.process(element.clauses, **options)}, ',')"


def _numbers(parameter: str) -> Subquery:
    listed = _Elements(bindparam(parameter, type_=Text)).table_valued(column("value"))
    return select(cast(listed.c.value, BigInteger).label("value")).subquery(parameter)


@cache
def _lookup(most: int) -> Lookup:
    """Its cost does not grow with the number of holders, which for a hotline is everyone."""
    digests, people, c = _numbers("digests"), _numbers("people"), details.c
    same = c.digest == digests.c.value

    def is_there(*conditions: ColumnElement[bool]) -> ColumnElement[bool]:
        """Unlike EXISTS, Postgres cannot turn this into a join that reads every holder."""
        one = select(c.role).where(*conditions).limit(1).correlate_except(details)
        return one.scalar_subquery().is_not(None)

    in_order = select(c.role, c.person, c.source).where(same).order_by(c.role, c.person)
    role, person, source = in_order.limit(most).correlate(digests).subquery("first").c
    holder = cast(role, Text) + " " + cast(person, Text) + " " + cast(source, Text)
    # Given a list of roles here, Postgres would read past every holder to find the person.
    theirs = same, c.person == people.c.value
    holds_it = or_(*(is_there(c.role == literal(each), *theirs) for each in reversed(_ROLES)))
    query = select(
        digests.c.value,
        select(_Joined(holder)).scalar_subquery(),
        select(_Joined(cast(people.c.value, Text))).where(holds_it).scalar_subquery(),
    )
    return Lookup(query.where(is_there(same)), "digests", "people")


class Holder(NamedTuple):
    role: int
    person: int
    source: int


class Held(NamedTuple):
    first: Sequence[Holder]
    """Sorted by role."""
    by: Collection[int]
    """Those of the people who were asked about that hold it."""


def questions(digests: Iterable[int], people: Iterable[int], most: int) -> list[Question]:
    """For at most `most` holders of each detail, and for whether these people hold it."""
    listed, asked = sorted(digests), json.dumps(sorted(people))
    chunks = (listed[start : start + CHUNK] for start in range(0, len(listed), CHUNK))
    return [_lookup(most)(json.dumps(chunk), asked) for chunk in chunks]


def answers(tx: Transaction, asked: Iterable[Question], people: int) -> dict[int, Held]:
    """By a detail's digest. One that no one holds is left out.

    If all the `people` who were asked about hold one, who else does is of no account.
    """
    held = {}
    for question in asked:
        for digest, first, theirs in tx.look_up(question):
            by = set(map(int, theirs.split(","))) if theirs else set()
            listed = () if by and len(by) == people else first.split(",")
            held[digest] = Held(sorted(Holder(*map(int, each.split())) for each in listed), by)
    return held


class Source(NamedTuple):
    address: str
    connector: str


def source_by_id(tx: Transaction, id: int) -> Source | None:
    """None once it has expired, or was erased."""
    row = tx.execute(select(correspondents).where(correspondents.c.id == id)).first()
    return row and Source(tx.vault.decrypt(row.sealed, f"correspondent {id}"), row.connector)


class Places(NamedTuple):
    """What was read at one of these connectors, or by one of these agents."""

    connectors: Collection[str]
    agents: Collection[str]


def _within(places: Places | None) -> list[ColumnElement[bool]]:
    c = correspondents.c
    return [c.connector.in_(places.connectors) | c.agent_id.in_(places.agents)] if places else []


def sources_of(tx: Transaction, address: str, places: Places | None) -> list[int]:
    """The ids of each agent and connector at which the person's details were read."""
    theirs = correspondents.c.person == person_digest(tx.vault, address)
    return list(tx.execute(select(correspondents.c.id).where(theirs, *_within(places))).scalars())


def all_sources(reader: Reader) -> set[int]:
    return set(reader.execute(select(correspondents.c.id)).scalars())


def forget_sources(tx: Transaction, ids: Collection[int]) -> None:
    """With the copies of those details in what is no one's, such as a note to a colleague."""
    c, theirs = details.c, details.alias().c
    copied = c.digest.in_(select(theirs.digest).where(theirs.source.in_(ids)))
    no_ones = c.role.in_(_ROLES), c.person == person_digest(tx.vault, NO_ONE)
    tx.execute(delete(details).where(copied, *no_ones))
    tx.execute(delete(details).where(c.source.in_(ids)))
    tx.execute(delete(correspondents).where(correspondents.c.id.in_(ids)))


def forget_mentions(
    tx: Transaction,
    address: str,
    keys: Collection[str],
    agent_ids: Collection[str],
    places: Places | None,
) -> None:
    """What others' mail holds of a person: her address, by its `keys`, and that she was on it."""
    c = details.c
    digests = [each for id in agent_ids for each in detail_digests(tx.vault, id, keys)]
    is_seen = c.role == literal(_SEEN, literal_execute=True)  # spelled out, for the partial index
    was_on_it = is_seen & (c.person == person_digest(tx.vault, address))
    its_source = select(correspondents.c.id).where(correspondents.c.id == c.source)
    within = [its_source.where(each).exists() for each in _within(places)]
    for which in (c.digest.in_(digests), was_on_it):
        tx.execute(delete(details).where(which, *within))


def prune_some(tx: Transaction, before: float) -> bool:
    """Gives whether more may be left."""
    for table in (details, correspondents):
        key = list(table.primary_key)
        old = select(*key).where(table.c.expires_at <= int(before)).limit(CHUNK)
        if tx.execute(delete(table).where(tuple_(*key).in_(old))).rowcount:
            return True
    return False


async def prune(database: Database) -> None:
    """In small steps, and with no lock while nothing has expired."""

    def any_expired(tx: Transaction) -> bool:
        ends = (select(func.min(table.c.expires_at)) for table in (details, correspondents))
        return any((tx.execute(end).scalar() or math.inf) <= tx.ago(0) for end in ends)

    while await database.read_async(any_expired):
        await database.write_async(lambda tx: prune_some(tx, tx.ago(0)))
