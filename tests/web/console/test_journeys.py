"""What people do in the console, in a real browser."""

import json
import re

import httpx
import pytest
from playwright.sync_api import expect

from gateway.store.calls.call import State
from tests.processes import eventually
from tests.stack import Agent
from tests.web.console.browsers import Person, signed_in
from tests.web.console.scenes import (
    HOSTED,
    MARKUP,
    call_record,
    proposed,
    reply,
    sent_with,
    state_of,
)

_PLANTED = """(source) =>
  new DOMParser().parseFromString(source, "text/html").querySelectorAll(".planted").length"""


@pytest.fixture(autouse=True)
def _close_pages(browser):
    yield
    for context in browser.contexts:
        context.close()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.get_by_role("link", name=name).first.click()


def test_a_lead_goes_from_an_empty_gateway_to_an_edited_mail_in_the_simulator(browser, stack):
    stack.json("user", "add", "dana")
    page = browser.new_page()
    page.goto(stack.run("user", "link", "dana").stdout.strip())
    press(page, "Sign in as dana")
    expect(page.get_by_text("Start by adding an agent")).to_be_visible()

    page.get_by_label("Name of a new agent").fill("helpdesk")
    press(page, "Add agent")
    agent = Agent("helpdesk", page.locator("#key pre").inner_text(), f"{stack.url}/mcp")
    pasted = json.loads(page.locator("details[open] pre").inner_text())["mcpServers"]["hap-gateway"]
    assert (pasted["url"], pasted["headers"]["Authorization"]) == (agent.url, f"Bearer {agent.key}")
    page.reload()
    assert agent.key not in page.content()

    follow(page, "Give a mandate")
    page.get_by_label("Name", exact=True).fill("support")
    page.get_by_label("Intent").fill("Answer questions about orders.")
    page.get_by_label("Mails sent").first.fill("20")
    press(page, "Review before signing")
    expect(page.get_by_text("at most 20 in 24 hours")).to_be_visible()
    assert stack.json("mandate", "list") == []
    press(page, "Sign as dana")

    follow(page, "Approvals")
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    proposal = proposed(reply(agent, stack.load()["order-status"], "It ships in a year."))
    card = page.get_by_role("article")
    for shown in ("two-person tent", "ana.ruiz@ruiz.example", "about orders", "20 of 20 left"):
        expect(card).to_contain_text(shown)
    expect(card).to_contain_text("a person approves every change")
    expect(page).to_have_title("(1) Approvals · HAP Gateway")
    expect(page.get_by_text("Nothing waits for you")).to_be_hidden()

    follow(page, "Edit")
    page.get_by_label("Text").fill("It ships today.\nSorry!")
    press(page, "Approve my version")
    assert agent.check(proposal).status == "ok"
    assert [mail["body"] for mail in stack.sent()] == ["It ships today.\nSorry!"]

    follow(page, "Activity")
    follow(page, "send_message")
    for shown in ("Signature verified", "It ships in a year.", "by dana (console)", "reply_only"):
        expect(page.get_by_role("main")).to_contain_text(shown)


def test_a_rejection_by_keyboard_with_no_javascript_tells_the_agent_why(browser, office):
    agent = office.agent(commitment_mode="review")
    proposal = proposed(agent.send(body="A rude answer"))
    page = signed_in(browser, office, agent.owner, java_script_enabled=False)
    page.get_by_role("button", name="Approve").focus()
    for key in ("Tab", "Tab", "Enter", "Tab"):
        page.keyboard.press(key)
    page.keyboard.type("Be polite.")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Rejected. Nothing was sent.")
    answer = agent.check(proposal)
    assert answer.status == "rejected" and "Be polite." in answer.json["message"]
    assert not sent_with(office, "A rude answer")


def test_one_button_pauses_an_agent_and_one_resumes_it(browser, office):
    agent = office.agent()
    page = signed_in(browser, office, "admin")
    page.goto("/agents")
    press(page, f"Pause {agent.name}")
    expect(page.get_by_role("status")).to_contain_text("is paused")
    assert agent.send().json["code"] == "AGENT_PAUSED"
    press(page, f"Resume {agent.name}")
    expect(page.get_by_role("status")).to_contain_text("is active again")
    assert agent.send().status == "ok"


def test_a_member_neither_sees_nor_decides_anothers_proposal(browser, office):
    mine, theirs = office.agent(commitment_mode="review"), office.agent(commitment_mode="review")
    proposed(mine.send(subject="Mine"))
    foreign = proposed(theirs.send(subject="Not yours"))
    page = signed_in(browser, office, mine.owner)
    expect(page.get_by_role("article")).to_have_count(1)
    for path in ("/activity", "/mandates", "/approvals"):
        page.goto(path)
        assert "Not yours" not in page.content() and theirs.name not in page.content()

    call = call_record(office, foreign)
    form = {"csrf": page.locator("[name=csrf]").first.input_value(), "outcome": "sent"}
    form |= {"version": call.request.version, "proposed_at": str(call.proposed_at)}
    for action in ("approve", "edit", "reject", "reopen", "settle"):
        assert page.request.post(f"/approvals/{foreign}/{action}", form=form).status == 404
    for path in (f"/approvals/{foreign}", f"/approvals/{foreign}/edit", f"/activity/{foreign}"):
        assert page.goto(path).status == 404
    assert state_of(office, foreign) is State.PENDING


