"""What people do in the console, in a real browser."""

import json
import re

import httpx
import pytest
from playwright.sync_api import expect

from gateway.gate import proposals
from gateway.mandates.signed import mandate_by_id
from gateway.store.calls import records
from gateway.store.calls.call import State
from tests.processes import eventually
from tests.stack import Agent
from tests.web.console.browsers import Person, fields_in, signed_in
from tests.web.console.scenes import (
    HOSTED,
    MARKUP,
    call_record,
    lose_outcome,
    proposed,
    reply,
    sent_with,
    state_of,
)

pytestmark = pytest.mark.usefixtures("pages_closed")

_PLANTED = """(source) =>
  new DOMParser().parseFromString(source, "text/html").querySelectorAll(".planted").length"""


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
    third = Person(office, agent.owner)
    stale = fields_in(third.get("/approvals"), "/approve")
    press(first, "Approve")
    expect(second.get_by_role("article")).to_contain_text(
        f"Approved by {agent.owner}. It has gone."
    )
    expect(second).to_have_title("Approvals · HAP Gateway")
    expect(second.get_by_role("article").get_by_role("button")).to_have_count(0)
    late = third.submit(f"/approvals/{proposal}/approve", stale)
    assert f"already (approve, by {agent.owner})" in late.text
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
    made = [
        proposed(agent.send(to=to, cc=to, in_reply_to=message["id"], **said)),
        proposed(agent.send(in_reply_to=MARKUP)),
        proposed(hosted.call("send_email", **html, template={MARKUP: [MARKUP]})),
        proposed(hosted.call("delete_contact", id=MARKUP)),
    ]
    assert "error" in agent.request("tools/call", {"name": MARKUP}).json()
    for refused in (agent.send(to=[MARKUP]), agent.send(**{MARKUP: 1})):
        assert refused.status == "refused"
    last = page.locator(f'[data-call="{made[-1]}"]')
    expect(last).to_contain_text(MARKUP)
    first = page.locator(f'[data-call="{made[0]}"]')
    expect(first.locator(".text")).to_have_text(
        [f"Customer {MARKUP}⟨U+202E⟩", f"{MARKUP} 1⟨U+202E⟩00⟨U+200B⟩"]
    )
    expect(page.locator(f'[data-call="{made[2]}"] .code')).to_have_text(MARKUP)
    assert page.locator(".planted").count() == 0

    # The browser's parser reads the other pages, which is quicker than loading each.
    owner = Person(office, agent.owner)
    calls = [c for c in office.json("calls", "list") if c["agent"] in (agent.name, hosted.name)]
    paths = ["/approvals", "/mandates", f"/mandates/{agent.mandate_id}/replace"]
    answers = [owner.get(path) for path in (*paths, *(f"/approvals/{p}/edit" for p in made))]
    answers += [admin.get(f"/activity/{call['call_id']}") for call in calls]
    answers += [admin.get("/activity"), admin.get("/activity", params={"tool": MARKUP})]
    for answer in answers:
        assert "{{7*7}}" in answer.text and "\u202e" not in answer.text, answer.url
        assert answer.status_code == 200 and page.evaluate(_PLANTED, answer.text) == 0, answer.url
    assert complaints == []
    assert all(url.startswith(office.url) and "planted" not in url for url in fetched)

    page.goto(f"/approvals/{made[0]}/edit")
    page.get_by_label("Subject").fill("Plain")
    press(page, "Approve my version")
    assert agent.check(made[0]).status == "ok"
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


