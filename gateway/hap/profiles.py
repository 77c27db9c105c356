"""Profiles: which bounds, scope and content binding exist for a kind of work (HAP, "Profiles")."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, lru_cache
from importlib.resources import files
from typing import Any

from jsonschema import Draft202012Validator
from rfc8785 import CanonicalizationError

from gateway.errors import Code, Invalid, Problem, nearest, quote
from gateway.hap.canonical import Value, json_hash
from gateway.hap.content import Binding
from gateway.hap.patterns import pattern_problem
from gateway.hap.schemas import UNKNOWN_KEY, schema_problems
from gateway.hap.windows import Window

SCHEMA = json.loads(files("gateway.hap").joinpath("profile.schema.json").read_bytes())
_VALIDATOR = Draft202012Validator(SCHEMA)


class Kind(StrEnum):
    PER_TRANSACTION = "per_transaction"
    SUM = "cumulative_sum"
    COUNT = "cumulative_count"
    ENUM = "enum"


_PARAMETERS = {
    Kind.PER_TRANSACTION: ("of",),
    Kind.SUM: ("of", "window"),
    Kind.COUNT: ("window",),
    Kind.ENUM: ("values",),
}


@dataclass(frozen=True)
class Field:
    """What a bound and a scope field have in common."""

    name: str
    label: str
    description: str
    required: bool
    values: tuple[str, ...]
    """What an owner may choose from; empty where the choice is free."""
    required_for: tuple[str, ...]
    """The action types that are refused when the call does not give the value."""


@dataclass(frozen=True)
class Bound(Field):
    kind: Kind
    of: str | None
    window: Window | None
    applies_to: tuple[str, ...] | None
    unit: str
    default: Value | None
    maximum: int | float | None = None
    """The most that a mandate may set."""

    def governs(self, action_type: str) -> bool:
        return self.applies_to is None or action_type in self.applies_to


@dataclass(frozen=True)
class ScopeField(Field):
    kinds: tuple[str, ...]
    format: str | None
    pattern: str | None
    binds_reads: bool

    @property
    def names_sources(self) -> bool:
        """Whether it lists where documents may be taken from."""
        return self.format == "connector:kind"

    @cached_property
    def unset_allows_nothing(self) -> bool:
        """Any other field allows everything until a mandate sets it."""
        return "enum" in self.kinds or self.names_sources


@lru_cache(maxsize=256)
def _versioned(profile_id: str) -> tuple[str, tuple[int, ...]]:
    name, _, version = profile_id.rpartition("@")
    return name, tuple(map(int, re.findall(r"[0-9]{1,9}", version)))


@dataclass(frozen=True, eq=False)
class Profile:
    id: str
    hash: str
    document: Mapping[str, Any]
    action_types: tuple[str, ...]
    bounds: Mapping[str, Bound]
    """In key order, without `profile`."""
    scope: Mapping[str, ScopeField]
    """In key order."""
    binding: Binding | None
    ttl_default: int
    ttl_max: int

    @cached_property
    def name(self) -> str:
        """`email`, of `hap-gateway/email@0.7`."""
        return self.id.rpartition("@")[0].rpartition("/")[2]

    def answers_to(self, reference: str) -> bool:
        """Whether a manifest's `profile`, an id or a bare name, means this profile."""
        return reference in (self.id, self.name)

    def is_at_least(self, other_id: str) -> bool:
        """Whether it is that profile, or a later version of it."""
        (own, version), (other, least) = _versioned(self.id), _versioned(other_id)
        return own == other and version >= least

    @property
    def bounds_order(self) -> tuple[str, ...]:
        return ("profile", *self.bounds)

    @cached_property
    def bounds_of_values(self) -> tuple[Bound, ...]:
        """Those that are `of` a field of a call."""
        return tuple(bound for bound in self.bounds.values() if bound.of)

    @cached_property
    def cumulative_bounds(self) -> tuple[Bound, ...]:
        return tuple(bound for bound in self.bounds.values() if bound.window)

    @cached_property
    def windows(self) -> tuple[Window, ...]:
        """The windows that a ticket's cumulativeState reports."""
        used = {bound.window for bound in self.bounds.values()}
        return tuple(window for window in Window if window is not Window.WEEKLY or window in used)

    @cached_property
    def summed_fields(self) -> tuple[str, ...]:
        summed = (b.of for b in self.bounds.values() if b.kind is Kind.SUM and b.of)
        return tuple(dict.fromkeys(summed))

    @cached_property
    def counted_with(self) -> Mapping[str, tuple[str, ...]]:
        """For each action type, the others that share a cumulative bound with it."""
        return {
            action: tuple(
                other
                for other in self.action_types
                if other != action
                and any(b.governs(action) and b.governs(other) for b in self.cumulative_bounds)
            )
            for action in self.action_types
        }

    def summed_for(self, action_type: str) -> set[str]:
        """The fields that every call of this action type has, since a sum adds them up."""
        sums = (b for b in self.bounds.values() if b.kind is Kind.SUM and b.governs(action_type))
        return {bound.of for bound in sums if bound.of}

    def allows_mode(self, mode: str) -> bool:
        """HAP 0.8: review_above_cap is allowed exactly where automatic is."""
        listed = self.document.get("commitment_modes")
        return listed is None or ("review" if mode == "review" else "automatic") in listed


