"""Debian's Chromium, and people who use the console in it."""

import re
from contextlib import contextmanager

import httpx
import pytest
from lxml import html
from playwright.sync_api import expect, sync_playwright

from gateway.identity.sessions import new_link
from tests.conftest import program

expect.set_options(timeout=30_000)

# Plain HTTP needs no certificates, and loading them is slow.
LOOPBACK = {"trust_env": False, "timeout": 60, "verify": False}


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        # A scroll that is still under way would carry the page off from under a test's next key.
        browser = playwright.chromium.launch(
            executable_path=program("chromium"), args=["--disable-smooth-scrolling"]
        )
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def browser():
    """For one module: while it lasts, Playwright's event loop keeps any other off this thread."""
    with chromium() as started:
        yield started


@pytest.fixture
def pages_closed(browser):
    """An open page goes on polling, also after its test."""
    yield
    for context in browser.contexts:
        context.close()


def sign_in_link(stack, name):
    """For a user, who is added if need be. A stack's first user is its admin."""
    user = stack.user(name)
    with stack.database.write() as tx:
        return new_link(tx, user, stack.url)


def signed_in(browser, stack, name, **options):
    """A page in a context of its own. `options` are those of Playwright's new_context."""
    page = browser.new_context(base_url=stack.url, **options).new_page()
    page.goto(sign_in_link(stack, name))
    page.get_by_role("button", name="Sign in as").click()
    page.wait_for_url(lambda url: "/sign-in" not in url)
    return page


class Person(httpx.Client):
    """A signed-in user with no browser, and so with no JavaScript."""

    def __init__(self, stack, name):
        super().__init__(base_url=stack.url, follow_redirects=True, **LOOPBACK)
        self._stack, self._name = stack, name
        self.sign_in()

    def sign_in(self, **more):
        """Gives the page that the link leads to."""
        link = sign_in_link(self._stack, self._name)
        landed = self.post(link, data={"csrf": csrf_token(self.get(link))} | more)
        self.csrf = csrf_token(self.get("/account"))
        return landed

    def submit(self, path, fields=(), **more):
        return self.post(path, data={"csrf": self.csrf} | dict(fields) | more)


def words(response):
    """A page's text, without its markup."""
    return " ".join(" ".join(html.fromstring(response.text).body.itertext()).split())


def fields_in(response, action=""):
    """What a browser would post for the first form whose action holds `action`."""
    forms = html.fromstring(response.text).forms
    fields = {}
    for name, value in next(f for f in forms if action in (f.action or "")).form_values():
        fields.setdefault(name, []).append(value.removeprefix("\n").replace("\n", "\r\n"))
    return fields


def csrf_token(response):
    return re.search(r'name="csrf" value="(\w+)"', response.text)[1]
