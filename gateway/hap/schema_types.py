"""Which JSON types a schema admits at each place, with its $ref, anyOf and oneOf followed."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any

from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

_ALL_TYPES = frozenset({"array", "boolean", "integer", "null", "number", "object", "string"})
_NO_SCHEMA: dict[str, Any] = {}


class Admitted:
    """What may stand at one place of a document. Where that is unclear, it is anything."""

    def __init__(self, root: "SchemaTypes", choices: list[dict[str, Any]]) -> None:
        self._root, self._choices = root, choices
        self._by_key: dict[str, Admitted] = {}
        self.types = frozenset[str]().union(*(_named(each) or _ALL_TYPES for each in choices))
        self.is_anything = not all(choices)

    def names(self, kind: str) -> bool:
        """Whether the schema asks for this type, and does not merely let it pass."""
        return any(kind in _named(each) for each in self._choices)

    @cached_property
    def items(self) -> "Admitted":
        lists = self._admitting("array")
        return self._root.of(True if "prefixItems" in each else each.get("items") for each in lists)

    def at(self, key: str) -> "Admitted":
        if key not in self._by_key:
            schemas = [_properties(each).get(key) for each in self._admitting("object")]
            if not any(schemas):  # an agent chooses such keys, so they are not kept
                return self._root.anything
            self._by_key[key] = self._root.of(schemas)
        return self._by_key[key]

    def _admitting(self, kind: str) -> list[dict[str, Any]]:
        return [each for each in self._choices if kind in (_named(each) or _ALL_TYPES)]


class SchemaTypes:
    def __init__(self, schema: dict[str, Any]) -> None:
        # An empty registry: a $ref to another host is never fetched.
        self._resolver = Registry[Any]().resolver_with_root(DRAFT202012.create_resource(schema))
        self._known: dict[frozenset[int], Admitted] = {}
        self.anything = Admitted(self, [_NO_SCHEMA])
        self.whole = Admitted(self, [schema])

    def of(self, schemas: Iterable[Any]) -> Admitted:
        """What any one of these admits. A schema that refers to itself gives the same one again."""
        choices, seen, unread = [], set(), list(schemas)
        while unread:
            if id(schema := unread.pop()) not in seen:
                seen.add(id(schema))
                if alternatives := self._alternatives(schema):
                    unread += alternatives
                else:
                    choices.append(schema if isinstance(schema, dict) else _NO_SCHEMA)
        key = frozenset(map(id, choices))
        return self._known.setdefault(key, Admitted(self, choices)) if key else self.anything

    def _alternatives(self, schema: Any) -> list[Any]:
        """The schemas that one with no type of its own stands for."""
        if not isinstance(schema, dict) or "type" in schema:
            return []
        match schema:
            case {"$ref": str(reference)}:
                with suppress(Unresolvable, ValueError, TypeError, AttributeError):
                    return [self._resolver.lookup(reference).contents]
            case {"anyOf": list(alternatives)} | {"oneOf": list(alternatives)}:
                return alternatives
            case {"allOf": [only]}:
                return [only]
        return []


def _named(schema: dict[str, Any]) -> frozenset[str]:
    named = schema.get("type", [])
    return frozenset(map(str, named if isinstance(named, list) else [named]))


def _properties(schema: dict[str, Any]) -> dict[str, Any]:
    properties = schema.get("properties")
    return properties if isinstance(properties, dict) else {}
