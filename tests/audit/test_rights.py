"""A log that is sealed and signed, but shows what a team or a mandate did not allow."""

import pytest

from gateway.audit.verifying import Broken
from gateway.authority.tickets import issue
from gateway.identity import teams
from gateway.identity.teams import Role
from gateway.identity.users import add_user
from gateway.store.database import new_id
from tests.audit.books import Books, verified


@pytest.fixture
def books(tmp_path):
    books = Books(tmp_path)
    with books.database.write() as tx:
        books.team = teams.add_team(tx, "support")
        teams.set_role(tx, books.team, books.user, Role.LEAD, None)
    books.give(team="support").send()
    assert verified(books.export()).recount.tickets == 1
    yield books
    books.database.close()


def ticket(books, tx, **logged):
    issue(tx, books.request(tx), new_id(), **logged)


def after_its_owner_left(books, tx):
    teams.set_role(tx, books.team, books.user, Role.LEFT, None)
    ticket(books, tx)


def after_its_connector_went_to_another_team(books, tx):
    teams.assign(tx, teams.add_team(tx, "billing"), "connector", "email", None)
    ticket(books, tx)


def at_another_connector(books, tx):
    ticket(books, tx, connector="billing")


def for_another_agent(books, tx):
    ticket(books, tx, agent_id=new_id())


def counted_for_no_team(books, tx):
    tx.connection.exec_driver_sql("UPDATE mandates SET team_id = NULL")
    tx.rights_changed()
    ticket(books, tx)


def tied_to_more(books, tx):
    tx.record("mandate_tied", mandate_id=books.mandate_id, connectors={"billing": ""})


def approved_by_a_leaver(books, tx):
    teams.set_role(tx, books.team, user := add_user(tx, "ali"), Role.LEFT, None)
    tx.record("proposal", call_id="c", mandate_id=books.mandate_id, state="pending")
    tx.record("decision", call_id="c", verdict="approve", user_id=user.id)


@pytest.mark.parametrize(
    ("misdeed", "cause"),
    [
        (after_its_owner_left, "no lead of the team support"),
        (after_its_connector_went_to_another_team, "no lead of the team billing"),
        (at_another_connector, "does not cover"),
        (for_another_agent, "does not hold"),
        (counted_for_no_team, "groupId"),
        (tied_to_more, "had its connectors already"),
        (approved_by_a_leaver, "had left the team"),
    ],
)
def test_it_is_named(books, misdeed, cause):
    with books.database.write() as tx:
        misdeed(books, tx)

    with pytest.raises(Broken, match=cause):
        verified(books.export())
