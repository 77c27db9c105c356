"""Jinja, set up so that whatever a template prints is text, and each time is the reader's."""

import hashlib
import re
from collections.abc import Collection
from contextvars import ContextVar
from datetime import UTC, datetime, tzinfo
from functools import cache
from itertools import cycle
from pathlib import Path
from zoneinfo import ZoneInfo, available_timezones

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from gateway.admin.calls import NOT_SENT_WARNING
from gateway.mandates.characters import visible
from gateway.mandates.words import duration
from gateway.web.console.cards import LABELS, as_text
from gateway.web.console.wording import in_plain_words

ZONE_COOKIE = "hap_zone"
READERS_ZONE: ContextVar[tzinfo] = ContextVar("zone", default=UTC)
"""For the page that is being rendered. A macro that is imported cannot see the page's context."""
STATIC = Path(__file__).parent / "static"
_SPELLED_OUT = re.compile(r"(?:⟨U\+[0-9A-F]{4,6}⟩)+")


def _shown(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return visible(value)
    return "" if value is None else value


def _marked(text: str, foreign: Collection[str] = ()) -> Markup:
    """For text that a person has to judge. Spelled-out characters are highlighted, and so are the
    `foreign` parts, which are other customers' details."""
    if foreign:
        longest_first = sorted(foreign, key=len, reverse=True)
        parts = re.split(f"({'|'.join(map(re.escape, longest_first))})", text)
        frames = cycle((Markup("{}"), Markup('<mark class="foreign">{}</mark>')))
        return Markup().join(next(frames).format(_marked(part)) for part in parts)
    return Markup(_SPELLED_OUT.sub(r"<mark>\g<0></mark>", str(escape(visible(text)))))


def _verbatim(text: str) -> Markup:
    """For the value of a form's field, which has to come back as it went."""
    return escape(text.encode(errors="replace").decode())


def _moment(seconds: float) -> Markup:
    at = datetime.fromtimestamp(seconds, UTC)
    time = Markup('<time datetime="{:%Y-%m-%dT%H:%M:%SZ}">{:%d %b %Y, %H:%M %Z}</time>')
    return time.format(at, at.astimezone(READERS_ZONE.get()))


@cache
def zone_names() -> frozenset[str]:
    return frozenset(available_timezones())


def zone_named(name: str) -> tzinfo | None:
    return ZoneInfo(name) if name and name in zone_names() else None


def span(seconds: float) -> str:
    """Rounded, as people say it."""
    sizes = (s for s in (86_400, 3600, 60) if abs(seconds) >= 1.5 * s)
    size = next(sizes, 60)
    return duration(max(round(abs(seconds) / size), 1) * size)


@cache
def _static(name: str) -> str:
    """The address changes with the content, so that no browser keeps an old one."""
    return f"/static/{name}?v={hashlib.sha256((STATIC / name).read_bytes()).hexdigest()[:8]}"


TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    finalize=_shown,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.filters |= {
    "verbatim": _verbatim,
    "moment": _moment,
    "span": span,
    "marked": _marked,
    "as_text": as_text,
    "plain": in_plain_words,
    "number": "{:,}".format,
}
TEMPLATES.globals |= {"static": _static, "LABELS": LABELS, "NOT_SENT_WARNING": NOT_SENT_WARNING}
