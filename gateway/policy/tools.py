"""A tool: whether any agent may have it, and which of its arguments an agent may give."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from jsonschema.protocols import Validator
from referencing import Registry

from gateway.catalog.catalog import Catalog
from gateway.catalog.manifests import (
    ATTACHMENTS,
    Manifest,
    ToolRule,
    definition_pin,
    fed_by,
    pinned_mapping,
)
from gateway.errors import Code, Refusal
from gateway.hap.canonical import Json, sha256
from gateway.hap.patterns import occurs, pattern_problem
from gateway.hap.profiles import Profile
from gateway.hap.schema_types import Admitted, SchemaTypes
from gateway.hap.schemas import quick_test
from gateway.upstream import extensions, replies
from gateway.upstream.listings import Listing

TICKET_ARGUMENTS = ("ticket_id", "receipt_id")
KEY, REVIEW = "idempotency_key", "request_review"
_COSTLY = ("withheld", "validator", "plainly_accepts")
MOST_ATTACHMENTS = 20
_REFERENCE_KEYS = ["connector", "kind", "id"]
_REFERENCES: Json = {
    "type": "array",
    "maxItems": MOST_ATTACHMENTS,
    "items": {
        "type": "object",
        "properties": {key: {"type": "string", "minLength": 1} for key in _REFERENCE_KEYS},
        "required": _REFERENCE_KEYS,
        "additionalProperties": False,
    },
    "description": "Documents to attach, 20 MB in all. Name each, and the gateway fetches it.",
}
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
    """The arguments that hold mail addresses."""
    sources: Mapping[str, Manifest] = field(default_factory=dict)
    """By their ids, the connectors from which documents can be fetched."""

    @cached_property
    def connector(self) -> str:
        return self.manifest.id

    @cached_property
    def kind(self) -> str:
        return "change" if self.rule.is_change else "read"

    @cached_property
    def pin(self) -> str:
        """Where the tool is, and how it is mapped. A yes holds only while it is the same.

        `rule.pin` is another one: the manifest's hash of the tool's description and schema.
        """
        mapping = pinned_mapping(self.rule)
        pinned = [self.listing.address, self.listing.target, self.upstream_name, mapping]
        digest = sha256(json.dumps(pinned, sort_keys=True).encode())[7:39]
        return f"{self.listing.mode or ''}:{digest}"

    def inherit(self, earlier: "Tool") -> None:
        """Keep the costly findings on a tool that is listed again as it was."""
        if (self.rule, self.definition, self.blocked) == (
            earlier.rule,
            earlier.definition,
            earlier.blocked,
        ):
            found = vars(earlier)
            vars(self).update({name: found[name] for name in _COSTLY if name in found})

    def exists_under(self, profile: Profile) -> bool:
        return profile.answers_to(self.manifest.profile) and self.rule.exists_under(profile)

    @cached_property
    def follows_threads(self) -> bool:
        """Whether its connector can tell of the thread of what it answers. An older one cannot."""
        whole = self.rule.answers and self.rule.answers.thread.tool
        return bool(whole and self.listing.tool(whole))

    def has_mode_of(self, pin: str | None) -> bool:
        """False once a simulation has gone live, or the other way round."""
        return (pin or "").rpartition(":")[0] == (self.listing.mode or "")

    @cached_property
    def declared(self) -> Mapping[str, Any]:
        """The arguments in the connector's own schema."""
        return (self.definition or {}).get("inputSchema", {}).get("properties") or {}

    @cached_property
    def fed(self) -> set[str]:
        """The fields of the execution context that it gives."""
        return fed_by(self.rule)

    @cached_property
    def recipient_arguments(self) -> Sequence[str]:
        """If the manifest maps some arguments to domains, only those name recipients.

        The other `address_arguments` then hold a sender's address.
        """
        to_domains = [
            name
            for name in self.address_arguments
            if any(feed.transform == "join_domains" for feed in self.rule.execution_mapping[name])
        ]
        return to_domains or self.address_arguments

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
        """The manifest's blockedArgs, and any recipient field that it forgot to map.

        Such a field would escape every check, so agents cannot give it. Nor can they give a
        mailbox the bytes of a file, under a manifest from before it took any.
        """
        forgotten = {"to", "cc", "bcc", "reply_to"} - set(self.rule.execution_mapping)
        unchecked = forgotten & set(self.declared) if self.address_arguments else set()
        if self.listing.target and ATTACHMENTS not in self.rule.execution_mapping:
            unchecked |= {ATTACHMENTS} & set(self.declared)
        return frozenset({*self.rule.blocked_args, *unchecked})

    @cached_property
    def schema(self) -> dict[str, Any]:
        """The connector's input schema, without what only the gateway may fill in."""
        schema = dict((self.definition or {}).get("inputSchema", {}))
        ours = {*TICKET_ARGUMENTS, self.key_argument, *_ADDED} if self.rule.is_change else set()
        hidden = self.blocked | ours
        if "properties" in schema:
            schema["properties"] = {k: v for k, v in self.declared.items() if k not in hidden}
            if self.rule.attaches and ATTACHMENTS in schema["properties"]:
                schema["properties"][ATTACHMENTS] = _REFERENCES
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
        shown = extensions.without(self.definition or {})
        shown |= {"name": self.name, "inputSchema": schema}
        if self.mailbox:
            said = shown.get("description", "")
            shown["description"] = f"{said}\n\nThis is for the mailbox {self.mailbox}.".lstrip()
        return shown

    @cached_property
    def mailbox(self) -> str | None:
        """What an agent is told of the mailbox behind it. That is the same for a simulation."""
        address = self.manifest.address or self.listing.mailbox
        is_mailbox = self.listing.target or self.manifest.instance
        return address or (self.connector if is_mailbox else None)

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
    def admitted(self) -> Admitted:
        """The types that its schema admits for each argument."""
        return SchemaTypes(self.schema).whole

    @cached_property
    def plainly_accepts(self) -> Callable[[Any], bool]:
        """Spares most calls the `validator`, which is slow."""
        return quick_test(self.schema)

    @cached_property
    def withheld(self) -> Refusal | None:
        """Why no agent gets the tool, whatever its mandates."""
        if self.rule.permission == "deny":
            message = f"The operator has denied {self.name} to every agent. Do without it."
            return Refusal(Code.TOOL_DENIED, message, "name")
        if self.definition is None:
            return None
        problem = extensions.why_unusable(self.definition)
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

    @property
    def unusable(self) -> Refusal | None:
        """Why no call of it can be read: it is withheld, or its connector has never listed it."""
        return self.withheld or (unreachable(self) if self.definition is None else None)

    def meets_an_outage(self, values: Json) -> bool:
        """To send a reply, a connector also has to read the message that it answers."""
        outages, answers = self.listing.outages, self.rule.answers
        is_reply = answers is not None and answers.argument in values
        return self.kind in outages or (is_reply and "read" in outages)


