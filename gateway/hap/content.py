"""What a ticket pins of a call's content (HAP, "Content Binding")."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rfc8785 import CanonicalizationError

from gateway.errors import Code, Refusal
from gateway.hap.canonical import MOST_ACCENTS, json_hash, normal_lines, piles_up_accents, sha256

_BREAK = re.compile(r"\r\n?|\n")
_PIECE = 16_384


@dataclass(frozen=True)
class Binding:
    version: str
    kind: str
    fields: tuple[str, ...] = ()
    required_fields: tuple[str, ...] = ()
    applies_to: tuple[str, ...] | None = None

    @classmethod
    def parse(cls, document: Mapping[str, Any]) -> "Binding":
        return cls(
            document["version"],
            document["kind"],
            tuple(document.get("fields", ())),
            tuple(document.get("required_fields", ())),
            tuple(document["appliesTo"]) if "appliesTo" in document else None,
        )

    def covers(self, action_type: str) -> bool:
        # Without appliesTo the specification binds nothing and hap-core everything: bind.
        return self.applies_to is None or action_type in self.applies_to


def normal_text(text: str, field: str | None = "The text") -> str:
    """HAP's text rule."""
    is_untidy = "\r" in text or " \n" in text or "\t\n" in text or text.endswith((" ", "\t", "\n"))
    if text.isascii() and not is_untidy:
        return text
    if piles_up_accents(text):
        message = f"{field} has more than {MOST_ACCENTS} accents on one letter. Remove them."
        raise Refusal(Code.CONTENT_NOT_BINDABLE, message, field)
    tidy = ("\n".join(line.rstrip(" \t") for line in normal_lines(p)) for p in _pieces(text))
    return "".join(tidy).rstrip("\n")


def _pieces(text: str) -> Iterator[str]:
    """Whole lines. No other thread runs during one step on a string, so none may take long."""
    start = 0
    while cut := _BREAK.search(text, start + _PIECE):
        yield text[start : cut.end()]
        start = cut.end()
    yield text[start:]


def content_hash(
    binding: Binding, arguments: Mapping[str, Any], content_field: str | None = None
) -> str:
    try:
        if binding.version == "2":
            return json_hash(_bound_fields(binding, arguments))
        if binding.kind == "jcs":
            return json_hash(arguments)
    except CanonicalizationError:
        raise Refusal(
            Code.CONTENT_NOT_BINDABLE,
            "A whole number beyond 2^53 cannot be signed exactly. Send it as a string.",
        ) from None
    text = arguments.get(content_field) if content_field else None
    if not isinstance(text, str):
        raise _missing(content_field or "the manifest's contentField")
    return sha256(normal_text(text, content_field).encode())


def _bound_fields(binding: Binding, arguments: Mapping[str, Any]) -> Any:
    bound = {
        name: kept
        for name in binding.fields
        if name in arguments and (kept := _without_blanks(arguments[name], name)) is not None
    }
    for name in binding.required_fields:
        if name not in bound:
            raise _missing(name)
    if not bound:
        raise _missing(" or ".join(binding.fields))
    return bound


def _without_blanks(value: Any, field: str) -> Any:
    """The value under the text rule, or None where nothing is left. 0 and false stay."""
    if isinstance(value, str):
        return normal_text(value, field) or None
    if isinstance(value, list):
        return [
            kept for item in value if (kept := _without_blanks(item, field)) is not None
        ] or None
    if isinstance(value, dict):
        pairs = ((key, _without_blanks(item, field)) for key, item in value.items())
        return {key: kept for key, kept in pairs if kept is not None} or None
    return value


def _missing(field: str) -> Refusal:
    message = f"{field} is missing or blank, and the ticket has to bind it. Give it a value."
    return Refusal(Code.CONTENT_NOT_BINDABLE, message, field)