def parse_profile(document: Any) -> Profile:
    problems = list(dict.fromkeys(schema_problems(_VALIDATOR, document, Code.PROFILE_INVALID)))
    # An unknown key spoils nothing around it, so the other problems are reported with it.
    misshapen = {p.path for p in problems if not p.message.startswith(UNKNOWN_KEY)}
    problems += [
        Problem(path, message, Code.PROFILE_INVALID)
        for path, message in _contradictions(document, misshapen)
    ]
    if problems:
        raise Invalid(problems)
    try:
        profile_hash = json_hash(document)  # "Profile hash": before any legacy renaming
    except CanonicalizationError:
        message = "holds a number or character that JSON cannot carry exactly. Remove it."
        raise Invalid([Problem("", message, Code.PROFILE_INVALID)]) from None
    bounds, scope = document["boundsSchema"], document.get(_scope_key(document), _NO_SCOPE)
    binding = document.get("content_binding")
    return Profile(
        id=document["id"],
        hash=profile_hash,
        document=document,
        action_types=tuple(bounds["actionTypes"]),
        bounds={name: _bound(name, bounds["fields"][name]) for name in bounds["keyOrder"][1:]},
        scope={name: _scope_field(name, scope["fields"][name]) for name in scope["keyOrder"]},
        binding=Binding.parse(binding) if binding else None,
        ttl_default=int(document["ttl"]["default"]),
        ttl_max=int(document["ttl"]["max"]),
    )


_NO_SCOPE: Mapping[str, Any] = {"keyOrder": [], "fields": {}}


def _scope_key(document: Mapping[str, Any]) -> str:
    return "contextSchema" if "contextSchema" in document else "scopeSchema"


def _bound(name: str, field: Mapping[str, Any]) -> Bound:
    rule = field["boundType"]
    return Bound(
        name=name,
        label=field.get("displayName", name),
        description=field.get("description", ""),
        required=field.get("required", False),
        values=tuple(rule.get("values", ())),
        required_for=tuple(rule.get("requiredFor", ())),
        kind=Kind(rule["kind"]),
        of=rule.get("of"),
        window=Window(rule["window"]) if "window" in rule else None,
        applies_to=tuple(field["appliesTo"]) if "appliesTo" in field else None,
        unit=field.get("unit", ""),
        default=field.get("default"),
        maximum=field.get("maximum"),
    )


def _scope_field(name: str, field: Mapping[str, Any]) -> ScopeField:
    rule = field["constraint"]
    return ScopeField(
        name=name,
        label=field.get("displayName", name),
        description=field.get("description", ""),
        required=field.get("required", False),
        values=tuple(rule.get("values", field.get("enum", ()))),
        required_for=tuple(rule.get("requiredFor", ())),
        kinds=tuple(rule["enforceable"]),
        format=field.get("format"),
        pattern=rule.get("pattern"),
        binds_reads=field.get("scopeKind") == "resource",
    )


Contradiction = tuple[str, str]


