"""The read window: how old a message may be, and holding what was read to that."""

import json
import operator
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from gateway.catalog.manifests import ReadRule
from gateway.errors import Check, Code, Refusal
from gateway.hap.bounds import is_amount
from gateway.hap.canonical import Json
from gateway.hap.windows import DAY
from gateway.mandates.signed import Mandate


def oldest_readable(mandate: Mandate, read: ReadRule | None, now: float) -> float | None:
    """None where the tool has no read window. With no window set, nothing is recent enough."""
    if read is None or read.age_bound is None:
        return None
    days = mandate.grant.bounds.get(read.age_bound)
    return now - days * DAY if is_amount(days) else float("inf")


def too_old(rule: ReadRule) -> Check:
    detail = f"That is older than {rule.age_bound} allows."
    return Check(str(rule.age_bound), "fail", detail, Code.OUTSIDE_READ_WINDOW)


def value_at(value: Any, path: str) -> Any:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def date_at(item: Any, path: str) -> float | None:
    try:
        date = datetime.fromisoformat(value_at(item, path))
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    except (TypeError, ValueError, OverflowError):
        return None


def payload(result: Json) -> Any:
    """The JSON of a result. Raises ValueError if it has none."""
    if "structuredContent" in result:
        return result["structuredContent"]
    return block_json(next(iter(result.get("content") or [{}])))


def within_window(result: Json, rule: ReadRule, oldest: float) -> Json:
    """A list loses its older items. A single older item, or a result with no date, is refused."""

    def recent(items: list[Any]) -> list[Any]:
        dates = [date_at(item, rule.date_path or "") for item in items]
        if dates and all(date is None for date in dates):
            raise ValueError("no date")
        return [item for item, date in zip(items, dates, strict=True) if date and date >= oldest]

    message = f"{too_old(rule).detail} Leave it to a person."
    refusal = Refusal(Code.OUTSIDE_READ_WINDOW, message, rule.age_bound)
    try:
        return with_items(result, rule, recent, refusal)
    except ValueError:
        raise _undated(rule) from None


def with_items(
    result: Json, rule: ReadRule, keep: Callable[[list[Any]], list[Any]], refusal: Refusal
) -> Json:
    """With only the items that `keep` gives. Raises `refusal` if that drops a result's one item.

    Raises ValueError for a result that is not JSON.
    """

    def narrowed(value: Any, items_path: str | None = rule.items_path) -> Any:
        items = value_at(value, items_path) if items_path else None
        items = items if isinstance(items, list) else value
        if not isinstance(items, list):
            if not (kept := keep([value])):
                raise refusal
            return kept[0]
        if len(kept := keep(items)) == len(items) and all(map(operator.is_, kept, items)):
            return value
        return kept if items is value else with_list(value, str(items_path).split("."), kept)

    if rule.with_media and (item := _item_before_media(result)):
        narrowed(item, None)
        return result
    blocks = [(block, block_json(block)) for block in result.get("content", ())]
    changes: Json = {}
    kept = [(block, value, narrowed(value)) for block, value in blocks]
    if any(left is not value for _, value, left in kept):
        changes["content"] = [
            block | {"text": json.dumps(left, indent=2, ensure_ascii=False)}
            for block, _, left in kept
        ]
    if "structuredContent" in result:
        structured = result["structuredContent"]
        if (left := narrowed(structured)) is not structured:
            changes["structuredContent"] = left
    return result | changes if changes else result


def _item_before_media(result: Json) -> Json | None:
    first, *rest = result.get("content") or [None]
    only_pictures = rest and all(isinstance(b, dict) and b.get("type") == "image" for b in rest)
    item = block_json(first) if only_pictures and "structuredContent" not in result else None
    return item if isinstance(item, dict) else None


def block_json(block: Any) -> Any:
    if not isinstance(block, dict) or not isinstance(block.get("text"), str):
        raise ValueError("not text")
    try:
        return json.loads(block["text"])
    except RecursionError:
        raise ValueError("too deep") from None


def with_list(value: Json, path: list[str], items: list[Any]) -> Json:
    return value | {path[0]: with_list(value[path[0]], path[1:], items) if path[1:] else items}


def _undated(rule: ReadRule) -> Refusal:
    message = (
        f"The result has no date at {rule.date_path}, so it cannot be held to {rule.age_bound}. "
        "Ask the operator to check the manifest."
    )
    return Refusal(Code.OUTSIDE_READ_WINDOW, message, rule.age_bound)
