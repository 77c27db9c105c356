"""A lead's journey in Debian's Firefox: at a live mailbox, and without JavaScript."""

import os
from contextlib import closing, suppress

import pytest
from selenium import webdriver
from selenium.common import WebDriverException
from selenium.webdriver import Keys, Proxy

from tests.conftest import program
from tests.email_connector.live.servers import Dovecot, Office, letter
from tests.processes import eventually
from tests.stack import Agent
from tests.web.console.browsers import sign_in_link
from tests.web.console.scenes import proposed


class Firefox:
    """Playwright drives only its own build of Firefox, so this one is driven by Selenium."""

    def __init__(self, has_javascript):
        options = webdriver.FirefoxOptions()
        options.binary_location = program("firefox-esr")
        options.add_argument("-headless")
        options.set_preference("javascript.enabled", has_javascript)
        options.set_preference("fission.autostart", False)  # fewer processes to start
        options.proxy = Proxy({"proxyType": "DIRECT"})
        service = webdriver.FirefoxService(
            program("geckodriver"), env=os.environ | {"TZ": "America/Denver"}
        )
        self.driver = webdriver.Firefox(options, service)

    def _until(self, path, act):
        def done():
            with suppress(WebDriverException):
                return act(self.driver.find_element("xpath", path)) or True

        return eventually(done)

    def press(self, name):
        self._until(
            f"(//button | //a | //summary)[normalize-space()='{name}']", lambda e: e.click()
        )

    def field(self, label):
        return self._until(f"//*[@id=//label[normalize-space()='{label}']/@for]", lambda e: e)

    def fill(self, label, text):
        self.field(label).clear()
        self.field(label).send_keys(text)

    def sees(self, text):
        """Gives the whole text of the page."""
        self._until(f"//main[contains(normalize-space(), '{text}')]", lambda _: None)
        return self.driver.find_element("tag name", "main").text

    def close(self):
        self.driver.quit()


@pytest.fixture
def live():
    with closing(Dovecot()) as dovecot, closing(Office(dovecot)) as office:
        yield office


@pytest.mark.long
@pytest.mark.parametrize("has_javascript", [True, False], ids=["live", "no JavaScript"])
def test_a_lead_goes_from_an_empty_gateway_to_a_morning_of_decisions(
    new_stack, request, has_javascript
):
    office = request.getfixturevalue("live") if has_javascript else None
    stack = new_stack(**office.settings if office else {}).start()
    link = sign_in_link(stack, "dana")
    for name in ("ana", "ben", "cem") if office else ():
        office.put(letter(name, f"{name}@post.example", f"Order of {name}"))
    with closing(Firefox(has_javascript)) as lead:
        lead.driver.get(link)
        lead.press("Sign in as dana")
        lead.fill("Name of a new agent", "helpdesk")
        lead.press("Add agent")
        lead.sees("Give a mandate")
        agent = Agent(
            "helpdesk",
            lead.driver.find_element("css selector", "#key pre").text,
            f"{stack.url}/mcp",
        )
        lead.press("Give a mandate")
        for label, text in {"Name": "replies", "Intent": "Answer.", "Mails sent": "7"}.items():
            lead.fill(label, text)
        lead.press("Review before signing")
        lead.sees("at most 7 in 24 hours")
        lead.driver.back()
        assert lead.field("Mails sent").get_attribute("value") == "7"
        lead.press("Review before signing")
        lead.press("Sign as dana")
        lead.sees("Signed.")

        if not office:
            stack.load()
        inbox = eventually(lambda: (found := agent.call("list_messages").json)[2:] and found[:3])
        mails = (
            {"to": [m["from"]["email"]], "in_reply_to": m["id"], "body": "Soon."} for m in inbox
        )
        ids = [proposed(agent.send(**mail)) for mail in mails]
        lead.driver.get(f"{stack.url}/approvals")
        shown = lead.sees("3 waiting for you")
        assert inbox[0]["subject"] in shown and ("Live: mail is real." in shown) == bool(office)
        assert (" UTC" not in shown) == has_javascript
        lead.press("Approve")
        lead.sees(f"Approved: {inbox[0]['from']['email']}")
        lead.press("Edit")
        lead.fill("Subject", f"Today{Keys.ENTER}")
        lead.fill("Text", "It ships today.")
        lead.press("Approve my version")
        lead.sees("1 waiting for you")
        lead.press("Reject")
        lead.fill("Reason", "Too vague.")
        lead.press("Reject this proposal")
        lead.sees("Nothing was sent.")
        assert [agent.check(id).status for id in ids] == ["ok", "ok", "rejected"]
        if has_javascript:
            proposed(
                agent.send(
                    to=[inbox[2]["from"]["email"]], in_reply_to=inbox[2]["id"], body="Friday."
                )
            )
            lead.sees("Friday.")
        lead.press("Mandates")
        lead.press("replies")
        lead.sees("33 % of the 3")
    sent = (
        [m.get_body().get_content() for m in office.smtp.messages]
        if office
        else [m["body"] for m in stack.sent()]
    )
    assert [text.strip() for text in sent] == ["Soon.", "It ships today."]