def unreachable(tool: Tool) -> Refusal:
    """An outage, and no refusal: the call is recorded as failed, and can be made again."""
    reason = replies.SIGN_IN if tool.listing.needs_sign_in else replies.UNREACHABLE
    if tool.listing.outages:
        reason = "a server behind the connector is down"
    return Refusal(Code.CONNECTOR_UNAVAILABLE, f"{reason.capitalize()}. Try again later.", None, 5)


def _pattern(_: Validator, pattern: str, value: Any, __: Any) -> Iterator[ValidationError]:
    """With RE2, since Python's matcher could hang. A pattern that RE2 cannot read is skipped."""
    if isinstance(value, str) and not pattern_problem(pattern) and not occurs(pattern, value):
        yield ValidationError("does not match the pattern")


def address_arguments(catalog: Catalog, manifest: Manifest, rule: ToolRule) -> tuple[str, ...]:
    """Those that feed a list of domains, or a scope field whose format is email."""
    fields = {
        name
        for profile in catalog.profiles.values()
        if profile.answers_to(manifest.profile)
        for name, each in profile.scope.items()
        if each.format == "email"
    }
    return tuple(
        argument
        for argument, feeds in rule.execution_mapping.items()
        if any(feed.transform == "join_domains" or feed.field in fields for feed in feeds)
    )
