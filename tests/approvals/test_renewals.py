"""Waiting proposals, when their mandate is renewed or replaced."""

import pytest

from tests.approvals.desk import DAY, HOUR, refusal

REVIEW = {"commitment_mode": "review"}
CAPPED = {"commitment_mode": "review_above_cap", "above_cap_caps": {"recipient_max": 1}}


def test_a_renewal_keeps_a_proposal_past_the_old_mandates_end(desk):
    desk.give(ttl="1h", **REVIEW)
    id = desk.propose()
    before = desk.seen(id).call

    new = desk.give(**REVIEW)
    desk.work(DAY)

    assert desk.check(id).status == "pending"
    desk.approve(id, version=before.request.version, proposed_at=before.proposed_at)
    desk.work()
    assert [ticket["mandateId"] for ticket in desk.tickets()] == [new]
    desk.verified()


@pytest.mark.parametrize(
    "terms",
    [
        {},
        REVIEW | {"scope": {"allowed_domains": "other.example"}},
        REVIEW | {"agents": ["other"]},
        REVIEW | {"bounds": {"send_daily_max": 0}},
        REVIEW | {"rules": {"reply_only": True}},
    ],
)
def test_one_that_the_new_mandate_would_send_by_itself_or_refuse_expires(desk, terms):
    desk.give(**REVIEW)
    id = desk.propose()

    desk.give(**terms)
    desk.work(HOUR)

    assert (desk.state(id), desk.mailbox.bodies) == ("expired", [])


def test_only_those_that_the_new_rules_ask_about_stay_and_the_new_people_decide(desk):
    desk.give(approvers=["ali"], **REVIEW)
    plain, refund = desk.propose(), desk.propose(body="Your refund.")
    large = desk.propose(to=["ana@example.com", "ben@example.com"])

    desk.give(rules={"ask_if": "refund"}, above_cap_approvers=["cap"], **CAPPED)

    assert [desk.state(id) for id in (plain, refund, large)] == ["expired", "pending", "pending"]
    assert refusal(desk.approve, refund, "ali").code == "NOT_PERMITTED"
    assert refusal(desk.approve, large, "olga").code == "NOT_PERMITTED"
    assert desk.approve(large, "cap").call.state == "approved"


@pytest.mark.parametrize(("approvers", "state"), [(["ali"], "executed"), ([], "expired")])
def test_a_yes_holds_only_if_its_giver_still_decides(desk, approvers, state):
    desk.give(approvers=["ali"], **REVIEW)
    desk.approve(id := desk.propose(), "ali")

    desk.give(approvers=approvers, **REVIEW)
    desk.work()

    assert desk.state(id) == state
    desk.verified()
