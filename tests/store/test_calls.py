"""The record of a call."""

import pytest

from gateway.approvals.views import lapsed_proposals
from gateway.store.calls import history
from gateway.store.calls.call import Call, State, with_state
from tests.approvals.desk import HOUR, refusal


def test_a_change_to_a_field_that_a_call_lacks_is_refused():
    call = Call("id", 0, "agent", "send_message")
    with pytest.raises(TypeError, match="tiket_id"):
        call.but(tiket_id="t")
    with pytest.raises(TypeError, match="tiket_id"):
        with_state(call, State.EXECUTING, 0, tiket_id="t")


def test_a_call_and_the_database_agree_on_what_has_lapsed(database_url, new_desk):
    desk = new_desk(database_url)
    desk.give(commitment_mode="review", approval_timeout="1h", bounds={"send_daily_max": 1})
    sent, refused, rejected, expired = (desk.propose() for _ in range(4))
    desk.send(to=["eve@stranger.example"])  # refused, and never a proposal
    desk.reject(rejected)
    desk.now += HOUR / 2
    overdue = desk.propose()
    desk.approve(sent)
    desk.work()
    assert refusal(desk.approve, refused).code == "CUMULATIVE_LIMIT_EXCEEDED"
    desk.work(after=HOUR / 2)
    desk.now += HOUR / 2

    assert [desk.state(id) for id in (refused, expired, overdue)] == [
        "refused",
        "expired",
        "pending",
    ]
    with desk.database.view() as tx:
        by_itself = {call.id for call in history.latest(tx, 100) if call.lapsed(tx.now)}
        assert by_itself == {seen.call.id for seen in lapsed_proposals(tx)}
    assert by_itself == {refused, expired, overdue}
