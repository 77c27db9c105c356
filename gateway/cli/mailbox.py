"""`mailbox`."""

import asyncio
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from gateway.admin import mailboxes as admin
from gateway.admin.going_live import Holder, senders_in_words
from gateway.admin.mailbox_settings import KNOWN, OAUTH_CLIENT, SIGNATURE, Changes
from gateway.authority.keys import open_storage
from gateway.catalog.catalog import load_catalog
from gateway.catalog.mailboxes import (
    FIRST,
    FROM,
    IMAP,
    PASSWORD,
    SMTP,
    Mailbox,
    all_mailboxes,
    mailbox_named,
    publish_mailboxes,
)
from gateway.cli import access
from gateway.cli.terminal import AsJson, Yes, emit, require_yes, say, table
from gateway.errors import Code, Refusal, nearest
from gateway.settings import Settings
from gateway.store.database import Database
from gateway.telemetry import configure_logging
from gateway.upstream.mailbox_processes import added_mailboxes, start_problems

app = typer.Typer(name="mailbox", help="More mailboxes, beside the first.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", help="Such as billing. It starts each tool.")]
From = Annotated[
    str | None, typer.Option("--from", metavar="ADDRESS", help="'Billing <billing@example.com>'.")
]
Imap = Annotated[str | None, typer.Option(metavar="URL", help="imaps://user@host. Makes it live.")]
Smtp = Annotated[str | None, typer.Option(metavar="URL", help="smtps://user@host.")]
PasswordEnv = Annotated[
    str | None, typer.Option(metavar="VAR", help="The name of the variable with its password.")
]
Values = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Any other EMAIL_… setting.")
]
Variables = Annotated[
    list[str] | None,
    typer.Option("--secret", metavar="NAME=VAR", help="A setting whose value is in a variable."),
]
Port = Annotated[
    int | None, typer.Option(min=1, max=65535, help="Where it listens. Default: a free port.")
]


@contextmanager
def _opened(settings: Settings) -> Iterator[Database]:
    """A change is published at once, so that `email-mcp` finds it with no server running."""
    with closing(open_storage(settings)) as database:
        yield database
        publish_mailboxes(database, settings.mailboxes_file)


def _pairs(
    items: Sequence[str] | None, option: str, named: dict[str, str | None]
) -> dict[str, str]:
    """The values of a repeated option, with those of the options that are short for it."""
    pairs = {name: value for name, value in named.items() if value is not None}
    for name, found, value in (item.partition("=") for item in items or ()):
        name = name.strip().upper()
        if not found or name in pairs:
            message = f"{option} takes NAME=…, once for each setting, as in {option} EMAIL_…=…"
            raise Refusal(Code.INVALID_INPUT, message, option)
        # The mailbox will run in another folder than this command.
        is_path = option == "--set" and name.endswith(("_FILE", "_DIR")) and value.strip()
        if option == "--set" and name == SIGNATURE and value.strip().startswith("@"):
            value = f"@{_whole_path(value.strip()[1:])}"
        pairs[name] = _whole_path(value) if is_path else value
    return pairs


def _whole_path(typed: str) -> str:
    return str(Path(os.path.expanduser(typed.strip())).absolute())  # noqa: PTH111


def _json(settings: Settings, mailbox: Mailbox) -> dict[str, Any]:
    return {
        "name": mailbox.name,
        "instance": mailbox.instance,
        "address": mailbox.address,
        "mode": mailbox.mode,
        "port": mailbox.port,
        "settings": dict(mailbox.settings),
        "secrets": {setting: secret.variable for setting, secret in mailbox.secrets.items()},
        "records": admin.records_place(settings, mailbox),
        "removed": mailbox.removed,
    }


def _holders(holders: Sequence[Holder]) -> list[dict[str, Any]]:
    return [each._asdict() for each in holders]


def _next_steps(settings: Settings, mailbox: Mailbox) -> Iterator[str]:
    if mailbox.is_live:
        yield f"Its servers: {mailbox.servers}"
    if mailbox.secrets:
        yield f"It reads these from {admin.secrets_place(settings)}, or from the environment:"
        yield from (f"  {line}" for line in admin.secret_lines(mailbox))
    if mailbox.is_live and OAUTH_CLIENT in mailbox.settings:
        yield f"Sign it in with `email-mcp login --mailbox {mailbox.name}`."
    if mailbox.is_live:
        yield f"Try its servers with `email-mcp doctor --mailbox {mailbox.name}`."


def _point_out_misspellings(changes: Changes) -> None:
    for name, value in {**changes.values, **changes.variables}.items():
        if value and name not in KNOWN:
            say(
                f"This release knows no {name}, but passes it on. {nearest(name, KNOWN)}",
                aside=True,
            )
    folder, signature = (
        changes.values.get(name, "") for name in ("EMAIL_DOCUMENTS_DIR", SIGNATURE)
    )
    for path in filter(None, (folder, signature[1:] * signature.startswith("@"))):
        if not Path(path).exists():
            say(f"There is no {path} here. The mailbox starts only where there is.", aside=True)


