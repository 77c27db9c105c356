"""The OAuth routes and pages, as a client and a user meet them."""

import html
import json
import re
import secrets
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx
import pytest
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from sqlalchemy import update

from gateway.store.tables.identity import oauth_refresh_tokens
from gateway.web.oauth import LARGEST_REQUEST
from tests.conftest import ROOT, free_port, program
from tests.processes import eventually
from tests.shell import shell
from tests.stack import Agent, Stack
from tests.web.console.browsers import Person

GRACE_SECONDS = 300
CALLBACK = "https://app.example.com/back"
http = httpx.Client(trust_env=False, timeout=60)


def given(values):
    return {name: value for name, value in values.items() if value is not None}


def query(url):
    return dict(parse_qsl(urlsplit(url).query))


def person(stack, name):
    """Who stops at a redirect, since the client's address does not exist."""
    signed_in = Person(stack, name)
    signed_in.follow_redirects = False
    return signed_in


def register(stack, **metadata):
    usual = {"redirect_uris": [CALLBACK], "token_endpoint_auth_method": "none"}
    return http.post(f"{stack.url}/oauth/register", json=usual | metadata)


def status_of(stack, held, url=None):
    agent = Agent("", held["access_token"], f"{url or stack.url}/mcp")
    return agent.request("tools/call", {"name": "my_mandates"}).status_code


def error_of(response):
    return response.status_code, response.json().get("error")


class App:
    """A registered client, an agent, and the agent's owner, who is no admin."""

    def __init__(self, stack, **metadata):
        stack.user("admin")
        self.stack, self.agent, self.verifier = stack, stack.agent(), secrets.token_urlsafe(32)
        self.registered = register(stack, **metadata).json()
        self.id, self.owner = self.registered["client_id"], person(stack, self.agent.owner)
        self.agent_id = re.search(r'name="agent" value="(.+?)"', self.owner.get(self.page()).text)[
            1
        ]

    def page(self, **changes):
        usual = {
            "client_id": self.id,
            "response_type": "code",
            "redirect_uri": CALLBACK,
            "code_challenge": create_s256_code_challenge(self.verifier),
            "code_challenge_method": "S256",
            "state": "a b&ü",
            "resource": f"{self.stack.url}/mcp",
        }
        return f"/oauth/authorize?{urlencode(given(usual | changes))}"

    def allow(self, by=None, **changes):
        return (by or self.owner).submit(
            self.page(**changes), decision="allow", agent=self.agent_id
        )

    def code(self, by=None):
        return query(self.allow(by).headers["location"])["code"]

    def post(self, path="/oauth/token", url=None, auth=None, **form):
        data = given({"client_id": self.id} | form)
        return http.post(f"{url or self.stack.url}{path}", data=data, auth=auth)

    def exchange(self, code, **changes):
        usual = {"code": code, "code_verifier": self.verifier, "redirect_uri": CALLBACK}
        return self.post(grant_type="authorization_code", **usual | changes)

    def refresh(self, held, **more):
        return self.post(grant_type="refresh_token", refresh_token=held["refresh_token"], **more)

    def sign_in(self, by=None):
        held = self.exchange(self.code(by)).json()
        assert status_of(self.stack, held) == 200
        return held

    def is_signed_out(self, held):
        refused = error_of(self.refresh(held)) == (400, "invalid_grant")
        return refused and status_of(self.stack, held) == 401


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    made = Stack(
        tmp_path_factory.mktemp("oauth"),
        HAP_FAILED_SIGN_INS_PER_MINUTE=10_000,
        HAP_REGISTRATIONS_PER_HOUR=10_000,
    )
    yield made.start()
    made.close()


@pytest.fixture
def app(stack):
    return App(stack)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_401_leads_to_both_metadata_documents_in_the_spelling_that_was_used(stack, host):
    url = f"http://{host}:{stack.port}/mcp"
    challenge = http.post(url).headers["www-authenticate"]
    resource = http.get(re.fullmatch(r'Bearer resource_metadata="(.+)"', challenge)[1]).json()
    assert (resource["resource"], resource["authorization_servers"]) == (url, [stack.url])

    server = http.get(f"{stack.url}/.well-known/oauth-authorization-server").json()
    assert (server["issuer"], server["token_endpoint"]) == (stack.url, f"{stack.url}/oauth/token")
    assert server["code_challenge_methods_supported"] == ["S256"]


