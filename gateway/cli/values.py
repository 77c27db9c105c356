"""A tool's arguments, as typed on a command line."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gateway.catalog.documents import read_document
from gateway.errors import Code, Refusal, quote
from gateway.gate.records import Json
from gateway.gate.tools import Tool
from gateway.gate.wire import read_json
from gateway.settings import Settings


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
