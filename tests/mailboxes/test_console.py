"""A mailbox's pages, in a browser."""

import pytest
from playwright.sync_api import expect

from tests.processes import eventually
from tests.web.console.browsers import Person, browser, signed_in, words
from tests.web.console.test_accessibility import findings

__all__ = ["browser"]

IMAP, SMTP = "imap://b@127.0.0.1:1", "smtp://b@127.0.0.1:1"


@pytest.mark.usefixtures("node")
def test_an_admin_adds_a_mailbox_takes_it_live_and_removes_it(browser, new_company):
    company = new_company()
    company.start_gateway()
    page, found = signed_in(browser, company, "admin"), []

    def press(name):
        page.get_by_role("button", name=name).click()

    page.goto("/connectors")
    page.get_by_role("link", name="Add a mailbox").click()
    page.get_by_label("Name", exact=True).fill("billing")
    page.get_by_label("Address").fill("Billing <billing@example.com>")
    page.get_by_label("IMAP server").fill("imaps://me:sesame@mail.example.com")
    page.get_by_label("Name of the password's variable").fill("sesame")
    press("Add mailbox")
    expect(page.get_by_role("alert")).to_contain_text("holds a password")
    assert "sesame" not in page.content()
    found += findings(page)
    press("Add mailbox")
    page.get_by_text("Added billing.").wait_for()
    assert "cannot start" not in page.content()

    company.agent("clerk", connectors=["billing"])
    page.get_by_label("IMAP server").fill(IMAP)
    page.get_by_label("SMTP server").fill(SMTP)
    page.get_by_label("Name of the password's variable").fill("BILLING_PASSWORD")
    press("Save")
    page.get_by_text("to clerk, sends real mail without a person's approval").wait_for()
    found += findings(page)
    company.agent("latecomer", connectors=["billing"])
    press("Go live")
    page.get_by_text("to latecomer, sends real mail").wait_for()
    assert company.json("mailbox", "list")[0]["mode"] == "simulation"
    press("Go live")
    page.get_by_text(f"BILLING_PASSWORD_FOR='{IMAP} {SMTP}'").wait_for()
    found += findings(page)

    admin = Person(company, "admin")
    eventually(lambda: "to clerk, sends real mail" in words(admin.get("/connectors")))
    page.goto("/connectors")
    found += findings(page)
    page.get_by_role("link", name="Settings of billing").click()
    page.get_by_text("Remove this mailbox").click()
    press("Remove billing")
    page.get_by_text("email-mcp export --mailbox billing.").wait_for()
    assert found + findings(page) == [] and company.json("mailbox", "list") == []
