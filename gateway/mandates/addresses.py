"""Reading one mail address. What two mail programs might read differently is refused.

The grammar is a strict subset of RFC 5322. The libraries at hand are either lenient, so that they
guess, or refuse what customers do type, such as `Dr. Ana Müller <ana@shop.test>`.
"""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

import idna

from gateway.mandates.characters import hidden_in

MAX_LENGTH = 998

# No % or !, with which some servers route a mail on to another domain.
_ATOM = r"[A-Za-z0-9#$&'*+/=?^_`{|}~-]+"
_LOCAL = re.compile(rf"{_ATOM}(\.{_ATOM})*")
_NAMED = re.compile(r'("(?:[^"\\@<>]|\\["\\])*" *|[^"\\@<>,;:()\[\]]*)<([^<>]*)>')
_COMMENTED = re.compile(r'([^"\\@<>,;:()\[\]]*\([^"\\@<>,;:()\[\]]*\) *)<([^<>]*)>')
_LABEL = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
# IDNA 2003 and IDNA 2008 turn these letters into different domains.
_DEVIATIONS = frozenset("ßẞς")


class Address(NamedTuple):
    """In lower case, with the domain in ASCII."""

    bare: str
    domain: str


def read_address(text: str) -> Address:
    """Raises ValueError, whose text completes the sentence "This is not one address: …"."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"it is longer than {MAX_LENGTH} characters")
    text = text.strip(" \t")
    if "\n" in text or "\t" in text or hidden_in(text):
        raise ValueError("it holds a line break, or a control or invisible character")
    if "=?" in text:
        raise ValueError("it holds an encoded word; write the letters themselves")
    if text.count("@") != 1:
        raise ValueError("it must have exactly one @")
    if named := _NAMED.fullmatch(text) or _COMMENTED.fullmatch(text):
        text = named[2]
    elif "<" in text or ">" in text:
        raise ValueError("a name with punctuation needs double quotes, and nothing may follow >")
    local, _, domain = text.partition("@")
    if not _LOCAL.fullmatch(local) or len(local) > 64:
        raise ValueError("the part before @ is empty, too long, or holds a character like % or ü")
    domain = read_domain(domain)
    return Address(f"{local.lower()}@{domain}", domain)


@lru_cache(maxsize=1024)
def read_domain(text: str) -> str:
    if _DEVIATIONS & set(text):
        raise ValueError("a domain with ß or ς has two readings; give its xn-- form")
    try:
        domain = text.lower() if text.isascii() else idna.encode(text, uts46=True).decode()
        if not text.isascii() and text.encode("idna").decode().lower() != domain:
            domain = ""
    except UnicodeError:
        domain = ""
    labels = domain.split(".")
    named = len(labels) > 1 and not labels[-1].isdigit()
    if not named or len(domain) > 253 or not all(map(_LABEL.fullmatch, labels)):
        raise ValueError("the domain is not a name such as example.com")
    return domain


def read_allowed_domain(text: str) -> str:
    """A domain as a person lists it."""
    if "*" in text or text.startswith("."):
        raise ValueError("wildcards do not exist here; list each subdomain")
    return read_domain(text.removeprefix("@"))


def bare_address(value: object) -> str | None:
    """Of a text, or of an object with `email`. None if that is not one address."""
    value = value.get("email") if isinstance(value, dict) else value
    try:
        return read_address(value).bare if isinstance(value, str) else None
    except ValueError:
        return None


def is_among(address: str, destinations: Collection[str]) -> bool:
    """Each destination is an address or a domain."""
    return address in destinations or address.rpartition("@")[2] in destinations
