"""An agent takes its own proposal back."""

import pytest

from tests.approvals.desk import HOUR, refusal


def withdraw(desk, proposal_id, agent="bot"):
    return desk.call("withdraw_proposal", {"proposal_id": proposal_id}, agent)


def test_a_withdrawn_proposal_is_never_sent_and_frees_its_place(new_desk):
    desk = new_desk(max_open_proposals=1)
    desk.give(commitment_mode="review", rules={"second_reply": "refuse"})
    id = desk.propose(body="Hello", in_reply_to="m1")

    for result in (withdraw(desk, id), withdraw(desk, id)):
        assert (result.status, result.json["status"]) == ("ok", "withdrawn")
    assert desk.check(id).json["code"] == refusal(desk.approve, id).code == "PROPOSAL_WITHDRAWN"
    assert refusal(desk.reopen, id).code == "ALREADY_DECIDED"
    assert desk.propose(body="Hello", in_reply_to="m1") != id
    assert [e["data"]["state"] for e in desk.verified() if e["kind"] == "outcome"] == ["withdrawn"]


def test_no_agent_withdraws_anothers_proposal(desk):
    desk.give(["bot", "other"], commitment_mode="review")
    id = desk.propose("other")
    assert (withdraw(desk, id).json["code"], desk.state(id)) == ("PROPOSAL_NOT_FOUND", "pending")


@pytest.mark.parametrize("state", ["approved", "executed", "rejected", "expired"])
def test_once_it_no_longer_waits_for_a_person_it_is_too_late(desk, state):
    desk.give(commitment_mode="review", approval_timeout="1h")
    id = desk.propose()
    if state != "expired":
        desk.reject(id) if state == "rejected" else desk.approve(id)
    if state != "approved":
        desk.work(after=HOUR)
    assert (withdraw(desk, id).json["code"], desk.state(id)) == ("ALREADY_DECIDED", state)


def test_an_approved_call_that_came_back_stays_before_its_approver(desk):
    desk.give(commitment_mode="review")
    desk.approve(id := desk.propose())
    desk.mailbox.faults = ["refuse"]
    desk.work()
    assert (withdraw(desk, id).json["code"], desk.state(id)) == ("ALREADY_DECIDED", "pending")
