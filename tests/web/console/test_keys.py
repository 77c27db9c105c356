"""Deciding by keyboard, in a real browser."""

import pytest
from playwright.sync_api import expect

from gateway.store.calls.call import State
from tests.web.console.browsers import signed_in
from tests.web.console.scenes import proposed, state_of

pytestmark = pytest.mark.usefixtures("pages_closed")


@pytest.fixture
def at_the_first_of_five(browser, office):
    agent = office.agent(commitment_mode="review")
    for number in range(5):
        proposed(agent.send(subject=f"Mail {number}"))
    page = signed_in(browser, office, agent.owner)
    page.wait_for_load_state()
    page.keyboard.press("j")
    return page


def test_a_lead_clears_the_queue_by_keyboard_and_no_one_key_sends(browser, office):
    agent = office.agent(commitment_mode="review")
    ids = [proposed(agent.send(subject=f"Mail {number}")) for number in range(12)]
    page = signed_in(browser, office, agent.owner)

    def keys(*pressed, left):
        for key in pressed:
            page.keyboard.press(key)
        expect(page).to_have_title(f"({left}) Approvals · HAP Gateway")
        expect(page.locator("article:focus")).to_be_visible()

    page.wait_for_load_state()
    keys("j", "Enter", "a", "a", "j", "r", "x", "Tab", "Enter", left=11)  # It skips the first.
    for left in range(10, 0, -1):
        keys("a", "Enter", left=left)
    assert [state_of(office, id) for id in ids[:2]] == [State.PENDING, State.REJECTED]
    assert {agent.check(id).status for id in ids[2:]} == {"ok"}
    expect(page.get_by_role("article")).to_contain_text("Mail 0")


def test_a_typed_reason_stays_and_never_turns_into_a_yes(browser, office):
    agent = office.agent(commitment_mode="review")
    ids = [proposed(agent.send(subject=f"Mail {number}")) for number in range(6)]
    page = signed_in(browser, office, agent.owner)
    page.wait_for_load_state()
    page.keyboard.type("aa ja a day")  # stray words, on the page and then on a card
    page.keyboard.press("Enter")
    page.keyboard.type("jrNot this ")
    office.json("approvals", "reject", ids[1], "--as", agent.owner)
    office.json("approvals", "reject", ids[0], "--as", agent.owner)
    expect(page.locator("article.gone")).to_have_count(2)
    page.keyboard.type("again, Ana\n")
    expect(page.locator("textarea:focus")).to_have_value("Not this ")

    for typed in ("Escape", *"jrLater", "Escape", "j", "a", "Enter"):
        page.keyboard.press(typed)
    expect(page.get_by_role("status")).to_contain_text("Mail 3")
    expect(page.locator("article:focus")).to_contain_text("Mail 4")
    expect(page.locator("textarea:visible")).to_have_value("Later")
    assert [state_of(office, ids[each]) for each in (2, 4, 5)] == [State.PENDING] * 3
    assert [state_of(office, id) for id in ids[:2]] == [State.REJECTED] * 2


def test_a_card_out_of_view_takes_a_reason_but_no_yes(at_the_first_of_five):
    page = at_the_first_of_five
    page.get_by_role("article").last.scroll_into_view_if_needed()
    page.keyboard.type("a")
    expect(page.locator("article:focus")).to_be_in_viewport()
    page.get_by_role("article").last.scroll_into_view_if_needed()
    page.keyboard.type("rAsk Ana")
    expect(page.locator("textarea:focus")).to_have_value("Ask Ana")
    expect(page.locator("textarea:focus")).to_be_in_viewport()


def test_a_word_that_ends_in_a_approves_nothing(at_the_first_of_five):
    page = at_the_first_of_five
    for words in ("Ana", "Julia", "Maja", "Ask Anika", "not a"):  # The person forgot the `r`.
        page.keyboard.type(words)
        assert page.locator("button:focus").count() == 0, words
        page.keyboard.press("Enter")
    for key in ("q", "Backspace", "a"):
        page.keyboard.press(key)
    assert page.locator("button:focus").count() == 0
    page.keyboard.type("jxaa")  # After a slip of the finger, a second `a` is meant.
    expect(page.locator("button:focus")).to_have_text("Approve")
