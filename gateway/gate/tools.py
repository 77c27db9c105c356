"""The tools that exist: those that a manifest maps and its connector lists."""

import json
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from jsonschema.protocols import Validator
from referencing import Registry

from gateway.catalog.catalog import Catalog
from gateway.catalog.manifests import OWN_TOOLS, Manifest, ToolRule, definition_pin
from gateway.errors import Code, Refusal, quote
from gateway.hap.canonical import sha256
from gateway.hap.patterns import occurs, pattern_problem
from gateway.upstream.listings import Listing

log = logging.getLogger(__name__)

TICKET_ARGUMENTS = ("ticket_id", "receipt_id")
KEY, REVIEW = "idempotency_key", "request_review"
_ADDED = {
    KEY: {
        "type": "string",
        "description": "Leave this out. Repeating a call is safe without it. Only to do the very "
        "same thing again on purpose, give a new value.",
    },
    REVIEW: {
        "type": "string",
        "description": "Leave this out, unless you are unsure and want a person to approve the "
        "call first. Then give your reason.",
    },
}
_COSMETIC = {"accept_warnings", "action_label", "hide_unless_authorized", "pin"}


@dataclass(frozen=True, eq=False)
class Tool:
    name: str
    """As agents see it."""
    upstream_name: str
    rule: ToolRule
    manifest: Manifest
    listing: Listing
    definition: Mapping[str, Any] | None
    """As the connector lists it. None while the connector has never been reached."""
    address_arguments: tuple[str, ...]

    @property
    def connector(self) -> str:
        return self.manifest.id

    @property
    def kind(self) -> str:
        return "change" if self.rule.is_change else "read"

    @cached_property
    def pin(self) -> str:
        mapping = self.rule.model_dump(mode="json", exclude_defaults=True, exclude=_COSMETIC)
        pinned = [self.listing.address, self.listing.target, self.upstream_name, mapping]
        digest = sha256(json.dumps(pinned, sort_keys=True).encode())[7:39]
        return f"{self.listing.mode or ''}:{digest}"

    def has_mode_of(self, pin: str | None) -> bool:
        """False once a simulation has gone live, or the other way round."""
        return (pin or "").rpartition(":")[0] == (self.listing.mode or "")

    @cached_property
    def declared(self) -> Mapping[str, Any]:
        """The arguments in the connector's own schema."""
        return (self.definition or {}).get("inputSchema", {}).get("properties") or {}

    @cached_property
    def ticket_argument(self) -> str | None:
        return next((name for name in TICKET_ARGUMENTS if name in self.declared), None)

    @cached_property
    def key_argument(self) -> str | None:
        """Where the connector takes an idempotency key."""
        if self.rule.idempotency:
            return self.rule.idempotency.argument
        return KEY if KEY in self.declared else None

    @cached_property
    def blocked(self) -> frozenset[str]:
        """A recipient field that the manifest forgot would escape every check."""
        forgotten = {"to", "cc", "bcc", "reply_to"} - set(self.rule.execution_mapping)
        unchecked = forgotten & set(self.declared) if self.address_arguments else set()
        return frozenset({*self.rule.blocked_args, *unchecked})

    @cached_property
    def schema(self) -> dict[str, Any]:
        """The connector's input schema, without what only the gateway may fill in."""
        schema = dict((self.definition or {}).get("inputSchema", {}))
        ours = {*TICKET_ARGUMENTS, self.key_argument, *_ADDED} if self.rule.is_change else set()
        hidden = self.blocked | ours
        if "properties" in schema:
            schema["properties"] = {k: v for k, v in self.declared.items() if k not in hidden}
        if "required" in schema or self.rule.required_args:
            required = dict.fromkeys((*schema.get("required", ()), *self.rule.required_args))
            schema["required"] = [name for name in required if name not in hidden]
        return schema

    @cached_property
    def shown(self) -> dict[str, Any]:
        """The entry in an agent's tools/list."""
        schema = self.schema
        if self.rule.is_change:
            schema = schema | {"properties": schema.get("properties", {}) | _ADDED}
        return {**(self.definition or {}), "name": self.name, "inputSchema": schema}

    @cached_property
    def mirrors_headers(self) -> bool:
        """Whether clients repeat some arguments in HTTP headers, which must then be compared."""
        return "x-mcp-header" in json.dumps(self.schema)

    @cached_property
    def validator(self) -> Validator:
        kind = validators.validator_for(self.schema, Draft202012Validator)
        linear = validators.extend(kind, {"pattern": _pattern})  # type: ignore[no-untyped-call]
        # An empty registry: a $ref to another host is never fetched.
        validator: Validator = linear(self.schema, registry=Registry())
        return validator

    @cached_property
    def withheld(self) -> Refusal | None:
        """Why no agent gets the tool, whatever its mandates."""
        if self.rule.permission == "deny":
            message = f"The operator has denied {self.name} to every agent. Do without it."
            return Refusal(Code.TOOL_DENIED, message, "name")
        if self.definition is None:
            return None
        problem = None
        if self.rule.pin and self.rule.pin != definition_pin(self.definition):
            problem = "its description or schema has changed since the operator accepted it"
        else:
            schema = self.definition.get("inputSchema", {})
            try:
                validators.validator_for(schema, Draft202012Validator).check_schema(schema)
            except SchemaError:
                problem = "its input schema is not valid JSON Schema"
        message = f"{self.name} is withheld: {problem}. Ask the operator to look at it."
        return Refusal(Code.TOOL_CHANGED, message, "name") if problem else None


