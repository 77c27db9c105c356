"""Email addresses and web links in running text."""

import re
from collections.abc import Iterator

from gateway.policy.details.text import before, matches, word_set
from gateway.policy.details.values import Detail, Kind, Prefix

_DOT = r" ?[(\[](?:dot|punkt|\.)[)\]] ?"
_DOMAIN = re.compile(
    rf"(?:@|\(at\)|\[at\])\s{{0,2}}([\w-]{{1,63}}+(?:(?:\.|{_DOT})[\w-]{{1,63}}+){{1,8}})"
)
# The local part is read backwards from the @, so that each is read once.
_REVERSED_LOCAL = re.compile(r" ?((?:[\w.+%'-]| ?[)\]](?:tod|tknup)[(\[] ?){1,64})")
_SPELLED_DOT = re.compile(_DOT)
_LINK = re.compile(r"(?:https?://|www\.|\.(?:[a-z]{2,4}|example)/(?=[a-z]))[^\s<>\"\0]{1,900}")

_PROVIDERS = word_set("""
    aol aon att bluewin btinternet comcast eircom fastmail freenet gmail gmx googlemail hey hotmail
    icloud live mac mail mailbox me msn outlook pm posteo proton protonmail rogers shaw sky t-online
    tuta tutanota verizon web yahoo yandex ymail zoho
""")


def email_addresses(text: str) -> Iterator[Detail]:
    if "@" not in text and "at)" not in text and "at]" not in text:
        return
    for match in matches(_DOMAIN, text):
        found = _REVERSED_LOCAL.match(before(text, match.start(), 80)[::-1])
        local = found[1][::-1].lstrip(".'-+%_") if found else ""
        domain = match[1].rstrip("-_")
        if not found or not local or not domain[-1:].isalpha():
            continue
        start = match.start() - found.start(1) - len(local)
        key = f"{Prefix.EMAIL}{_SPELLED_DOT.sub('.', f'{local}@{domain}')}"
        yield Detail(key, Kind.EMAIL, start, match.start(1) + len(domain))


def writer_key(email_key: str) -> str:
    return Prefix.WRITER + email_key.removeprefix(Prefix.EMAIL)


def is_open_to_all(domain: str) -> bool:
    """Whether anyone can get an address there, so that it says nothing of whom they work for."""
    return domain.partition(".")[0] in _PROVIDERS and domain.count(".") <= 2


def links(text: str) -> list[tuple[int, int]]:
    if "/" not in text and "www." not in text:
        return []
    return [match.span() for match in matches(_LINK, text)]
