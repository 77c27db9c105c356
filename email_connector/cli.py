"""`email-mcp`. Each command imports only what it needs, so that all of them start quickly."""

import argparse
import io
import json
import logging
import os
import sys
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from email_connector import added
from email_connector.errors import Refused, SetupError, Uncertain
from email_connector.settings import Settings
from email_connector.trial.errors import TrialError

if TYPE_CHECKING:
    from email_connector.live.account import Account

PORT = 8401


def main() -> None:
    logging.basicConfig(format="email-mcp: %(message)s", level=logging.WARNING)
    try:
        status = _run(sys.argv[1:])
        sys.stdout.flush()
    except (SetupError, TrialError, Refused, Uncertain) as error:
        sys.exit(f"email-mcp: {error}")
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    sys.exit(status)


def _run(argv: list[str]) -> int | None:
    if argv[:1] == ["import"]:
        from email_connector.trial.commands import import_command

        return import_command(argv[1:])
    if argv[:1] == ["report"]:
        from email_connector.trial.commands import report_command

        return report_command(argv[1:], _own_export)
    options = _parser().parse_args(argv)
    status: int | None = options.run(options)
    return status


def _version(_: argparse.Namespace) -> None:
    from importlib.metadata import version

    print(f"email-mcp {version('hap-gateway')}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="email-mcp",
        description="A mailbox as an MCP server, simulated or live. "
        "With no command, it serves on stdio.",
    )
    parser.set_defaults(run=_stdio, mailbox=None)
    parser.add_argument(
        "--version", dest="run", action="store_const", const=_version, help="show the version"
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    serve = commands.add_parser("serve", help="serve over HTTP, at /mcp")
    serve.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    serve.add_argument("--port", type=int, help=f"default: {PORT}, or an added mailbox's own")
    serve.set_defaults(run=_serve)
    export = commands.add_parser("export", help="print the whole record as JSON")
    export.set_defaults(run=_export)
    deliver = commands.add_parser("deliver", help="put .eml files in the simulated mailbox")
    deliver.add_argument("files", nargs="+", type=Path, metavar="FILE")
    deliver.add_argument("--sent", action="store_true", help="as a colleague's mail, in Sent")
    deliver.set_defaults(run=_deliver)
    commands.add_parser("import", help="make a simulation package from old mail")
    commands.add_parser("report", help="set the agent's replies beside the people's, as HTML")
    login = commands.add_parser("login", help="sign in to the live mailbox with OAuth")
    login.add_argument("--port", type=int, default=0, help="to come back to; default: a free one")
    login.set_defaults(run=_login)
    doctor = commands.add_parser("doctor", help="try the live mailbox's settings; sends nothing")
    doctor.set_defaults(run=_doctor)
    for each in (parser, serve, export, deliver, login, doctor):
        each.add_argument("--mailbox", metavar="NAME", default=argparse.SUPPRESS, help=added.HELP)
    return parser


def _environment(mailbox: str | None, *, with_secrets: bool) -> Mapping[str, str]:
    """The settings of the mailbox that --mailbox names, or else of the first one."""
    found = added.find(mailbox, os.environ)
    if found is None:
        return os.environ
    logging.basicConfig(format=f"email-mcp {found.name}: %(message)s", force=True)
    return found.environment(os.environ, with_secrets=with_secrets)


def _stdio(options: argparse.Namespace) -> None:
    import asyncio

    from email_connector.connector import Connector

    connector = Connector.open(_environment(options.mailbox, with_secrets=True))

    from email_connector.server import serve_stdio

    asyncio.run(serve_stdio(connector))


def _serve(options: argparse.Namespace) -> None:
    environment = _environment(options.mailbox, with_secrets=True)
    token, found = Settings.read(environment).token, added.find(options.mailbox, os.environ)
    port = options.port if options.port is not None else found.port if found else PORT
    if not token:
        raise SetupError("Set EMAIL_MCP_TOKEN: it is the secret that callers must send over HTTP.")

    from email_connector.connector import Connector

    connector = Connector.open(environment)

    from email_connector import web

    web.serve(connector, token, web.listen(options.host, port))


def _export(options: argparse.Namespace) -> None:
    with open(sys.stdout.fileno(), "w", encoding="utf-8", closefd=False) as output:
        json.dump(_own_export(options.mailbox), output, indent=2, ensure_ascii=False)
        output.write("\n")


def _deliver(options: argparse.Namespace) -> None:
    settings = Settings.read(_environment(options.mailbox, with_secrets=False))
    if settings.mode != "simulation":
        way_out = f"{settings.name} is live." if settings.name else "Unset EMAIL_MODE."
        raise SetupError(f"deliver is for the simulated mailbox. {way_out}")

    from email_connector.database import Database
    from email_connector.simulator import Simulator, read_mail_file

    mails = [read_mail_file(path) for path in options.files]
    with closing(Database.open(settings, create=False)) as database:
        for mail in mails:
            folder = "sent" if options.sent else "inbox"
            print(Simulator(database).deliver(mail, folder, settings.authserv_id))


def _login(options: argparse.Namespace) -> None:
    account = _live_account("login", options.mailbox)

    from email_connector.live.login import login

    login(account, options.port)


def _doctor(options: argparse.Namespace) -> int:
    account = _live_account("doctor", options.mailbox)

    from email_connector.live.doctor import doctor

    if isinstance(sys.stdout, io.TextIOWrapper):  # the locale may lack a letter of a folder's name
        sys.stdout.reconfigure(errors="backslashreplace")
    if doctor(account):
        return 0
    if found := added.find(options.mailbox, os.environ):
        print(
            f"{found.name} takes no EMAIL_ setting from your shell. Change one with "
            f"`hap-gateway mailbox edit {found.name} --set NAME=VALUE`."
        )
    return 1


def _live_account(command: str, mailbox: str | None) -> "Account":
    environment = _environment(mailbox, with_secrets=True)
    if (settings := Settings.read(environment)).mode != "live":
        needs = "EMAIL_MODE=live"
        if settings.name:
            needs = f"servers: `hap-gateway mailbox edit {settings.name} --imap URL --smtp URL`"
        raise SetupError(f"{command} reaches the real mailbox, so it needs {needs}.")

    from email_connector.live.account import Account

    return Account.read(environment)


def _own_export(mailbox: str | None = None) -> dict[str, Any]:
    from email_connector.export import export

    settings = Settings.read(_environment(mailbox, with_secrets=False))
    named = {"mailbox": {"name": settings.name, "instance": settings.instance}}
    return (named if settings.name else {}) | export(settings)
