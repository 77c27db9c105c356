"""The SDKs' clients sign in, given only the URL, with a person at a real browser."""

import sys

import pytest
from playwright.sync_api import Error, expect
from sqlalchemy import update

from gateway.store.tables.identity import credentials
from tests.conftest import free_port
from tests.processes import listening
from tests.stack import Stack, mail
from tests.web.console.browsers import browser, sign_in_link  # noqa: F401
from tests.web.sdk_clients import ClientError, connect  # noqa: F401
from tests.web.test_oauth import App, query

# ruff: noqa: F811

PAGES_PORT = free_port()
# A client's steps in a page. A header that CORS hides, or a refused preflight, makes them throw.
FIND_AND_REGISTER = """async (mcp) => {
  const headers = {"MCP-Protocol-Version": "2025-11-25", "Content-Type": "application/json"};
  const json = async (url, more) => (await fetch(url, {headers, ...more})).json();
  const refused = await fetch(mcp, {method: "POST", headers, body: "{}"});
  const resource = await json(refused.headers.get("WWW-Authenticate").split('"')[1]);
  const [issuer] = resource.authorization_servers;
  const server = await json(issuer + "/.well-known/oauth-authorization-server");
  const client = {redirect_uris: ["http://127.0.0.1/"], token_endpoint_auth_method: "none"};
  const body = JSON.stringify(client);
  return {...server, ...await json(server.registration_endpoint, {method: "POST", body})};
}"""
EXCHANGE_AND_SEND = """async ({mcp, token_endpoint, form, call}) => {
  const body = new URLSearchParams(form);
  const {access_token} = await (await fetch(token_endpoint, {method: "POST", body})).json();
  const headers = {
    "Authorization": `Bearer ${access_token}`,
    "Content-Type": "application/json",
    "MCP-Protocol-Version": "2025-11-25",
  };
  return (await fetch(mcp, {method: "POST", headers, body: JSON.stringify(call)})).json();
}"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    allowed = f"http://Desk.localhost:{PAGES_PORT}/"
    made = Stack(tmp_path_factory.mktemp("sign-in"), HAP_ALLOWED_ORIGINS=allowed).start()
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


def test_a_client_in_a_web_page_signs_in_and_sends_if_its_origin_is_allowed(
    stack, browser, tmp_path
):
    app, page, mcp = App(stack), browser.new_page(), f"{stack.url}/mcp"
    serve = sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", tmp_path, PAGES_PORT
    with listening(PAGES_PORT, *serve):
        page.goto(f"http://other.localhost:{PAGES_PORT}/")
        with pytest.raises(Error, match="Failed to fetch"):
            page.evaluate(FIND_AND_REGISTER, mcp)
        page.goto(f"http://desk.localhost:{PAGES_PORT}/")
    found = page.evaluate(FIND_AND_REGISTER, mcp)

    app.id = found["client_id"]
    code = query(app.allow(redirect_uri=None).headers["location"])["code"]
    form = {"grant_type": "authorization_code", "code": code, "code_verifier": app.verifier}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
    call["params"] = {"name": "send_message", "arguments": (same := mail())}
    given = found | {"mcp": mcp, "form": form | {"client_id": app.id}, "call": call}
    result = page.evaluate(EXCHANGE_AND_SEND, given)["result"]
    assert result["_meta"]["hap"]["ticket_id"] == app.agent.send(**same).hap["ticket_id"]
    page.close()
