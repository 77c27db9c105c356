"""Finding one customer's calls in Activity, and erasing them."""

import pytest

from tests.web.console.browsers import Person, signed_in, words
from tests.web.console.test_accessibility import findings
from tests.web.console.test_activity import listed


def test_a_user_finds_only_the_calls_in_their_sight_and_may_not_erase(office, admin):
    mine, other = office.agent(), office.agent()
    for agent in (mine, other, other):
        agent.send(to=["Sought <sought@example.com>"])
    owner = Person(office, mine.owner)
    pages = [each.submit("/activity", address=" SOUGHT@example.com") for each in (owner, admin)]
    assert [len(listed(page)) for page in pages] == [1, 3]
    assert "sought" not in str(pages[0].url).lower() and "Erase" not in words(pages[0])
    assert "That search has ended" in words(owner.get(pages[1].url))
    assert listed(admin.submit("/activity", address="sought@example.com", outcome="failed")) == []
    assert "is not one address" in words(admin.submit("/activity", address="<b>"))
    for path in ("/erase", "/erase/confirm"):
        assert owner.submit(path, address="sought@example.com").status_code == 403
    assert len(listed(admin.get(pages[1].url))) == 3


@pytest.mark.usefixtures("node")
def test_an_admin_finds_a_customer_sees_what_would_go_and_erases_it(browser, office):
    office.agent().send(to=["o'gone@example.com"], subject="To be erased")
    page = signed_in(browser, office, "admin")
    page.goto("/activity")
    page.get_by_label("Mail address").fill("O'Gone@example.com")
    page.get_by_role("button", name="Find its calls").click()
    page.get_by_role("button", name="Erase this customer").click()
    page.get_by_text("the text of 1 call").wait_for()
    assert findings(page) == [] and "To be erased" in str(office.sent())
    page.get_by_role("button", name="Erase for good").click()
    page.get_by_role("heading", name="What was erased").wait_for()
    assert "To be erased" not in str(office.sent()) and "gone" not in office.gateway.stderr
    page.goto("/erase")
    assert findings(page) == []
