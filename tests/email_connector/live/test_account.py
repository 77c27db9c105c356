"""The live settings, TLS, passwords, and what `doctor` says of them."""

import pytest

from email_connector.errors import SetupError
from email_connector.live.account import Account
from email_connector.live.doctor import doctor
from tests.conftest import free_port
from tests.email_connector.harness import run
from tests.email_connector.live.servers import PASSWORD, Office, Smtp

# Only read, never connected to.
SETTINGS = {
    "EMAIL_IMAP_URL": "imaps://me@mail.example",
    "EMAIL_SMTP_URL": "smtp://me@mail.example",
    "EMAIL_PASSWORD": "secret",
    "EMAIL_FROM": "me@mail.example",
}


def test_a_user_may_be_an_address_and_ports_have_defaults():
    for user in ("me@x.example", "me%40x.example"):
        account = Account.read(SETTINGS | {"EMAIL_IMAP_URL": f" IMAPS://{user}@Mail.example/ "})
        assert (str(account.imap), account.smtp.port) == ("me@x.example@mail.example:993", 587)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("EMAIL_IMAP_URL", "mail.example"),
        ("EMAIL_IMAP_URL", "imaps://mail.example"),
        ("EMAIL_IMAP_URL", "imaps://me:secret@mail.example"),
        ("EMAIL_IMAP_URL", "imaps://me@mail..example"),
        ("EMAIL_SMTP_URL", ""),
        ("EMAIL_SMTP_URL", "imaps://me@mail.example"),
        ("EMAIL_SMTP_URL", "smtp://me@mail.example:port"),
        ("EMAIL_FROM", "Support"),
        ("EMAIL_PASSWORD", ""),
        ("EMAIL_SENT_COPY", "yes"),
        ("EMAIL_CA_FILE", __file__),
    ],
)
def test_a_wrong_setting_is_named(name, value):
    with pytest.raises(SetupError, match=name) as failure:
        Account.read(SETTINGS | {name: value})
    assert "secret" not in str(failure.value)


@pytest.mark.parametrize(
    ("imap", "smtp", "token_url"),
    [
        ("imap.gmail.com", "smtp.gmail.com", "https://oauth2.googleapis.com/token"),
        (
            "Outlook.office365.com",
            "smtp.office365.com",
            "https://login.microsoftonline.com/x.example/oauth2/v2.0/token",
        ),
    ],
)
def test_the_large_providers_are_known_by_their_hosts(imap, smtp, token_url):
    hosts = {"EMAIL_IMAP_URL": f"imaps://me@{imap}", "EMAIL_SMTP_URL": f"smtp://me@{smtp}"}
    oauth = {"EMAIL_OAUTH_CLIENT_ID": "desk", "EMAIL_OAUTH_TENANT": "x.example"}
    account = Account.read(SETTINGS | hosts | oauth)
    assert account.server_files_sent and not Account.read(SETTINGS).server_files_sent
    assert account.imap_credentials.registration.token_url == token_url


def test_live_mode_does_not_start_without_trusted_issuers(office, start):
    with pytest.raises(SetupError, match="HAP_TRUSTED_ISSUERS"):
        start(**office.settings, HAP_TRUSTED_ISSUERS="")


def test_doctor_signs_in_to_both_servers_and_sends_nothing(office):
    done = run(office.settings, "doctor")
    assert done.returncode == 0 and done.stdout.count("ok  ") == 4
    assert "Gesendete Stücke" in done.stdout
    assert office.smtp.commands == ["AUTH", "QUIT"]


def test_doctor_names_a_folder_whose_letters_the_locale_lacks(office):
    done = run(office.settings | {"PYTHONIOENCODING": "ascii"}, "doctor")
    assert done.returncode == 0 and r"Gesendete St\xfccke" in done.stdout


@pytest.mark.parametrize("tls", ["implicit", "starttls"])
def test_certificates_are_verified(dovecot, closed_later, capsys, tls):
    office = closed_later(Office(dovecot, tls))
    renamed = {name: url.replace("127.0.0.1", "localhost") for name, url in office.settings.items()}
    for settings in (office.settings | {"EMAIL_CA_FILE": ""}, renamed):
        assert not doctor(Account.read(settings))
        assert capsys.readouterr().out.count("certificate that is not trusted") == 2
    assert "AUTH" not in office.smtp.commands
    assert doctor(Account.read(office.settings))


def test_only_loopback_may_go_without_tls(office, closed_later, start):
    plain = Smtp(office.dovecot, tls=None)
    try:
        # 127.1 reaches the same server, but is not one of the names that are trusted as loopback.
        url = f"smtp://me@127.1:{plain.port}"
        assert "no STARTTLS" in start(**office.settings | {"EMAIL_SMTP_URL": url}).send().error
        assert "AUTH" not in plain.commands
        url = url.replace("127.1", "127.0.0.1")
        assert start(**office.settings | {"EMAIL_SMTP_URL": url}).send().value
    finally:
        plain.stop()


def test_a_server_that_offers_only_the_login_mechanism_is_signed_in_to(office, live):
    office.smtp.SMTP_kwargs["auth_exclude_mechanism"] = ["PLAIN", "XOAUTH2"]
    assert live.send().value and len(office.smtp.accepted) == 1


def test_doctor_says_what_is_wrong(office, capsys):
    starttls = f"imaps://me@127.0.0.1:{office.dovecot.starttls_port}"
    for changed, words in [
        ({"EMAIL_PASSWORD": "mistyped"}, "IMAP_URL refused the sign-in ([AUTHENTICATIONFAILED]"),
        ({"EMAIL_SMTP_PASSWORD": "mistyped"}, "Check the user and EMAIL_SMTP_PASSWORD"),
        ({"EMAIL_SMTP_URL": f"smtps://me@127.0.0.1:{free_port()}"}, "refused the connection"),
        ({"EMAIL_IMAP_URL": starttls}, "does not start with TLS"),
        ({"EMAIL_SENT_FOLDER": "Sentt"}, "no folder 'Sentt'"),
    ]:
        assert not doctor(Account.read(office.settings | changed))
        said = capsys.readouterr().out
        assert words in said and "mistyped" not in said and PASSWORD not in said
