"""A mandate that asks for the yes of every cap approver."""

import pytest

from gateway.admin.accounts import remove_user
from gateway.admin.calls import queue_of
from gateway.audit.verifying import Broken
from gateway.errors import Invalid
from gateway.store.calls import records
from gateway.store.calls.call import State
from tests.approvals.desk import HOUR, refusal

ALL = {
    "commitment_mode": "review_above_cap",
    "above_cap_caps": {"recipient_max": 1},
    "above_cap_approvers": ["cap", "ali"],
    "above_cap_approvals": " ALL ",
    "approval_timeout": "1h",
}
TWO = {"cc": ["ben@example.com"]}


def queue(desk, user):
    with desk.database.view() as tx:
        return queue_of(tx, desk.users[user]).ids


def test_it_goes_only_after_the_last_yes_and_no_one_says_yes_twice(desk):
    desk.give(**ALL)
    id = desk.propose(**TWO)
    seen = desk.approve(id, "cap")
    desk.work()
    assert (seen.call.state, seen.as_json()["missing_approvers"]) == ("pending", ["ali"])
    assert "Approved by cap. It still needs the yes of ali." in seen.why
    assert (queue(desk, "cap"), queue(desk, "ali"), desk.tickets()) == ([], [id], [])
    assert "waits for ali" in refusal(desk.approve, id, "cap").message
    assert refusal(desk.approve, id, "olga").code == "NOT_PERMITTED"

    desk.approve(id, "ali")
    desk.mailbox.faults = ["say later"]
    desk.work()
    desk.work(after=60)
    assert (desk.state(id), len(desk.tickets())) == ("executed", 2)
    desk.verified()


def test_one_no_ends_it_whatever_yeses_it_has(desk):
    desk.give(**ALL)
    desk.approve(id := desk.propose(**TWO), "cap")
    assert desk.reject(id, "ali").call.state == "rejected"


@pytest.mark.parametrize("change", ["edited", "reopened", "sent back"])
def test_no_yes_carries_over_to_another_version_or_round(desk, change):
    desk.give(**ALL)
    desk.approve(id := desk.propose(**TWO), "cap")
    if change == "reopened":
        desk.work(after=HOUR)
        desk.reopen(id, "ali")
    elif change == "sent back":
        desk.approve(id, "ali")
        desk.mailbox.faults = ["refuse"]
        desk.work()
    seen = desk.edit(id, "ali", body="Edited.") if change == "edited" else desk.approve(id, "ali")

    assert (seen.call.state, seen.waits_for) == ("pending", "cap")
    desk.approve(id, "cap")
    desk.work()
    assert len(desk.mailbox.sent) == 1
    desk.verified()


def test_below_the_cap_one_approver_is_enough_until_the_call_rises_above_it(desk):
    desk.give(**ALL | {"above_cap_caps": {"send_daily_max": 1}, "approvers": ["cap"]})
    first, second = (desk.propose(request_review="Unsure.") for _ in range(2))
    for id in (first, second):
        desk.approve(id, "cap")
    desk.work()
    assert sorted(desk.state(id) for id in (first, second)) == ["executed", "pending"]


def test_verify_finds_a_ticket_above_the_cap_that_lacks_a_yes(desk):
    desk.give(**ALL)
    call = desk.approve(desk.propose(**TWO), "cap").call
    with desk.database.write() as tx:
        everyone = tuple(user.id for user in desk.users.values())
        forged = type(call.request)(call.request.arguments, yeses=everyone)
        records.save_transition(tx, call, State.APPROVED, request=forged, due_at=tx.now)
    desk.work()
    with pytest.raises(Broken, match="not every approver had said yes"):
        desk.verified()


def test_a_proposal_says_so_if_a_user_whose_yes_it_needs_was_removed(desk):
    desk.give(**ALL)
    id = desk.propose(**TWO)
    assert not desk.seen(id).is_stuck
    with desk.database.write() as tx:
        remove_user(tx, desk.users["ali"])
    assert "It cannot be approved" in " ".join(desk.seen(id).why)


def test_asking_for_all_needs_some(desk):
    with pytest.raises(Invalid, match="above_cap_approvals: only works with above_cap_approvers"):
        desk.give(above_cap_approvals="all")
