"""Whether the receiving server found `From` to be genuine (RFC 8601)."""

import re
from email.message import Message as Parsed

from email_connector.mail import reading
from email_connector.messages import SenderCheck

NAMELESS = "-"
"""As EMAIL_AUTHSERV_ID: the server writes no id of its own, as Microsoft 365 does not."""

_LONGEST = 4000
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"')
_COMMENT = re.compile(r"\((?:[^()\\]|\\.)*\)")
_RESULT = re.compile(r"\s*([a-z-]+)\s*=\s*([a-z]+)(.*)")
_DOMAIN = re.compile(r"\b(?:header\.(?:from|d|i)|smtp\.mailfrom)\s*=\s*(?:\S*@)?([^\s@]+)")


def sender_check(message: Parsed, sender: str, authserv_id: str) -> SenderCheck:
    """Only the topmost header with the server's id counts: a sender's own headers lie below it."""
    domain, wanted = sender.rpartition("@")[2].lower(), authserv_id.lower()
    if not (wanted and domain):
        return "none"
    for header in reading.headers(message, "Authentication-Results"):
        first, *clauses = _without_remarks(header[:_LONGEST].lower()).split(";")
        if wanted == NAMELESS:
            return _verdict([first, *clauses], domain) if "=" in first else "none"
        if first.split()[:1] == [wanted]:
            return _verdict(clauses, domain)
    return "none"


def _without_remarks(header: str) -> str:
    """Quoted text and comments repeat what the sender chose, so no result is read from them."""
    header, found = _QUOTED.sub("", header), 1
    while found:
        header, found = _COMMENT.subn(" ", header)
    return header


def _verdict(clauses: list[str], domain: str) -> SenderCheck:
    results, vouching = set(), set()
    for method, result, rest in (f.groups() for f in map(_RESULT.match, clauses) if f):
        results.add((method, result))
        named = _DOMAIN.findall(rest)
        is_about_the_sender = any(f".{domain}".endswith(f".{each}") for each in named)
        if result == "pass" and (is_about_the_sender or (method == "dmarc" and not named)):
            vouching.add(method)
    if results & {("dmarc", "fail"), ("compauth", "fail")}:
        return "fail"
    if vouching & {"dmarc", "dkim", "spf"}:
        return "pass"
    return "fail" if results & {("spf", "fail"), ("dkim", "fail")} else "none"
