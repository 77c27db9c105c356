"""The SDKs' clients sign in, given only the URL, with a person at a real browser."""

import pytest
from playwright.sync_api import expect
from sqlalchemy import update

from gateway.store.tables.identity import credentials
from tests.stack import Stack, mail
from tests.web.console.browsers import browser, sign_in_link  # noqa: F401
from tests.web.sdk_clients import ClientError, connect  # noqa: F401

# ruff: noqa: F811


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    made = Stack(tmp_path_factory.mktemp("sign-in")).start()
    yield made
    made.close()


def expire_access_tokens(stack):
    with stack.database.write() as tx:
        tokens = credentials.c.grant_id.is_not(None)
        tx.execute(update(credentials).where(tokens).values(expires_at=tx.now))
        tx.rights_changed()


def test_a_client_registers_is_allowed_calls_refreshes_and_is_revoked(stack, browser, connect):
    stack.agent(owner="ana")
    agent = stack.agent(owner="ana")
    page, opened = browser.new_page(), []

    def consent(url):
        opened.append(url)
        if len(opened) > 1:
            raise ClientError("The client asks to sign in again.")
        page.goto(url)
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
        page.goto(sign_in_link(stack, "ana"))
        page.get_by_role("button", name="Sign in as").click()
        page.get_by_role("radio", name=agent.name).check()
        page.get_by_role("button", name="Allow").click()
        expect(page.get_by_text("You can close this tab")).to_be_visible()

    def renewed_at():
        return next(g for g in stack.json("grant", "list") if g["agent"] == agent.name)[
            "renewed_at"
        ]

    with connect(f"http://localhost:{stack.port}/mcp", on_open=consent) as client:
        sent = client.call("send_message", same := mail())
        assert agent.send(**same).hap == {"ticket_id": sent.hap["ticket_id"], "replayed": True}

        for _ in range(2):
            before = renewed_at()
            expire_access_tokens(stack)
            assert client.call("send_message", mail()).status == "ok"
            assert renewed_at() > before

        page.goto(f"{stack.url}/grants")
        page.get_by_role("row", name=agent.name).get_by_role("button", name="Revoke").click()
        expect(page.get_by_role("status")).to_contain_text(f"no longer acts as {agent.name}")
        with pytest.raises(ClientError, match="sign in again"):
            client.call("send_message", mail())
    page.close()


def test_a_headless_client_signs_in_with_the_agents_name_and_key(stack, connect):
    agent = stack.agent()
    with connect(agent.url, agent.key, agent.name) as client:
        sent = client.call("send_message", same := mail())
        expire_access_tokens(stack)
        assert client.call("send_message", same).hap["replayed"]
    assert agent.send(**same).hap["ticket_id"] == sent.hap["ticket_id"]
