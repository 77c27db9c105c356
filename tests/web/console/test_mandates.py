"""Giving, renewing, replacing and revoking mandates."""

import json
import re
import shutil

import pytest
from lxml import html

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
        "ttl": "1,5",
        "approval_timeout": "90m",
        "scope.allowed_domains": "Example.com, shop.example\r\n\r\n@third.example\r\n",
        "rules.ask_if": 'refund, credit note\r\n"1,000 EUR"; lawyer;"a; b"\r\n',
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
    assert terms.file.rules.ask_if == ("refund", "credit note", "1,000 EUR", "lawyer", "a; b")
    assert terms.file.approval_timeout == 5400


@pytest.mark.parametrize(
    ("field", "typed", "said"),
    [
        ("bounds.send_daily_max", "1,000", "Mails sent : This must be a number"),
        ("bounds.send_daily_max", "1.000", "Mails sent : This must be a number"),
        ("bounds.recipient_max", "", "Recipients of one mail : This is missing"),
        ("scope.allowed_domains", "*.example.com", "wildcards do not exist"),
        ("bounds.send_daily_max", "2.5", "Mails sent : This must be a number with no point"),
        ("ttl", "400", "Lasts : A mandate can last at most 365 days."),
        ("ttl", "abc", "Lasts : Type a number above 0, such as 30, and choose its unit beside it."),
        ("approval_timeout", "1,000", "A proposal waits : Type a number"),
        ("rules.own_details", "030 23125 900", "only works with “A mail with another customer"),
        ("intent", " ", "Intent : This must not be empty"),
    ],
)
def test_an_error_names_its_field_and_keeps_all_that_was_typed(lead, agent, field, typed, said):
    form = filled(lead, agent, {field: [typed], "rules.ask_if": ["a\r\nb"]})
    response = lead.submit(NEW, form)
    assert response.status_code == 422 and said in words(response)
    assert fields_in(response) == form
    assert not re.search(
        r"\w_\w|@\d", html.fromstring(response.text).xpath("string(//*[@role='alert'])")
    )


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
    bounds = {
        name: "12" if "count" in name else "12.5" for name in form if name.startswith("bounds.")
    }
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
    assert "another user's mandate" in review
    assert not re.search(f"{agent.owner}|'support'|private@|would have done", review)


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


def test_terms_that_undo_each_other_get_a_warning(office, lead, agent):
    typed = {
        "scope.allowed_domains": "example.com",
        "rules.also_allowed": "team@example.com\nwarehouse.example",
        "commitment_mode": "review_above_cap",
        "above_cap_caps.recipient_max": "99",
        "above_cap_approvers": "admin",
    }
    review = words(lead.submit(NEW, filled(lead, agent, typed)))
    assert "shut out Warning: warehouse.example: “Recipients' domains” lacks it" in review
    assert "The cap on “Recipients of one mail” asks no one" in review
    assert "automatic up to “Recipients of one mail” 99" in review


def test_tightening_or_revoking_names_the_mandate_that_still_lets_mail_through(office, tmp_path):
    agent = office.agent()
    assert agent.send(body="A refund").status == "ok"
    second = f"second of {agent.name}"
    file = tmp_path / "tight.json"
    file.write_text(
        json.dumps(mandate_file([agent.name], name="own", rules={"ask_if": ["refund"]}))
    )
    replayed = office.run("replay", file, "--as", office.user(second).name).stdout
    assert f"{agent.owner}'s mandate 'support' would still let through" in replayed
    assert "give the draft its name" not in replayed

    own, person = office.give(second, [agent.name], name="own"), Person(office, second)
    form = fields_in(person.get(f"/mandates/{own}/replace")) | {"rules.ask_if": "refund"}
    review = words(person.submit(NEW, form))
    assert f"{agent.owner}'s mandate 'support' allows" in review and "Allowed Asked" not in review
    still = f"{agent.owner}'s mandate 'support' still lets {agent.name} work at email."
    assert still in words(person.submit(f"/mandates/{own}/revoke"))
    again = office.give(second, [agent.name], name="own")
    assert still in office.run("mandate", "revoke", again, "--as", second).stdout


def test_a_file_with_the_name_of_another_agents_mandate_says_who_loses_it(office, agent, tmp_path):
    loser, file = office.agent(), tmp_path / "same.json"
    file.write_text(json.dumps(mandate_file([agent.name])))
    said = office.run("mandate", "apply", file, "--as", loser.owner, "--dry-run").stdout
    assert f"{loser.name} loses its mandate." in " ".join(said.split())