def test_of_two_tabs_the_first_decision_wins_and_the_second_is_told(browser, office):
    agent = office.agent(commitment_mode="review")
    proposal = proposed(agent.send(body="Decided in two tabs"))
    first = signed_in(browser, office, agent.owner)
    second = first.context.new_page()
    second.goto("/approvals")
    press(first, "Approve")
    expect(second.get_by_text("No longer waiting")).to_be_visible()
    expect(second).to_have_title("Approvals · HAP Gateway")
    press(second, "Approve")
    expect(second.get_by_role("alert")).to_contain_text(f"already (approve, by {agent.owner})")
    assert agent.check(proposal).status == "ok"
    assert len(sent_with(office, "Decided in two tabs")) == 1


def test_a_new_proposal_moves_no_button_and_loses_no_typing(browser, office):
    agent = office.agent(commitment_mode="review")
    decided_elsewhere, _ = proposed(agent.send()), proposed(agent.send())
    page = signed_in(browser, office, agent.owner)
    card = page.get_by_role("article").nth(1)
    card.get_by_text("Reject", exact=True).click()
    card.get_by_label("Reason").fill("Half a thought")
    before = card.get_by_role("button", name="Approve").bounding_box()
    office.json("approvals", "reject", decided_elsewhere, "--as", agent.owner)
    proposed(agent.send(subject="The newest"))
    expect(page.get_by_role("article").nth(2)).to_contain_text("The newest")
    assert card.get_by_role("button", name="Approve").bounding_box() == before
    expect(card.get_by_label("Reason")).to_have_value("Half a thought")


def test_markup_and_hidden_characters_stay_visible_text_wherever_they_are_written(
    browser, office, admin
):
    message = office.inbox["markup"]
    agent, hosted = office.agent(commitment_mode="review", intent=MARKUP), office.add_agent()
    office.give(agent.owner, [hosted.name], **HOSTED)
    page = signed_in(browser, office, agent.owner)
    fetched, complaints = [], []
    page.on("request", lambda request: fetched.append(request.url))
    page.on("console", lambda said: complaints.append(said.text))
    page.goto("/approvals")

    said = {"subject": MARKUP, "body": f"{MARKUP} 1\u202e00\u200b", "request_review": MARKUP}
    to = ['"{{7*7}} &lt;b&gt; \'" <eve@example.com>']
    html = {"from": "news@example.com", "to": "a@example.com", "html": MARKUP, "text": MARKUP}
    proposals = [
        proposed(agent.send(to=to, cc=to, in_reply_to=message["id"], **said)),
        proposed(agent.send(in_reply_to=MARKUP)),
        proposed(hosted.call("send_email", **html, template={MARKUP: [MARKUP]})),
        proposed(hosted.call("delete_contact", id=MARKUP)),
    ]
    assert "error" in agent.request("tools/call", {"name": MARKUP}).json()
    for refused in (agent.send(to=[MARKUP]), agent.send(**{MARKUP: 1})):
        assert refused.status == "refused"
    last = page.locator(f'[data-call="{proposals[-1]}"]')
    expect(last).to_contain_text(MARKUP)
    first = page.locator(f'[data-call="{proposals[0]}"]')
    expect(first.locator(".text")).to_have_text(
        [f"Customer {MARKUP}⟨U+202E⟩", f"{MARKUP} 1⟨U+202E⟩00⟨U+200B⟩"]
    )
    expect(page.locator(f'[data-call="{proposals[2]}"] .code')).to_have_text(MARKUP)
    assert page.locator(".planted").count() == 0

    # The browser's parser reads the other pages, which is quicker than loading each.
    owner = Person(office, agent.owner)
    calls = [c for c in office.json("calls", "list") if c["agent"] in (agent.name, hosted.name)]
    paths = ["/approvals", "/mandates", f"/mandates/{agent.mandate_id}/replace"]
    answers = [owner.get(path) for path in (*paths, *(f"/approvals/{p}/edit" for p in proposals))]
    answers += [admin.get(f"/activity/{call['call_id']}") for call in calls]
    answers += [admin.get("/activity"), admin.get("/activity", params={"tool": MARKUP})]
    for answer in answers:
        assert "{{7*7}}" in answer.text and "\u202e" not in answer.text, answer.url
        assert answer.status_code == 200 and page.evaluate(_PLANTED, answer.text) == 0, answer.url
    assert complaints == []
    assert all(url.startswith(office.url) and "planted" not in url for url in fetched)

    page.goto(f"/approvals/{proposals[0]}/edit")
    page.get_by_label("Subject").fill("Plain")
    press(page, "Approve my version")
    assert agent.check(proposals[0]).status == "ok"
    assert [mail["subject"] for mail in sent_with(office, said["body"])] == ["Plain"]


def test_the_link_that_up_prints_signs_the_admin_in(browser, new_stack):
    stack = new_stack()
    ports = "--port", stack.port, "--connector-port", stack.connector_port
    up = stack.spawn("hap-gateway", "up", "--example", *ports)
    link = eventually(lambda: re.search(r"Console +(\S+)", up.stdout), 90)[1]
    for _ in range(2):  # as a chat's preview would
        assert httpx.get(link, trust_env=False).is_success
    page = browser.new_page()
    page.goto(link)
    press(page, "Sign in as admin")
    expect(page.get_by_role("heading", level=1)).to_have_text("Activity")
    assert page.goto(link).status == 401
