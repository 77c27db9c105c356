"""Example files. The payments profile has each kind of bound, window and scope."""

import json

from gateway.catalog.catalog import SHIPPED


def shipped(name):
    return json.loads((SHIPPED / name).read_bytes())


def saved(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, indent=2))
    return path


def payments_profile():
    def number(kind, **rule):
        applies = {"appliesTo": ["charge"]} if kind == "cumulative_count" else {}
        return {"type": "number", "boundType": {"kind": kind, **rule}} | applies

    def scope(kind, **rule):
        return {"type": "string", "constraint": {"enforceable": [kind], **rule}}

    bounds = {
        "profile": {"type": "string", "required": True},
        "access": {"type": "string", "boundType": {"kind": "enum", "values": ["full", "none"]}},
        "amount_max": number("per_transaction", of="amount"),
        "amount_daily_max": number("cumulative_sum", of="amount", window="daily"),
        "amount_monthly_max": number("cumulative_sum", of="amount", window="monthly"),
        "count_weekly_max": number("cumulative_count", window="weekly"),
    }
    scopes = {
        "currency": scope("enum", values=["EUR", "USD"]),
        "regions": scope("subset"),
        "account": scope("pattern"),
    }
    return {
        "id": "test/payments@1",
        "boundsSchema": {
            "actionTypes": ["charge", "refund"],
            "keyOrder": [*bounds],
            "fields": bounds,
        },
        "scopeSchema": {"keyOrder": [*scopes], "fields": scopes},
        "executionContextSchema": {"fields": {"amount": {"source": "declared"}}},
        "requiredGates": ["bounds", "intent", "commitment", "mandate_owner"],
        "ttl": {"default": 86_400, "max": 365 * 86_400},
        "retention_minimum": 0,
    }


PAYMENTS_MANIFEST = {
    "id": "pay",
    "profile": "payments",
    "mcp": {"url": "${PAY_URL}"},
    "tools": {
        "charge": {
            "category": "write",
            "staticExecution": {"action_type": "charge"},
            "executionMapping": {
                "cents": {"field": "amount", "divisor": 100},
                "currency": "currency",
            },
        }
    },
}


def payments_mandate(**bounds):
    return {
        "name": "till",
        "agents": ["till"],
        "profile": "payments@1",
        "intent": "Take payments.",
        "commitment_mode": "automatic",
        "bounds": {"amount_max": 100, "amount_monthly_max": 1000} | bounds,
        "scope": {"currency": "EUR"},
    }


def places(value, path=()):
    """The path of each value in a document."""
    yield path
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from places(item, (*path, key))


GONE = object()


def changed(document, path, value):
    """A copy with another value at the path, which is a tuple or has dots."""
    if not (steps := path.split(".") if isinstance(path, str) else path):
        return None if value is GONE else value
    copy = document.copy()
    if steps[1:]:
        copy[steps[0]] = changed(document[steps[0]], tuple(steps[1:]), value)
    elif value is GONE:
        del copy[steps[0]]
    else:
        copy[steps[0]] = value
    return copy


def damaged(document, dice, times):
    """Copies with one to three values removed, or replaced by one of another shape."""
    odd = [GONE, None, True, -1, 0.5, 2**60, "", "x.y", "a\nb", [], [[]], [1], {}, {"a.b": {}}]
    for _ in range(times):
        copy = document
        for _ in range(dice.randint(1, 3)):
            copy = changed(copy, dice.choice(list(places(copy))), dice.choice(odd))
        yield copy
