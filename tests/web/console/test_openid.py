"""Signing in through npm's oidc-provider, a certified OpenID provider."""

import json
import subprocess
from contextlib import closing

import httpx
import pytest
from playwright.sync_api import expect

from gateway.errors import Refusal
from gateway.identity.openid import account_of
from gateway.identity.users import add_user
from gateway.settings import Settings
from tests.conftest import ROOT, free_port
from tests.stack import Stack
from tests.web.console.browsers import LOOPBACK, words


@pytest.fixture(scope="module")
def company(node, tmp_path_factory):
    port = free_port()
    stack = Stack(
        tmp_path_factory.mktemp("company"),
        HAP_OIDC_ISSUER=f"http://localhost:{port}/",
        HAP_OIDC_CLIENT_ID="console",
        HAP_OIDC_CLIENT_SECRET="secret",
    )
    argv = [node, "openid-provider.mjs", str(port), f"{stack.url}/openid/callback"]
    with (
        closing(stack),
        subprocess.Popen(argv, cwd=ROOT / "tests/node", stdout=subprocess.PIPE) as provider,
    ):
        try:
            stack.start_gateway()
            assert b"listening\n" in provider.stdout
            yield stack
        finally:
            provider.terminate()


def claims(name, **more):
    said = {"sub": name, "email": f"{name}@example.com", "email_verified": True} | more
    return json.dumps({key: value for key, value in said.items() if value is not None})


def add(stack, name):
    with stack.database.write() as tx:
        add_user(tx, name, email=f"{name}@example.com")


def way_back(stack, said):
    """A client that has been to the provider, and the address that it is sent back to."""
    client = httpx.Client(base_url=stack.url, **LOOPBACK)
    form = client.get("/openid/start", follow_redirects=True)
    resumed = client.get(form.url, params={"claims": said})
    return client, client.send(resumed.next_request).next_request.url


def sign_in(stack, said):
    client, url = way_back(stack, said)
    return client.get(url, follow_redirects=True)


def restart(stack, **env):
    stack.gateway.stop()
    stack.env |= env
    stack.start_gateway()


def test_an_added_user_signs_in_with_a_browser_and_reaches_the_page_they_wanted(company, browser):
    add(company, "dana")
    page = browser.new_page()
    page.goto(f"{company.url}/account")
    page.get_by_role("link", name="company account").click()
    page.get_by_role("textbox").fill(claims("dana", email="Dana@Example.com"))
    page.get_by_role("button").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("dana")
    expect(page.get_by_role("main")).to_contain_text("Company account")


@pytest.mark.parametrize(
    ("name", "more", "why"),
    [
        ("outsider", {"email": "someone@example.com"}, "No user has the address"),
        ("unverified", {"email_verified": False}, "is verified"),
        ("silent", {"email_verified": None}, "HAP_OIDC_TRUST_EMAIL"),
        ("nameless", {"email": None}, "gave no email address"),
        ("unwilling", {"sub": None}, "access_denied"),
    ],
)
def test_only_a_verified_address_of_an_added_user_gets_in(company, name, more, why):
    add(company, name)
    response = sign_in(company, claims(name, **more))
    assert response.status_code == 401 and why in words(response)


def test_a_user_stays_tied_to_their_first_account_until_they_are_removed(company):
    add(company, "kim")
    assert sign_in(company, claims("kim")).status_code == 200
    assert sign_in(company, claims("kim", email="renamed@example.com")).status_code == 200
    assert "another account" in words(sign_in(company, claims("kim", sub="a later kim")))
    company.json("user", "remove", "kim")
    assert sign_in(company, claims("kim")).status_code == 401


def test_the_providers_answer_is_good_once_and_only_in_the_browser_that_asked(company):
    add(company, "lee")
    client, url = way_back(company, claims("lee"))
    other, others_url = way_back(company, claims("lee"))
    swapped = others_url.copy_set_param("code", way_back(company, claims("lee"))[1].params["code"])
    assert "not started in this browser" in words(way_back(company, claims("lee"))[0].get(url))
    assert "invalid_grant" in words(other.get(swapped))
    copy = httpx.Client(cookies=dict(client.cookies), **LOOPBACK)
    assert client.get(url).status_code == 303
    assert "invalid_grant" in words(copy.get(url))


def test_wrong_settings_are_named_and_a_silent_provider_can_be_trusted(company):
    add(company, "sam")
    before = dict(company.env)
    restart(company, HAP_OIDC_CLIENT_SECRET="wrong")
    assert "HAP_OIDC_CLIENT_SECRET" in words(sign_in(company, claims("sam")))
    restart(company, HAP_OIDC_ISSUER=f"{company.url}/no-provider")
    refused = httpx.get(f"{company.url}/openid/start", **LOOPBACK)
    assert refused.status_code == 503 and "HAP_OIDC_ISSUER" in words(refused)
    restart(company, **before, HAP_OIDC_TRUST_EMAIL="true")
    assert sign_in(company, claims("sam", email_verified=False)).status_code == 401
    assert sign_in(company, claims("sam", email_verified=None)).status_code == 200
    company.env = before
    restart(company)


def test_after_a_refusal_the_provider_is_asked_for_another_account(company):
    add(company, "noor")
    client, url = way_back(company, claims("private noor", email="noor@private.example"))
    assert "Try another account" in words(client.get(url))
    form = client.get("/openid/start?stay=on", follow_redirects=True)
    assert form.history[1].url.params["prompt"] == "login" and "/interaction/" in form.url.path


GOOGLE, ENTRA = "https://accounts.google.com", "https://login.microsoftonline.com/tenant/v2.0"


@pytest.mark.parametrize(
    ("issuer", "more", "settings", "outcome"),
    [
        (GOOGLE, {"email_verified": True, "hd": "example.com"}, {}, True),
        (GOOGLE, {"email_verified": True}, {}, "is a private one"),
        ("accounts.google.com", {"email_verified": True}, {}, "is a private one"),
        (GOOGLE, {"email_verified": True, "hd": "other.example"}, {}, "belongs to 'other.example'"),
        (GOOGLE, {"email_verified": True, "email": "dana@gmail.com"}, {}, True),
        (
            GOOGLE,
            {"email_verified": True, "hd": "b.example"},
            {"oidc_hosted_domains": "a.example, B.example"},
            True,
        ),
        (
            GOOGLE,
            {"email_verified": True, "email": "d@gmail.com"},
            {"oidc_hosted_domains": "a.example"},
            "private",
        ),
        (ENTRA, {"xms_edov": True}, {}, True),
        (ENTRA, {}, {}, False),
        (ENTRA, {"xms_edov": False}, {"oidc_trust_email": True}, False),
        (ENTRA, {"xms_edov": True, "email_verified": False}, {}, False),
    ],
)
def test_google_and_entra_vouch_for_an_address_in_their_own_ways(issuer, more, settings, outcome):
    said = {"iss": issuer, "sub": "1", "email": "dana@example.com"} | more
    if isinstance(outcome, bool):
        assert account_of(said, said, Settings(**settings)).verified is outcome
    else:
        with pytest.raises(Refusal, match=outcome):
            account_of(said, said, Settings(**settings))


def test_a_new_address_unties_a_user_and_entras_claim_lets_them_in(company):
    add(company, "ira")
    assert sign_in(company, claims("ira", email_verified=None, xms_edov=True)).status_code == 200
    company.json("user", "edit", "ira", "--email", "new@example.com")
    assert sign_in(company, claims("ira")).status_code == 401
    assert "belongs to" in words(sign_in(company, claims("new", hd="other.example")))
    assert sign_in(company, claims("new", hd="example.com")).status_code == 200
