"""A mandate in plain words, for the person who signs it. Each missing limit is said aloud."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gateway.catalog.catalog import Catalog
from gateway.catalog.manifests import Manifest, escapes, unfed
from gateway.hap.mandates import Mode
from gateway.hap.profiles import Bound, Kind
from gateway.hap.scope import items, takes_a_pattern
from gateway.identity.users import handle
from gateway.mandates.drafts import Draft
from gateway.mandates.signed import Mandate, Parties
from gateway.upstream.listings import Listing

_ADDRESSED = ("email", "domain")


class Line(NamedTuple):
    label: str
    text: str
    warning: bool = False
    """Something is unlimited, or is not as the signer may assume."""


def duration(seconds: float) -> str:
    for size, unit in ((86_400, "day"), (3600, "hour"), (60, "minute")):
        if seconds >= 2 * size or seconds == size:
            count = round(seconds / size, 1)
            return f"{count:g} {unit}{'' if count == 1 else 's'}"
    return f"{round(seconds)} second{'' if round(seconds) == 1 else 's'}"


def plain_words(
    draft: Draft,
    catalog: Catalog,
    owner: str,
    listings: Mapping[str, Listing] | None = None,
    *,
    is_tied: bool = False,
) -> list[Line]:
    file = draft.file
    reads = [
        rule.read
        for manifest in draft.manifests(catalog)
        for rule in manifest.tools.values()
        if rule.read
    ]
    windows = {read.age_bound for read in reads}
    counted = {read.count_bound for read in reads}
    idle = set(unfed(draft.profile, draft.manifests(catalog)))
    return [
        Line("Mandate", f"{file.name}, under the profile {draft.profile.id}"),
        Line("Given by", owner),
        Line("Given to", ", ".join(file.agents)),
        _connector_line(draft, catalog, listings or {}, is_tied),
        *([Line("Team", f"{file.team}, whose mandates share their counts")] if file.team else []),
        Line("Intent", file.intent),
        Line("Lasts", duration(draft.ttl)),
        *(
            _bound_line(draft, bound, bound.name in windows, bound.name in counted, idle)
            for bound in draft.profile.bounds.values()
        ),
        *_exception_lines(draft, catalog),
        *_scope_lines(draft, idle),
        *_attachment_lines(draft, catalog),
        *_rule_lines(draft, catalog),
        *_isolation_lines(draft),
        *_review_lines(draft, owner),
        *_pointless_terms(draft),
    ]


def _pointless_terms(draft: Draft) -> Iterator[Line]:
    """Those that another term of the same mandate undoes."""
    file, profile = draft.file, draft.profile
    for name, cap in file.above_cap_caps.items():
        limit = draft.bounds.get(name)
        if isinstance(limit, int | float) and isinstance(cap, int | float) and cap >= limit:
            text = f"{cap} is not below the limit of {limit}, so a call above it is refused"
            yield Line(f"The cap on “{profile.bounds[name].label}” asks no one", text, True)
    for name, value in draft.scope.items():
        if (field := profile.scope[name]).format not in _ADDRESSED or not field.required_for:
            continue
        allowed = set(items(value))
        allowed |= {each.rpartition("@")[2] for each in allowed}
        compared = (lambda to: to.rpartition("@")[2]) if field.format == "domain" else str
        if shut_out := [to for to in file.rules.also_allowed if compared(to) not in allowed]:
            text = f"{', '.join(shut_out)}: “{field.label}” lacks it, so mail to it is refused"
            yield Line("Also allowed, but shut out", text, True)


def connector_name(manifest: Manifest, listings: Mapping[str, Listing]) -> str:
    """With its address, and whether it is real, as far as a server has seen that."""
    listing = listings.get(manifest.id) or Listing(manifest.id)
    mode = {"live": "live", "simulation": "simulated"}.get(listing.mode or "")
    facts = ", ".join(filter(None, (manifest.address or listing.mailbox, mode)))
    return f"{manifest.id} ({facts})" if facts else manifest.id


def _connector_line(
    draft: Draft, catalog: Catalog, listings: Mapping[str, Listing], is_tied: bool
) -> Line:
    if draft.connectors == {}:
        text = "none yet: it is tied to the first connector of its profile, and covers no later one"
        return Line("Connectors", text, True)
    present = {each.id: connector_name(each, listings) for each in draft.covered(catalog)}
    gone = [f"{id} (removed)" for id in draft.connectors or () if id not in present]
    note = "none that is added later"
    if draft.connectors is None:
        note = "it is tied to these when a gateway next starts"
    elif is_tied:
        note = "it was tied to these after signing, and covers none that is added later"
    return Line("Connectors", f"{', '.join((*present.values(), *gone))}; {note}", bool(gone))


def replacement_note(draft: Draft, parties: Parties, old: Mandate, title: str) -> Line:
    text = (
        f"It replaces {title}. Of its open proposals, those that this one would also ask about "
        "stay, and the others expire."
    )
    losers = [
        name
        for name in old.terms.file.agents
        if handle(name) not in {*map(handle, draft.file.agents)}
    ]
    if losers:
        text += f" {', '.join(losers)} {'lose their' if losers[1:] else 'loses its'} mandate."
    if old.grant.profile.id != draft.profile.id:
        return Line("Replaces", f"{text} The profile is new, so counts start again at 0.", True)
    if old.parties.counted_for != parties.counted_for:
        whose = "the team's" if parties.team else "your own"
        return Line(
            "Replaces", f"{text} What it used no longer counts: the counts are {whose}.", True
        )
    return Line("Replaces", f"{text} What was used so far still counts.", bool(losers))


def sharing_notes(
    draft: Draft, others: list[Mandate], replaced: Mandate | None = None
) -> Iterator[Line]:
    """What signing means next to the `others` in force: the owner's own, or the team's."""
    if replaced:
        yield replacement_note(draft, replaced.parties, replaced, f"your mandate {replaced.name!r}")
    shared = [m.name for m in others if m != replaced and m.grant.profile.id == draft.profile.id]
    if shared:
        whose, names = "the team's" if draft.file.team else "your", ", ".join(map(repr, shared))
        yield Line("Counts", f"shared with {whose} other mandates under this profile: {names}")


def _bound_line(
    draft: Draft, bound: Bound, is_read_window: bool, counts_reads: bool, idle: set[str]
) -> Line:
    label, value = f"{bound.label} ({bound.name})", draft.bounds.get(bound.name)
    if bound.label == bound.name:
        label = bound.name
    if value is None:
        if is_read_window or bound.kind is Kind.ENUM:
            return Line(label, "not set, so the tools that need it are refused", True)
        return Line(label, "no limit", True)
    if bound.kind is Kind.ENUM:
        return Line(label, str(value))
    if bound.name in idle and _is_summed(draft, bound):
        return Line(label, f"{value}, but no tool gives its {bound.of}, so those are refused", True)
    if (bound.applies_to == () and not counts_reads) or (bound.of and bound.name in idle):
        return Line(label, f"{value}, but no tool counts toward it: no limit", True)
    if value == 0 and bound.window:
        return Line(label, "none")
    unit = "" if bound.unit in ("", "count") else f" {bound.unit.removeprefix('currency:')}"
    if bound.window is None:
        return Line(label, f"at most {value}{unit}")
    text = f"at most {value}{unit} {bound.window.words}"
    actions = [action for action in draft.profile.action_types if bound.governs(action)]
    return Line(label, f"{text}, for {', '.join(actions)} together" if actions[1:] else text)


def _exception_lines(draft: Draft, catalog: Catalog) -> Iterator[Line]:
    manifests = draft.manifests(catalog)
    for name, bound in draft.profile.bounds.items():
        free = [
            manifest.exposed(tool)
            for manifest in manifests
            for tool, rule in manifest.tools.items()
            if escapes(rule, bound, draft.profile, manifests) and draft.allows(rule.action_type)
        ]
        if free and name in draft.bounds:
            yield Line(f"Not limited by {name}", f"{', '.join(free)}: no {bound.of} is given", True)


def _is_summed(draft: Draft, bound: Bound) -> bool:
    return any(bound.of in draft.profile.summed_for(each) for each in draft.profile.action_types)


def _scope_lines(draft: Draft, idle: set[str]) -> Iterator[Line]:
    fields = draft.profile.scope
    for name, field in fields.items():
        # Addresses and domains limit the same thing. Any other field limits something else.
        others = (fields[other].format for other in draft.scope.keys() - idle)
        narrowed = field.format in _ADDRESSED and (
            draft.file.rules.reply_only or any(format in _ADDRESSED for format in others)
        )
        label = name if field.label == name else f"{field.label} ({name})"
        if name in draft.scope:
            value = draft.scope[name]
            listed = f"what matches {value}" if takes_a_pattern(field) else ", ".join(items(value))
            if name in idle and field.names_sources:
                yield Line(label, f"{listed}, but no tool gives this value: none can be used", True)
            elif name in idle and not field.required_for:
                yield Line(label, f"{listed}, but no tool gives this value: no limit", True)
            else:
                yield Line(label, f"only {listed}")
        elif field.names_sources:
            yield Line(label, "none")
        elif "enum" in field.kinds:
            yield Line(label, "not set, so calls that give one are refused", True)
        elif field.required_for and not any(map(draft.allows, field.required_for)):
            continue
        else:
            unlimited = "no limit: anyone" if field.format in _ADDRESSED else "no limit"
            yield Line(label, "no limit of its own" if narrowed else unlimited, not narrowed)


def _attachment_lines(draft: Draft, catalog: Catalog) -> Iterator[Line]:
    if idle := draft.idle_sources(catalog):
        lacking = "no connector of this mandate has such documents. Add the connector that does"
        text = f"{', '.join(idle)}: {lacking}"
        yield Line("Nothing can be attached from", text, True)


def _rule_lines(draft: Draft, catalog: Catalog) -> Iterator[Line]:
    rules = draft.file.rules
    if rules.reply_only:
        also = f", and to {', '.join(rules.also_allowed)}" if rules.also_allowed else ""
        yield Line("Replies only", f"to the sender of the message that is answered{also}")
    if rules.relays:
        yield Line("Relays", f"mail from {', '.join(rules.relays)} is answered at its Reply-To")
    if rules.reply_all:
        those = "those whom the sender put in To and Cc, if the sender is verified"
        yield Line("Replies also go to", f"{those} or we have written to them in the thread")
    tools = (rule for m in draft.manifests(catalog) for rule in m.tools.values())
    if any(rule.effect == "forward" and draft.allows(rule.action_type) for rule in tools):
        takers = f"with their attachments, to {', '.join(rules.also_allowed)}"
        nobody = "to no one, since also_allowed is not set"
        yield Line("Hands messages over", takers if rules.also_allowed else nobody)
    if most := rules.replies_per_sender_daily:
        yield Line("Mails to one address", f"{most} in any 24 hours; one more goes to a person")
    if rules.second_reply != "allow":
        fate = "goes to a person" if rules.second_reply == "ask" else "is refused"
        yield Line("A second reply", f"to the same message {fate}")
    if rules.ask_if:
        yield Line("Asks a person if", f"a call says {' or '.join(map(repr, rules.ask_if))}")


def _isolation_lines(draft: Draft) -> Iterator[Line]:
    rules = draft.file.rules
    if rules.other_customers != "allow":
        fate = "goes to a person" if rules.other_customers == "ask" else "is refused"
        text = f"a mail that copies them {fate}. This covers what the agents read from now on"
        yield Line("Other customers' details", text)
        if rules.also_allowed:
            yield Line("Any customer's details may go to", ", ".join(rules.also_allowed))
    if rules.own_details:
        yield Line("The company's own details", ", ".join(map(repr, rules.own_details)))
    if rules.one_thread:
        text = "the agents work only with the key of a wake-up, whatever their other mandates say"
        yield Line("One thread at a time", text)
    if named := rules.thread_key_connectors:
        text = f"{', '.join(named)}, with every customer's data that a mandate allows there"
        yield Line("A wake-up's key also reaches", text, True)


def _review_lines(draft: Draft, owner: str) -> Iterator[Line]:
    file = draft.file
    if file.commitment_mode is Mode.REVIEW:
        yield Line("Review", "a person approves every change")
    elif file.commitment_mode is Mode.AUTOMATIC:
        unless = ", unless a rule, the tool or the agent asks for one"
        yield Line("Review", f"automatic: changes go without a person{unless}")
    else:
        caps = ", ".join(f"{name} {cap}" for name, cap in file.above_cap_caps.items())
        named = [
            n for n in file.above_cap_approvers if not (file.team and handle(n) == handle(owner))
        ]
        who = f"{' or '.join(named)} decides"
        if file.above_cap_approvals == "all" and named[1:]:
            who = f"{' and '.join(named)} must each say yes"
        who += f", and never {owner}" if file.team else ""
        yield Line("Review", f"automatic up to {caps}; above that, {who}")
    anyone = f"whoever is a member of the team {file.team} at the time" if file.team else owner
    who = " or ".join(dict.fromkeys((anyone, *file.approvers)))
    yield Line("Approvers", f"{who}; a proposal waits {duration(file.approval_timeout)}")
