"""Whose details a read's result holds. The manifest's `details` says where to look."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from gateway.catalog.manifests import Details
from gateway.errors import Code, Refusal
from gateway.hap.canonical import Json
from gateway.mandates.addresses import is_among
from gateway.mandates.signed import Mandate
from gateway.policy.customers import LONGEST, RULE, texts_in
from gateway.policy.details import Role, go_betweens, remembered
from gateway.policy.reads import block_json, value_at, with_list
from gateway.policy.threads import in_force
from gateway.policy.tools import Tool
from gateway.store.calls.subjects import whole_address
from gateway.store.details import NO_ONE, Holding

_MOST_READERS, _MOST_READERS_ROWS = 10, 3000
"""Of one item. Whoever is left out is taken not to know it, which lets nothing through."""
_LONGEST_FIELD = 40
_NAME_PARTS = re.compile(r"_|(?<=[a-z])(?=[A-Z0-9])")


class Watch(NamedTuple):
    """What an agent's mandates with the rule say of addresses that are no customer's."""

    relays: Collection[str]
    colleagues: Collection[str]


def watch_of(agent_id: str, mandates: Sequence[Mandate], now: float) -> Watch | None:
    """None if no mandate has the rule, and so nothing is remembered."""
    watching = [m for m in mandates if m.terms.file.rules.other_customers != "allow"]
    rules = [m.terms.file.rules for m in in_force(watching, now) if agent_id in m.parties.agents]
    if not rules:
        return None
    return Watch({a for r in rules for a in r.relays}, {a for r in rules for a in r.also_allowed})


def gives_details(tool: Tool) -> bool:
    mapping = tool.manifest.details
    return mapping is not None and tool.upstream_name not in mapping.except_tools


def items_in(result: Json, tool: Tool) -> list[Any]:
    """All that the agent gets to read. A text that is no JSON is an item that names no one."""
    values = [result["structuredContent"]] if "structuredContent" in result else []
    for block in result.get("content", ()):
        inner = value_at(block, "resource") or block
        value = value_at(inner, "text")
        with suppress(ValueError):
            value = block_json(inner)
        if value_at(block, "type") == "resource_link":
            value = block
        values += [] if value is None or value in values[:1] else [value]
    items, path = [], tool.rule.read and tool.rule.read.items_path
    for value in values:
        if path and isinstance(listed := value_at(value, path), list):
            items += [*listed, with_list(value, path.split("."), [])]  # what stands beside it, too
        else:
            items += value if isinstance(value, list) else [value]
    return items


def _fields_in_words(value: Any, skipped: Collection[str], path: str = "") -> Iterator[str]:
    """A record's short values with their names, and with their neighbours.

    Alone, `1042` is no order number, and `14` no part of an address.
    """
    if isinstance(value, list):
        for item in value:
            yield from _fields_in_words(item, skipped, path)
    elif isinstance(value, dict):
        before = ""
        for name, item in value.items():
            text = str(item) if type(item) in (str, int) and f"{path}{name}" not in skipped else ""
            if len(text) <= _LONGEST_FIELD and any(map(str.isdigit, text)) and " " not in text:
                yield f"{_NAME_PARTS.sub(' ', name[:_LONGEST_FIELD])}: {text}"
                yield from [f"{before} {text}"] if before and len(text) <= 5 else ()
            elif f"{path}{name}" not in skipped:
                yield from _fields_in_words(item, skipped, f"{path}{name}.")
            before = text if len(text) <= _LONGEST_FIELD and text[-1:].isalpha() else ""


class People(NamedTuple):
    owner: str
    readers: Sequence[str] = ()
    is_ours: bool = False
    is_signed: bool = False
    """Whether what stands under its closing line is the company's signature."""
    is_anyones: bool = False
    """Whether its owner is a relay that did not say for whom it wrote."""
    mailbox: str = ""
    """The company's own address in it."""


def people_of(item: Any, mapping: Details, watch: Watch) -> People:
    """A relay holds nothing: a mail to it could reach any of those who write through it."""

    def at(paths: Iterable[str]) -> list[str]:
        values = (value_at(item, path) for path in paths)
        listed = (each for v in values for each in (v[:100] if isinstance(v, list) else [v]))
        named = map(whole_address, listed)
        return list(dict.fromkeys(filter(None, named)))

    recipients = at(mapping.recipient_paths)
    if mapping.ours_if and all(value_at(item, k) == v for k, v in mapping.ours_if.items()):
        outside = [each for each in recipients if not is_among(each, watch.colleagues)]
        readers = [each for each in outside[1:] if not is_among(each, watch.relays)]
        sender = next(iter(at(mapping.owner_paths)), "")
        return People(next(iter(outside), NO_ONE), readers, True, bool(outside), mailbox=sender)
    owner, *others = at(mapping.owner_paths) or [NO_ONE]
    is_anyones = owner in watch.relays or (not others and is_among(owner, watch.relays))
    if owner in watch.colleagues and not (others or is_anyones):
        return People(NO_ONE, (), is_ours=True, is_signed=True, mailbox=owner)
    # Whom alone it was written to is the mailbox itself.
    ourselves = [] if recipients[1:] else recipients
    readers = [each for each in at(mapping.reader_paths) if each not in (owner, *ourselves)]
    readers = [each for each in readers if not is_among(each, watch.relays)]
    return People(owner, readers, is_anyones=is_anyones, mailbox=next(iter(recipients), ""))


def holdings(
    items: Sequence[Any], mapping: Details, watch: Watch, whole: Any = None
) -> Iterator[Holding]:
    """`whole` is the message that the items are parts of, as an attachment is."""
    skipped = mapping.skip_paths
    texts = [[*texts_in(item, skipped), *_fields_in_words(item, skipped)] for item in items]
    if sum(len(text) + 1 for each in texts for text in each) > LONGEST:
        message = (
            f"The result has over {LONGEST:,} characters, which is more than the rule {RULE} can "
            "remember at once. Ask for less, or for one part after another."
        )
        raise Refusal(Code.OTHER_CUSTOMER, message, RULE)
    named_in_whole = _go_betweens(list(texts_in(whole, skipped)))
    for item, its_texts in zip(items, texts, strict=True):
        about = people_of(item if whole is None else whole, mapping, watch)
        owner, is_signed = about.owner, about.is_signed and whole is None
        roles = remembered(
            its_texts,
            is_ours=about.is_ours,
            writer=owner,
            is_signed=is_signed,
            mailbox=about.mailbox,
        )
        holder = NO_ONE if about.is_anyones else owner
        named: Sequence[str] = ()
        if holder != NO_ONE and not about.is_ours:
            named = _go_betweens(its_texts) if whole is None else named_in_whole
        asked_for = [each for each in named if each != owner and not is_among(each, watch.relays)]
        most = min(_MOST_READERS, _MOST_READERS_ROWS // max(len(roles), 1))
        readers = list(dict.fromkeys([*about.readers, *asked_for]))[:most]
        for key, role in roles.items():
            yield Holding(key, role, holder, owner)
            for reader in readers:
                yield Holding(key, Role.SAW, reader, owner)


def _go_betweens(texts: Sequence[str]) -> list[str]:
    return list(islice(go_betweens(texts), _MOST_READERS))
