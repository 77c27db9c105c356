"""What a connector's error proves, and what becomes of an approved call that did not go."""

import json

import pytest

from gateway.approvals.views import lapsed_proposals, unknown_calls
from gateway.gate.outcomes import PAUSES
from tests.approvals.desk import DAY, HOUR, refusal
from tests.approvals.servers import ERRORS_AFTER_ACTING, HANG_UP, WORDS

NO_CLAIM = {"manifest": {"errorsMeanNotRun": False}}
PLAIN = NO_CLAIM | {"mailbox": {"settles": False}}
KEYED = NO_CLAIM | {
    "mailbox": {"settles": False, "honours_keys": True},
    "send_rule": {"idempotency": {"seconds": HOUR}},
}
REVIEW = {"commitment_mode": "review"}


def told(result):
    """The gateway's own statement, which comes after the connector's words."""
    return json.loads(result["content"][-1]["text"])


def to_settle(desk):
    with desk.database.view() as tx:
        return [seen.call.id for seen in unknown_calls(tx)]


def approved(desk, *faults, **arguments):
    desk.approve(id := desk.propose(**arguments))
    desk.mailbox.faults = list(faults)
    desk.work()
    return id


def test_without_proof_the_same_call_is_not_forwarded_again_and_a_corrected_one_is(new_desk):
    desk = new_desk(**PLAIN)
    desk.give()
    for fault in ERRORS_AFTER_ACTING:
        desk.mailbox.faults = [fault]
        for result in (desk.send(body=fault), desk.send(body=fault)):
            said = told(result)
            assert (said["status"], said["code"]) == ("unknown", "OUTCOME_UNKNOWN"), fault
            assert WORDS in result["content"][0]["text"] and "may have run" in said["message"]
        assert desk.send(body=f"{fault}, corrected").status == "ok"
    desk.work(after=HOUR)

    assert len(desk.mailbox.bodies) == len(set(desk.mailbox.bodies)) == 2 * len(ERRORS_AFTER_ACTING)
    assert to_settle(desk) == []
    assert next(e["data"]["state"] for e in desk.verified() if e["kind"] == "outcome") == "errored"


def test_a_person_can_free_an_errored_call_and_until_then_it_counts_as_an_answer(new_desk):
    desk = new_desk(**PLAIN)
    desk.give(rules={"second_reply": "ask"})
    desk.mailbox.faults = ["refuse"]
    id = told(desk.send(body="Hello", in_reply_to="m1"))["proposal_id"]
    desk.reject(desk.propose(in_reply_to="m1"))

    desk.settle(id, sent=False)
    assert desk.send(body="Hello", in_reply_to="m1").status == "ok"


def test_an_approved_call_that_errs_is_left_to_a_person_and_gets_no_second_ticket(new_desk):
    desk = new_desk(**PLAIN)
    desk.give(**REVIEW)
    ids = [approved(desk, fault) for fault in ERRORS_AFTER_ACTING]
    desk.work(after=HOUR)

    assert to_settle(desk) == ids and WORDS in desk.seen(ids[0]).call.outcome.message
    assert len(desk.tickets()) == len(desk.mailbox.sent) == len(ids)


def test_where_the_manifest_says_so_an_error_means_that_the_call_may_be_made_again(new_desk):
    desk = new_desk(mailbox={"settles": False})
    desk.give()
    desk.mailbox.faults = ["refuse"]
    assert [block["text"] for block in desk.send(body="Hello")["content"]] == ['"No."']
    assert desk.send(body="Hello").status == "ok"


def test_a_connector_that_can_settle_is_asked_and_its_answer_is_the_proof(new_desk):
    desk = new_desk(**NO_CLAIM)
    desk.give()
    desk.mailbox.faults = ["refuse", "isError"]
    assert [block["text"] for block in desk.send(body="Hello")["content"]] == ['"No."']
    assert desk.send(body="Hello").json == {"sent": True}

    desk.mailbox.faults, desk.mailbox.doubts = ["-32602"], True
    assert to_settle(desk) == [] and [desk.send().json["proposal_id"]] == to_settle(desk)