def _contradictions(document: Any, misshapen: Collection[str]) -> Iterator[Contradiction]:
    """What JSON Schema cannot say: the rules that relate one part of a profile to another.

    `misshapen` are the paths at which the schema found fault. Those parts are passed over.
    """
    parts = {".".join(path.split("[")[0].split(".")[:n]) for path in misshapen for n in (1, 3)}
    schemas = ("boundsSchema", "scopeSchema", "contextSchema")
    if "" in parts or any(p.startswith(schemas) and ".fields." not in p for p in misshapen):
        return
    names = (name for key in schemas for name in document.get(key, _NO_SCOPE)["fields"])
    if misshapen and any("." in name or "[" in name for name in names):
        return  # its path would be taken for another
    bounds, scope_key = document["boundsSchema"], _scope_key(document)
    actions = bounds["actionTypes"]
    if "contextSchema" in document and "scopeSchema" in document:
        yield "contextSchema", "is the earlier name of scopeSchema. Keep only scopeSchema."
    if bounds["keyOrder"][0] != "profile":
        yield "boundsSchema.keyOrder", "must start with 'profile'."
    modes = None if "commitment_modes" in parts else document.get("commitment_modes")
    if modes and set(modes) == {"review_above_cap"}:
        yield "commitment_modes", "allows no mode. List automatic, which allows review_above_cap."
    if "ttl" not in parts and document["ttl"]["default"] > document["ttl"]["max"]:
        yield "ttl.default", "is longer than ttl.max. Shorten it."
    for key in ("boundsSchema", scope_key):
        schema = document.get(key, _NO_SCOPE)
        for name in (name for name in schema["keyOrder"] if name not in schema["fields"]):
            yield f"{key}.keyOrder", f"{name!r} is no field. {nearest(name, schema['fields'])}"
        for name in (name for name in schema["fields"] if name not in schema["keyOrder"]):
            yield f"{key}.keyOrder", f"lacks {quote(name)}, which would go unsigned. Add it."
    for name, field in bounds["fields"].items():
        if name != "profile" and (path := f"boundsSchema.fields.{name}") not in parts:
            yield from _bound_contradictions(path, field, actions)
    for name, field in document.get(scope_key, _NO_SCOPE)["fields"].items():
        if f"{scope_key}.fields.{name}" in parts:
            continue
        path, rule = f"{scope_key}.fields.{name}.constraint", field["constraint"]
        yield from _unregistered(path, rule, "requiredFor", actions)
        if "pattern" in rule and (problem := pattern_problem(rule["pattern"])):
            yield f"{path}.pattern", problem
    binding = {} if "content_binding" in parts else document.get("content_binding", {})
    yield from _unregistered("content_binding", binding, "appliesTo", actions)
    yield from _unregistered("content_binding", binding, "required_fields", binding.get("fields"))


def _bound_contradictions(
    path: str, field: Mapping[str, Any], actions: list[str]
) -> Iterator[Contradiction]:
    if "boundType" not in field:
        yield f"{path}.boundType", "is missing, so the bound would limit nothing. Add it."
        return
    rule = field["boundType"]
    kind = Kind(rule["kind"])
    for parameter in ("of", "window", "values"):
        if (parameter in rule) != (parameter in _PARAMETERS[kind]):
            verdict = "has no use for it. Remove it" if parameter in rule else "needs it. Add it"
            yield f"{path}.boundType.{parameter}", f"a {kind} bound {verdict}."
    if field["type"] != (wanted := "string" if kind is Kind.ENUM else "number"):
        yield f"{path}.type", f"must be {wanted!r} for a {kind} bound."
    default = field.get("default", 0)
    if kind is Kind.ENUM and "maximum" in field:
        yield f"{path}.maximum", "is not allowed on an enum bound. Remove it."
    elif "maximum" in field and not isinstance(default, str) and default > field["maximum"]:
        yield f"{path}.default", "is above the bound's maximum. Lower it."
    if kind is Kind.COUNT and "appliesTo" not in field:
        yield f"{path}.appliesTo", "is missing. List the action types that this bound counts."
    if kind in (Kind.PER_TRANSACTION, Kind.ENUM) and "appliesTo" in field:
        yield f"{path}.appliesTo", f"is not allowed on a {kind} bound. Remove it."
    yield from _unregistered(path, field, "appliesTo", actions)
    yield from _unregistered(f"{path}.boundType", rule, "requiredFor", actions)


def _unregistered(
    path: str, parent: Mapping[str, Any], key: str, known: list[str] | None
) -> Iterator[Contradiction]:
    for name in parent.get(key, ()):
        if name not in (known or ()):
            yield f"{path}.{key}", f"{quote(name)} is not declared. {nearest(name, known or ())}"