@pytest.mark.parametrize("ending", ["replaced", "revoked"])
def test_a_page_that_was_left_open_signs_no_terms_that_have_ended(office, ending):
    agent = office.agent()
    owner, at = Person(office, agent.owner), f"/mandates/{agent.mandate_id}"
    review, form = fields_in(owner.get(f"{at}/renew")), fields_in(owner.get(f"{at}/replace"))
    if ending == "replaced":
        office.give(agent.owner, [agent.name], commitment_mode="review")
    else:
        owner.submit(f"{at}/revoke")
    for response in (
        owner.get(f"{at}/renew"),
        owner.submit(NEW, review, step="sign"),
        owner.submit(NEW, form),
    ):
        assert response.status_code == 409 and f"was {ending}" in words(response)
    assert "/renew" not in owner.get(at).text and agent.send().status != "ok"


def test_one_reading_gives_one_signature(office, lead, agent):
    review = lead.submit(NEW, filled(lead, agent))
    lead.submit(f"/mandates/{sign(office, lead, review).id}/revoke")
    assert "Nothing was signed" in words(lead.submit(NEW, fields_in(review), step="sign"))
    assert "signed already" in words(lead.get(review.url))
    assert agent.send().status == "refused"


def test_a_tile_tells_of_its_agent_and_of_counts_that_it_shares(office):
    agent = office.agent()
    owner, loader = Person(office, agent.owner), office.add_agent()
    office.give(agent.owner, [loader.name], name="setup", bounds={"send_daily_max": 0})
    assert agent.send().status == "ok"
    tiles = words(owner.get("/mandates"))
    assert "1 used in 24 hours, counted together with setup" in tiles
    assert "of 0 left" not in tiles
    office.json("agent", "pause", agent.name)
    assert "Its agent is paused" in words(owner.get("/mandates"))
    office.json("agent", "revoke", agent.name)
    tiles = words(owner.get("/mandates"))
    assert "Its agent is revoked" in tiles and "of 1,000 left" not in tiles


def test_the_owner_is_told_when_no_one_is_left_to_decide_above_the_cap(office, admin):
    fay = office.user("fay")
    caps = {"above_cap_caps": {"recipient_max": 1}, "above_cap_approvers": ["fay"]}
    agent = office.agent(commitment_mode="review_above_cap", **caps)
    assert f"above the cap {agent.owner}'s support" in words(admin.get(f"/users/{fay.id}"))
    admin.submit(f"/users/{fay.id}/remove")
    owner = Person(office, agent.owner)
    assert "No one can decide above the cap of your mandate" in words(owner.get("/activity"))
    assert "no one can decide, since fay" in words(owner.get(f"/mandates/{agent.mandate_id}"))
    proposal = agent.send(cc=["second@example.com"]).json["proposal_id"]
    assert "It cannot be approved" in words(owner.get(f"/approvals/{proposal}"))


def test_an_expired_mandate_has_a_banner_until_it_is_renewed(office, lead, agent):
    draft = parse_draft(mandate_file([agent.name], ttl="30d"), load_catalog(None))
    owner = office.user(f"lead of {agent.name}")
    with office.database.write() as tx:
        tx.now -= 31 * 86_400
        apply_mandate(tx, draft, owner)
    page = lead.get("/approvals")
    assert "Your mandate support has expired." in words(page)
    sign(office, lead, lead.get(html.fromstring(page.text).xpath("//a[.='Renew it']/@href")[0]))
    assert "has expired" not in words(lead.get("/approvals"))


def test_a_renewal_leads_to_the_newer_profile_and_the_text_stays(office):
    agent = office.agent(intent="As it was", rules={"ask_if": ["refund"]})
    owner = Person(office, agent.owner)
    review = owner.get(f"/mandates/{agent.mandate_id}/renew")
    [newer] = html.fromstring(review.text).xpath("//button[@name='switch']/@value")
    form = fields_in(owner.submit(NEW, fields_in(review), switch=newer))
    signed = sign(office, owner, owner.submit(NEW, form | {"bounds.file_daily_max": "5"}))
    assert signed.grant.profile.id == newer == "hap-gateway/email@1.1"
    assert (signed.terms.file.intent, signed.terms.file.rules.ask_if) == ("As it was", ("refund",))


def test_a_mandates_page_says_how_its_proposals_fared_also_after_a_renewal(office):
    agent = office.agent(commitment_mode="review")
    owner, ids = Person(office, agent.owner), [agent.send().json["proposal_id"] for _ in range(5)]
    for id, act in zip(ids, ("approve", "approve", "edit", "reject"), strict=False):
        form = fields_in(owner.get(f"/approvals/{id}"), "/approve") | {"argument.body": "Better"}
        owner.submit(f"/approvals/{id}/{act}", form)
    assert [agent.check(id).status for id in ids[:3]] == ["ok"] * 3
    renewed = sign(office, owner, owner.get(f"/mandates/{agent.mandate_id}/renew")).id
    shown = words(owner.get(f"/mandates/{renewed}"))
    assert "50 % of the 4" in shown
    assert "Approved as written 2 Edited 1 Rejected 1 Still waiting 1" in shown
    assert office.json("mandate", "show", renewed)["proposals"]["as_written"] == 2