def test_a_client_acts_as_the_chosen_agent_and_the_key_keeps_working(stack, app):
    back = app.allow(scope="anything offline_access").headers["location"]
    assert back.startswith(f"{CALLBACK}?")
    assert (query(back)["state"], query(back)["iss"]) == ("a b&ü", stack.url)

    response = app.exchange(query(back)["code"], resource=f"{stack.url}/mcp/")
    assert (response.json()["expires_in"], response.headers["cache-control"]) == (3600, "no-store")
    renewed = app.refresh(response.json(), scope="anything").json()
    client = replace(app.agent, key=renewed["access_token"])
    same = {"body": "Sent once, by whichever credential."}
    assert client.send(**same).hap["ticket_id"] == app.agent.send(**same).hap["ticket_id"]


def test_denying_tells_the_client_and_gives_it_nothing(stack, app):
    back = app.owner.submit(app.page(), decision="deny", agent=app.agent_id).headers["location"]
    assert (query(back)["error"], query(back)["iss"]) == ("access_denied", stack.url)
    assert "code" not in query(back)
    assert "No client has signed in" in app.owner.get("/grants").text


def test_a_wrong_request_gets_a_page_and_never_a_redirect(app):
    for changes, told in [
        ({"redirect_uri": "https://app.example.com/back/"}, None),
        ({"redirect_uri": "https://other.example/back"}, None),
        ({"client_id": "nobody\0"}, None),
        ({"client_id": app.agent.name}, None),
        ({"resource": "https://other.example/mcp"}, "invalid_target"),
        ({"code_challenge": None, "code_challenge_method": None}, "invalid_request"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"code_challenge_method": None}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
    ]:
        for response in (app.owner.get(app.page(**changes)), app.allow(**changes)):
            links = re.findall(r'href="(https://.+?)"', response.text)
            assert response.status_code == 422, changes
            assert [query(html.unescape(link))["error"] for link in links] == [told] * bool(told)
    assert app.owner.get(app.page() + "&redirect_uri=https://other.example").status_code == 422
    assert "No client has signed in" in app.owner.get("/grants").text


def test_consent_needs_a_session_and_the_form_of_the_page(stack, app):
    form = {"decision": "allow", "agent": app.agent_id}
    assert http.post(stack.url + app.page(), data=form).headers["location"] == "/sign-in"
    assert app.owner.post(app.page(), data=form).status_code == 403
    assert "Choose the agent" in app.owner.submit(app.page(), decision="allow").text


def test_only_an_admin_or_the_giver_of_all_its_mandates_lets_a_client_act_as_the_agent(stack, app):
    stranger = person(stack, stack.agent().owner)
    assert app.agent.name not in stranger.get(app.page()).text
    assert app.allow(by=stranger).status_code == 403
    admins, members = app.sign_in(by=person(stack, "admin")), app.sign_in()

    wedge = stack.give("intruder", [app.agent.name])
    assert app.is_signed_out(members) and status_of(stack, admins) == 200
    assert "/revoke" not in person(stack, "intruder").get("/grants").text
    assert app.allow(by=person(stack, "intruder")).status_code == 403
    stack.json("mandate", "revoke", wedge, "--as", "intruder")

    stack.json("mandate", "revoke", app.agent.mandate_id, "--as", app.agent.owner)
    assert app.allow().status_code == 403


def test_a_code_is_good_only_for_its_client_address_verifier_and_audience(stack, app):
    code = app.code()
    for changes, error in [
        ({"client_id": register(stack).json()["client_id"]}, "invalid_grant"),
        ({"redirect_uri": "https://other.example/back"}, "invalid_grant"),
        ({"code_verifier": "x" * 43}, "invalid_grant"),
        ({"code_verifier": None}, "invalid_request"),
        ({"resource": "https://other.example/mcp"}, "invalid_target"),
        ({"resource": f"http://127.0.0.1:{stack.connector_port}/mcp"}, "invalid_target"),
    ]:
        assert error_of(app.exchange(code, **changes)) == (400, error), changes
    held = app.exchange(code).json()

    other = {"client_id": register(stack).json()["client_id"]}
    assert error_of(app.refresh(held, **other)) == (400, "invalid_grant")
    assert error_of(app.refresh(held, resource="https://other.example")) == (400, "invalid_target")
    assert status_of(stack, {"access_token": held["refresh_token"]}) == 401
    assert status_of(stack, held) == 200


