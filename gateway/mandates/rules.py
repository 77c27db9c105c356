"""A mandate's rules. They are the gatekeeper's own, and only narrow what HAP allows."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, StrictBool

from gateway.catalog.documents import AnyCase, Document, Names
from gateway.errors import Code, quote
from gateway.hap.checks import Check
from gateway.mandates.addresses import Address, read_address, read_allowed_domain
from gateway.mandates.characters import folded


def _destinations(items: tuple[str, ...]) -> tuple[str, ...]:
    def read(item: str) -> str:
        try:
            return read_address(item).bare if "@" in item[1:] else read_allowed_domain(item)
        except ValueError as error:
            raise ValueError(f"{quote(item)} is no address or domain: {error}.") from None

    return tuple(dict.fromkeys(map(read, items)))


def _phrases(items: tuple[str, ...]) -> tuple[str, ...]:
    if not all(0 < len(folded(item)) <= 200 for item in items):
        raise ValueError("each phrase needs 1 to 200 visible characters.")
    return items


class Rules(Document):
    reply_only: StrictBool = False
    """Every recipient must be the sender of the message answered, or be in also_allowed."""
    also_allowed: Annotated[Names, AfterValidator(_destinations)] = ()
    """Addresses and domains that reply_only lets the agent write to as well."""
    second_reply: Annotated[Literal["allow", "ask", "refuse"], AnyCase] = "allow"
    """What happens when any agent has answered the message already."""
    ask_if: Annotated[Names, AfterValidator(_phrases)] = Field((), max_length=1000)
    """Words or phrases that send a call to a person."""

    def reply_checks(
        self, recipients: Sequence[tuple[str, Address]], sender: str | None, argument: str | None
    ) -> Iterator[Check]:
        """`recipients` are (argument, address). `sender` is None if the call answers nothing."""
        for field, address in recipients:
            if address.bare != sender and not {address.bare, address.domain} & self._also_allowed:
                why = "did not send the message that this answers. Write only to its sender."
                if sender is None:
                    how = f"Set {argument} to the id of their message." if argument else ""
                    why = f"may only be sent a reply, and this call answers no message. {how}"
                detail = f"{quote(address.bare)} (in {field}) {why}".strip()
                yield Check("reply_only", "fail", detail, Code.NOT_A_REPLY)
                return
        yield Check("reply_only", "pass", "Every recipient is the sender, or is also allowed.")

    def second_reply_checks(self, answered: bool) -> Iterator[Check]:
        if not answered:
            yield Check("second_reply", "pass", "The message has no other answer.")
        elif self.second_reply == "ask":
            detail = "The message has another answer, sent or on its way."
            yield Check("second_reply", "ask", detail, Code.PROPOSAL_REQUIRED)
        else:
            detail = "The message has an answer already, sent or on its way. Go on to the next."
            yield Check("second_reply", "fail", detail, Code.ALREADY_ANSWERED)

    def phrase_checks(self, arguments: dict[str, Any]) -> Iterator[Check]:
        for name, value in arguments.items():
            text = "\n".join(map(folded, _texts(value)))
            squeezed = text.replace(" ", "")
            for phrase, letters, pattern in self._patterns:
                if letters in squeezed and pattern.search(text):
                    detail = f"{quote(phrase)} appears in {name}."
                    yield Check("ask_if", "ask", detail, Code.PROPOSAL_REQUIRED)
                    return
        yield Check("ask_if", "pass", "None of the phrases appears.")

    @cached_property
    def _also_allowed(self) -> frozenset[str]:
        return frozenset(self.also_allowed)

    @cached_property
    def _patterns(self) -> list[tuple[str, str, re.Pattern[str]]]:
        """A phrase counts inside a longer word. Spaced out, it must start a word, or
        `refund` would be found in `software fundamentals`."""
        patterns = []
        for phrase in self.ask_if:
            words = folded(phrase).split()
            letters = "".join(words)
            as_written = " ?".join(map(re.escape, words))
            spaced_out = " ?".join(map(re.escape, letters))
            # Not \b, which fails before "€" and in scripts that have no spaces.
            starts_word = "(?<![a-z])" if letters[0].isalpha() else ""
            pattern = re.compile(f"{as_written}|{starts_word}{spaced_out}")
            patterns.append((phrase, letters, pattern))
        return patterns


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
