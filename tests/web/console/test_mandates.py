"""Giving, renewing, replacing and revoking mandates."""

import shutil

import pytest

from gateway.admin.mandates import apply_mandate
from gateway.catalog.catalog import load_catalog
from gateway.mandates.drafts import parse_draft
from gateway.mandates.signed import mandate_by_id
from tests.processes import eventually
from tests.stack import mandate_file
from tests.web.console.browsers import Person, fields_in, words

NEW = "/mandates/new"


@pytest.fixture
def agent(office):
    return office.add_agent()


@pytest.fixture
def lead(office, agent):
    return Person(office, f"lead of {agent.name}")


def filled(person, agent, changes=(), **query):
    blank = fields_in(person.get(NEW, params={"agent": agent.name} | query))
    return blank | {"name": ["support"], "intent": ["Help."]} | dict(changes)


def sign(stack, person, review):
    signed = person.submit(NEW, fields_in(review), step="sign")
    assert "Signed." in signed.text, words(signed)
    with stack.database.view() as tx:
        return mandate_by_id(tx, signed.url.path.rpartition("/")[2])


def test_what_people_type_is_read_as_they_mean_it(office, lead, agent):
    typed = {
        "bounds.send_daily_max": " 7 ",
        "bounds.read_daily_max": "",
        "ttl": "1.5",
        "scope.allowed_domains": "Example.com, shop.example\r\n\r\n@third.example\r\n",
        "rules.ask_if": 'refund, credit note\r\n"1,000 EUR"\r\n',
    }
    review = lead.submit(NEW, filled(lead, agent, typed))
    assert "read_daily_max Warning: no limit" in words(review)
    terms = sign(office, lead, review).terms
    assert (terms.bounds["send_daily_max"], terms.ttl) == (7, 36 * 3600)
    assert set(terms.scope["allowed_domains"].split(",")) == {
        "example.com",
        "shop.example",
        "third.example",
    }
    assert terms.file.rules.ask_if == ("refund", "credit note", "1,000 EUR")


@pytest.mark.parametrize(
    ("field", "typed", "said"),
    [
        ("bounds.send_daily_max", "1,000", "Mails sent : This must be a number"),
        ("bounds.send_daily_max", "1.000", "Mails sent : This must be a number"),
        ("bounds.recipient_max", "", "Recipients of one mail : This is missing"),
        ("scope.allowed_domains", "*.example.com", "wildcards do not exist"),
        ("ttl", "9999", "Lasts : "),
        ("intent", " ", "Intent : This must not be empty"),
    ],
)
def test_an_error_names_its_field_and_keeps_all_that_was_typed(lead, agent, field, typed, said):
    form = filled(lead, agent, {field: [typed], "rules.ask_if": ["a\r\nb"]})
    response = lead.submit(NEW, form)
    assert response.status_code == 422 and said in words(response)
    assert fields_in(response) == form


def test_going_back_from_the_plain_words_loses_nothing(lead, agent):
    form = filled(lead, agent, {"intent": ['Two "lines"\r\n<here>']})
    assert fields_in(lead.submit(NEW, fields_in(lead.submit(NEW, form)), step="change")) == form


def test_a_profile_that_changed_since_it_was_read_is_not_signed(lead, agent):
    review = fields_in(lead.submit(NEW, filled(lead, agent)))
    response = lead.submit(NEW, review, step="sign", profile_hash="sha256:older")
    assert "The profile changed" in response.text and agent.send().status == "refused"


def test_a_published_profile_gets_a_form_with_no_page_of_its_own(office, lead, agent, shared):
    shutil.copy(shared / "data/hap/profiles/charge/0.5.profile.json", office.profiles)
    eventually(lambda: lead.get(NEW, params={"profile": "charge@0.5"}).is_success)
    form = filled(lead, agent, profile="charge@0.5")
    bounds = {name: "12.5" for name in form if name.startswith("bounds.")}
    scope = {"scope.currency": "EUR", "scope.action_type": "charge"}
    terms = sign(office, lead, lead.submit(NEW, form | bounds | scope)).terms
    assert terms.bounds["amount_max"] == 12.5 and terms.scope["currency"] == "EUR"


def test_renewing_keeps_every_term_and_replaces_the_old_mandate(office):
    office.user("deputy")
    agent = office.agent(
        intent="Two\nlines",
        ttl=5400,
        approval_timeout=90,
        approvers=["deputy"],
        commitment_mode="review_above_cap",
        above_cap_caps={"recipient_max": 1},
        above_cap_approvers=["deputy"],
        scope={"allowed_recipients": ["a@example.com", "b@example.com"]},
        rules={
            "reply_only": True,
            "also_allowed": ["example.com"],
            "second_reply": "refuse",
            "ask_if": ["1,000", 'a "deal"'],
        },
    )
    owner = Person(office, agent.owner)
    new = sign(office, owner, owner.get(f"/mandates/{agent.mandate_id}/renew"))
    with office.database.view() as tx:
        old = mandate_by_id(tx, agent.mandate_id)
    assert old.replaced_by == new.id and old.parties == new.parties
    assert (old.terms.bounds, old.terms.scope) == (new.terms.bounds, new.terms.scope)
    assert old.terms.file.model_dump(exclude={"scope"}) == new.terms.file.model_dump(
        exclude={"scope"}
    )


