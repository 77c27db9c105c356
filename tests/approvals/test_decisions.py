"""Proposals, and what people do with them."""

import json

import pytest

from gateway.admin.accounts import remove_user
from gateway.approvals.views import lapsed_proposals, open_proposals, verdicts
from gateway.hap.content import content_hash
from gateway.identity.agents import Status
from gateway.mandates.signed import mandate_by_id
from tests.approvals.desk import DAY, HOUR, refusal

REVIEW = {"commitment_mode": "review"}
ABOVE_CAP = {"commitment_mode": "review_above_cap", "above_cap_approvers": ["cap"]}
TWO = ["ana@example.com", "ben@example.com"]


def test_a_proposal_says_that_nothing_was_sent_and_has_no_ticket(desk):
    desk.give(**REVIEW)
    said = desk.send(body="Hello").json
    desk.work()

    assert (said["status"], said["code"]) == ("pending", "PROPOSAL_REQUIRED")
    assert "Nothing was sent" in said["message"] and "Do not send it again" in said["message"]
    assert desk.propose(body="Hello") == said["proposal_id"]
    assert desk.mailbox.sent == desk.tickets() == []


def test_no_one_is_asked_about_a_call_that_would_be_refused(desk):
    desk.give(**REVIEW)
    assert desk.send(to=["eve@stranger.example"]).json["code"] == "BOUND_EXCEEDED"
    with desk.database.view() as tx:
        assert open_proposals(tx) == []


def test_only_the_owner_and_the_approvers_decide_and_the_first_wins(desk):
    desk.give(**REVIEW, approvers=["ali"])
    id = desk.propose()
    for act in (desk.approve, desk.reject):
        assert refusal(act, id, "admin").message.startswith("Only olga or ali may decide")
    desk.approve(id, "ali")

    assert "approve, by ali" in refusal(desk.reject, id).message
    assert refusal(desk.approve, id).code == "ALREADY_DECIDED"
    desk.work()
    assert desk.check(id).hap["ticket_id"] == desk.tickets()[0]["id"]
    with desk.database.view() as tx:
        assert verdicts(tx, id) == [(desk.now, "approve", "ali", "terminal")]


def test_a_removed_approver_no_longer_decides(desk):
    desk.give(**REVIEW, approvers=["ali"])
    id = desk.propose()
    with desk.database.write() as tx:
        remove_user(tx, desk.users["ali"])
    assert refusal(desk.approve, id, "ali").code == "NOT_PERMITTED"


def test_a_rejection_gives_its_reason_and_answers_repeats_for_a_day(desk):
    desk.give(**REVIEW)
    id = desk.propose(body="Hello")
    desk.reject(id, reason="Too curt.")
    desk.work(after=DAY - 1)

    for result in (desk.check(id), desk.send(body="Hello")):
        assert result.status == "rejected" and "Too curt." in result.json["message"]
    desk.work(after=1)
    assert desk.propose(body="Hello") != id


def test_an_agent_sees_only_its_own_proposals(desk):
    desk.give(["bot", "other"], **REVIEW)
    assert desk.check(desk.propose(), "other").json["code"] == "PROPOSAL_NOT_FOUND"


def test_an_agent_has_at_most_100_proposals_open(desk):
    desk.give(["bot", "other"], **REVIEW)
    ids = [desk.propose(body=str(number)) for number in range(100)]

    assert desk.send().json["code"] == "TOO_MANY_PROPOSALS"
    assert desk.propose(body="7") == ids[7]
    desk.propose("other")
    desk.reject(ids[0])
    desk.propose()


def test_a_call_that_now_fails_a_bound_cannot_be_approved_through(desk):
    desk.give(**REVIEW, bounds={"send_daily_max": 1})
    ids = [desk.propose() for _ in range(3)]
    desk.approve(ids[0])
    desk.approve(ids[1])
    desk.work()

    assert refusal(desk.approve, ids[2]).code == "CUMULATIVE_LIMIT_EXCEEDED"
    assert sorted(desk.check(id).status for id in ids) == ["ok", "refused", "refused"]
    assert len(desk.tickets()) == 1
    desk.work(after=DAY + 1)
    desk.reopen(ids[2])
    desk.approve(ids[2])
    desk.work()
    assert len(desk.mailbox.sent) == 2


def test_a_tool_with_permission_ask_needs_a_person_under_an_automatic_mandate(new_desk):
    desk = new_desk(send_rule={"permission": "ask"})
    desk.give()
    desk.approve(id := desk.propose())
    desk.work()
    assert [ticket["proposalId"] for ticket in desk.tickets()] == [id]


def test_request_review_is_shown_but_not_forwarded_and_a_repeat_without_it_waits(desk):
    desk.give()
    id = desk.propose(body="Hello", request_review="Is this too much?")

    assert desk.seen(id).as_json()["review_reason"] == "Is this too much?"
    assert desk.propose(body="Hello") == id
    desk.approve(id)
    desk.work()
    [sent] = desk.mailbox.sent
    assert "too much" not in json.dumps(sent)


