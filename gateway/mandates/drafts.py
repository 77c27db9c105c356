"""A mandate file, checked against its profile: the draft that is ready to sign. No database."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gateway.catalog.catalog import Catalog
from gateway.catalog.documents import parse_what_is_sound, read_document
from gateway.catalog.manifests import Manifest
from gateway.errors import Code, Invalid, Problem, nearest, quote
from gateway.hap import canonical
from gateway.hap.bounds import bounds_problems, is_amount
from gateway.hap.canonical import Json, Values
from gateway.hap.mandates import MandateRequest, request_problems
from gateway.hap.profiles import Kind, Profile, ScopeField
from gateway.hap.scope import Scope, items, scope_problems, takes_a_pattern
from gateway.identity.users import handle
from gateway.mandates.addresses import read_address, read_allowed_domain
from gateway.mandates.file_format import MandateFile

STAND_INS = {
    "name": "-",
    "agents": "-",
    "profile": "",
    "intent": "-",
    "commitment_mode": "review",
    "bounds": {},
}


def signed_reach(
    connectors: Mapping[str, str] | None, agent_ids: Sequence[str], team_id: str | None
) -> Json:
    """What a mandate signs of where it holds, and for whom. An earlier release signed none."""
    if connectors is None:
        return {}
    return {"connectors": dict(connectors), "agents": list(agent_ids)} | (
        {"team": team_id} if team_id else {}
    )


def gate_content_hashes(contents: Mapping[str, Any]) -> dict[str, str]:
    return {
        name: canonical.intent_hash(value) if name == "intent" else canonical.json_hash(value)
        for name, value in contents.items()
    }


@dataclass(frozen=True)
class Draft:
    """A mandate file that was checked against its profile."""

    file: MandateFile
    profile: Profile
    bounds: Values
    scope: Scope
    connectors: Mapping[str, str] | None = None
    """The instance of each that it covers, by id. Empty while it waits for its profile's first.
    None for a mandate that an earlier release signed, until it is tied: see admin/ties.py."""

    def covers(self, manifest: Manifest) -> bool:
        if self.connectors is None:  # no earlier release knew of instances
            return not manifest.instance
        return self.connectors.get(manifest.id) == manifest.instance

    def manifests(self, catalog: Catalog) -> list[Manifest]:
        """Of the connectors that it covers, each with the tools that exist under its profile."""
        return list(filter(self.covers, catalog.manifests_of(self.profile)))

    def covered(self, catalog: Catalog) -> list[Manifest]:
        """Those, and the ones that it covers only as sources of attachments."""
        if self.connectors is None:
            return self.manifests(catalog)
        return list(filter(self.covers, catalog.coverable_by(self.profile)))

    @property
    def sources(self) -> list[str]:
        """Of attachments, each as connector:kind. The scope compares them in lower case."""
        lists = (self.scope.get(n, "") for n, f in self.profile.scope.items() if f.names_sources)
        return [each.lower() for listed in lists for each in items(listed)]

    def idle_sources(self, catalog: Catalog) -> list[str]:
        """The sources of attachments that it allows, and that none of its connectors has."""
        offered = {
            f"{m.id}:{kind}".lower() for m in self.covered(catalog) for kind in m.document_kinds
        }
        return [each for each in self.sources if each not in offered]

    @property
    def ttl(self) -> int:
        return self.file.ttl or self.profile.ttl_default

    def allows(self, action_type: str) -> bool:
        return allows(self.profile, self.bounds, action_type)

    def request(
        self, owner_did: str, cap_approvers: tuple[str, ...], reach: Json | None = None
    ) -> MandateRequest:
        """`reach` is what `signed_reach` gives."""
        return MandateRequest(
            profile_id=self.profile.id,
            profile_hash=self.profile.hash,
            bounds=self.bounds,
            bounds_hash=canonical.bounds_hash(self.bounds, self.profile.bounds_order),
            scope_hash=canonical.scope_hash(self.scope, tuple(self.profile.scope)),
            gate_content_hashes=gate_content_hashes(self.file.gate_contents() | (reach or {})),
            owner_did=owner_did,
            mode=self.file.commitment_mode,
            ttl=self.ttl,
            caps=self.file.above_cap_caps,
            cap_approvers=cap_approvers,
            disclose_fields=self.file.disclose_fields,
        )


def allows(profile: Profile, bounds: Values, action_type: str) -> bool:
    """False where a count of 0 shuts an action out altogether."""
    return not any(
        bound.kind is Kind.COUNT and bound.governs(action_type) and bounds.get(name) == 0
        for name, bound in profile.bounds.items()
    )


def read_draft(path: Path, catalog: Catalog) -> Draft:
    try:
        return parse_draft(read_document(path), catalog)
    except Invalid as error:
        raise Invalid(error.problems, str(path)) from None


def parse_draft(document: Any, catalog: Catalog) -> Draft:
    file, misshapen = parse_what_is_sound(MandateFile, document, STAND_INS)
    try:
        draft = _checked_draft(file, catalog, whole=not misshapen)
    except Invalid as error:
        # Of a key that could not be read, nothing more is known.
        lost = {re.split(r"[.\[]", problem.path)[0] for problem in misshapen}
        if lost & {"commitment_mode", "above_cap_caps", "above_cap_approvers"}:
            lost |= {"above_cap_caps", "above_cap_approvers"}
        further = [p for p in error.problems if p.path.partition(".")[0] not in lost]
        raise Invalid([*misshapen, *further]) from None
    if misshapen:
        raise Invalid(misshapen)
    return draft


def _checked_draft(file: MandateFile, catalog: Catalog, *, whole: bool) -> Draft:
    profile = catalog.profile(file.profile)
    problems: list[Problem] = []
    bounds = {"profile": profile.id} | {
        name: _bound_value(profile, name, value) for name, value in file.bounds.items()
    }
    scope = {}
    for name, value in file.scope.items():
        try:
            scope[name] = _scope_value(profile.scope.get(name), value)
        except ValueError as error:
            problems.append(Problem(f"scope.{name}", str(error), Code.SCOPE_INVALID_VALUE))
    unread = {problem.path for problem in problems}
    problems += bounds_problems(profile, bounds)
    problems += [p for p in scope_problems(profile, scope) if p.path not in unread]
    # The hashes need sound values, so stand-ins let the other problems be reported too.
    sound = Draft(file, profile, {} if problems else bounds, {} if problems else scope)
    found = request_problems(sound.request("", file.above_cap_approvers), profile)
    problems += [problem for problem in found if not problem.path.startswith("bounds")]
    connectors, unknown = _connectors(file, profile, catalog)
    problems += unknown
    draft = Draft(file, profile, bounds, scope, connectors)
    if whole and not any(problem.path.startswith("scope") for problem in problems):
        problems += _reach_problems(draft, catalog)
    if whole and not unknown:
        problems += [*_rule_problems(draft, catalog), *_isolation_problems(draft, catalog)]
    if problems:
        raise Invalid(problems)
    return draft


def _connectors(
    file: MandateFile, profile: Profile, catalog: Catalog
) -> tuple[dict[str, str], list[Problem]]:
    known = {manifest.id: manifest.instance for manifest in catalog.manifests_of(profile)}
    if file.connectors is None:
        return known, []
    known = {manifest.id: manifest.instance for manifest in catalog.coverable_by(profile)}
    ids = [_choice(tuple(known), name) for name in file.connectors]
    problems = [
        Problem(
            f"connectors[{index}]",
            f"{profile.id} has no connector {quote(id)}. {nearest(id, known)}",
        )
        for index, id in enumerate(ids)
        if id not in known
    ]
    return {id: known[id] for id in ids if id in known}, problems


def _bound_value(profile: Profile, name: str, value: Any) -> Any:
    if isinstance(value, float) and value.is_integer() and is_amount(value):
        return int(value)
    if not isinstance(value, str) or name not in profile.bounds:
        return value
    bound, text = profile.bounds[name], value.strip()
    # Whole numbers only: "1.000" and "1,000" have two readings.
    if bound.kind is not Kind.ENUM and re.fullmatch(r"[0-9]{1,15}", text):
        return int(text)
    return _choice(bound.values, text)


def _choice(choices: tuple[str, ...], value: str) -> str:
    matching = [choice for choice in choices if choice.lower() == value.lower()]
    return matching[0] if len(matching) == 1 else value


def _scope_value(field: ScopeField | None, value: Any) -> str:
    listed = value if isinstance(value, list) else [value]
    if not all(type(item) in (str, int) for item in listed):
        raise ValueError("must be a list of strings, or one string with commas.")
    if field is None or takes_a_pattern(field):
        if field and len(listed) != 1:
            raise ValueError("must be one regular expression.")
        return ",".join(map(str, listed))
    addressed = field.format in ("email", "domain")
    if field.names_sources:
        listed = [re.sub(r"\s*:\s*", ":", str(item)).replace(";", ",") for item in listed]
    parts: list[str] = []
    for item in map(str, listed):
        if addressed:
            parts += re.findall(r'(?:"[^"]*"|[^,;])+', item)
        elif "," in item and isinstance(value, list):
            raise ValueError(f"{quote(item)} holds a comma, which HAP reads as two values.")
        else:
            parts += item.split(",")
    kept = (_scope_item(field, part.strip()) for part in parts if part.strip())
    return ",".join(dict.fromkeys(kept))


def _scope_item(field: ScopeField, item: str) -> str:
    try:
        if field.format == "email":
            return read_address(item).bare
        if field.format == "domain":
            return read_allowed_domain(item)
    except ValueError as error:
        raise ValueError(f"{quote(item)} is not one {field.format}: {error}.") from None
    return _choice(field.values, item)


def _reach_problems(draft: Draft, catalog: Catalog) -> Iterator[Problem]:
    """HAP reads no scope as "anyone". Nobody should grant that by accident."""
    file, fields = draft.file, draft.profile.scope
    for action in filter(draft.allows, draft.profile.action_types):
        needed = [name for name, field in fields.items() if action in field.required_for]
        limited = file.rules.reply_only or any(name in draft.scope for name in needed)
        if needed and not limited and not file.unrestricted_scope:
            message = (
                f"is not set, so the agents could {action} to anyone. Set {' or '.join(needed)}, "
                'or the rule reply_only, or say "unrestricted_scope": true.'
            )
            yield Problem("scope", message, Code.SCOPE_INVALID_VALUE)
            return
    for addresses, domains in _paired_fields(draft.profile, draft.manifests(catalog)):
        allowed = set(items(draft.scope.get(domains, "")))
        for address in items(draft.scope.get(addresses, "")) if allowed else ():
            if address.rpartition("@")[2] not in allowed:
                message = (
                    f"{address!r} is shut out by {domains}, since an address must pass both. "
                    "Add its domain there, or remove it here."
                )
                yield Problem(f"scope.{addresses}", message, Code.SCOPE_INVALID_VALUE)


def _paired_fields(profile: Profile, manifests: Sequence[Manifest]) -> set[tuple[str, str]]:
    """(a field of addresses, a field of domains) that one argument feeds."""
    formats: Mapping[str, str | None] = {name: f.format for name, f in profile.scope.items()}
    return {
        (first.field, second.field)
        for manifest in manifests
        for rule in manifest.tools.values()
        for feeds in rule.execution_mapping.values()
        for first in feeds
        for second in feeds
        if formats.get(first.field) == "email" and second.transform == "join_domains"
    }


def _rule_problems(draft: Draft, catalog: Catalog) -> Iterator[Problem]:
    """A rule that nothing can enforce is refused, never half obeyed."""
    rules = draft.file.rules
    named = list(map(handle, draft.file.above_cap_approvers))
    if draft.file.above_cap_approvals == "all" and not 0 < len(named) == len(set(named)):
        message = "only works with above_cap_approvers. Name some, each once, or remove it."
        yield Problem("above_cap_approvals", message, Code.ABOVE_CAP_CONFIG_INVALID)
    answering = [
        (manifest, rule.answers)
        for manifest in draft.manifests(catalog)
        for rule in manifest.tools.values()
        if rule.answers and rule.permission != "deny"
    ]
    replies = [answers for _, answers in answering if answers.effect == "reply"]
    fetchers = [
        manifest.tools[answers.tool] for manifest, answers in answering if answers in replies
    ]
    forwards = any(answers.effect == "forward" for _, answers in answering)
    keeps_apart = rules.other_customers != "allow" or rules.one_thread
    has_another_use = {"relays": keeps_apart, "also_allowed": keeps_apart or forwards}
    for name in ("relays", "reply_all", "also_allowed"):
        if getattr(rules, name) and not (rules.reply_only or has_another_use.get(name)):
            yield Problem(f"rules.{name}", "only works with reply_only. Set that, or remove it.")
    fed = {
        **dict.fromkeys(
            ("reply_only", "second_reply", "replies_per_sender_daily"), ("answers", replies)
        ),
        "relays": ("answers.thread.replyToPath", [a for a in replies if a.thread.reply_to_path]),
        "reply_all": ("answers.thread.othersPaths", [a for a in replies if a.thread.others_paths]),
    }
    for name, (key, feeders) in fed.items():
        if getattr(rules, name) not in (False, None, (), "allow") and not feeders:
            message = f"cannot be enforced: no manifest of this profile has a tool with `{key}`."
            yield Problem(f"rules.{name}", f"{message} Add that, or remove the rule.")
    windows = {each.read.age_bound for each in fetchers if each.read and each.read.age_bound}
    for bound in sorted(windows - set(draft.bounds)) if rules.reply_only else ():
        message = "is missing, so no message is recent enough for reply_only to answer. Add it."
        yield Problem(f"bounds.{bound}", message)


def _isolation_problems(draft: Draft, catalog: Catalog) -> Iterator[Problem]:
    """The same, for the rules that keep customers apart."""
    rules, own = draft.file.rules, draft.manifests(catalog)
    for name in ("one_thread", "thread_key_connectors"):
        if getattr(rules, name) and not any(manifest.lister for manifest in own):
            message = (
                "cannot be enforced: none of the mandate's connectors gives wake-ups, which need "
                "`threads` in its manifest. Add that, or remove the rule."
            )
            yield Problem(f"rules.{name}", message)
    for manifest in own if rules.one_thread and any(each.lister for each in own) else ():
        takes_replies = any(rule.effect == "reply" for rule in manifest.tools.values())
        if takes_replies and not (manifest.lister or manifest.id in rules.thread_key_connectors):
            message = (
                f"would leave {manifest.id} unanswered, since it gives no wake-ups. Add `threads` "
                "to its manifest, or leave it out of `connectors`."
            )
            yield Problem("rules.one_thread", message)
    for index, id in enumerate(rules.thread_key_connectors):
        if [id] == [manifest.id for manifest in own]:
            message = "is the key's own connector, where it reaches one thread. Remove it."
            yield Problem(f"rules.thread_key_connectors[{index}]", message)
        if id not in catalog.manifests:
            message = f"There is no connector {quote(id)}. {nearest(id, catalog.manifests)}"
            yield Problem(f"rules.thread_key_connectors[{index}]", message)
    if rules.other_customers == "allow":
        if rules.own_details:
            message = "only works with other_customers. Set that, or remove it."
            yield Problem("rules.own_details", message)
        return
    silent = [manifest.id for manifest in own if manifest.hides_whose_it_reads]
    if silent or not any(each.details for each in catalog.manifests.values()):
        which = f"the manifest of {silent[0]} has no" if silent else "no manifest has"
        message = f"cannot be enforced: {which} `details`. Add that, or remove the rule."
        yield Problem("rules.other_customers", message)