def _pattern(_: Validator, pattern: str, value: Any, __: Any) -> Iterator[ValidationError]:
    """Python's own matcher could hang on an agent's text. What RE2 lacks is left to connectors."""
    if isinstance(value, str) and not pattern_problem(pattern) and not occurs(pattern, value):
        yield ValidationError("does not match the pattern")


class Toolbox:
    """One consistent set of tools. A changed file or listing makes a new one."""

    def __init__(self, catalog: Catalog, listings: Mapping[str, Listing]) -> None:
        self.catalog, self.listings = catalog, listings
        self.tools: dict[str, Tool] = {}
        self.lacking: list[tuple[str, str]] = []
        """(connector, tool) that a manifest maps and the connector does not list."""
        for manifest in catalog.manifests.values():
            listing = listings.get(manifest.id) or Listing(manifest.id)
            for name, rule in manifest.tools.items():
                definition, exposed = listing.tool(name), manifest.exposed(name)
                if definition is None and listing.tools is not None:
                    self.lacking.append((manifest.id, name))
                    continue
                addresses = address_arguments(catalog, manifest, rule)
                self.tools[exposed] = Tool(
                    exposed, name, rule, manifest, listing, definition, addresses
                )

    def find(self, name: str) -> Tool:
        if tool := self.tools.get(name):
            return tool
        # No nearest name: it might be a tool that this agent is not to know of.
        message = f"There is no tool {quote(name)}. Use one from tools/list, or {OWN_TOOLS[0]}."
        raise Refusal(Code.TOOL_NOT_FOUND, message, "name")

    def as_pinned(self, name: str, pin: str | None) -> Tool | None:
        """The tool, if it still is what it was when a call was made."""
        tool = self.tools.get(name)
        return tool if tool and tool.pin == pin else None

    def warnings(self) -> Iterator[str]:
        for connector, name in self.lacking:
            yield f"Connector {connector} has no tool {quote(name)}, so it is left out."
        for tool in self.tools.values():
            if tool.withheld and tool.withheld.code is Code.TOOL_CHANGED:
                yield tool.withheld.message


def address_arguments(catalog: Catalog, manifest: Manifest, rule: ToolRule) -> tuple[str, ...]:
    """The arguments that hold mail addresses."""
    fields = {
        name
        for profile in catalog.profiles.values()
        if profile.answers_to(manifest.profile)
        for name, field in profile.scope.items()
        if field.format == "email"
    }
    return tuple(
        argument
        for argument, feeds in rule.execution_mapping.items()
        if any(feed.transform == "join_domains" or feed.field in fields for feed in feeds)
    )
