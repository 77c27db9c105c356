"""Which addresses a call is found by, and finding the calls that an earlier release stored."""

import asyncio

import pytest
from sqlalchemy import delete, func, select, update

from gateway.errors import Code
from gateway.hap.windows import DAY
from gateway.store.calls import records, search, subjects
from gateway.store.calls.call import AnsweredMessage, Call, Outcome, Request, State
from gateway.store.calls.history import CallFilter
from gateway.store.calls.retention import Retention
from gateway.store.tables.calls import call_subjects, calls
from tests.audit.books import Books

ANA = "ana@example.com"


@pytest.fixture
def books(tmp_path, database_url):
    books = Books(tmp_path, database_url)
    yield books
    books.database.close()


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("Write to Ana@Example.COM.", [ANA]),
        ("'ana@example.com', (o'hara@example.com)", [ANA, "o'hara@example.com"]),
        ("https://shop.test/?u=ana@example.com&x=1", [ANA]),
        ("...ana.ruiz+shop@müller.example", ["ana.ruiz+shop@xn--mller-kva.example"]),
        (" " * 65_530 + ANA, [ANA]),
        ("3 @ 4.50, ana@localhost, " + "@" * 100_000, []),
    ],
    ids=["sentence", "quotes", "link", "umlaut", "across two pieces", "none"],
)
def test_an_address_is_found_within_a_text(text, found):
    assert list(subjects.addresses_within({"deep": [{"er": text}]})) == found


def add(tx, id, arguments, **more):
    request = Request(arguments, more.pop("original", None), facts=more.pop("facts", None))
    done = {"state": State.EXECUTED, "settled_at": tx.now, "connector": "email", "kind": "change"}
    records.add(tx, Call(id, tx.now, "agent", "tool", request=request, **done | more))


def found(books, before="", limit=10_000):
    with books.database.view() as tx:
        return [call.id for call in search.calls_about(tx, ANA, CallFilter(), before, limit)]


def test_calls_of_an_earlier_release_are_noted_step_by_step_and_expire_with_their_text(books):
    crowd = " ".join(f"n{n}@example.com" for n in range(subjects.MOST_MENTIONS + 1))
    with books.database.write() as tx:
        message = subjects.message_digest(tx.vault, "email", "live", "m1")
        for n in range(search.CHUNK + 1):
            add(tx, f"a{n:04}", {"to": ["Ana <ANA@example.com>"]})
        add(tx, "b edited", {"to": ["bo@example.com"]}, original={"to": [ANA]})
        add(tx, "c large", {"cc": [{"email": ANA}], "body": "x" * 100_000})
        add(tx, "d closed", {"id": "m1"}, facts=AnsweredMessage(ANA), answers=message)
        add(tx, "e read", {"id": "m1"}, kind="read", pin="live:0")
        said = Outcome(f'"{ANA}, x" in to is not one address: as ana@other.example')
        add(tx, "f refused", None, code=Code.INVALID_ADDRESS, outcome=said)
        add(tx, "mention", {"body": f"Ask {ANA}."})
        add(tx, "crowd with her", {"body": f"{crowd} {ANA}"})
        add(tx, "crowd without her", {"body": crowd})
        add(tx, "other", {"to": [f"d{ANA}"]})
        tx.execute(delete(call_subjects))
        tx.execute(update(calls).values(is_searchable=None))

    assert not search.make_searchable(books.database, seconds=0)
    with books.database.view() as tx:
        assert search.count_unsearchable(tx) == 10
    assert search.make_searchable(books.database)
    hers = found(books)
    assert hers[:6] == ["f refused", "e read", "d closed", "c large", "b edited", "a0500"]
    assert len(hers) == search.CHUNK + 6
    assert found(books, "d closed", 2) == ["c large", "b edited"]
    with books.database.view() as tx:
        assert search.ids_naming(tx, ANA, (), ()) - set(hers) == {"mention", "crowd with her"}

    books.now += 2 * DAY
    asyncio.run(Retention(books.database, 1).run())
    with books.database.view() as tx:
        assert tx.execute(select(func.count()).select_from(call_subjects)).scalar() == 0