def test_a_front_ends_status_is_not_taken_for_the_word_of_the_shipped_mailbox(desk):
    desk.give()
    desk.mailbox.faults = ["HTTP 403"]
    assert desk.send(body="Hello").json == desk.send(body="Hello").json == {"sent": True}
    assert desk.mailbox.bodies == ["Hello"]


def test_with_idempotency_a_retry_keeps_the_first_key(new_desk):
    desk = new_desk(**KEYED)
    desk.give()
    desk.mailbox.faults = ["-32602", "be busy", "refuse"]
    # The second and the third attempt did not run, which says nothing of the first.
    assert [told(desk.send(body="Hello"))["status"] for _ in range(3)] == ["unknown"] * 3
    assert desk.send(body="Hello").status == "ok"

    keys = {r.json["params"]["arguments"]["idempotency_key"] for r in sends(desk)}
    assert (len(sends(desk)), len(desk.mailbox.sent)) == (4, 1)
    assert keys == {ticket["id"] for ticket in desk.tickets()} and len(keys) == 1
    desk.verified()


def sends(desk):
    return [r for r in desk.mailbox.made("POST") if b'"send_message"' in r.body]


@pytest.mark.parametrize("meanwhile", ["the key is forgotten", "revoked", "paused"])
def test_an_errored_call_is_not_repeated_once_that_is_no_longer_safe(new_desk, meanwhile):
    desk = new_desk(**KEYED)
    mandate_id = desk.give()
    desk.mailbox.faults = ["isError"]
    desk.send(body="Hello")
    if meanwhile == "revoked":
        desk.revoke(mandate_id)
    elif meanwhile == "paused":
        desk.set_agent("paused")
    else:
        desk.now += HOUR - 60
    assert (told(desk.send(body="Hello"))["status"], len(sends(desk))) == ("unknown", 1)


@pytest.mark.parametrize("settled_by", ["the connector's error", "the worker", "a person"])
def test_an_approved_call_that_provably_did_not_go_is_tried_under_a_new_ticket(desk, settled_by):
    desk.give(**REVIEW)
    id = approved(desk, "say later" if "error" in settled_by else "lose the request")
    desk.settle(id, sent=False) if settled_by == "a person" else desk.work(after=1)
    assert (desk.state(id), desk.check(id).status) == ("approved", "pending")
    desk.work(after=PAUSES[0])

    first, second = desk.tickets()
    assert [call["arguments"]["ticket_id"] for call in desk.mailbox.sent] == [second["id"]]
    assert first["proposalId"] == second["proposalId"] == id
    assert second["cumulativeState"]["daily"]["count"] == 2
    assert [e["data"]["verdict"] for e in desk.verified() if e["kind"] == "decision"].count(
        "approve"
    ) == 1


def test_when_the_tries_end_it_goes_back_to_its_approver_who_can_start_them_again(desk):
    desk.give(**REVIEW)
    id = approved(desk, *["say later"] * (len(PAUSES) + 2))
    for pause in PAUSES:
        assert desk.state(id) == "approved"
        desk.work(after=pause)
    desk.work(after=HOUR)
    assert (desk.state(id), len(desk.tickets())) == ("pending", len(PAUSES) + 1)
    assert (
        desk.seen(id)
        .why[0]
        .endswith("did not go in 5 tries. The connector gave an error: “Not now.”")
    )

    desk.approve(id)
    desk.work()
    desk.work(after=PAUSES[0])
    assert (desk.state(id), len(desk.mailbox.sent)) == ("executed", 1)
    desk.verified()


def test_a_lasting_cause_sends_it_back_at_once_with_the_reason(desk):
    desk.give(**REVIEW)
    id = approved(desk, "refuse")
    desk.work(after=HOUR)
    assert (desk.state(id), len(desk.tickets())) == ("pending", 1)
    assert "It was approved, but did not go." in desk.seen(id).why[0]
    assert "No." in desk.check(id).json["message"]


