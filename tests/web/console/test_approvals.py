"""Deciding, settling and reopening, with no browser."""

import pytest
from lxml import html

from gateway.store.calls.call import State
from tests.processes import eventually
from tests.web.console.browsers import Person, fields_in, words
from tests.web.console.scenes import (
    HOSTED,
    call_record,
    lapsed,
    lose_outcome,
    proposed,
    reply,
    sent_with,
    state_of,
)


@pytest.fixture
def agent(office):
    return office.agent(commitment_mode="review", scope=None, unrestricted_scope=True)


@pytest.fixture
def owner(office, agent):
    return Person(office, agent.owner)


def test_approvals_is_the_home_page_while_any_wait(agent, owner):
    assert owner.get("/").url.path == "/activity"
    proposed(agent.send())
    assert owner.get("/").url.path == "/approvals"


def test_each_recipient_shows_by_real_address_and_a_stranger_stands_out(office, agent, owner):
    cc = ["Tom Okafor <tom@оkafor.example>"]  # the domain starts with a Cyrillic letter
    proposed(reply(agent, office.inbox["refund"], "Hello", cc=cc))
    shown = words(owner.get("/approvals"))
    assert "To tom@okafor.example Tom Okafor Cc tom@xn--kafor-iye.example" in shown
    assert shown.count("Not the sender") == 1


@pytest.mark.parametrize("action", ["approve", "edit", "reject"])
def test_a_decision_counts_only_for_the_version_shown(office, agent, owner, action):
    proposal = proposed(agent.send())
    shown = fields_in(owner.get("/approvals"), "/approve") | {"reason": "My reason"}
    for field in ("version", "proposed_at"):
        for other in ("", "1"):
            response = owner.submit(f"/approvals/{proposal}/{action}", shown | {field: other})
            assert response.status_code == 409 and "not the version that you saw" in response.text
    assert state_of(office, proposal) is State.PENDING
    assert action != "reject" or ">My reason</textarea>" in response.text


def test_an_edit_outside_the_mandate_changes_nothing_and_keeps_what_was_typed(office):
    agent = office.agent(commitment_mode="review")
    owner, proposal = Person(office, agent.owner), proposed(agent.send(body="As the agent wrote"))
    at = f"/approvals/{proposal}/edit"
    typed = {"argument.cc": ["x@elsewhere.example"], "argument.body": ["\r\nMy own\r\nwords"]}
    form = fields_in(owner.get(at)) | typed
    response = owner.submit(at, form)
    assert response.status_code == 422 and "outside the mandate" in words(response)
    assert fields_in(response) == form
    assert call_record(office, proposal).request.arguments["body"] == "As the agent wrote"


def test_another_tools_call_shows_every_argument_and_json_can_be_edited(office, agent, owner):
    office.give(agent.owner, [agent.name], **HOSTED)
    proposed(agent.call("delete_contact", id="contact-17"))
    shown = words(owner.get("/approvals"))
    assert "wants to call delete_contact" in shown and "id contact-17" in shown

    mail = {"from": "news@example.com", "to": "a@example.com", "template": {"id": 7}}
    proposal = proposed(agent.call("send_email", **mail))
    at = f"/approvals/{proposal}/edit"
    form = fields_in(owner.get(at))
    assert "not usable JSON" in owner.submit(at, form | {"argument.template": "{id: 8}"}).text
    owner.submit(at, form | {"argument.template": '{"id": 8}'})
    assert agent.check(proposal).status == "ok"
    assert call_record(office, proposal).request.arguments == mail | {"template": {"id": 8}}


def test_a_mail_too_long_for_the_list_is_approved_only_where_all_of_it_shows(agent, owner):
    proposal = proposed(agent.send(body="word " * 20_000 + "THE END"))
    assert "/approve" not in owner.get("/approvals").text
    whole = owner.get(f"/approvals/{proposal}").text
    assert "THE END" in whole and "/approve" in whole


def test_a_long_queue_is_paged_oldest_first(agent, owner):
    made = [proposed(agent.send()) for _ in range(12)]
    first, second = (owner.get("/approvals", params={"skip": skip}) for skip in (0, 10))
    listed = [html.fromstring(page.text).xpath("//@data-call") for page in (first, second)]
    assert listed == [made[:10], made[10:]]
    assert "<title>(12) " in first.text and "2 more" in first.text


def test_an_admin_sees_but_only_the_named_people_decide(office, admin):
    office.user("deputy")
    caps = {"above_cap_caps": {"recipient_max": 1}, "above_cap_approvers": ["deputy"]}
    agent = office.agent(commitment_mode="review_above_cap", **caps)
    proposal = proposed(agent.send(cc=["second@example.com"]))
    deputy = Person(office, "deputy")
    form = fields_in(deputy.get("/approvals"), f"{proposal}/approve")
    for person in (admin, Person(office, agent.owner)):
        assert proposal not in person.get("/waiting").json()["ids"]
        assert "Only deputy may decide" in words(person.get(f"/approvals/{proposal}"))
        refused = person.submit(f"/approvals/{proposal}/approve", version=form["version"])
        assert refused.status_code == 403
    deputy.submit(f"/approvals/{proposal}/approve", form)
    assert agent.check(proposal).status == "ok"


@pytest.mark.parametrize(("said", "state"), [("sent", State.EXECUTED), ("not_sent", State.FAILED)])
def test_a_call_with_an_unknown_outcome_is_settled(office, agent, owner, said, state):
    call = lose_outcome(office, proposed(agent.send(body=f"Unknown, {said}")))
    assert "Outcome unknown" in owner.get("/").text
    assert owner.submit(f"/approvals/{call}/settle").status_code == 422
    outdated = owner.submit(f"/approvals/{call}/settle", outcome=said, ticket_id="an earlier one")
    assert "has been tried again" in outdated.text
    assert "Settled" in owner.submit(f"/approvals/{call}/settle", outcome=said).text
    assert state_of(office, call) is state and not sent_with(office, f"Unknown, {said}")


def test_a_lapsed_proposal_is_offered_for_reopening_unless_the_customer_got_an_answer(office):
    terms = {"scope": None, "rules": {"reply_only": True}}
    agent = office.agent(commitment_mode="review", approval_timeout=1, **terms)
    waiting, answered = (
        proposed(reply(agent, office.inbox[case], "Late")) for case in ("order-status", "rechnung")
    )
    lapsed(office, waiting), lapsed(office, answered)
    office.give(agent.owner, [agent.name], commitment_mode="review", **terms)
    assert reply(office.agent(**terms), office.inbox["rechnung"], "In time").status == "ok"

    owner = Person(office, agent.owner)
    listed = owner.get("/approvals").text
    assert f"{waiting}/reopen" in listed and answered not in listed
    reopened = owner.submit(f"/approvals/{waiting}/reopen")
    owner.submit(f"/approvals/{waiting}/approve", fields_in(reopened, "/approve"))
    eventually(lambda: state_of(office, waiting) is State.EXECUTED)
