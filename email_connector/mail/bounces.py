"""What a bounce says: which mail came back, and whom it did not reach."""

import re
from email.message import Message as Parsed
from typing import NamedTuple

from email_connector.mail import reading

_QUOTED_ID = re.compile(r"^[> \t]{0,20}Message-ID:\s*(<[^<>\s]{1,900}>)", re.I | re.M)
_ONLY_A_DELAY = re.compile(r"delay|warning|verzögert", re.IGNORECASE)


class Report(NamedTuple):
    returned: str | None
    """The Message-ID of the mail that it is about."""
    failed: list[str] | None
    """None where nothing has failed yet, as in a notice of delay."""


def report_in(bounce: Parsed, text: str) -> Report:
    inner = list(bounce.walk())[1:]
    enclosed = (id for part in inner for id in reading.message_ids(part, "Message-ID"))
    headers_only = (
        reading.File("", part).content().decode("ascii", "replace")
        for part in inner
        if part.get_content_type() == "text/rfc822-headers"
    )
    quoted = (id for each in (text, *headers_only) for id in _QUOTED_ID.findall(each))
    return Report(next(enclosed, None) or next(quoted, None), _failed(bounce, inner))


def _failed(bounce: Parsed, inner: list[Parsed]) -> list[str] | None:
    """RFC 3464 has a block of headers for each recipient."""
    if blocks := [part for part in inner if "Action" in part]:
        failures = [each for each in blocks if "fail" in reading.header(each, "Action").lower()]
        named = (
            reading.header(each, "Original-Recipient") or reading.header(each, "Final-Recipient")
            for each in failures
        )
        return [each.rpartition(";")[2].strip(" <>").lower() for each in named] or None
    if "feedback-report" in reading.header(bounce, "Content-Type").lower():
        return None
    if _ONLY_A_DELAY.search(reading.header(bounce, "Subject").partition(":")[0]):
        return None
    return [each.email.lower() for each in reading.addresses(bounce, "X-Failed-Recipients")]
