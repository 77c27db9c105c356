"""HTML mail as plain text, with quotations marked by `>` as in plain mail."""

import re
from typing import Any

from inscriptis.css_profiles import CSS_PROFILES
from inscriptis.html_engine import Inscriptis
from inscriptis.html_properties import Display
from inscriptis.model.config import ParserConfig
from inscriptis.model.css import CssParse
from inscriptis.model.html_element import HtmlElement
from inscriptis.model.tag import CustomHtmlTagHandlerMapping
from lxml import etree

UNREADABLE_REST = "[The rest of this message's HTML is too large or too deeply nested to read.]"

# Noncharacters, which no text holds, carry a quotation's edges through the conversion.
_OPEN, _CLOSE = "\ufdd0", "\ufdd1"
# The parser would ignore what follows the end tags, where servers append their footers.
_DROPPED = re.compile(rf"</(?:body|html)\s*>|[{_OPEN}{_CLOSE}]", re.IGNORECASE)
_TABLE_TAGS = ("table", "tr", "td", "th")
_STYLE = re.compile(r"(?<![\w-])(?:display|white-space)\s*:\s*[\w-]+", re.IGNORECASE)


def _apply_style(style: str, element: Any) -> None:
    # Hidden text stays hidden. Margins are ignored: a sender could ask for a billion blank lines.
    CssParse.attr_style(";".join(_STYLE.findall(style)), element)


def _link_start(state: Any, attributes: dict[str, str]) -> None:
    target = attributes.get("href", "").strip()
    state.link_target = target if target.lower().startswith(("http://", "https://")) else ""


def _link_end(state: Any) -> None:
    shown = state.tags[-1].canvas.current_block.content.strip().rstrip("/")
    address = state.link_target.partition("://")[2].rstrip("/")
    if address and shown and not shown.endswith(address):
        state.tags[-1].write(f" <{state.link_target}>")


def _config() -> Any:
    # Mail uses tables for layout, so cells run on in their row and are not padded into columns.
    cell = HtmlElement(display=Display.inline, suffix=" ")
    block = HtmlElement(display=Display.block)
    css = CSS_PROFILES["strict"] | {"table": block, "tr": block, "td": cell, "th": cell}
    tables = dict.fromkeys(_TABLE_TAGS)
    config = ParserConfig(
        css=css,
        custom_html_tag_handler_mapping=CustomHtmlTagHandlerMapping(
            start_tag_mapping={
                **tables,
                "a": _link_start,
                "blockquote": lambda state, _: state.tags[-1].write(_OPEN),
            },
            end_tag_mapping={
                **tables,
                "a": _link_end,
                "blockquote": lambda state: state.tags[-1].write(_CLOSE),
            },
        ),
    )
    config.attribute_handler.attribute_mapping = {"style": _apply_style}
    return config


_CONFIG = _config()


def html_to_text(html: str) -> str:
    parser = etree.HTMLParser(encoding="utf-8")
    tree = etree.fromstring(_DROPPED.sub("", html).encode(), parser)
    text = "" if tree is None else Inscriptis(tree, _CONFIG).get_text()
    if parser.error_log.filter_from_fatals():
        text += f"\n\n{UNREADABLE_REST}"
    lines = []
    depth = 0
    for piece in re.split(f"([{_OPEN}{_CLOSE}])", text.replace("\xa0", " ")):
        if piece in (_OPEN, _CLOSE):
            depth = max(0, depth + (1 if piece == _OPEN else -1))
        elif piece.strip():
            tidy = re.sub(r"\n{3,}", "\n\n", "\n".join(map(str.rstrip, piece.split("\n"))))
            marks = ">" * min(depth, 20) + " " if depth else ""
            lines += [marks + line for line in tidy.strip("\n").split("\n")]
    return "\n".join(lines)
