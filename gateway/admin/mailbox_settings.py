"""Changing an added mailbox's settings: what is sound, and what may be chosen in the console.

No refusal repeats a value, since someone may have typed a password in the wrong place.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from urllib.parse import urlsplit

from gateway.catalog.mailboxes import FIRST, FROM, IMAP, PASSWORD, SMTP, Mailbox, Secret
from gateway.errors import Code, Refusal
from gateway.mandates.addresses import read_address
from gateway.settings import SETTING_NAMES
from gateway.upstream.mailbox_processes import is_inherited

OAUTH_CLIENT = "EMAIL_OAUTH_CLIENT_ID"
SIGNATURE, QUOTE = "EMAIL_SIGNATURE", "EMAIL_QUOTE"
IN_THE_CONSOLE = (
    *(FROM, IMAP, SMTP, PASSWORD, "EMAIL_SMTP_PASSWORD"),
    *(OAUTH_CLIENT, "EMAIL_OAUTH_TENANT", "EMAIL_OAUTH_CLIENT_SECRET"),
    *("EMAIL_AUTHSERV_ID", "EMAIL_SENT_FOLDER", "EMAIL_SENT_COPY", SIGNATURE, QUOTE),
)
"""There, none of these names a file of the server's, or an OAuth server that gets tokens."""
KNOWN = (
    *IN_THE_CONSOLE,
    *("EMAIL_CA_FILE", "EMAIL_OAUTH_AUTHORIZE_URL", "EMAIL_OAUTH_TOKEN_URL", "EMAIL_OAUTH_SCOPE"),
    "EMAIL_DOCUMENTS_DIR",
)
"""Only for pointing out a misspelling. Any other EMAIL_… setting is passed on as well."""

_SETTING = re.compile(r"EMAIL_[A-Z0-9_]{1,60}")
_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]{0,99}")
_URL_WITH_PASSWORD = re.compile(r"://[^/\s]*:[^/\s]*@")
_WORD_FOR_A_SECRET = re.compile(r"PASS|PW|SECRET|TOKEN|KEY|CREDENTIAL")
_LONGEST_VALUE, _LONGEST_SIGNATURE = 4000, 10_000
_MADE_BY_THE_GATEWAY = {
    "EMAIL_MODE": "A mailbox is live when it has an IMAP server. Leave EMAIL_MODE out.",
    "EMAIL_MCP_TOKEN": "The gateway makes each mailbox's EMAIL_MCP_TOKEN. Leave it out.",
    "EMAIL_MCP_URL": "The gateway makes each mailbox's EMAIL_MCP_URL. Choose a port with --port.",
}


@dataclass(frozen=True)
class Changes:
    """What is not named stays as it is. An empty value removes the setting."""

    values: Mapping[str, str] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)
    """From a secret setting to the name of the environment variable that holds it."""
    port: int | None = None
    simulated: bool = False
    """Forget the servers and the secrets."""


def is_secret(setting: str) -> bool:
    return setting.endswith(("PASSWORD", "SECRET", "TOKEN", "KEY"))


def _may_be_a_misspelled_secret(setting: str) -> bool:
    if setting in KNOWN:
        return False
    meant = get_close_matches(setting, KNOWN, n=1, cutoff=0.85)
    return bool(_WORD_FOR_A_SECRET.search(setting)) or any(map(is_secret, meant))


def fit_to_show(setting: str, typed: str) -> str:
    """What was typed for a setting, or nothing if that may be a password."""
    if is_secret(setting):
        return typed if _VARIABLE.fullmatch(typed.strip()) else ""
    return (
        ""
        if re.search(r":.*@", typed.split("://")[-1]) and setting not in (FROM, SIGNATURE)
        else typed
    )


def with_changes(mailbox: Mailbox, changes: Changes, *, in_console: bool) -> Mailbox:
    for setting in (*changes.values, *changes.variables):
        _check_name(setting, in_console)
    if in_console and changes.values.get(SIGNATURE, "").strip().startswith("@"):
        message = (
            "A signature that starts with @ would name a file of the server's. Start it otherwise."
        )
        raise Refusal(Code.NOT_PERMITTED, message, SIGNATURE)
    settings, secrets = dict(mailbox.settings), dict(mailbox.secrets)
    if changes.simulated:
        settings, secrets = {k: v for k, v in settings.items() if k not in (IMAP, SMTP)}, {}
    for setting, value in changes.values.items():
        secrets.pop(setting, None)
        settings.pop(setting, None)
        if value.strip():
            settings[setting] = _checked_value(setting, value.strip())
    for setting, variable in changes.variables.items():
        secrets.pop(setting, None)
        settings.pop(setting, None)
        if variable.strip():
            secrets[setting] = Secret(_checked_variable(setting, variable.strip()))
    changed = replace(
        mailbox,
        settings=settings,
        secrets=secrets,
        address=_address(settings.get(FROM)),
        port=changes.port or mailbox.port,
        has_been_live=mailbox.has_been_live or IMAP in settings,
    )
    _check_complete(changed)
    if in_console:
        return replace(changed, secrets=_needing_consent(mailbox, changed))
    # A secret that still needs consent needs it for the servers as they are now.
    waiting = {
        k: Secret(s.variable, changed.servers) for k, s in secrets.items() if s.needs_consent
    }
    return replace(changed, secrets=secrets | waiting)


def _needing_consent(before: Mailbox, after: Mailbox) -> dict[str, Secret]:
    """An admin in the console must not be able to send a secret to a server of their choice.

    So a secret that they point at, or point elsewhere, waits for the consent of whoever sets the
    environment. The others stay as they were.
    """
    secrets = {}
    for setting, secret in after.secrets.items():
        old = before.secrets.get(setting)
        if old and old.variable == secret.variable and before.servers == after.servers:
            secrets[setting] = old
        elif secret.variable in KNOWN:
            message = f"{secret.variable} belongs to the mailbox {FIRST}. Name another variable."
            raise _wrong(setting, message)
        else:
            secrets[setting] = Secret(secret.variable, after.servers)
    return secrets


