import subprocess
from pathlib import Path

import httpx
import pytest

from email_connector.errors import SetupError
from tests.email_connector.harness import PROGRAM, whole


@pytest.fixture
def provider(office):
    office.dovecot.provider.lifetime = 3600
    return office.dovecot.provider


@pytest.fixture
def settings(office, provider, environment):
    oauth = {
        "EMAIL_PASSWORD": "",
        "EMAIL_OAUTH_CLIENT_ID": "desk",
        "EMAIL_OAUTH_AUTHORIZE_URL": f"{provider.url}/authorize",
        "EMAIL_OAUTH_TOKEN_URL": f"{provider.url}/token",
    }
    return environment | office.settings | oauth


def log_in(settings, *, paste=False):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*PROGRAM, "login"], env=whole(settings), text=True, **pipes) as login:
        try:
            url = next(line for line in login.stdout if line.startswith("http")).strip()
            way_back = httpx.get(url).headers["Location"]
            assert httpx.get(way_back.replace("state=", "state=x")).status_code == 400
            if paste:
                print(way_back, file=login.stdin, flush=True)
            else:
                assert httpx.get(way_back).status_code == 200
            assert login.wait(60) == 0
        finally:
            login.kill()


def test_after_login_both_servers_take_the_token_and_a_rejected_one_is_renewed(
    settings, provider, start, office
):
    live = start(**settings)
    assert "email-mcp login" in live.call("list_messages", {}).error
    log_in(settings)
    assert Path(settings["HAP_DATA_DIR"], "email-token.json").stat().st_mode & 0o777 == 0o600
    assert live.list() == [] and live.send().value
    provider.access_tokens.clear()
    assert live.send().value
    provider.access_tokens.clear()
    assert len(start(**settings).list(folder="sent")) == 2
    assert "No one has signed in" in start(**settings | {"EMAIL_OAUTH_CLIENT_ID": "x"}).send().error
    provider.access_tokens.clear()
    provider.refresh_tokens.clear()
    error = live.send().error
    assert "invalid_grant" in error and "email-mcp login" in error
    assert len(office.smtp.accepted) == 2


def test_a_pasted_address_signs_in_and_a_token_is_renewed_before_it_ends(settings, provider, start):
    provider.lifetime = 30
    log_in(settings, paste=True)
    issued = len(provider.access_tokens)
    assert start(**settings).list() == []
    assert len(provider.access_tokens) == issued + 1


def test_tokens_go_only_over_https(settings, start):
    with pytest.raises(SetupError, match="EMAIL_OAUTH_TOKEN_URL"):
        start(**settings | {"EMAIL_OAUTH_TOKEN_URL": "http://login.example/token"})
