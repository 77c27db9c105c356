"""Calls whose outcome is unknown."""

import pytest
from sqlalchemy import text

from gateway.approvals.views import unknown_calls
from gateway.errors import Code
from gateway.gate.outcomes import AttemptResult
from gateway.gate.resumption import take_up
from gateway.gate.waiting import OutcomeWaiter
from gateway.store.calls.call import State
from gateway.store.calls.records import save_transition
from tests.approvals.desk import DAY, HOUR, refusal
from tests.stack import Result

KEYED = {
    "mailbox": {"settles": False, "honours_keys": True},
    "send_rule": {"idempotency": {"seconds": DAY}},
}
MUTE = {"mailbox": {"settles": False}}


def interrupted(desk, *faults):
    desk.mailbox.faults = list(faults)
    said = desk.send(body="Hello").json
    assert (said["status"], said["code"]) == ("unknown", "OUTCOME_UNKNOWN")
    return said["proposal_id"]


def test_a_lost_answer_is_fetched_from_the_connector(desk):
    desk.give()
    id = interrupted(desk, "lose the answer")
    desk.work()

    assert desk.check(id).json == desk.send(body="Hello").json == {"sent": True}
    assert desk.mailbox.bodies == ["Hello"]


def test_a_lost_request_is_voided_and_may_then_be_made_again(desk):
    desk.give()
    id = interrupted(desk, "lose the request")
    assert desk.send(body="Hello").status == "unknown"
    desk.work()

    assert desk.check(id).json["code"] == "NOT_SENT"
    assert desk.send(body="Hello").status == "ok"
    assert desk.mailbox.bodies == ["Hello"]


def test_a_database_failure_does_not_make_an_unknown_call_pass_for_unsent(desk):
    desk.give()
    call = desk.seen(interrupted(desk, "lose the answer")).call
    with desk.database.write() as tx:
        tx.execute(text("ALTER TABLE calls RENAME TO away"))
    desk.app.watcher.release()
    follower = OutcomeWaiter(desk.database, desk.app.watcher, desk.settings)
    assert Result(desk.run(follower.answer(call, 0, None))).status == "unknown"


def test_a_connector_that_cannot_tell_yet_is_asked_again_for_an_hour(desk):
    desk.give()
    desk.mailbox.doubts = True
    id = interrupted(desk, "lose the answer")
    desk.work()
    assert desk.seen(id).call.due_at == desk.now + 1
    desk.work(after=HOUR)

    call = desk.seen(id).call
    assert (call.state, call.due_at) == ("unknown", None)


@pytest.mark.parametrize("fault", ["lose the request", "lose the answer"])
def test_a_connector_that_honours_keys_gets_the_call_again_with_the_same_key(new_desk, fault):
    desk = new_desk(**KEYED)
    desk.give()
    id = interrupted(desk, fault, "refuse")
    desk.work()
    assert desk.state(id) == "unknown"  # an error may be about the repeat alone
    desk.work(after=2)

    [sent], [ticket] = desk.mailbox.sent, desk.tickets()
    assert (desk.state(id), sent["arguments"]["idempotency_key"]) == ("executed", ticket["id"])


@pytest.mark.parametrize("meanwhile", ["the key is forgotten", "revoked", "remapped"])
def test_a_call_is_not_repeated_once_that_is_no_longer_safe(new_desk, meanwhile):
    desk = new_desk(**KEYED)
    mandate_id = desk.give()
    id = interrupted(desk, "lose the request")
    if meanwhile == "revoked":
        desk.revoke(mandate_id)
    elif meanwhile == "remapped":
        desk.remap(requiredArgs=["body"])
    else:
        desk.now += DAY - 60
    desk.work()
    assert (desk.state(id), desk.mailbox.sent) == ("unknown", [])


def test_a_call_that_nothing_can_settle_is_listed_and_never_sent_again(new_desk):
    desk = new_desk(**MUTE)
    desk.give()
    id = interrupted(desk, "lose the answer")
    desk.work(after=20 * DAY)
    desk.run(desk.worker.drop_stale_guards())

    assert desk.send(body="Hello").status == "unknown"
    with desk.database.view() as tx:
        assert [seen.call.id for seen in unknown_calls(tx)] == [id]
    assert refusal(desk.settle, id, sent=True, user="ali").code == "NOT_PERMITTED"
    desk.settle(id, sent=True)
    assert desk.send(body="Hello").hap["replayed"]
    assert refusal(desk.settle, id, sent=False).code == "ALREADY_DECIDED"
    assert desk.mailbox.bodies == ["Hello"]


def test_a_call_that_a_person_found_unsent_may_be_made_again(new_desk):
    desk = new_desk(**MUTE)
    desk.give()
    desk.settle(interrupted(desk, "lose the request"), sent=False, user="admin")
    assert desk.send(body="Hello").status == "ok"