def test_a_reused_code_ends_the_grant_if_it_comes_with_the_verifier(stack, app):
    code = app.code()
    held = app.exchange(code).json()
    assert error_of(app.exchange(code, code_verifier="x" * 43)) == (400, "invalid_grant")
    assert status_of(stack, held) == 200
    assert error_of(app.exchange(code)) == (400, "invalid_grant")
    assert app.is_signed_out(held)


def test_replicas_spend_a_code_once_agree_on_a_race_and_all_see_a_reuse(database_url, new_stack):
    stack, port = new_stack(database_url, HAP_REFRESH_GRACE_SECONDS=GRACE_SECONDS), free_port()
    stack.start_gateway()
    stack.env["HAP_PUBLIC_URL"] = stack.url
    stack.start_gateway(port=port)
    app, urls = App(stack), [stack.url, f"http://127.0.0.1:{port}"] * 5

    code, first = app.code(), app.sign_in()
    with ThreadPoolExecutor(len(urls)) as pool:
        exchanges = list(pool.map(lambda url: app.exchange(code, url=url).status_code, urls))
        racers = list(pool.map(lambda url: app.refresh(first, url=url).json(), urls))
    assert sorted(exchanges) == [200] + [400] * 9
    assert len({held["refresh_token"] for held in racers} - {first["refresh_token"]}) == 1
    assert {status_of(stack, held, url) for held in racers for url in urls[:2]} == {200}

    with stack.database.write() as tx:
        earlier = oauth_refresh_tokens.c.spent_at - GRACE_SECONDS - 1
        tx.execute(update(oauth_refresh_tokens).values(spent_at=earlier))
    assert error_of(app.refresh(first)) == (400, "invalid_grant")
    assert {status_of(stack, held, url) for held in racers for url in urls[:2]} == {401}
    assert app.is_signed_out(racers[0])


def test_a_client_with_a_secret_must_show_it(stack):
    app = App(stack, token_endpoint_auth_method="client_secret_basic")
    code, secret = app.code(), app.registered["client_secret"]
    for wrong in (None, "wrong"):
        assert error_of(app.exchange(code, client_secret=wrong)) == (401, "invalid_client")
    held = app.exchange(code, client_id=None, auth=(app.id, secret)).json()
    assert status_of(stack, app.refresh(held, client_secret=secret).json()) == 200

    as_headless = app.post(grant_type="client_credentials", client_secret=secret)
    assert error_of(as_headless) == (400, "unauthorized_client")


def test_an_agents_name_and_key_are_client_credentials_until_the_key_is_replaced(stack, app):
    def sign_in(name, key):
        return app.post(grant_type="client_credentials", client_id=name, client_secret=key)

    by_consent, held = app.sign_in(), sign_in(app.agent.name.upper(), app.agent.key).json()
    assert "refresh_token" not in held
    assert status_of(stack, held) == 200
    for wrong in (None, stack.add_agent().key, held["access_token"]):
        assert error_of(sign_in(app.agent.name, wrong)) == (401, "invalid_client")

    stack.json("agent", "key", app.agent.name)
    assert (status_of(stack, held), status_of(stack, by_consent)) == (401, 200)
    assert error_of(sign_in(app.agent.name, app.agent.key)) == (401, "invalid_client")


@pytest.mark.parametrize("command", ["agent revoke", "user remove"])
def test_a_grant_ends_with_its_agent_and_with_its_user(stack, app, command):
    held, unspent = app.sign_in(), app.code()
    stack.json(*command.split(), app.agent.name if "agent" in command else app.agent.owner)
    assert app.is_signed_out(held)
    assert error_of(app.exchange(unspent)) == (400, "invalid_grant")


