"""What `check` reports, and its warnings: what is valid, and probably not what was meant."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from gateway.catalog.catalog import Catalog
from gateway.catalog.manifests import Manifest, ToolRule, fed_by, unfed
from gateway.errors import Invalid
from gateway.hap.mandates import unenforced_demands
from gateway.hap.profiles import Profile
from gateway.identity.names import handle
from gateway.mandates.breadth import covers
from gateway.mandates.drafts import Draft
from gateway.policy.tools import address_arguments


class Finding(NamedTuple):
    severity: Literal["error", "warning"]
    file: Path
    path: str
    """Where in the JSON; empty for the file as a whole."""
    message: str
    code: str
    """An error's code, or the name by which a manifest accepts a warning."""

    def __str__(self) -> str:
        place = f"{self.path}: " if self.path else ""
        code = "" if self.code == "INVALID_FILE" else f" [{self.code}]"
        return f"{self.file}: {self.severity}: {place}{self.message}{code}"


def errors_in(error: Invalid) -> Iterator[Finding]:
    for problem in error.problems:
        yield Finding("error", Path(error.source), problem.path, problem.message, problem.code)


Doubt = tuple[str, str, str]
"""A warning's name, its key within a tool, and its message."""

_RECIPIENTS = ("to", "cc", "bcc", "reply_to")


def unaccepted(
    file: Path, manifest: Manifest, tool: str, doubts: Iterable[Doubt]
) -> Iterator[Finding]:
    accepted = manifest.accept_warnings | manifest.tools[tool].accept_warnings
    for name, key, message in dict.fromkeys(doubts):
        if name not in accepted:
            yield Finding("warning", file, f"tools.{tool}.{key}".rstrip("."), message, name)


def profiles_of(catalog: Catalog, manifest: Manifest) -> list[Profile]:
    return [each for each in catalog.profiles.values() if each.answers_to(manifest.profile)]


def profile_warnings(
    catalog: Catalog, checked: Collection[Path], *, coverage: bool
) -> Iterator[Finding]:
    for profile in catalog.profiles.values():
        file, manifests = catalog.profile_files[profile.id], catalog.manifests_of(profile)
        if file in checked:
            for demand in unenforced_demands(profile):
                message = f"No mandate can be signed under it: {demand.message}"
                yield Finding("warning", file, "", message, "unsignable")
        mapped_in = [f for m in manifests if (f := catalog.manifest_files[m.id]) in checked]
        for name in unfed(profile, manifests) if coverage else ():
            code = f"unfed:{name}"
            if any(code in manifest.accept_warnings for manifest in manifests):
                continue
            message = (
                f"No tool feeds {name} of {profile.id}, so it limits nothing. Map it in a "
                "manifest, or accept this warning there."
            )
            if file in checked:
                schema = "boundsSchema" if name in profile.bounds else "scopeSchema"
                schema = schema if schema in profile.document else "contextSchema"
                yield Finding("warning", file, f"{schema}.fields.{name}", message, code)
            elif mapped_in:
                yield Finding("warning", mapped_in[0], "tools", message, code)


def manifest_warnings(catalog: Catalog, manifests: Mapping[Path, Manifest]) -> Iterator[Finding]:
    for file, manifest in manifests.items():
        for name, rule in manifest.tools.items():
            if rule.is_change and rule.permission != "deny":
                yield from unaccepted(file, manifest, name, _doubts(catalog, manifest, rule))


def _doubts(catalog: Catalog, manifest: Manifest, rule: ToolRule) -> Iterator[Doubt]:
    action, fed = rule.action_type, fed_by(rule)
    addressed = address_arguments(catalog, manifest, rule)
    for profile in profiles_of(catalog, manifest):
        needed = [name for name, field in profile.scope.items() if action in field.required_for]
        needed += [b.of for b in profile.bounds.values() if b.of and action in b.required_for]
        for name in (name for name in needed if name not in fed):
            message = f"gives no {name}, so a mandate that limits it refuses every call. Map it."
            yield f"missing:{name}", "executionMapping", message
        binding = profile.binding
        if binding is None or not binding.covers(action):
            continue
        if (binding.version, binding.kind) == ("1", "text") and not rule.content_field:
            message = "is missing, so every call is refused. Name the argument with the text."
            yield "missing:contentField", "contentField", message
        known = {*rule.execution_mapping, *rule.blocked_args}
        for name in binding.fields if addressed else ():
            if name in _RECIPIENTS and name not in known:
                yield unmapped_recipients(name)
    first = next((name for name in _RECIPIENTS if name in addressed), None)
    for name in (name for name in addressed if name in _RECIPIENTS[:3] and first):
        fields = {feed.field for feed in rule.execution_mapping[name]}
        for feed in rule.execution_mapping[str(first)]:
            if feed.field not in fields:
                message = f"does not feed {feed.field} as {first} does, so it escapes that limit."
                yield f"partly-mapped:{name}", f"executionMapping.{name}", f"{message} Map it."


def unmapped_recipients(argument: str) -> Doubt:
    message = f"lacks {argument}, so agents cannot use it. Map it, or list it in blockedArgs."
    return f"unmapped:{argument}", "executionMapping", message


def mandate_warnings(catalog: Catalog, drafts: Mapping[Path, Draft]) -> Iterator[Finding]:
    earlier: set[Path] = set()
    for file, draft in drafts.items():
        for name, cap in draft.file.above_cap_caps.items():
            if name in draft.bounds and cap >= draft.bounds[name]:
                message = f"is not below the bound, {draft.bounds[name]}, so no one is ever asked."
                key = f"above_cap_caps.{name}"
                yield Finding("warning", file, key, f"{message} Lower it.", "idle-cap")
        manifests = catalog.manifests_of(draft.profile)
        for path, other in drafts.items():
            # Of the same name, one replaces the other. Of two equals, the second is told.
            rivals = handle(other.file.name) != handle(draft.file.name)
            if not (rivals and covers(other, draft, manifests)):
                continue
            if path in earlier or not covers(draft, other, manifests):
                message = (
                    f"is pointless: {other.file.name!r} in {path} allows its agents all of this, "
                    "and any one mandate suffices. Narrow that one, or remove this."
                )
                yield Finding("warning", file, "", message, "pointless")
                break
        earlier.add(file)