@app.command()
def add(
    name: Name,
    sender: From = None,
    imap: Imap = None,
    smtp: Smtp = None,
    password_env: PasswordEnv = None,
    values: Values = None,
    variables: Variables = None,
    port: Port = None,
    as_json: AsJson = False,
) -> None:
    """Add a mailbox, with records of its own. It is simulated unless it has --imap."""
    settings = access.settings()
    changes = Changes(
        _pairs(values, "--set", {FROM: sender, IMAP: imap, SMTP: smtp}),
        _pairs(variables, "--secret", {PASSWORD: password_env}),
        port,
    )
    catalog = load_catalog(settings.profiles_dir)
    with _opened(settings) as database, database.write() as tx:
        mailbox = admin.add_mailbox(tx, catalog, name, changes)
    _point_out_misspellings(changes)
    kind = "LIVE: its mail is real" if mailbox.is_live else "simulated"
    lines = [
        f"Added {mailbox.name}, {kind}. Its tools are {mailbox.name}__…, and it needs no restart.",
        f'No mandate covers it yet. Give one with "connectors": ["{mailbox.name}"].',
        *_next_steps(settings, mailbox),
    ]
    emit(as_json, _json(settings, mailbox), "\n".join(lines))


@app.command()
def edit(
    name: Name,
    sender: From = None,
    imap: Imap = None,
    smtp: Smtp = None,
    password_env: PasswordEnv = None,
    values: Values = None,
    variables: Variables = None,
    port: Port = None,
    simulated: Annotated[
        bool, typer.Option("--simulated", help="Forget its servers and secrets.")
    ] = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Change a mailbox, or take it live. An empty value removes a setting."""
    settings = access.settings()
    changes = Changes(
        _pairs(values, "--set", {FROM: sender, IMAP: imap, SMTP: smtp}),
        _pairs(variables, "--secret", {PASSWORD: password_env}),
        port,
        simulated,
    )
    catalog = load_catalog(settings.profiles_dir)
    with _opened(settings) as database:
        with database.view() as tx:
            plan = admin.plan_edit(tx, catalog, name, changes)
        if plan.senders and not yes:
            say("\n".join(senders_in_words(plan.senders)), aside=True)
            question = f"Take {plan.after.name} live, as {plan.after.address}?"
            require_yes(question, "Nothing was changed.")
        with database.write() as tx:
            done = admin.edit_mailbox(tx, catalog, name, changes)
    _point_out_misspellings(changes)
    mailbox = done.after
    lines = [f"Changed {mailbox.name}." if mailbox != done.before else "Nothing was changed."]
    if done.goes_live:
        lines = [f"{mailbox.name} is LIVE: its mail is real.", *senders_in_words(done.senders)]
    if done.goes_live or mailbox.secrets != done.before.secrets:
        lines += _next_steps(settings, mailbox)
    found = _json(settings, mailbox) | {"sending_mandates": _holders(done.senders)}
    emit(as_json, found, "\n".join(lines))


@app.command("list")
def list_mailboxes(
    removed: Annotated[bool, typer.Option("--all", help="The removed ones too.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the added mailboxes. `connector list` also has the first, and tries each."""
    settings = access.settings()
    with _opened(settings) as database, database.view() as tx:
        listed = [each for each in all_mailboxes(tx) if removed or not each.removed]
    problems = start_problems(settings)
    rows = [
        (m.full_name, m.address, "removed", None)
        if m.removed
        else (m.name, m.address, "live" if m.is_live else "simulated", m.port)
        for m in listed
    ]
    empty = f"There is only the first mailbox, {FIRST}. `hap-gateway mailbox add NAME` adds one."
    notes = (
        f"{m.name} cannot start. {problems[m.instance]}" for m in listed if m.instance in problems
    )
    text = "\n\n".join([table(("name", "address", "mode", "port"), rows, empty), *notes])
    found = [_json(settings, m) | {"problem": problems.get(m.instance)} for m in listed]
    emit(as_json, found, text)


@app.command()
def remove(name: Name, yes: Yes = False, as_json: AsJson = False) -> None:
    """Remove a mailbox, and keep its records. One that is added again is another one."""
    settings = access.settings()
    catalog = load_catalog(settings.profiles_dir)
    with _opened(settings) as database:
        if sys.stdin.isatty() and not yes:
            with database.view() as tx:
                name = mailbox_named(tx, name).name
            question = f"Remove {name}? Its mandates will not cover one that is added again."
            require_yes(question, "Nothing was changed.")
        with database.write() as tx:
            done = admin.remove_mailbox(tx, catalog, name)
    mailbox = done.mailbox
    lines = [
        f"Removed {mailbox.name}. Waiting proposals that expired: {done.expired}.",
        *(f"It was covered by the mandate {each}." for each in done.mandates),
        f"Its records stay in {admin.records_place(settings, mailbox)}.",
        f"`email-mcp export --mailbox {mailbox.full_name}` prints them.",
        "Neither HAP_RETENTION_DAYS nor `erase` reaches them now. Delete them when you are done.",
    ]
    if done.unsettled:
        lines.append(f"Calls with no outcome yet: {done.unsettled}. See `calls list --unknown`.")
    more = {"mandates": _holders(done.mandates), "expired_proposals": done.expired}
    found = _json(settings, mailbox) | more | {"unsettled_calls": done.unsettled}
    emit(as_json, found, "\n".join(lines))


@app.command()
def run(host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1") -> None:
    """Run every added mailbox, beside `serve`. It needs the gateway's list, not its database."""
    settings = access.settings()
    configure_logging(settings.log_level)

    async def until_stopped() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with added_mailboxes(settings, host):
            say(f"Running the mailboxes in {settings.mailboxes_file}. Ctrl-C stops them.")
            await stop.wait()

    asyncio.run(until_stopped())
