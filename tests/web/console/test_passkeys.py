"""Passkeys, with Chromium's virtual authenticator."""

import ssl
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import httpx
import pytest
import trustme
from playwright.sync_api import expect

from gateway.identity.sessions import new_link
from gateway.web.console.devices import relying_party
from tests.conftest import free_port
from tests.web.console.browsers import LOOPBACK, sign_in_link, signed_in
from tests.web.console.scenes import proposed


def with_authenticator(page):
    session = page.context.new_cdp_session(page)
    session.send("WebAuthn.enable")
    options = {"protocol": "ctap2", "transport": "internal", "hasResidentKey": True}
    options |= {"hasUserVerification": True, "isUserVerified": True}
    session.send("WebAuthn.addVirtualAuthenticator", {"options": options})
    return page


def add_a_passkey(page):
    page.goto("/account")
    page.get_by_role("button", name="Add a passkey").click()
    expect(page.get_by_role("status")).to_contain_text("The passkey is added")


def test_a_passkey_that_was_added_at_127_0_0_1_signs_in_the_next_morning(browser, office):
    page = with_authenticator(signed_in(browser, office, "early bird"))
    add_a_passkey(page)
    assert page.url.startswith("http://localhost:")
    assert "still sign them in: 1" in office.run("user", "sign-out", "early bird").stdout

    posted = []
    page.on("request", lambda r: r.url.endswith("/passkeys/sign-in") and posted.append(r))
    page.goto("/activity?tool=x")
    page.get_by_label("Stay signed in").check()
    page.get_by_role("button", name="Sign in with a passkey").click()
    page.wait_for_url("http://localhost:*/activity?tool=x")
    page.get_by_role("link", name="early bird").click()
    expect(page.get_by_role("row").filter(has_text="A passkey")).to_contain_text("in 30 days")
    expect(page.get_by_role("row").nth(1)).to_contain_text("Chrome on Linux")

    # Neither the same answer again nor nonsense gets in, even with the challenge's cookie.
    [request] = posted
    form, cookies = dict(parse_qsl(request.post_data)), {"Cookie": request.all_headers()["cookie"]}
    for answer in (form["answer"], "", "[]", '{"id": 1}', form["answer"][:-1]):
        again = httpx.post(
            f"{office.url}/passkeys/sign-in",
            data=form | {"answer": answer},
            headers=cookies,
            **LOOPBACK,
        )
        assert again.status_code == 401

    office.json("user", "sign-out", "early bird", "--passkeys")
    page.goto(f"http://localhost:{office.port}/sign-in?passkey=1")
    expect(page.get_by_role("alert")).to_contain_text("not known here, or was removed")
    page.context.close()


def test_the_move_to_localhost_takes_the_session_and_what_was_typed_along(browser, office):
    agent = office.agent(commitment_mode="review")
    editing = f"/approvals/{proposed(agent.send())}/edit"
    page = with_authenticator(signed_in(browser, office, agent.owner))
    page.goto("/account")
    page.get_by_role("button", name="Stay signed in").click()
    add_a_passkey(page)
    expect(page.get_by_role("row").filter(has_text="A link")).to_contain_text("in 30 days")
    page.get_by_role("button", name="Sign out").click()
    page.goto(sign_in_link(office, agent.owner))
    page.get_by_role("button", name="Sign in as").click()
    page.goto("/account")
    expect(page.get_by_role("row").filter(has_text="A link")).to_have_count(1)

    page.goto(editing)
    page.get_by_label("Subject").fill("Typed at 127.0.0.1")
    office.json("user", "sign-out", agent.owner)
    page.get_by_role("button", name="Approve my version").click()
    page.get_by_role("button", name="Sign in with a passkey").click()
    page.wait_for_url(f"http://localhost:*{editing}")
    expect(page.get_by_label("Subject")).to_have_value("Typed at 127.0.0.1")
    page.context.close()


def https_proxy(port, stack):
    class Forwarding(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            sent = {"headers": dict(self.headers), "content": body}
            answer = httpx.request(self.command, stack.url + self.path, **sent, **LOOPBACK)
            self.send_response_only(answer.status_code)
            for name, value in answer.headers.multi_items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.content)

        do_POST = do_GET

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("desk.localhost").configure_cert(context)
    server = ThreadingHTTPServer(("127.0.0.1", port), Forwarding)
    server.socket = context.wrap_socket(
        server.socket, server_side=True, do_handshake_on_connect=False
    )
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    return server


def test_a_passkey_works_behind_https_and_outlasts_a_restore(browser, new_stack, tmp_path):
    port = free_port()
    url = f"https://desk.localhost:{port}"  # Chromium resolves that name to loopback by itself.
    first = new_stack(HAP_PUBLIC_URL=url)
    first.start_gateway()
    user = first.user("admin")
    with first.database.write() as tx:
        link = new_link(tx, user, url)
    with (
        closing(browser.new_context(base_url=url, ignore_https_errors=True)) as context,
        https_proxy(port, first) as proxy,
    ):
        page = with_authenticator(context.new_page())
        page.goto(link)
        page.get_by_role("button", name="Sign in as").click()
        page.wait_for_url("**/agents")
        add_a_passkey(page)
        first.json("backup", "create", tmp_path / "backup")
        first.gateway.stop()
        first.env |= {
            "HAP_DATA_DIR": str(tmp_path / "restored"),
            "HAP_DATA_KEY": (first.settings.data_dir / "data.key").read_text().strip(),
        }
        first.json("backup", "restore", tmp_path / "backup")
        first.start_gateway()
        page.goto("/account")
        page.get_by_role("button", name="Sign in with a passkey").click()
        page.get_by_role("button", name="Remove").click()
        expect(page.get_by_role("status")).to_contain_text("no longer signs you in")
        proxy.shutdown()


@pytest.mark.parametrize(
    ("url", "origin"),
    [
        ("http://127.0.0.1:8400", "http://localhost:8400"),
        ("http://[::1]:8400", "http://localhost:8400"),
        ("https://Gateway.example.com:443", "https://gateway.example.com"),
        ("http://gateway.example.com", None),
        ("https://192.0.2.7", None),
    ],
)
def test_passkeys_are_offered_only_where_a_browser_makes_them(url, origin):
    assert (relying_party(url) or [None])[-1] == origin