@pytest.mark.parametrize(
    ("fault", "said", "state"),
    [("lose the answer", False, "executed"), ("lose the request", True, "failed")],
)
def test_the_connectors_word_prevails_over_a_persons(desk, fault, said, state):
    desk.give()
    id = interrupted(desk, fault)
    assert "knows better" in refusal(desk.settle, id, sent=said).message
    assert desk.state(id) == state


def test_after_a_restore_a_void_ticket_does_not_prove_that_a_proposal_never_went(desk):
    desk.give(commitment_mode="review")
    desk.approve(id := desk.propose())
    with desk.database.write() as tx:
        call = take_up(tx, id, State.APPROVED, desk.app.toolbox, desk.settings).call
        save_transition(tx, call, State.UNKNOWN, code=Code.RESTORED)
    assert desk.settle(id, sent=True).call.state == "executed"


def test_not_sent_is_believed_only_after_the_gateway_has_stopped_repeating(new_desk):
    desk = new_desk(**KEYED)
    desk.give()
    id, app = interrupted(desk, "lose the request"), desk.app
    with desk.database.write() as tx:
        about_to_repeat = take_up(tx, id, State.UNKNOWN, app.toolbox, app.settings)

    assert refusal(desk.settle, id, sent=False).code == "IN_PROGRESS"
    desk.run(app.settler.settle(*about_to_repeat[:3]))
    desk.work(after=HOUR)
    assert desk.mailbox.sent == []
    assert desk.settle(id, sent=False).call.state == "failed"


@pytest.mark.parametrize("connector", [{"up": False}, {"doubts": "in flight"}])
@pytest.mark.parametrize(
    ("fault", "end"), [("lose the answer", "executed"), ("lose the request", "failed")]
)
def test_not_sent_frees_nothing_while_the_connector_could_still_send_it(
    desk, connector, fault, end
):
    desk.give()
    id = interrupted(desk, fault)
    desk.change_mailbox(**connector)
    for after in (0, 2 * HOUR):
        desk.work(after=after)
        assert "may go through yet" in refusal(desk.settle, id, sent=False).message
        assert desk.send(body="Hello").status == "unknown"

    desk.change_mailbox(up=True, doubts=False)
    desk.work(after=60)
    assert desk.state(id) == end
    assert desk.send(body="Hello").status == "ok"
    assert desk.mailbox.bodies == ["Hello"]


def test_a_person_decides_once_the_connector_has_finished_and_does_not_know(desk):
    desk.give(commitment_mode="review")
    desk.approve(id := desk.propose(body="Hello"))
    desk.mailbox.faults, desk.mailbox.doubts = ["lose the request"], True
    desk.work()
    assert desk.settle(id, sent=False, user="admin").call.state == "failed"
    desk.work(after=HOUR)
    assert desk.mailbox.sent == []

    desk.reopen(id)
    desk.approve(id)
    desk.work()
    assert desk.mailbox.bodies == ["Hello"]


def test_a_command_with_other_manifests_cannot_free_a_call_until_the_gateway_has_changed_too(desk):
    desk.give()
    id, other = interrupted(desk, "lose the request"), {"requiredArgs": ["subject"]}
    desk.mailbox.doubts = "in flight"
    settle = desk.another_app(other).settlements.settle
    said = refusal(lambda: desk.run(settle(id, desk.by("olga"), sent=False)))
    assert "the gateway's settings" in said.message and desk.seen(id).call.due_at

    desk.remap(**other)
    desk.work(after=60)
    assert desk.settle(id, sent=False).call.state == "failed"


def test_a_connector_that_does_not_say_whether_it_has_finished_gets_ten_minutes(desk):
    desk.give()
    id = interrupted(desk, "lose the request")
    desk.mailbox.doubts = "and says no more"
    desk.work(after=599)
    assert refusal(desk.settle, id, sent=False).code == "IN_PROGRESS"
    desk.work(after=2)
    assert desk.settle(id, sent=False).call.state == "failed"


def test_a_verdict_on_one_try_does_not_settle_the_next(desk):
    desk.give(commitment_mode="review")
    desk.approve(id := desk.propose(body="Hello"))
    desk.mailbox.faults = ["lose the request", "lose the answer"]
    desk.work()
    shown = desk.seen(id).call.ticket_id
    desk.work(after=1)
    desk.mailbox.doubts = True
    desk.work(after=60)

    assert desk.state(id) == "unknown" and desk.mailbox.bodies == ["Hello"]
    assert "tried again" in refusal(desk.settle, id, sent=False, ticket_id=shown).message


def test_a_late_answer_corrects_a_person_and_puts_the_guard_back(new_desk):
    desk = new_desk(**MUTE)
    desk.give()
    call = desk.seen(interrupted(desk, "lose the answer")).call
    desk.settle(call.id, sent=False)
    desk.run(desk.app.forwarder.record_attempt(AttemptResult(call, State.EXECUTED)))

    assert desk.state(call.id) == "executed"
    assert desk.send(body="Hello").hap["replayed"]
    assert desk.mailbox.bodies == ["Hello"]
