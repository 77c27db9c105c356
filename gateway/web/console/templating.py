"""Jinja, set up so that whatever a template prints is text, with nothing in it hidden."""

import hashlib
import re
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from gateway.mandates.characters import visible
from gateway.mandates.words import duration
from gateway.web.console.cards import LABELS, as_text

STATIC = Path(__file__).parent / "static"
_SPELLED_OUT = re.compile(r"(?:⟨U\+[0-9A-F]{4,6}⟩)+")


def _shown(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return visible(value)
    return "" if value is None else value


def _marked(text: str) -> Markup:
    """With the spelled-out characters highlighted, for text that a person has to judge."""
    return Markup(_SPELLED_OUT.sub(r"<mark>\g<0></mark>", str(escape(visible(text)))))


def _verbatim(text: str) -> Markup:
    """For the value of a form's field, which has to come back as it went."""
    return escape(text.encode(errors="replace").decode())


def _moment(seconds: float) -> Markup:
    """In UTC. The script rewrites it in the reader's time zone."""
    at = datetime.fromtimestamp(seconds, UTC)
    return Markup('<time datetime="{:%Y-%m-%dT%H:%M:%SZ}">{:%d %b %Y, %H:%M} UTC</time>').format(
        at, at
    )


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
    "number": "{:,}".format,
}
TEMPLATES.globals |= {"static": _static, "LABELS": LABELS}
