"""Grants and tokens over time, on each database, under a clock that the test moves."""

from contextlib import closing
from urllib.parse import parse_qsl, urlsplit

import pytest
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from hypothesis import given
from hypothesis import strategies as st
from mcp.shared.auth import OAuthClientInformationFull
from sqlalchemy import func, select

from gateway.admin import client_grants
from gateway.errors import Refusal
from gateway.identity.agents import add_agent, authenticate, new_key
from gateway.identity.oauth import grants, registration
from gateway.identity.oauth.clients import Client
from gateway.identity.oauth.grants import CODE_SECONDS
from gateway.identity.oauth.server import Request, Server
from gateway.identity.users import add_user
from gateway.settings import Settings
from gateway.store.database import open_database
from gateway.store.tables import metadata
from tests.stack import with_tables

URL, CALLBACK, VERIFIER = "https://gateway.example.com", "https://app.example.com/back", "v" * 43


class World:
    def __init__(self, settings):
        self.now = 1_800_000_000.0
        self.database = open_database(with_tables(settings), lambda: self.now)
        with self.database.write() as tx:
            self.user, self.agent = add_user(tx, "ana"), add_agent(tx, "helpdesk")
            self.key = new_key(tx, self.agent)
        self.register("app")

    def register(self, client_id, per_hour=60):
        client = OAuthClientInformationFull(client_id=client_id, redirect_uris=[CALLBACK])
        with self.database.write() as tx:
            registration.add_client(tx, client, per_hour)

    def code(self):
        asked = {
            "client_id": "app",
            "response_type": "code",
            "code_challenge": create_s256_code_challenge(VERIFIER),
            "code_challenge_method": "S256",
        }
        with self.database.write() as tx:
            back = client_grants.answer(
                Server(tx, URL, 3600), asked.items(), self.user, self.agent.id
            )
        return dict(parse_qsl(urlsplit(back).query))["code"]

    def token(self, **form):
        with self.database.write() as tx:
            return Server(tx, URL, 3600).token(Request(URL, form.items())).body

    def exchange(self, code):
        return self.token(
            client_id="app", grant_type="authorization_code", code=code, code_verifier=VERIFIER
        )

    def refresh(self, held):
        return self.token(
            client_id="app", grant_type="refresh_token", refresh_token=held["refresh_token"]
        )

    def admits(self, secret):
        with self.database.view() as tx:
            try:
                return authenticate(tx, secret).agent_id == self.agent.id
            except Refusal:
                return False

    def rows_after_pruning(self):
        names = ("oauth_clients", "oauth_grants", "oauth_refresh_tokens", "credentials")
        with self.database.write() as tx:
            grants.prune(tx)
            counts = (select(func.count()).select_from(metadata.tables[name]) for name in names)
            return [tx.execute(count).scalar() for count in counts]


@pytest.fixture
def world(tmp_path, database_url):
    made = World(Settings(data_dir=tmp_path, database_url=database_url))
    with closing(made.database):
        yield made


def test_codes_access_tokens_and_idle_grants_each_run_out(world):
    late, timely = world.code(), world.code()
    world.now += CODE_SECONDS - 1
    held = world.exchange(timely)
    world.now += 1
    assert world.exchange(late)["error"] == "invalid_grant"

    world.now += 3598
    assert world.admits(held["access_token"])
    world.now += 1
    assert not world.admits(held["access_token"])

    for _ in range(2):
        held = world.refresh(held)
        assert world.admits(held["access_token"])
        world.now += grants.IDLE_SECONDS - 1
    world.now += 1
    assert world.refresh(held)["error"] == "invalid_grant"


def test_a_late_racer_gets_the_newest_refresh_token_and_a_later_one_ends_the_grant(world):
    first = world.exchange(world.code())
    third = world.refresh(world.refresh(first))
    world.now += grants.RACE_SECONDS
    racer = world.refresh(first)
    assert racer["refresh_token"] == third["refresh_token"] != first["refresh_token"]
    assert world.admits(racer["access_token"])

    world.now += 1
    assert world.refresh(first)["error"] == "invalid_grant"
    assert world.refresh(third)["error"] == "invalid_grant"
    assert not any(world.admits(held["access_token"]) for held in (first, third, racer))
    assert world.admits(world.key)


def test_two_windows_that_share_a_sign_in_both_go_on_for_days(world):
    windows = [world.exchange(world.code())] * 2
    for _ in range(48):
        for place, minutes in enumerate((40, 20)):
            world.now += 60 * minutes
            windows[place] = world.refresh(windows[place])
            assert world.admits(windows[place]["access_token"])


def test_a_token_that_is_very_many_refreshes_behind_ends_the_grant_within_the_grace(world):
    first = newest = world.exchange(world.code())
    for _ in range(grants.MOST_REFRESHES_BEHIND):
        newest = world.refresh(newest)
    assert world.refresh(first)["refresh_token"] == newest["refresh_token"]
    newest = world.refresh(newest)
    assert world.refresh(first)["error"] == world.refresh(newest)["error"] == "invalid_grant"


def test_signing_in_and_refreshing_leave_every_cache_alone(world):
    with world.database.view() as before:
        pass
    assert "access_token" in world.refresh(world.exchange(world.code()))
    world.rows_after_pruning()
    with world.database.view() as after:
        assert after.epoch == before.epoch


def test_pruning_drops_what_has_expired_and_nothing_else(world):
    world.register("never allowed")
    world.code()
    held = world.refresh(world.exchange(world.code()))
    assert world.rows_after_pruning() == [2, 2, 2, 3]

    world.now += registration.UNCLAIMED_SECONDS
    assert world.rows_after_pruning() == [1, 1, 2, 1]
    assert world.admits(world.refresh(held)["access_token"])

    world.now += grants.IDLE_SECONDS
    assert world.rows_after_pruning() == [1, 0, 0, 1]
    assert world.admits(world.key)


def test_registrations_are_counted_over_the_last_hour(world):
    world.now += 600
    world.register("second", per_hour=2)
    with pytest.raises(Refusal, match="HAP_REGISTRATIONS_PER_HOUR") as refused:
        world.register("third", per_hour=2)
    assert refused.value.retry_after == 3000
    world.now += 3000
    world.register("third", per_hour=2)


def test_no_code_or_token_is_stored(world):
    code = world.code()
    held = world.exchange(code)
    with world.database.view() as tx:
        stored = str([tx.execute(select(table)).all() for table in metadata.tables.values()])
    assert world.agent.id in stored
    assert not any(s in stored for s in (code, held["access_token"], held["refresh_token"]))


@given(st.integers(1, 65535), st.sampled_from(["127.0.0.1", "localhost", "[::1]"]))
def test_only_a_loopback_redirect_may_differ_in_its_port(port, host):
    client = Client("app", "App", None, (f"http://{host}:1/back", CALLBACK))
    assert client.check_redirect_uri(f"http://{host}:{port}/back")
    for other in (
        f"http://{host}:{port}/back/",
        f"http://{host}:{port}/back?next=1",
        f"http://{host}:{port}@other.example/back",
        f"http://{host}:{port}.other.example/back",
        f"https://app.example.com:{port}/back",
    ):
        assert not client.check_redirect_uri(other)
