"""A call's arguments as the boxes of a form, and back."""

import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from gateway.catalog.manifests import ATTACHMENTS
from gateway.errors import Code, Refusal
from gateway.gate.strict_json import read_json
from gateway.hap.canonical import Json
from gateway.hap.profiles import Profile
from gateway.mandates.characters import hidden_in, spelled_out, visible
from gateway.policy.tools import Tool
from gateway.web.console.cards import LABELS, TEXTS, as_text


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
        if name == ATTACHMENTS and tool and tool.rule.attaches:
            continue  # the page has a box to tick for each file
        if tool and tool.rule.answers and name == tool.rule.answers.argument:
            continue  # An id means nothing to a person, and the page shows that message.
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
            text = text.replace(spelled_out(character), character)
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


def box_at_fault(
    refusal: Refusal, shown: Mapping[str, Box], typed: Mapping[str, str], profile: Profile | None
) -> str | None:
    """A rule names itself as the refusal's field. Its message names the argument, or quotes it."""
    named = {refusal.field, *re.findall(r"\bin (\w+)[),]", refusal.message)}
    quoted = "".join(re.findall(r"^'([^']+)'", refusal.message)).lower()
    is_about_people = profile and refusal.field in {*profile.bounds, *profile.scope, "reply_only"}
    people = [field for field, box in shown.items() if box.shape == "addresses"]
    guesses = (
        [field for field, box in shown.items() if box.argument in named],
        [field for field in people if quoted and quoted in typed.get(field, "").lower()],
        [f for f in people if is_about_people and typed.get(f, shown[f].text) != shown[f].text],
    )
    return next((field for fields in guesses for field in fields), None)