def test_above_a_cap_only_its_approvers_decide(desk):
    desk.give(**ABOVE_CAP, above_cap_caps={"recipient_max": 1})
    assert desk.send().status == "ok"
    said = desk.send(to=TWO).json

    assert (said["status"], said["code"]) == ("pending", "APPROVAL_REQUIRED")
    assert refusal(desk.approve, said["proposal_id"]).message.startswith("Only cap may")
    desk.approve(said["proposal_id"], "cap")
    desk.work()
    assert len(desk.mailbox.sent) == 2


def test_the_owners_yes_does_not_carry_a_call_that_has_since_passed_a_cap(desk):
    desk.give(**ABOVE_CAP, above_cap_caps={"send_daily_max": 1})
    desk.approve(id := desk.propose(request_review="Unsure."))
    assert desk.send().status == "ok"
    desk.work()

    assert desk.seen(id).as_json()["approvers"] == ["cap"]
    assert (desk.state(id), len(desk.tickets())) == ("pending", 1)


def test_a_cap_approver_may_edit_below_the_cap_but_the_owner_not_above_it(desk):
    desk.give(**ABOVE_CAP, above_cap_caps={"recipient_max": 1})
    small, large = desk.propose(request_review="Unsure."), desk.propose(to=TWO)

    assert refusal(desk.edit, small, to=TWO).code == "NOT_PERMITTED"
    desk.edit(large, "cap", to=TWO[:1])
    desk.work()
    assert [call["arguments"]["to"] for call in desk.mailbox.sent] == [TWO[:1]]
    assert desk.seen(small).call.request.original is None


def test_an_edit_is_bound_and_told_and_neither_version_is_sent_again(desk):
    mandate_id = desk.give(**REVIEW)
    desk.edit(id := desk.propose(body="Take 50% off."), body="Take 5% off.")
    desk.work()

    [sent], [ticket], seen = desk.mailbox.sent, desk.tickets(), desk.seen(id).as_json()
    with desk.database.view() as tx:
        binding = mandate_by_id(tx, mandate_id).grant.profile.binding
    assert ticket["contentHash"] == content_hash(binding, sent["arguments"], None)
    assert seen["original_arguments"]["body"] == "Take 50% off."
    for result in (desk.check(id), desk.send(body="Take 50% off."), desk.send(body="Take 5% off.")):
        assert result.hap["edited"] == ["body"]
        assert json.loads(result["content"][-1]["text"])["edited"] == {"body": "Take 5% off."}
    assert desk.mailbox.bodies == ["Take 5% off."]


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"cc": ["eve@stranger.example"]}, "BOUND_EXCEEDED"),
        ({"bcc": ["ana@example.com"]}, "INVALID_ARGUMENTS"),
        ({"body": "The other one."}, "IDEMPOTENCY_MISMATCH"),
    ],
)
def test_an_edit_that_fails_a_check_changes_nothing(desk, change, code):
    desk.give(**REVIEW)
    desk.propose(body="The other one.")
    before = desk.seen(id := desk.propose(idempotency_key="mine"))

    assert refusal(desk.edit, id, **change).code == code
    assert desk.seen(id).call == before.call


def test_a_proposal_can_be_edited_though_the_agent_repeated_it_on_purpose(desk):
    desk.give(**REVIEW)
    id = desk.propose(body="Hello")
    desk.propose(body="Hello", idempotency_key="again")
    desk.edit(id, body="Good morning")
    desk.work()
    assert desk.mailbox.bodies == ["Good morning"]


def test_a_decision_on_a_version_that_is_no_longer_the_version_fails(desk):
    desk.give(**REVIEW)
    shown = desk.seen(id := desk.propose()).call.request.version
    desk.edit(id, body="Edited.")
    desk.mailbox.faults = ["refuse"]
    desk.work()

    assert desk.state(id) == "pending"
    assert refusal(desk.approve, id, version=shown).code == "PROPOSAL_MISMATCH"
    desk.approve(id, version=desk.seen(id).call.request.version)


def test_an_approved_call_waits_without_a_ticket_for_its_connector_and_its_agent(desk):
    desk.give(**REVIEW)
    id = desk.propose()
    desk.change_mailbox(up=False)
    desk.approve(id)
    desk.work(after=10 * DAY)
    desk.set_agent(Status.PAUSED)
    desk.change_mailbox(up=True)
    desk.work()
    assert (desk.state(id), desk.tickets()) == ("approved", [])

    desk.set_agent(Status.ACTIVE)
    desk.work()
    assert (desk.state(id), len(desk.mailbox.sent)) == ("executed", 1)


