"""A proposal's arguments as the fields of a form, and back. An untouched field changes nothing."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from gateway.errors import Code, Refusal
from gateway.gate.strict_json import read_json
from gateway.hap.canonical import Json
from gateway.mandates.characters import hidden_in, visible
from gateway.policy.tools import Tool
from gateway.web.console.letters import LABELS, TEXTS, as_text


class Box(NamedTuple):
    argument: str
    label: str
    shape: Literal["line", "text", "addresses", "json"]
    text: str
    """With hidden characters spelled out, so that a person can see and delete them."""


def boxes(arguments: Json, tool: Tool | None) -> dict[str, Box]:
    """By the field's name. What the agent left out is offered too, where it is text."""
    declared = tool.schema.get("properties", {}) if tool else {}
    addressed = tool.address_arguments if tool else ()
    found = {}
    for name in dict.fromkeys([*declared, *arguments]):
        schema = declared.get(name)
        blank: Any = "" if isinstance(schema, dict) and schema.get("type") == "string" else None
        value = arguments.get(name, [] if name in addressed and blank is None else blank)
        label = LABELS.get(name, name) if addressed else name
        if isinstance(value, str):
            long = name in TEXTS or len(value) > 120 or "\n" in value
            box = Box(name, label, "text" if long else "line", value)
        elif name in addressed and isinstance(value, list) and set(map(type, value)) <= {str}:
            box = Box(name, label, "addresses", "\n".join(value))
        elif name in arguments:
            box = Box(name, label, "json", as_text(value))
        else:
            continue
        found[f"argument.{name}"] = box._replace(text=visible(box.text))
    return found


def edited(arguments: Json, tool: Tool | None, typed: Mapping[str, str], depth: int) -> Json:
    result = dict(arguments)
    required = tool.schema.get("required", ()) if tool else ()
    for field, box in boxes(arguments, tool).items():
        text = typed.get(field, box.text)
        if text == box.text:
            continue
        if not text.strip() and box.argument not in required:
            result.pop(box.argument, None)
            continue
        for character in hidden_in(as_text(arguments.get(box.argument, ""))):
            text = text.replace(visible(character), character)
        result[box.argument] = _value(box, text, depth)
    return result


def _value(box: Box, text: str, depth: int) -> Any:
    if box.shape == "addresses":
        return [line.strip() for line in text.split("\n") if line.strip()]
    if box.shape != "json":
        return text
    try:
        value, flaw = read_json(text, depth)
    except ValueError as error:
        value, flaw = None, f"{error}. Correct it."
    if flaw:
        message = f"{box.argument} is not usable JSON: {flaw}"
        raise Refusal(Code.INVALID_ARGUMENTS, message, box.argument)
    return value
