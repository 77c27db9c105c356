"""Clients that are known by a metadata document, which a server of the test's own holds."""

import html
import json
import re
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from gateway.admin.client_documents import (
    LARGEST_DOCUMENT,
    DocumentRefused,
    checked_id,
    may_fetch_from,
)
from tests.stack import Stack, mail
from tests.web.sdk_clients import python_client
from tests.web.test_oauth import CALLBACK, App, error_of, http, person, query


class Documents(ThreadingHTTPServer):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = self.server.served[self.path]
            self.server.asked.append(self.headers["Host"] + self.path)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.served, self.asked, self.connections, self.authority = {}, [], 0, trustme.CA()
        self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.authority.issue_cert("localhost").configure_cert(self._tls)

    def get_request(self):
        connection, address = super().get_request()
        self.connections += 1
        return self._tls.wrap_socket(connection, server_side=True), address

    def publish(self, name, status=200, text=None, host="localhost", **changes):
        url = f"https://{host}:{self.server_port}/{name}"
        document = {"client_id": url, "client_name": "Desk App", "redirect_uris": [CALLBACK]}
        self.served[f"/{name}"] = status, text or json.dumps(document | changes)
        return url


@pytest.fixture(scope="module")
def documents():
    with Documents() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def stack(tmp_path_factory, documents):
    folder = tmp_path_factory.mktemp("documents")
    documents.authority.cert_pem.write_to_path(folder / "ca.pem")
    made = Stack(
        folder, HAP_CLIENT_DOCUMENT_HOSTS="Public, LocalHost", SSL_CERT_FILE=folder / "ca.pem"
    )
    made.start_simulator()
    made.start_gateway(fresh=True)  # aiohttp reads the certificates when it is imported
    yield made
    made.close()


@pytest.fixture(scope="module")
def app(stack):
    return App(stack)


def consent_page(app, client_id):
    app.id = client_id
    return html.unescape(app.owner.get(app.page()).text)


def test_the_python_sdk_signs_in_by_its_document_and_does_not_register(stack, documents, app):
    back = "http://127.0.0.1/callback"
    url = documents.publish("sdk.json", redirect_uris=[back])

    def consent(opened):
        page = http.get(opened).headers["location"]
        assert query(page)["client_id"] == url
        assert "Any program on your computer" in app.owner.get(page).text
        allowed = app.owner.submit(page, decision="allow", agent=app.agent_id)
        http.get(allowed.headers["location"])

    with python_client("auto", app.agent.url, on_open=consent, document=url) as client:
        assert client.call("send_message", mail()).status == "ok"
    assert (url, "Desk App") in [(g["client_id"], g["client"]) for g in stack.json("grant", "list")]


def test_the_page_names_the_documents_host_and_follows_the_document(documents, app):
    methods = {"token_endpoint_auth_methods_supported": ["none", "private_key_jwt"]}
    url = documents.publish("app.json", token_endpoint_auth_method="private_key_jwt", **methods)
    page = consent_page(app, url)
    assert f"Described by</dt><dd>localhost:{documents.server_port}<" in page
    assert documents.asked[-1] == url.removeprefix("https://")
    held = app.sign_in()

    documents.publish("app.json", redirect_uris=["https://app.example.com/moved"])
    assert "cannot sign in" in consent_page(app, url)
    documents.publish("app.json", status=503)
    assert app.refresh(held).status_code == 200