def test_a_proposal_expires_after_72_hours_and_can_be_reopened(desk):
    desk.give(**REVIEW)
    id = desk.propose(body="Hello")
    desk.work(after=72 * HOUR - 1)
    assert refusal(desk.reopen, id).code == "ALREADY_DECIDED"
    desk.now += 1
    assert refusal(desk.approve, id).code == "PROPOSAL_EXPIRED"
    desk.work()
    assert desk.check(id).status == desk.send(body="Hello").status == "expired"

    desk.work(after=2 * DAY)
    desk.run(desk.worker.drop_stale_guards())
    assert refusal(desk.reopen, id, "ali").code == "NOT_PERMITTED"
    desk.reopen(id)
    assert desk.propose(body="Hello") == id
    desk.approve(id)
    desk.work()
    assert desk.mailbox.bodies == ["Hello"]


def test_a_proposal_does_not_outlive_its_mandate(desk):
    desk.give(**REVIEW, ttl="1h")
    id = desk.propose()
    desk.work(after=HOUR)
    assert desk.state(id) == "expired"
    assert refusal(desk.reopen, id).code == "MANDATE_EXPIRED"


def test_reopening_checks_afresh_under_the_mandate_of_today(desk):
    desk.give(**REVIEW)
    one, two = desk.propose(), desk.propose(to=TWO)
    desk.give(bounds={"recipient_max": 1})
    with desk.database.view() as tx:
        assert {seen.call.id for seen in lapsed_proposals(tx)} == {one, two}

    assert refusal(desk.reopen, two).field == "recipient_max"
    assert desk.reopen(one).why == ["A person reopened it."]
    desk.work()
    assert desk.mailbox.sent == []


@pytest.mark.parametrize("key", [None, "first"])
def test_a_proposal_is_not_reopened_once_the_agent_has_sent_it_anew(desk, key):
    desk.give(approval_timeout="1h")
    id = desk.propose(body="Hello", request_review="Unsure.", idempotency_key=key)
    desk.work(after=HOUR)
    desk.work(after=DAY)
    assert desk.send(body="Hello").status == "ok"
    assert refusal(desk.reopen, id).code == "IDEMPOTENCY_MISMATCH"


def test_a_repeat_on_purpose_can_be_reopened(desk):
    desk.give(approval_timeout="1h")
    desk.send(body="Hello")
    id = desk.propose(body="Hello", request_review="Again?", idempotency_key="again")
    desk.work(after=HOUR)
    assert desk.reopen(id).call.state == "pending"


@pytest.mark.parametrize("what", ["mandate", "agent"])
def test_revoking_ends_proposals_even_after_a_yes(desk, what):
    mandate_id = desk.give(**REVIEW)
    waiting, approved = desk.propose(), desk.propose()
    desk.approve(approved)
    desk.revoke(mandate_id) if what == "mandate" else desk.set_agent("revoked")
    desk.work()

    assert desk.state(waiting) == desk.state(approved) == "expired"
    assert refusal(desk.reopen, approved).code in ("MANDATE_REVOKED", "NOT_PERMITTED")
    assert desk.tickets() == []


@pytest.mark.parametrize("change", ["mapping", "mailbox"])
def test_a_changed_connector_expires_proposals_until_a_person_reopens_them(desk, change):
    desk.give(**REVIEW)
    waiting, approved = desk.propose(), desk.propose()
    desk.approve(approved)
    desk.remap(requiredArgs=["body"]) if change == "mapping" else desk.change_mailbox(target="2")
    assert refusal(desk.approve, waiting).code == "TOOL_CHANGED"
    desk.work()
    assert desk.state(waiting) == desk.state(approved) == "expired"
    assert desk.tickets() == []

    desk.reopen(waiting)
    desk.approve(waiting)
    desk.work()
    assert desk.state(waiting) == "executed"


def test_a_trials_proposal_can_never_go_to_the_live_mailbox(desk):
    desk.give(**REVIEW)
    desk.approve(id := desk.propose())
    desk.change_mailbox(mode="live")
    desk.work()

    assert desk.state(id) == "expired"
    assert "simulation and live" in refusal(desk.reopen, id).message


def test_a_command_that_has_other_manifests_leaves_the_proposal_as_it_is(desk):
    desk.give(**REVIEW)
    id = desk.propose()
    command = desk.another_app({"requiredArgs": ["body"]})

    refused = refusal(desk.run, command.approvals.approve(id, desk.by("olga")))
    assert "HAP_PROFILES_DIR" in refused.message
    assert desk.state(id) == "pending"


def test_an_edit_of_a_call_whose_tool_was_denied_says_so(desk):
    desk.give(**REVIEW)
    id = desk.propose()
    desk.remap(permission="deny")
    assert refusal(desk.edit, id, body="Another text.").code == "TOOL_DENIED"
    assert desk.state(id) == "pending"
