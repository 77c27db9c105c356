"""`make docs`: rewrites the tables of commands, settings and codes in the reference, from the code.

Each page keeps what stands outside its two marks. A test fails while a page is out of date.
"""

import ast
import inspect
import re
from argparse import ArgumentParser
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from typer.main import get_command

from email_connector import cli as mailbox_cli
from email_connector.trial import commands as trial_commands
from gateway.cli import build
from gateway.errors import Code
from gateway.settings import MEGABYTE, Settings

REFERENCE = Path(__file__).parent / "reference"
BEGIN, END = "<!-- `make docs` writes from here, from the code. -->", "<!-- It stops here. -->"

# Each heading stands above the setting or the code with this name, and those that follow it.
HEADINGS = {
    "data_dir": "Settings",
    "notify_url": "Approvals and the chat",
    "oidc_issuer": "Signing in",
    "lease_seconds": "Limits",
    "MALFORMED_MANDATE": "HAP's codes",
    "UNAUTHENTICATED": "The gateway's own codes",
}
EXPLAINED_ONCE = ("--json", "--yes", "--help")


def attribute_docstrings(of: type) -> dict[str, str]:
    """Python keeps no attribute's docstring, so they are read from the source."""
    [definition] = ast.parse(inspect.getsource(of)).body
    assert isinstance(definition, ast.ClassDef)
    found = {}
    for statement, following in pairwise(definition.body):
        match statement, following:
            case (
                ast.AnnAssign(target=ast.Name(name)) | ast.Assign(targets=[ast.Name(name)]),
                ast.Expr(ast.Constant(str(text))),
            ):
                found[name] = re.sub(r"(?<=See )\S+\.md\S*(?=\.)", link, " ".join(text.split()))
    return found


def link(target: re.Match[str]) -> str:
    title = (REFERENCE / target[0].partition("#")[0]).read_text().partition("\n")[0]
    return f"[{title.removeprefix('# ')}]({target[0]})"


def tables(columns: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> Iterator[str]:
    for name, *cells in rows:
        if name in HEADINGS:
            yield f"\n## {HEADINGS[name]}\n\n| {' | '.join(columns)} |"
            yield "| --- " * len(columns) + "|"
        yield f"| {' | '.join(cells)} |"


def settings() -> Iterator[str]:
    meanings, rows = attribute_docstrings(Settings), []
    for name, field in Settings.model_fields.items():
        default = "" if field.default in (None, "") else f"`{str(field.default).lower()}`"
        if "bytes" in name:
            default += f" ({field.default // MEGABYTE} MB)"
        variable = field.validation_alias or f"HAP_{name.upper()}"
        rows.append((name, f"`{variable}`", default, meanings[name]))
    return tables(("Name", "Default", "Meaning"), rows)


def codes() -> Iterator[str]:
    meanings = attribute_docstrings(Code)
    return tables(("Code", "Meaning"), ((code, f"`{code}`", meanings[code]) for code in Code))


def entry(usage: str, summary: str, options: Iterable[tuple[str, str]]) -> Iterator[str]:
    yield f"\n**`{usage}`**  \n{summary}"
    if lines := [f"- `{option}`: {meaning}" for option, meaning in options]:
        yield "\n" + "\n".join(lines)


def gateway_command(path: str, command: Any) -> Iterator[str]:
    if subcommands := getattr(command, "commands", None):
        for name, each in subcommands.items():
            yield from gateway_command(f"{path} {name}", each)
        return
    usage, options = [path], []
    for parameter in command.params:
        flag, meaning = parameter.opts[0], parameter.help
        value = parameter.metavar or flag.lstrip("-").upper()
        if parameter.param_type_name == "argument":
            typed = value + ("…" if parameter.nargs == -1 and "…" not in value else "")
        elif parameter.is_flag:
            typed = " | ".join([flag, *parameter.secondary_opts])
        else:
            typed = f"{flag} {value}"
        if parameter.required or parameter.param_type_name == "argument" or flag in EXPLAINED_ONCE:
            usage.append(typed if parameter.required else f"[{typed}]")
        if meaning and flag not in EXPLAINED_ONCE and not (flag == "--as" and parameter.required):
            default = f" Default: `{parameter.default}`." if parameter.default else ""
            options.append(
                (typed, re.sub(r"'(.*?\$\{\w+\}|[^']*<.*>)'", r"`\1`", meaning) + default)
            )
    usage.sort(key=lambda part: "COMMAND" in part)  # the agent's own command comes last
    yield from entry(" ".join(usage), " ".join(command.help.split()), options)


def mailbox_command(parser: ArgumentParser, summary: str) -> Iterator[str]:
    usage, options = [parser.prog], []
    for action in parser._actions:
        value = "" if action.nargs == 0 else str(action.metavar or action.dest.upper())
        typed = " ".join([*action.option_strings[-1:], value]).strip()
        typed += "…" if action.nargs in ("+", "*") else ""
        if action.nargs == "*":
            usage.append(f"[{typed}]")
        elif action.required:
            usage.append(typed)
        if action.help and typed not in ("--help", "--mailbox NAME"):
            options.append((typed, sentence(action.help % vars(action))))
    return entry(" ".join(usage), sentence(summary), options)


def sentence(help_text: str) -> str:
    return f"{help_text[0].upper()}{help_text[1:].removesuffix('.')}."


def commands() -> Iterator[str]:
    yield "\n## hap-gateway"
    for name, command in get_command(build()).commands.items():  # type: ignore[attr-defined]
        yield f"\n### {name}"
        yield from gateway_command(f"hap-gateway {name}", command)
    yield "\n## email-mcp"
    main: Any = mailbox_cli._parser()
    yield from entry(main.prog, main.description, [])
    [group] = main._subparsers._group_actions
    own = {"import": trial_commands._import_parser(), "report": trial_commands._report_parser()}
    for each in group._choices_actions:
        yield from mailbox_command(own.get(each.dest, group.choices[each.dest]), each.help)


PAGES: dict[str, Callable[[], Iterator[str]]] = {
    "commands.md": commands,
    "settings.md": settings,
    "codes.md": codes,
}


def up_to_date(page: str) -> str:
    before, _, rest = (REFERENCE / page).read_text().partition(BEGIN)
    return "\n".join([before + BEGIN, *PAGES[page](), "\n" + END + rest.partition(END)[2]])


if __name__ == "__main__":
    for page in PAGES:
        (REFERENCE / page).write_text(up_to_date(page))
