"""A tool's arguments as a person types them: on a command line, or in their editor."""

import json
import os
import re
import shlex
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gateway.catalog.documents import read_document
from gateway.errors import Code, Refusal, quote
from gateway.gate.strict_json import read_json
from gateway.hap.canonical import Json
from gateway.identity.users import User
from gateway.mandates.characters import hidden_in
from gateway.policy.tools import Tool
from gateway.settings import Settings
from gateway.store.calls.call import Call


def assignments(given: Iterable[str], tool: Tool | None, settings: Settings) -> Json:
    """NAME=VALUE or NAME=@FILE. A value is text where the tool takes text, and else JSON."""
    values: Json = {}
    for each in given:
        name, equals, text = each.partition("=")
        name = name.strip()
        if not (name and equals) or name in values:
            message = f"{quote(each)} is not NAME=VALUE, or gives that name again. Correct it."
            raise Refusal(Code.INVALID_INPUT, message, name)
        schema = tool.shown["inputSchema"].get("properties", {}).get(name) if tool else None
        is_text = isinstance(schema, dict) and schema.get("type") == "string"
        if text.startswith("@") and is_text:
            values[name] = _text_of(Path(text[1:]), name)
        elif text.startswith("@"):
            values[name] = read_document(Path(text[1:]), settings.max_request_bytes)
        else:
            text.encode()  # a shell can pass bytes that are no text
            values[name] = text if is_text else _json_or_text(name, text, settings)
    return values


def _text_of(file: Path, name: str) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeError:
        message = f"{file} is not UTF-8 text. Save it as UTF-8."
        raise Refusal(Code.INVALID_INPUT, message, name) from None


def _json_or_text(name: str, text: str, settings: Settings) -> Any:
    try:
        value, flaw = read_json(text, settings.max_json_depth)
    except ValueError:
        return text
    if flaw:
        raise Refusal(Code.INVALID_INPUT, f"{name}: {flaw}", name)
    return value


_HELP = """\
# Change what you like, save, and close the editor.
# One argument a line, with its value in JSON. Delete a line to leave the argument out.
"""
_PLAIN_NAME = re.compile(r"[\w.-]+")
_ARGUMENT = re.compile(r'([\w.-]+|"(?:[^"\\]|\\.)*")\s*:(.*)')
_RULE = re.compile(r"--- *([\w.-]+?) *---")


def as_text(arguments: Json) -> str:
    """Laid out as a mail is: the longest text comes last, as it is, below a line that names it."""
    texts = {
        name: len(value)
        for name, value in arguments.items()
        if isinstance(value, str) and name.isidentifier() and not hidden_in(value)
    }
    prose = [name for name in texts if "\n" in arguments[name] or name in ("body", "text")]
    last = max(prose, key=texts.__getitem__, default=None)
    lines = [
        f"{name if _PLAIN_NAME.fullmatch(name) else _json(name)}: {_json(value)}\n"
        for name, value in arguments.items()
        if name != last
    ]
    return "".join([_HELP, *lines, f"--- {last} ---\n{arguments[last]}\n" if last else ""])


def from_text(text: str, max_depth: int) -> Json:
    arguments: Json = {}
    lines = text.removesuffix("\n").split("\n")
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith("#"):
            continue
        try:
            if rule := _RULE.fullmatch(line):
                name, value = rule[1], "\n".join(lines[number:])
            elif found := _ARGUMENT.fullmatch(line):
                name = json.loads(found[1]) if found[1].startswith('"') else found[1]
                value = _value(found[2].strip(), max_depth)
            else:
                raise ValueError("Write NAME: VALUE, or put it below a line such as --- body ---.")
            if name in arguments:
                raise ValueError(f"{quote(name)} is given twice. Keep one.")
        except ValueError as error:
            raise Refusal(Code.INVALID_INPUT, f"Line {number}: {error}", "arguments") from None
        arguments[name] = value
        if rule:
            break
    if not arguments:
        raise Refusal(Code.INVALID_INPUT, "The draft holds no argument.", "arguments")
    return arguments


def _json(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text.translate({ord(c): json.dumps(c)[1:-1] for c in hidden_in(text)})


def _value(text: str, max_depth: int) -> Any:
    """What does not set out to be JSON is text."""
    try:
        value, flaw = read_json(text, max_depth)
    except json.JSONDecodeError as error:
        if text.startswith(('"', "[", "{")):
            raise ValueError(f"This is not JSON ({error.msg}). Check quotes and commas.") from None
        return text
    if flaw:
        raise ValueError(flaw)
    return value


class EditDraft:
    """One person's edit of one version of a proposal. It is kept until they decide."""

    def __init__(self, settings: Settings, call: Call, user: User) -> None:
        self._settings = settings
        self._folder = settings.data_dir / "edits"
        version = call.request.version[-8:]
        self.path = self._folder / f"{call.id}.{user.id[-8:]}.{version}.txt"

    def edit(self, arguments: Json) -> Json:
        if not self.path.exists():
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.touch(mode=0o600)
            self.path.write_text(as_text(arguments), encoding="utf-8")
        editor = os.environ.get("EDITOR") or os.environ.get("VISUAL") or "vi"
        # Through the shell, as git does: EDITOR may hold options.
        if status := subprocess.call(f"{editor} {shlex.quote(str(self.path))}", shell=True):
            message = f"The editor ({editor}) ended with the status {status}. Check EDITOR."
            raise Refusal(Code.INVALID_INPUT, message, "EDITOR")
        if self.path.stat().st_size > self._settings.max_request_bytes:
            message = "The draft is larger than HAP_MAX_REQUEST_BYTES. Shorten it."
            raise Refusal(Code.INVALID_INPUT, message, "arguments")
        try:
            text = self.path.read_text(encoding="utf-8-sig")
        except UnicodeError:
            raise Refusal(Code.INVALID_INPUT, "The draft is not UTF-8. Save it as that.") from None
        return from_text(text, self._settings.max_json_depth)


def discard_drafts(settings: Settings, call: Call, user: User) -> None:
    for path in Path(settings.data_dir, "edits").glob(f"{call.id}.{user.id[-8:]}.*"):
        path.unlink(missing_ok=True)