@pytest.mark.parametrize("kind", ["access_token", "refresh_token"])
def test_a_client_signs_itself_out_with_either_token(stack, app, kind):
    held, other = app.sign_in(), register(stack).json()["client_id"]
    assert app.post("/oauth/revoke", token=held[kind], client_id=other).status_code == 400
    assert app.post("/oauth/revoke", token="unknown").status_code == 200
    assert status_of(stack, held) == 200
    assert app.post("/oauth/revoke", token=held[kind]).status_code == 200
    assert app.is_signed_out(held)


def test_a_grant_is_listed_and_revoked_only_by_those_whom_it_concerns(stack):
    app = App(stack, client_name="<b>Desk\u202e\x1b[2J</b>")
    held, stranger = app.sign_in(), stack.agent().owner
    grant = stack.json("grant", "list")[0]
    assert (grant["agent"], grant["client"]) == (app.agent.name, "<b>Desk [2J</b>")
    assert grant["grant_id"] in stack.run("grant", "list").stdout
    assert "&lt;b&gt;Desk" in app.owner.get("/grants").text

    visitor = person(stack, stranger)
    assert grant["grant_id"] not in visitor.get("/grants").text
    assert visitor.submit(f"/grants/{grant['grant_id']}/revoke").status_code == 404
    assert "no grant" in stack.run("grant", "revoke", grant["grant_id"], "--as", stranger).stderr
    assert status_of(stack, held) == 200

    stack.json("grant", "revoke", grant["grant_id"], "--as", "admin")
    assert app.is_signed_out(held)


def test_a_client_registers_only_addresses_that_can_safely_take_a_code(stack):
    good = ["http://localhost:33418", "http://[::1]/back", "cursor://app.mcp/oauth", "org.app:/cb"]
    assert register(stack, redirect_uris=good).json()["redirect_uris"] == good
    for uris in (
        ["http://app.example.com/back"],
        ["JavaScript:alert(1)"],
        ["data:text/html,x"],
        [f"{CALLBACK}#part"],
        ["https://app.example.com@other.example/"],
        [CALLBACK + "x" * 500],
        [f"{CALLBACK}{number}" for number in range(11)],
    ):
        assert error_of(register(stack, redirect_uris=uris)) == (400, "invalid_redirect_uri"), uris


def test_malformed_requests_get_oauth_errors(stack, app):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    start = f"grant_type=authorization_code&client_id={app.id}"
    for path, body, headers in [
        ("register", b"\xff{", {}),
        ("register", "[" * 5000, {}),
        ("register", '{"redirect_uris": []}', {}),
        ("register", f'{{"redirect_uris": ["{CALLBACK}"], "client_name": "\\ud800"}}', {}),
        ("token", '{"grant_type": "client_credentials"}', {"Content-Type": "application/json"}),
        ("token", "", form),
        ("token", b"grant_type=\xff%00%22", form),
        ("token", start, form),
        ("token", f"{start}&code=%00%ff&code_verifier=%C3%BC", form),
        ("token", f"{start}&code=a&code=b", form),
        ("token", "grant_type=client_credentials&client_id=%00&client_secret=%00", form),
        ("token", "grant_type=client_credentials", form | {"Authorization": "Basic /w=="}),
        ("revoke", f"client_id={app.id}", form),
    ]:
        response = http.post(f"{stack.url}/oauth/{path}", content=body, headers=headers)
        assert response.status_code in (400, 401) and response.json()["error"], body


def test_a_request_is_refused_just_past_the_size_limit(stack):
    body = f'{{"redirect_uris": ["{CALLBACK}"]}}'.ljust(LARGEST_REQUEST).encode()
    assert http.post(f"{stack.url}/oauth/register", content=body).status_code == 201
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    for path in ("register", "token", "revoke"):
        for content in (body + b" ", iter([body, b" "])):
            response = http.post(f"{stack.url}/oauth/{path}", content=content, headers=form)
            assert response.status_code == 413


def test_a_client_in_a_web_page_may_ask_for_tokens(stack):
    asks = {"Origin": "https://app.example.com", "Access-Control-Request-Method": "POST"}
    asks["Access-Control-Request-Headers"] = "authorization"
    response = http.options(f"{stack.url}/oauth/token", headers=asks)
    assert (response.status_code, response.headers["access-control-allow-origin"]) == (200, "*")