def test_renewing_gives_nothing_to_a_new_agent_of_an_old_name(office):
    agent = office.agent()
    office.json("agent", "revoke", agent.name)
    office.add_agent(agent.name)
    response = Person(office, agent.owner).get(f"/mandates/{agent.mandate_id}/renew")
    assert response.status_code == 422 and "agents" not in fields_in(response)


def test_before_a_replacement_is_signed_it_is_tried_on_past_calls(office):
    agent = office.agent()
    assert [agent.send(body=text).status for text in ("A refund", "Hello")] == ["ok", "ok"]
    owner = Person(office, agent.owner)
    assert "998 of 1,000 left" in words(owner.get("/mandates"))
    form = fields_in(owner.get(f"/mandates/{agent.mandate_id}/replace"))
    review = owner.submit(NEW, form | {"rules.ask_if": "refund"})
    assert "1 would be decided differently" in words(review)
    assert "Allowed Asked 'refund' appears in body" in words(review)
    sign(office, owner, review)
    assert agent.send(body="Another refund").status == "pending"


def test_a_long_history_is_replayed_in_full_on_request(office):
    agent = office.agent()
    for _ in range(101):
        agent.send(to=["x@elsewhere.example"])
    owner = Person(office, agent.owner)
    review = owner.get(f"/mandates/{agent.mandate_id}/renew")
    assert "Of 100 calls" in words(review) and "last 30 days" in words(review)
    assert "Of 101 calls" in words(owner.submit(NEW, fields_in(review), step="replay"))


def test_a_replay_shows_a_member_nothing_of_calls_under_anothers_mandate(office, lead):
    agent = office.agent()
    agent.send(to=["private@example.com"])
    review = words(lead.submit(NEW, filled(lead, agent)))
    assert "1 not listed" in review and "private@" not in review


def test_only_its_owner_renews_a_mandate_and_an_admin_may_revoke_it(office, admin, lead):
    agent = office.agent()
    at = f"/mandates/{agent.mandate_id}"
    assert lead.get(at).status_code == lead.submit(f"{at}/revoke").status_code == 404
    assert admin.get(f"{at}/renew").status_code == 403 and agent.send().status == "ok"
    admin.submit(f"{at}/revoke")
    assert agent.send().json["code"] == "MANDATE_REVOKED"


def test_a_mandate_near_its_end_is_pointed_out_on_every_page(office, lead, agent):
    draft = parse_draft(mandate_file([agent.name], ttl="30d"), load_catalog(None))
    owner = office.user(f"lead of {agent.name}")
    with office.database.write() as tx:
        tx.now -= 28 * 86_400
        mandate = apply_mandate(tx, draft, owner)
    assert "Expires in 2 days" in words(lead.get("/mandates"))
    assert "Your mandate support expires in 2 days" in words(lead.get("/approvals"))
    sign(office, lead, lead.get(f"/mandates/{mandate.id}/renew"))
    assert "xpires in" not in words(lead.get("/mandates"))


def test_a_mandate_that_asks_for_every_approver_is_signed_and_decided_in_the_console(
    office, lead, agent
):
    first, second = (Person(office, f"{n} of {agent.name}") for n in ("first", "second"))
    typed = {
        "commitment_mode": "review_above_cap",
        "above_cap_caps.send_daily_max": "0",
        "above_cap_approvers": [f"first of {agent.name}", f"second of {agent.name}"],
        "above_cap_approvals": "all",
        "rules.reply_only": "",
        "scope.allowed_domains": "example.com",
    }
    review = lead.submit(NEW, filled(lead, agent, typed), step="review")
    assert "must each say yes" in words(review)
    mandate = sign(office, lead, review)
    assert fields_in(lead.get(f"/mandates/{mandate.id}/replace"))["above_cap_approvals"] == ["all"]

    page = f"/approvals/{agent.send().json['proposal_id']}"
    said = first.submit(f"{page}/approve", fields_in(first.get(page), "approve"))
    assert f"still waits for second of {agent.name}" in words(said)
    assert f"{page}/approve" not in first.get(page).text
    second.submit(f"{page}/approve", fields_in(second.get(page), "approve"))
    assert agent.check(page.rpartition("/")[2]).status == "ok"
