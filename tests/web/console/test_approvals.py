"""Deciding, settling and reopening, with no browser."""

import re

import pytest
from lxml import html
from sqlalchemy import select

from gateway.gate.proposals import expire
from gateway.store.calls import records
from gateway.store.calls.call import Outcome, State
from gateway.store.tables.identity import typed_forms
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


def decide(person, proposal, act="approve", **more):
    form = fields_in(person.get(f"/approvals/{proposal}"), "/approve")
    return person.submit(f"/approvals/{proposal}/{act}", form | more)


@pytest.mark.parametrize("is_paused", [False, True])
def test_a_second_wording_goes_only_with_a_yes_that_knew_of_the_first(
    office, agent, owner, is_paused
):
    message = office.inbox["size-exchange" if is_paused else "refund"]
    older, newer = (proposed(reply(agent, message, f"{text} {agent.name}")) for text in "AB")
    stale = fields_in(owner.get("/approvals"), f"{older}/approve")
    if is_paused:  # so that the first is approved, and has no ticket yet
        office.json("agent", "pause", agent.name)
    assert f"Approved: {message['from_email']}" in words(decide(owner, newer))
    warned = owner.submit(f"/approvals/{older}/approve", stale)
    assert warned.status_code == 409 and "Another answer to this message" in words(warned)
    assert state_of(office, older) is State.PENDING
    owner.submit(f"/approvals/{older}/approve", fields_in(warned, "/approve"))
    assert state_of(office, older) is not State.PENDING


def test_in_an_outage_approved_mail_counts_and_is_listed_until_it_has_gone(stack):
    stack.user("admin")
    agent = stack.agent(commitment_mode="review", bounds={"send_daily_max": 2})
    member, ids = Person(stack, agent.owner), [proposed(agent.send()) for _ in range(4)]
    stack.simulator.kill()
    eventually(lambda: "The connector email is down" in words(member.get("/approvals")))
    said = [words(decide(member, id)) for id in ids[:3]]
    assert (
        "It has not gone yet, since its connector is down" in said[0] and "1 of 2 left" in said[0]
    )
    assert "with what is approved already, none is left" in said[2]
    shown = words(member.get("/"))
    assert "2 waiting for you 2 approved, not gone" in shown and "0 of 2 left" in shown
    assert shown.count(f"Approved by {agent.owner}. It has not gone yet") == 2
    stack.start_simulator()
    eventually(lambda: "2 waiting for you 0 approved, not gone" in words(member.get("/")))
    assert len(stack.sent()) == 2


def test_all_that_was_never_sent_is_counted_at_the_top_whatever_ended_it(office, agent, owner):
    ids = [proposed(agent.send()) for _ in range(14)]
    with office.database.write() as tx:
        for id in ids[1:]:
            expire(tx, records.find(tx, id), "No one decided in time.")
        approved = records.save_transition(tx, records.find(tx, ids[0]), State.APPROVED)
    limit = Outcome(
        "send_daily_max is 2 in 24 hours. Wait, or ask the mandate's owner to raise it."
    )
    with office.database.write() as tx:
        records.save_transition(tx, approved, State.REFUSED, outcome=limit)
    assert "0 outcome unknown 14 expired or never sent" in words(owner.get("/approvals"))
    listed = owner.get("/never-sent")
    assert all(f"{id}/reopen" in listed.text for id in ids)
    assert "“Mails sent” is 2 in 24 hours. Reopen" in words(listed)


def test_a_decision_leads_back_to_its_place_in_the_queue(agent, owner):
    ids = [proposed(agent.send()) for _ in range(23)]
    third_page = owner.get("/approvals", params={"skip": 20})
    after = owner.submit(f"/approvals/{ids[21]}/reject", fields_in(third_page, f"{ids[21]}/reject"))
    page = html.fromstring(after.text)
    assert page.xpath("//*[@id='place']/following-sibling::*[1]/@data-call") == [ids[22]]
    assert after.url.fragment == "place" and "22 left" in words(after)
    [editing] = page.xpath(f"//*[@data-call='{ids[22]}']//a[.='Edit']/@href")
    after = owner.submit(editing, fields_in(owner.get(editing)))
    assert html.fromstring(after.text).xpath("//@data-call") == [ids[20]]


@pytest.mark.parametrize(
    ("field", "typed", "said"),
    [
        ("to", "", "This cannot be empty."),
        ("body", " ", "This cannot be empty."),
        ("cc", "x@elsewhere.example", "did not send the message that this answers. Take that"),
        ("cc", "a@b.example, c@d.example;", "one address on each line"),
        ("cc", "\n".join(f"{n}@team.example" for n in "abc"), "more than the mandate allows"),
    ],
)
def test_a_refused_edit_is_explained_at_its_field_in_a_persons_words(office, field, typed, said):
    domain = office.inbox["refund"]["from_email"].partition("@")[2]
    scope = None if typed else {"allowed_domains": [domain]}
    rules = {"reply_only": True, "also_allowed": ["team.example"]}
    agent = office.agent(commitment_mode="review", scope=scope, rules=rules)
    owner = Person(office, agent.owner)
    at = f"/approvals/{proposed(reply(agent, office.inbox['refund'], 'Hello'))}/edit"
    form = fields_in(owner.get(at))
    page = html.fromstring(owner.submit(at, form | {f"argument.{field}": typed}).text)
    assert page.xpath("//*[@aria-invalid]/@name") == [f"argument.{field}"]
    assert said in (message := page.get_element_by_id("fault").text)
    assert not re.search(r"\w_\w|ticket|hand it over", message)
    assert "argument.in_reply_to" not in form


@pytest.mark.parametrize("is_back_already", [False, True])
def test_an_edit_outlasts_the_end_of_the_sign_in_and_is_not_sent_by_it(
    office, agent, owner, is_back_already
):
    proposal = proposed(agent.send(body="As the agent wrote"))
    at, colleague = f"/approvals/{proposal}/edit", Person(office, agent.owner)
    typed = fields_in(owner.get(at)) | {"argument.body": ["My own words " * 1000]}
    office.json("user", "sign-out", agent.owner)
    if is_back_already:
        owner.sign_in()
        shown = owner.post(at, data=typed)
    else:
        assert "What you typed is kept" in words(owner.post(at, data=typed))
        shown = owner.sign_in()
    assert fields_in(shown)["argument.body"] == typed["argument.body"]
    assert state_of(office, proposal) is State.PENDING
    colleague.sign_in()
    assert "My own words" not in colleague.get(at).text, "it is kept for that browser alone"
    assert "My own words" not in owner.submit(at, start_again="yes").text


def test_what_was_typed_is_encrypted_and_goes_with_its_calls_text(office, agent, owner):
    proposal = proposed(agent.send())
    at, kept = f"/approvals/{proposal}/edit", typed_forms.c.call_id == proposal
    owner.submit(at, fields_in(owner.get(at)) | {"argument.to": "", "argument.body": "Secret"})
    with office.database.write() as tx:
        assert b"Secret" not in tx.execute(select(typed_forms.c.sealed).where(kept)).scalar_one()
        records.drop_text(tx, [proposal])
        assert tx.execute(select(typed_forms).where(kept)).all() == []