@pytest.mark.parametrize(
    ("flaw", "said"),
    [
        ({"status": 302}, "status 302"),
        ({"text": "<html>"}, "no JSON object"),
        ({"text": "[" * 5000}, "no JSON object"),
        ({"client_name": "x" * LARGEST_DOCUMENT}, "larger than"),
        ({"client_id": "https://app.example.com/client.json"}, "that very address"),
        ({"client_secret": "shared"}, "has a secret"),
        ({"token_endpoint_auth_method": "private_key_jwt"}, "token_endpoint_auth_method"),
        ({"redirect_uris": ["javascript:alert(1)"]}, "cannot be used"),
        ({"redirect_uris": ["https://app.example.com\\.other.example/"]}, "cannot be used"),
        ({"redirect_uris": None}, "redirect_uris"),
        ({"client_name": 7}, "client_name"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_flawed_document_lets_no_client_in(documents, app, flaw, said):
    page = consent_page(app, documents.publish("flawed.json", **flaw))
    assert said in page and "Tell the client" not in page
    assert "location" not in app.allow().headers
    assert not any("elsewhere" in each for each in documents.asked)


def test_a_second_and_empty_id_does_not_spare_the_client_its_fetch(documents, app):
    assert "Described by" in consent_page(app, documents.publish("gone.json"))
    documents.publish("gone.json", status=404)
    assert "status 404" in app.owner.get(app.page() + "&client_id=").text


def test_a_host_that_is_no_longer_allowed_gets_no_new_grant(stack, documents, app):
    assert "Described by" in consent_page(app, documents.publish("removed.json"))

    def restart(hosts):
        stack.gateway.stop()
        stack.env["HAP_CLIENT_DOCUMENT_HOSTS"] = hosts
        stack.start_gateway(fresh=True)

    before = stack.env["HAP_CLIENT_DOCUMENT_HOSTS"]
    restart("none")
    try:
        answer = app.allow()
        assert "location" not in answer.headers and "not allowed" in answer.text
    finally:
        restart(before)


def test_a_documents_redirect_uri_must_be_sent_and_is_matched_as_it_is_written(documents, app):
    written = "https://App.example.com:443/cb"
    consent_page(app, documents.publish("spelt.json", redirect_uris=[written]))
    assert app.allow(redirect_uri=written).headers["location"].startswith(written + "?")
    assert "location" not in app.allow(redirect_uri=None).headers


def test_the_word_for_any_public_host_names_no_host():
    assert not may_fetch_from("public", ["10.0.0.5"], {"public"})


def test_neither_a_stranger_nor_a_private_address_causes_a_request(documents, app):
    before, app.id = documents.connections, documents.publish("unseen.json")
    assert "/sign-in" in http.get(app.stack.url + app.page()).headers["location"]
    assert error_of(app.exchange("a code"))[1] == "invalid_client"
    for host in ("127.0.0.1", "127.1", "2130706433", "0x7f.0.0.1", "[::ffff:127.0.0.1]"):
        assert "not public" in consent_page(app, documents.publish("near.json", host=host))
    assert documents.connections == before


@pytest.mark.parametrize(("hosts", "said"), [("", "not public"), ("none", "not allowed")])
def test_unless_the_operator_names_it_this_machine_is_not_asked(new_stack, documents, hosts, said):
    stack, before = new_stack(HAP_CLIENT_DOCUMENT_HOSTS=hosts), documents.connections
    stack.start_gateway()
    metadata = http.get(f"{stack.url}/.well-known/oauth-authorization-server").json()
    assert metadata["client_id_metadata_document_supported"] == (hosts != "none")
    asked = {"client_id": documents.publish("near.json")}
    page = person(stack, "admin").get("/oauth/authorize", params=asked).text
    assert re.search(f"{said}.*HAP_CLIENT_DOCUMENT_HOSTS", page) and documents.connections == before


@pytest.mark.parametrize(
    ("addresses", "by_anyone", "if_named"),
    [
        ("93.184.215.14 2606:4700::1111", True, True),
        ("93.184.215.14 10.0.0.1", False, True),
        *((each, False, True) for each in ("::1", "fd12::1", "100.64.0.1", "64:ff9b::a00:1")),
        *((each, False, False) for each in ("169.254.1.1", "fe80::1", "0.0.0.0", "::", "fec0::1")),
        *((each, False, False) for each in ("168.63.129.16", "2002:a00:1::", "198.18.0.1")),
    ],
)
def test_every_address_of_a_host_must_be_public(addresses, by_anyone, if_named):
    assert may_fetch_from("app.example", addresses.split(), {"public"}) == by_anyone
    assert may_fetch_from("app.example", addresses.split(), {"app.example"}) == if_named


@pytest.mark.parametrize(
    "rest",
    [
        "",
        "/",
        "/a/../b",
        "/%2e%2e/b",
        "/a#b",
        "@b.example/a",
        "/a b",
        "\\a/b",
        ":x/a",
        "/" + "a" * 500,
    ],
    ids=lambda value: value[:20],
)
def test_an_id_must_be_a_plain_https_address_with_a_path(rest):
    for client_id in (f"https://app.example{rest}", "http://app.example/a"):
        with pytest.raises(DocumentRefused):
            checked_id(client_id)