@pytest.mark.parametrize(("meanwhile", "end"), [("the limit", "refused"), ("revoked", "expired")])
def test_the_policy_runs_afresh_before_each_try(desk, meanwhile, end):
    mandate_id = desk.give(**REVIEW, bounds={"send_daily_max": 1 if end == "refused" else 9})
    id = approved(desk, "say later")
    if meanwhile == "revoked":
        desk.revoke(mandate_id)
    desk.work(after=HOUR)

    assert (desk.state(id), desk.mailbox.sent, len(desk.tickets())) == (end, [], 1)
    with desk.database.view() as tx:
        assert [seen.call.id for seen in lapsed_proposals(tx)] == [id]


def test_while_the_server_behind_a_connector_is_down_no_ticket_is_used(desk):
    desk.mailbox.receive("m1", "ana@example.com", desk.now)
    desk.give(rules={"reply_only": True})
    desk.change_mailbox(outages={"change": "SMTP is away."})
    said = desk.send(in_reply_to="m1").json
    assert (said["status"], said["code"]) == ("failed", "CONNECTOR_UNAVAILABLE") and said[
        "retry_after"
    ]
    assert desk.call("get_message", {"id": "m1"}).status == "ok"
    id = approved(desk, in_reply_to="m1", request_review="Unsure.")
    desk.work(after=DAY)
    assert (desk.state(id), desk.tickets()) == ("approved", [])

    desk.change_mailbox(outages={})
    desk.work()
    assert desk.state(id) == "executed"


@pytest.mark.parametrize("outage", ["no answer", "the connector says so"])
def test_a_look_up_that_meets_an_outage_is_a_failure_and_no_refusal(desk, outage):
    desk.give(**REVIEW, rules={"reply_only": True}, approval_timeout="1h")
    desk.mailbox.receive("m1", "ana@example.com", desk.now)
    lapsed = desk.propose(in_reply_to="m1")
    desk.work(after=HOUR)
    if outage == "no answer":
        desk.mailbox.messages["m1"] = HANG_UP
    else:
        desk.mailbox.outages = {"read": "IMAP is away."}

    said = desk.send(in_reply_to="m1", body="Hello").json
    assert (said["status"], said["code"]) == ("failed", "CONNECTOR_UNAVAILABLE")
    assert said["retry_after"] == 5
    assert refusal(desk.reopen, lapsed).code == "CONNECTOR_UNAVAILABLE"
    desk.mailbox.receive("m1", "ana@example.com", desk.now)
    desk.change_mailbox(outages={})
    assert desk.send(in_reply_to="m1", body="Hello").status == "pending"


def test_a_reply_gets_no_ticket_while_what_it_answers_cannot_be_read(desk):
    desk.give()
    desk.change_mailbox(outages={"read": "IMAP is away."})
    assert desk.send(in_reply_to="m1").json["code"] == "CONNECTOR_UNAVAILABLE"
    assert desk.tickets() == [] and desk.send().status == "ok"


def test_a_restart_of_the_connector_ends_no_outage(desk):
    def outages():
        return desk.app.connectors.listings["email"].outages

    desk.change_mailbox(outages={"change": "SMTP is away."})
    desk.change_mailbox(up=False)
    desk.change_mailbox(up=True, outages={}, untried=["read", "change"])
    assert outages() == ("change",)
    desk.change_mailbox(untried=[])
    assert outages() == ()


def test_a_reply_that_was_approved_can_be_reopened_after_its_original_was_archived(desk):
    desk.give(**REVIEW, rules={"reply_only": True}, approval_timeout="1h")
    desk.mailbox.receive("m1", "ana@example.com", desk.now)
    came_back = approved(desk, "refuse", in_reply_to="m1")
    never_approved = desk.propose(in_reply_to="m1")
    desk.work(after=HOUR)
    del desk.mailbox.messages["m1"]
    assert refusal(desk.reopen, never_approved).code == "NOT_A_REPLY"
    assert desk.reopen(came_back).call.state == "pending"