@pytest.mark.parametrize("has_javascript", [True, False])
def test_a_double_click_sends_one_mail(browser, office, has_javascript):
    agent = office.agent(commitment_mode="review")
    ids = [proposed(agent.send(subject=f"Mail {number}")) for number in range(3)]
    page = signed_in(browser, office, agent.owner, java_script_enabled=has_javascript)
    page.set_viewport_size({"width": 1280, "height": 2400})
    button, status = page.get_by_role("button", name="Approve").first, page.get_by_role("status")
    button.click()
    expect(status).to_contain_text("Approved: ana@example.com · Mail 0")
    expect(button).to_have_css("animation-duration", "0.9s")
    button.hover()  # which waits until it takes clicks
    box = button.bounding_box()
    # The browser's clock is slowed, so that the second click is quick however busy the machine is.
    clock = page.context.new_cdp_session(page)
    clock.send("Animation.enable")
    clock.send("Animation.setPlaybackRate", {"playbackRate": 0.02})
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    page.mouse.click(box["x"] + 9, box["y"] + 9)
    expect(status).to_contain_text("Mail 1")
    assert button.bounding_box() == box, "the next mail's button has come to the very spot"
    page.mouse.click(box["x"] + 9, box["y"] + 9)
    page.reload()
    assert len(posts) == 1 and state_of(office, ids[2]) is State.PENDING


def test_enter_in_the_edit_form_sends_nothing(browser, office):
    agent = office.agent(commitment_mode="review")
    proposal = proposed(agent.send())
    page, posts = signed_in(browser, office, agent.owner, java_script_enabled=False), []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    follow(page, "Edit")
    page.get_by_label("Subject").fill("Half a thou")
    page.keyboard.press("Enter")
    page.keyboard.type("ght")
    press(page, "Approve my version")
    assert agent.check(proposal).status == "ok" and len(posts) == 1
    assert call_record(office, proposal).request.arguments["subject"] == "Half a thought"


def test_an_open_list_warns_of_a_second_answer_and_shows_a_returned_call_once(browser, office):
    agent = office.agent(commitment_mode="review", scope=None, unrestricted_scope=True)
    unknown = lose_outcome(office, proposed(agent.send()))
    older, newer = (proposed(reply(agent, office.inbox["group-quote"], text)) for text in "AB")
    page = signed_in(browser, office, agent.owner)
    card = page.locator(f'[data-call="{older}"]')
    card.get_by_text("Reject", exact=True).click()
    card.get_by_label("Reason").fill("Half a thought")
    office.json("approvals", "approve", newer, "--as", agent.owner, "--yes")
    with office.database.write() as tx:
        call = records.find(tx, unknown)
        again = proposals.proposed(tx.now, mandate_by_id(tx, call.mandate_id), call.request)
        records.save_transition(tx, call, State.PENDING, **again)
    expect(card).to_contain_text("Another answer to this message has gone out.")
    expect(card.get_by_label("Reason")).to_have_value("Half a thought")
    expect(
        page.locator(f'[data-call="{unknown}"]').get_by_role("button", name="Approve")
    ).to_be_visible()
    expect(page.get_by_role("article")).to_have_count(3)
    expect(page.locator("#tallies")).to_contain_text("2 waiting for you")


def test_back_from_the_review_and_from_an_error_keeps_the_form_and_days_are_local(browser, office):
    agent = office.agent()
    page = signed_in(browser, office, agent.owner, timezone_id="Asia/Kolkata")
    assert agent.send().status == "ok"
    page.goto("/activity")
    expect(page.locator(".chart-head")).to_contain_text(re.compile("Asia/(Kolkata|Calcutta)"))

    page.goto(f"/mandates/new?agent={agent.name}")
    typed = {"name": "second", "intent": "Help.", "ttl": "abc", "bounds.send_daily_max": "7"}
    for name, value in typed.items():
        page.locator(f'[name="{name}"]').fill(value)
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Lasts")
    page.get_by_label("Lasts", exact=True).fill("3d")
    press(page, "Review before signing")
    expect(page.get_by_text("3 days", exact=True).first).to_be_visible()
    page.go_back()
    page.go_forward()
    page.go_back()
    page.reload()
    for name, value in (typed | {"ttl": "3d"}).items():
        expect(page.locator(f'[name="{name}"]')).to_have_value(value)
