"""Setting teams up and running them, in a browser and nothing else."""

import pytest
from playwright.sync_api import expect

from tests.web.console.browsers import Person, fields_in, signed_in, words
from tests.web.console.scenes import proposed
from tests.web.console.test_accessibility import findings


def press(page, name):
    page.get_by_role("button", name=name).click()


@pytest.mark.usefixtures("node")
@pytest.mark.long
def test_a_team_is_set_up_covered_on_holiday_and_handed_on(browser, stack):
    admin = signed_in(browser, stack, "admin")
    agent = stack.add_agent("helpdesk")
    stack.give("mallory", ["helpdesk"], name="homemade")
    stack.user("bea"), stack.user("bob")

    admin.get_by_role("link", name="Teams").click()
    admin.get_by_label("Name of a new team").fill("billing")
    press(admin, "Add team")
    team = admin.url
    admin.get_by_label("A user to add").select_option(label="bea")
    press(admin, "Add to the team")
    admin.get_by_label("An agent for the team").select_option(label="helpdesk")
    press(admin, "Give this agent")
    expect(admin.get_by_role("row", name="homemade mallory")).to_be_visible()
    assert agent.send().status == "ok"
    found = findings(admin)
    press(admin, "Give it, and suspend them")
    expect(admin.get_by_role("status").last).to_contain_text("Suspended: homemade")
    assert agent.send().json["code"] == "MANDATE_SUSPENDED"
    found += findings(admin)

    bea = signed_in(browser, stack, "bea")
    bea.goto(team)
    bea.get_by_role("link", name="New mandate").click()
    bea.get_by_label("Name", exact=True).fill("desk")
    bea.get_by_label("helpdesk").check()
    bea.get_by_label("Intent").fill("Answer questions about invoices.")
    bea.get_by_label("Replies only", exact=False).first.uncheck()
    bea.locator("[name='scope.allowed_domains']").fill("example.com")
    for field in bea.locator("input[name^='bounds.']").all():
        field.fill(field.input_value() or "5")
    found += findings(bea)
    press(bea, "Review before signing")
    expect(bea.get_by_text("whoever is a member of the team billing")).to_be_visible()
    press(bea, "Sign as bea")
    waiting = proposed(agent.send())

    bea.goto(team)
    bea.get_by_label("A user to add").select_option(label="bob")
    press(bea, "Add to the team")
    bob = Person(stack, "bob")
    assert bob.get("/waiting").json()["ids"] == [waiting]
    press(bea, "Pause all its agents")
    assert agent.send().json["code"] == "AGENT_PAUSED"
    press(bea, "Resume its agents")
    press(bea, "Make a lead: bob")
    bea.get_by_role("link", name="helpdesk").click()
    expect(bea.locator("#together")).to_contain_text("Send, with a person's yes")
    found += findings(bea)

    bob.submit(f"{team}/leave", user=stack.user("bea").id)
    assert "Someone who has left billing had signed desk" in words(bob.get("/approvals"))
    assert bea.goto(f"/approvals/{waiting}").status == 404
    admin.goto(team)
    found += findings(admin)
    [left_behind] = stack.json("team", "show", "billing")["signed_by_those_who_left"]
    again = bob.get(f"/mandates/{left_behind['mandate_id']}/renew")
    signed = bob.submit("/mandates/new", fields_in(again, "/mandates/new"), step="sign")
    assert "Open proposals: 1 kept" in words(signed)

    admin.goto("/agents")
    press(admin, "Pause all")
    assert agent.send().json["code"] == "AGENT_PAUSED"
    assert "All agents are paused" in words(bob.get("/approvals"))
    found += findings(admin)
    press(admin, "Resume all")
    card = bob.get(f"/approvals/{waiting}")
    bob.submit(f"/approvals/{waiting}/approve", fields_in(card, "approve"))
    assert agent.check(waiting).status == "ok"
    admin.goto("/teams")
    assert found + findings(admin) == []


def test_a_form_with_no_connector_ticked_signs_for_none_rather_than_all(office):
    agent = office.agent()
    owner = Person(office, agent.owner)
    fields = fields_in(owner.get(f"/mandates/{agent.mandate_id}/replace"), "/mandates/new")
    assert fields.pop("connectors") == ["email"]

    refused = owner.submit("/mandates/new", fields, step="review")

    assert refused.status_code == 422 and "Choose at least one of those listed" in words(refused)