def _wrong(setting: str, message: str) -> Refusal:
    return Refusal(Code.INVALID_INPUT, message, setting)


def _check_name(setting: str, in_console: bool) -> None:
    if not _SETTING.fullmatch(setting):
        message = "A mailbox's setting has a name such as EMAIL_SENT_FOLDER. Give one of those."
        raise _wrong("setting", message)
    if setting in _MADE_BY_THE_GATEWAY:
        raise _wrong(setting, _MADE_BY_THE_GATEWAY[setting])
    if in_console and setting not in IN_THE_CONSOLE:
        message = f"{setting} cannot be set in the console. Use `hap-gateway mailbox edit`."
        raise Refusal(Code.NOT_PERMITTED, message, setting)


def _checked_value(setting: str, value: str) -> str:
    if is_secret(setting):
        message = (
            f"{setting} is a secret, and is never stored. Put it in an environment variable, and "
            f"name that: --secret {setting}=VARIABLE."
        )
        raise _wrong(setting, message)
    if _may_be_a_misspelled_secret(setting):
        message = (
            f"{setting} is no known setting, and looks like a secret, which is never stored. Put "
            "it in an environment variable, and name that with --password-env or --secret."
        )
        raise _wrong(setting, message)
    if setting == QUOTE:
        return _yes_or_no(setting, value)
    if setting == SIGNATURE:
        return _checked_signature(value.replace("\r\n", "\n"))
    if len(value) > _LONGEST_VALUE or not value.replace("\n", "").isprintable():
        message = f"{setting} is over {_LONGEST_VALUE} characters, or has an invisible one."
        raise _wrong(setting, f"{message} Type it again.")
    if _URL_WITH_PASSWORD.search(value):
        message = (
            f"{setting} holds a password. Take it out of the URL, put it in an environment "
            "variable, and give that variable's name (--password-env)."
        )
        raise _wrong(setting, message)
    if setting in (IMAP, SMTP):
        _check_server(setting, value, "imap" if setting == IMAP else "smtp")
    return value


def _checked_signature(text: str) -> str:
    if len(text) > _LONGEST_SIGNATURE:
        raise _wrong(
            SIGNATURE, f"{SIGNATURE} has over {_LONGEST_SIGNATURE:,} characters. Shorten it."
        )
    if found := re.search(r"[\x00-\x08\x0b-\x1f\ud800-\udfff]", text):
        place = f"U+{ord(found[0]):04X}, in line {text.count(chr(10), 0, found.start()) + 1}"
        raise _wrong(SIGNATURE, f"{SIGNATURE} has a control character, {place}. Type that again.")
    return text


def _yes_or_no(setting: str, value: str) -> str:
    if value.lower() in ("true", "yes", "on", "1"):
        return "true"
    if value.lower() in ("false", "no", "off", "0"):
        return "false"
    raise _wrong(setting, f"{setting} must be true or false. Give one of them.")


def _check_server(setting: str, url: str, protocol: str) -> None:
    try:
        parts = urlsplit(url)
        is_sound = bool(
            parts.scheme in (protocol, f"{protocol}s")
            and (parts.hostname or "").encode("idna")
            and parts.port != 0
            and (parts.username or protocol == "smtp")
            # A password with one of these in it would end the host early, and pass for a path.
            and not (re.search(r"[\s?#]", url) or "@" in parts.path)
        )
    except ValueError:
        is_sound = False
    if not is_sound:
        message = (
            f"{setting} is not an {protocol.upper()} address. Write it as {protocol}s://user@host, "
            f"or {protocol}://user@host for STARTTLS."
        )
        raise _wrong(setting, message)


def _checked_variable(setting: str, variable: str) -> str:
    if setting in (FROM, IMAP, SMTP):
        raise _wrong(setting, f"{setting} is no secret. Give its value, and not a variable.")
    if not _VARIABLE.fullmatch(variable):
        message = (
            f"For {setting}, give the name of an environment variable, in capitals and with no $, "
            "such as BILLING_PASSWORD. Never give the secret itself."
        )
        raise _wrong(setting, message)
    if variable in (*SETTING_NAMES, *_MADE_BY_THE_GATEWAY) or is_inherited(variable):
        raise _wrong(setting, f"{variable} is the gateway's own. Name another variable.")
    return variable


def _address(sender: str | None) -> str | None:
    try:
        return read_address(sender).bare if sender else None
    except ValueError as error:
        message = f"{FROM} is not one address: {error}. Write it as Billing <billing@example.com>."
        raise _wrong(FROM, message) from None


def _check_complete(mailbox: Mailbox) -> None:
    has = {*mailbox.settings, *mailbox.secrets}
    if not mailbox.is_live:
        if has & {SMTP, PASSWORD}:
            message = (
                "A mailbox with an SMTP server or a password also needs its IMAP server (--imap). "
                "For a simulated one, give none of the three."
            )
            raise _wrong(IMAP, message)
    elif SMTP not in has:
        raise _wrong(SMTP, "A live mailbox also needs its SMTP server (--smtp). Add it.")
    elif FROM not in has:
        raise _wrong(FROM, "A live mailbox needs the address that it sends from (--from). Add it.")
    elif not has & {PASSWORD, OAUTH_CLIENT}:
        message = (
            "A live mailbox needs the name of the variable that holds its password "
            f"(--password-env), or else {OAUTH_CLIENT} to sign in with OAuth. Add one."
        )
        raise _wrong(PASSWORD, message)