def test_registrations_and_failed_sign_ins_are_limited_but_good_ones_pass(new_stack):
    stack = new_stack(HAP_REGISTRATIONS_PER_HOUR=2, HAP_FAILED_SIGN_INS_PER_MINUTE=2)
    stack.start_gateway()
    app = App(stack)
    registrations = [register(stack) for _ in range(2)]
    failures = [app.exchange("wrong") for _ in range(3)]

    assert [r.status_code for r in registrations + failures] == [201, 429, 400, 400, 429]
    assert all(int(r[-1].headers["retry-after"]) > 0 for r in (registrations, failures))
    held = app.sign_in()
    assert held["access_token"] not in stack.gateway.stderr


def test_one_network_cannot_use_up_the_registrations_of_others(new_stack):
    stack = new_stack(HAP_REGISTRATIONS_PER_HOUR=1)
    stack.start_gateway()
    callers = {"192.0.2.1": 201, "::ffff:192.0.2.1": 429, "192.0.2.2": 201}
    callers |= {"2001:db8:1:1::1": 201, "2001:db8:1:2::2": 429, "2001:db8:2::1": 201}
    for address, status in callers.items():  # as a proxy on this machine names them
        said = {"json": {"redirect_uris": [CALLBACK]}, "headers": {"X-Forwarded-For": address}}
        assert http.post(f"{stack.url}/oauth/register", **said).status_code == status, address


def test_one_agents_token_requests_are_limited_and_an_old_token_always_gets_401(new_stack):
    stack = new_stack(
        HAP_AGENT_CALLS_PER_SECOND=0.01,
        HAP_FAILED_SIGN_INS_PER_MINUTE=1,
        HAP_ACCESS_TOKEN_SECONDS=1,
    )
    stack.start_gateway()
    busy, other = stack.add_agent(), stack.add_agent()
    form = {"grant_type": "client_credentials"}
    answers = [
        http.post(f"{stack.url}/oauth/token", data=form, auth=(agent.name, agent.key))
        for agent in (busy, busy, other)
    ]
    assert [answer.status_code for answer in answers] == [200, 429, 200]

    assert [status_of(stack, {"access_token": "guess"}) for _ in range(2)] == [401, 429]
    client = replace(busy, key=answers[0].json()["access_token"])
    eventually(lambda: client.request("tools/list", {}).status_code == 401)


def test_oauth_is_refused_on_a_public_address_without_tls(new_stack):
    stack = new_stack(HAP_PUBLIC_URL="http://gateway.example.com")
    stack.start_gateway()
    for response in (register(stack), http.post(f"{stack.url}/oauth/token", data={"a": "b"})):
        assert response.status_code == 400
        assert "HAP_PUBLIC_URL" in response.json()["error_description"]


def test_the_commands_and_code_in_the_guide_work(stack):
    program("curl")
    app = App(stack)
    held, grant_id = app.sign_in(), stack.json("grant", "list")[0]["grant_id"]
    pages = "docs/guides/connect-an-agent.md", "docs/reference/clients.md"
    guide = "".join((ROOT / page).read_text() for page in pages)
    guide = guide.replace("http://127.0.0.1:8400", stack.url)
    guide = guide.replace("GRANT_ID", grant_id).replace("helpdesk", app.agent.name)
    runners = {"python": [sys.executable, "-c"], "sh": ["bash", "-ec"]}
    (_, new_key), *blocks = re.findall(r"```(python|sh)\n(.+?)```", guide, re.DOTALL)
    key = shell(stack, new_key + 'echo "$HAP_AGENT_KEY"').strip()
    environment = stack.env | {"HAP_AGENT_KEY": key, "no_proxy": "127.0.0.1"}
    mandates, grants, token = (
        subprocess.check_output([*runners[language], code], env=environment, text=True)
        for language, code in blocks
    )
    assert "Answer questions about orders." in mandates
    assert grant_id in grants and app.is_signed_out(held)
    assert status_of(stack, json.loads(token)) == 200
