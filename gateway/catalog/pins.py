"""Pins: hashes by which a later change to a tool, or to its mapping, is noticed."""

from collections.abc import Mapping
from typing import Any

from gateway.catalog.manifests import ToolRule
from gateway.hap.canonical import json_hash


def pinned_mapping(rule: ToolRule) -> dict[str, Any]:
    """The part of a tool's rule that a call pins. It is hashed and stored, so it is a format.

    A key that has its default is left out, so that a new optional key changes no older pin.
    """

    def given(defaults: Mapping[str, Any], **values: Any) -> dict[str, Any]:
        return {key: value for key, value in values.items() if value != defaults.get(key)}

    read, answers, once = rule.read, rule.answers, rule.idempotency
    return given(
        {"permission": "allow", "setup": False, "required_args": (), "blocked_args": ()},
        category=rule.category,
        permission=rule.permission,
        static_execution=rule.static_execution or None,
        execution_mapping={
            name: [given({}, field=f.field, transform=f.transform, divisor=f.divisor) for f in fed]
            for name, fed in rule.execution_mapping.items()
        }
        or None,
        bound_field=rule.bound_field,
        required_value=rule.required_value,
        read=read
        and given(
            {},
            age_bound=read.age_bound,
            date_path=read.date_path,
            items_path=read.items_path,
            count_bound=read.count_bound,
        ),
        read_governance=rule.read_governance,
        read_governance_reason=rule.read_governance_reason,
        setup=rule.setup,
        content_field=rule.content_field,
        required_args=rule.required_args,
        blocked_args=rule.blocked_args,
        answers=answers
        and given(
            {"id_argument": "id", "require": {}},
            argument=answers.argument,
            tool=answers.tool,
            id_argument=answers.id_argument,
            sender_path=answers.sender_path,
            require=answers.require,
        ),
        idempotency=once
        and given(
            {"argument": "idempotency_key", "seconds": 86_400},
            argument=once.argument,
            seconds=once.seconds,
        ),
    )


def definition_pin(definition: Mapping[str, Any]) -> str:
    """What a manifest's `pin` holds for a tool as its connector lists it."""
    return json_hash(
        {key: _signable(definition.get(key)) for key in ("description", "inputSchema")}
    )


def _signable(value: Any) -> Any:
    """Schemas give 2^63 as a maximum, which JCS cannot write as a whole number."""
    if isinstance(value, dict):
        return {key: _signable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_signable(item) for item in value]
    return str(value) if isinstance(value, int) and abs(value) >= 2**53 else value
