"""Who may do what. The console and the commands call these same functions."""

from types import SimpleNamespace

import pytest

from gateway.admin import accounts, permissions
from gateway.admin.mandates import revoke_mandate, terms_to_renew
from gateway.errors import Refusal
from gateway.identity.agents import Status, agent_named
from gateway.mandates.signed import mandate_by_id
from tests.approvals.desk import USERS

# olga gave the mandate and ali approves under it. cap is a member whom it does not name.
MAY = {
    "add an agent": (lambda tx, s, by: accounts.create_agent(tx, "new", by), "admin"),
    "replace a key": (lambda tx, s, by: accounts.replace_key(tx, s.agent, by), "admin"),
    "pause": (lambda tx, s, by: accounts.set_agent_status(tx, s.agent, Status.PAUSED, by), "admin"),
    "add a user": (
        lambda tx, s, by: accounts.create_user(tx, "new", None, admin=True, by=by),
        "admin",
    ),
    "sign another in": (lambda tx, s, by: accounts.issue_link(tx, s.users["ali"], "", by), "admin"),
    "sign another out": (
        lambda tx, s, by: accounts.sign_out_everywhere(tx, s.users["ali"], by),
        "admin",
    ),
    "remove a user": (lambda tx, s, by: accounts.remove_user(tx, s.users["ali"], by), "admin"),
    "remove the admin": (lambda tx, s, by: accounts.remove_user(tx, s.users["admin"], by), ""),
    "see the call": (lambda tx, s, by: permissions.call_in_sight(tx, by, s.call), "admin olga ali"),
    "see the mandate": (
        lambda tx, s, by: permissions.mandate_in_sight(tx, by, s.mandate),
        "admin olga",
    ),
    "renew it": (lambda tx, s, by: terms_to_renew(tx, s.mandate, by), "olga"),
    "revoke it": (
        lambda tx, s, by: revoke_mandate(tx, mandate_by_id(tx, s.mandate), by),
        "admin olga",
    ),
    "let a client act as the agent": (
        lambda tx, s, by: permissions.require_may_grant(tx, by, s.agent.id),
        "admin olga",
    ),
}


class Undo(Exception):
    pass


def test_each_thing_is_for_the_users_who_may_do_it(desk):
    mandate = desk.give(commitment_mode="review", approvers=["ali"])
    with desk.database.view() as tx:
        agent = agent_named(tx, "bot")
    scene = SimpleNamespace(mandate=mandate, agent=agent, call=desk.propose(), users=desk.users)

    def may(act, name):
        with pytest.raises((Undo, Refusal)) as ended, desk.database.write() as tx:
            act(tx, scene, desk.users[name])
            raise Undo
        return ended.type is Undo

    found = {what: " ".join(n for n in USERS if may(act, n)) for what, (act, _) in MAY.items()}
    assert found == {what: who for what, (_, who) in MAY.items()}


def test_the_last_admin_cannot_be_removed_from_a_terminal_either(new_stack):
    stack = new_stack()
    stack.json("user", "add", "olga")
    ran = stack.run("user", "remove", "olga")
    assert ran.returncode == 1 and "olga is the last admin" in ran.stderr
    stack.json("user", "add", "ali", "--admin")
    stack.json("user", "remove", "olga")
    assert [user["name"] for user in stack.json("user", "list")] == ["ali"]
