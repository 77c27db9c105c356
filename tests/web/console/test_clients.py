"""The clients that a user has let in: what ends them, and what the console says of that."""

import base64
import hashlib

import httpx
import pytest

from tests.stack import Agent
from tests.web.console.browsers import LOOPBACK, Person, fields_in, words

VERIFIER, RETURN = "v" * 64, "http://127.0.0.1:1/back"


class Client:
    def __init__(self, stack):
        self._http = httpx.Client(base_url=stack.url, **LOOPBACK)
        about = {
            "client_name": "Desk app",
            "redirect_uris": [RETURN],
            "token_endpoint_auth_method": "none",
        }
        self._id = self._http.post("/oauth/register", json=about).json()["client_id"]
        challenge = base64.urlsafe_b64encode(hashlib.sha256(VERIFIER.encode()).digest()).decode()
        asked = {"client_id": self._id, "response_type": "code", "redirect_uri": RETURN}
        asked |= {"code_challenge": challenge.rstrip("="), "code_challenge_method": "S256"}
        self.consent = f"/oauth/authorize?{httpx.QueryParams(asked)}"

    def allowed_by(self, person):
        """The agent that it then acts as."""
        form = fields_in(person.get(self.consent)) | {"decision": "allow"}
        back = person.post(self.consent, data=form, follow_redirects=False).headers["location"]
        given = {"code": httpx.URL(back).params["code"], "code_verifier": VERIFIER}
        given |= {"grant_type": "authorization_code", "client_id": self._id, "redirect_uri": RETURN}
        token = self._http.post("/oauth/token", data=given).json()["access_token"]
        return Agent("", token, str(self._http.base_url.join("/mcp")))


def works(agent):
    return agent.request("tools/list", {}).status_code == 200


@pytest.fixture
def agent(office):
    return office.agent(commitment_mode="review")


@pytest.fixture
def owner(office, agent):
    return Person(office, agent.owner)


def test_revoking_a_client_that_was_allowed_twice_cuts_it_off(office, owner):
    client = Client(office)
    first, second = client.allowed_by(owner), client.allowed_by(owner)
    assert works(first) and works(second)
    top = owner.get("/grants").text.partition('action="')[2].partition('"')[0]
    assert "The client no longer acts as" in words(owner.submit(top))
    assert not works(first) and not works(second)


def test_signing_a_user_out_ends_their_clients_and_names_them(office, agent, owner):
    connected = Client(office).allowed_by(owner)
    said = office.run("user", "sign-out", agent.owner).stdout
    assert f"have ended: Desk app as {agent.name}" in said and not works(connected)


def test_removing_a_user_names_the_mandates_proposals_and_clients_that_end(
    office, admin, agent, owner
):
    Client(office).allowed_by(owner)
    assert agent.send().status == "pending"
    before = words(admin.get(f"/users/{office.user(agent.owner).id}"))
    for said in (before, office.run("user", "remove", agent.owner).stdout):
        for named in (f"support, for {agent.name}", "1 under support", f"Desk app as {agent.name}"):
            assert named in said


def test_a_sign_in_that_ends_on_the_consent_page_leads_back_to_it(office, agent, owner):
    consent = Client(office).consent
    form = fields_in(owner.get(consent)) | {"decision": "allow"}
    office.json("user", "sign-out", agent.owner)
    ended = owner.post(consent, data=form)
    assert 'class="note warn"' in ended.text and "nothing was changed" in ended.text
    assert "Let this client act as an agent?" in words(owner.sign_in())
    assert "No client has signed in" in words(owner.get("/grants"))
