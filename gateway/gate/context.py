"""From arguments to HAP's execution context, as the manifest maps them."""

import json
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from gateway.catalog.manifests import Feed, ToolRule
from gateway.hap.bounds import is_amount
from gateway.hap.canonical import Value, Values
from gateway.hap.windows import EXACT, exact, plain
from gateway.mandates.addresses import Address

_NOTHING = object()


def execution_context(
    rule: ToolRule, values: Mapping[str, Any], addresses: Mapping[str, Sequence[Address]]
) -> Values:
    pools: dict[str, list[tuple[Feed, Any]]] = {}
    for argument, feeds in rule.execution_mapping.items():
        if (value := addresses.get(argument, values.get(argument))) is not None:
            for feed in feeds:
                pool = pools.setdefault(feed.field, [])
                pool += ((feed, item) for item in (value if isinstance(value, list) else [value]))
                if feed.transform == "length":
                    pool.append((feed, _NOTHING))  # so that an empty list counts 0
    context = rule.static_execution | {field: _pooled(pool) for field, pool in pools.items()}
    return {field: value for field, value in context.items() if not field.startswith("_")}


def _pooled(pool: Sequence[tuple[Feed, Any]]) -> Value:
    """Numbers add up, and anything else is joined with commas. An address counts once."""
    once = {
        (feed.transform, item if isinstance(item, Address) else index): (feed, item)
        for index, (feed, item) in enumerate(pool)
    }
    parts = [_part(feed, item) for feed, item in once.values()]
    if not parts or any(isinstance(part, str) for part in parts):
        texts = [part if isinstance(part, str) else json.dumps(part) for part in parts]
        if all(feed.transform == "join_domains" for feed, _ in pool):
            texts = sorted(set(texts))
        return ",".join(texts)
    # One number that cannot be counted must not hide in a sum.
    wrong = next((part for part in parts if not is_amount(part)), None)
    return plain(reduce(EXACT.add, map(exact, parts))) if wrong is None else wrong


def _part(feed: Feed, item: Any) -> Value:
    if feed.transform == "length":
        return 0 if item is _NOTHING else 1
    if isinstance(item, Address):
        return item.domain if feed.transform == "join_domains" else item.bare
    if type(item) in (int, float) and not feed.transform:
        number: int | float = item
        if feed.divisor and is_amount(number):
            return plain(EXACT.divide(exact(number), exact(feed.divisor)))
        return number
    if isinstance(item, dict) and isinstance(item.get("email"), str):
        item = item["email"]
    return item if isinstance(item, str) else json.dumps(item)
