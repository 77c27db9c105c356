"""The mandates of a replay: those that the agents held, and those that they hold with the draft."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sqlalchemy import select

from gateway.errors import Code, Invalid, Problem, Refusal
from gateway.hap.mandates import Grant
from gateway.hap.profiles import Kind
from gateway.identity.agents import agent_by_id, agent_named
from gateway.identity.teams import all_teams, team_named
from gateway.identity.users import User, all_users, handle
from gateway.mandates.breadth import admits_all_of
from gateway.mandates.drafts import Draft
from gateway.mandates.signed import Mandate, Parties, connectors_at_stake, mandate_by_id
from gateway.policy.customers import finds_the_same
from gateway.store.database import Transaction
from gateway.store.tables.authority import mandates

_NEVER = 2**62


class MandatePeriod(NamedTuple):
    """A mandate, from when it was signed until it was revoked."""

    mandate: Mandate
    """As it was before it was revoked or suspended."""
    start: float
    end: float


@dataclass(frozen=True)
class ReplayMandates:
    agents: Mapping[str, str]
    """From id to name: the draft's agents, and those who would lose their mandate to it."""
    past: Sequence[MandatePeriod]
    """Of every agent, newest first."""
    drafted: Sequence[MandatePeriod]
    """The same, with the draft in place of each version of the mandate that has its name."""
    notes: tuple[str, ...]


def held_at(periods: Iterable[MandatePeriod], agent_id: str, at: float) -> list[Mandate]:
    return [m for m, start, end in periods if start <= at < end and agent_id in m.parties.agents]


def replay_mandates(
    tx: Transaction, draft: Draft, owner: User | None, since: float
) -> ReplayMandates:
    agents = _agents(tx, draft)
    past, team = _periods(tx, since), _team(tx, draft, owner, agents)
    versions = _versions(past, draft, owner, agents, team)
    if not versions:
        beside = [
            mandate
            for mandate, _, end in past
            if tx.now < min(end, mandate.grant.expires_at)
            and mandate.grant.profile.name == draft.profile.name
            and set(agents) & set(mandate.parties.agents)
        ]
        note = "The draft replaces no mandate, so the calls were judged under it alone."
        if own := [m.name for m in beside if owner is None or m.parties.owner == owner.id]:
            note += (
                f" Signed, it would stand beside {', '.join(map(repr, own))}, and any one "
                "mandate suffices. To narrow a mandate, give the draft its name."
            )
        for mandate in (m for m in beside if owner and m.parties.owner != owner.id):
            giver = all_users(tx)[mandate.parties.owner].name
            note += (
                f" {giver}'s mandate {mandate.name!r} would still let through all that it allows, "
                f"whatever is shown here. Only {giver}, a lead or an admin can end that."
            )
        others = [t for t in past if t.mandate.grant.profile.name != draft.profile.name]
        alone = _as_mandate(
            draft, "draft", _NEVER, Parties(owner.id if owner else "", agents, team=team)
        )
        drafted = [MandatePeriod(alone, 0, math.inf), *others]
        return ReplayMandates(_named(tx, agents), past, drafted, (note,))

    def with_the_draft(period: MandatePeriod) -> MandatePeriod:
        old = period.mandate
        parties = replace(old.parties, agents=agents, team=team)
        return period._replace(mandate=_as_mandate(draft, old.id, old.grant.expires_at, parties))

    ids = {version.id for version in versions}
    drafted = [with_the_draft(period) if period.mandate.id in ids else period for period in past]
    notes: tuple[str, ...] = ()
    if len(versions) > 1:
        notes += (
            f"Your draft was used in place of {len(versions)} versions of {draft.file.name!r}.",
        )
    return ReplayMandates(_named(tx, (*agents, *versions[0].parties.agents)), past, drafted, notes)


def _agents(tx: Transaction, draft: Draft) -> tuple[str, ...]:
    found, problems = [], []
    for index, name in enumerate(draft.file.agents):
        try:
            found.append(agent_named(tx, name).id)
        except Refusal as error:
            problems.append(Problem(f"agents[{index}]", error.message))
    if problems:
        raise Invalid(problems)
    return tuple(found)


def _team(tx: Transaction, draft: Draft, owner: User | None, agents: Sequence[str]) -> str | None:
    """The id of the one that the draft names. A team's past calls are not for outsiders to try."""
    try:
        named = team_named(tx, draft.file.team).id if draft.file.team else None
    except Refusal as error:
        raise Invalid([Problem("team", error.message)]) from None
    for team in all_teams(tx).touched(named, agents, connectors_at_stake(tx, draft)):
        if owner and not (owner.admin or owner.id in team.leads):
            message = (
                f"The draft is over agents or connectors of the team {team.name}, so only its "
                "leads may try it. Name others in `agents` and `connectors`, or ask a lead."
            )
            raise Refusal(Code.NOT_PERMITTED, message, "user")
    return named


def _named(tx: Transaction, ids: Iterable[str]) -> dict[str, str]:
    return {agent_id: agent_by_id(tx, agent_id).name for agent_id in ids}


def _periods(tx: Transaction, since: float) -> list[MandatePeriod]:
    query = (
        select(mandates.c.id, mandates.c.created_at, mandates.c.revoked_at)
        .where(mandates.c.revoked_at.is_(None) | (mandates.c.revoked_at >= since))
        .order_by(mandates.c.created_at.desc(), mandates.c.id.desc())
    )
    return [
        MandatePeriod(
            replace(mandate_by_id(tx, row.id), revoked_at=None, teams=()),
            row.created_at,
            row.revoked_at or math.inf,
        )
        for row in tx.execute(query).all()
    ]


def _versions(
    past: Sequence[MandatePeriod],
    draft: Draft,
    owner: User | None,
    agents: Sequence[str],
    team: str | None,
) -> list[Mandate]:
    """The mandates of the draft's name and owner or team, newest first."""
    named = [t.mandate for t in past if handle(t.mandate.name) == handle(draft.file.name)]
    of_team = [
        m for m in named if team and m.parties.team == team and set(agents) & set(m.parties.agents)
    ]
    if owner or of_team:
        return [m for m in named if m in of_team or (owner and m.parties.owner == owner.id)]
    owners = {m.parties.owner for m in named if set(agents) & set(m.parties.agents)}
    if len(owners) > 1:
        message = f"Several users gave a mandate {draft.file.name!r}. Say whose, with --as USER."
        raise Refusal(Code.INVALID_INPUT, message, "user")
    return [mandate for mandate in named if mandate.parties.owner in owners]


def _as_mandate(draft: Draft, mandate_id: str, expires_at: int, parties: Parties) -> Mandate:
    """Unsigned: good for a decision, and never for a ticket."""
    mode, caps = draft.file.commitment_mode, draft.file.above_cap_caps
    grant = Grant(mandate_id, draft.profile, draft.bounds, "", mode, caps, 0, expires_at)
    return Mandate(grant, draft, parties, {})


class ReducedMandate(NamedTuple):
    mandate: Mandate
    needs_arguments: bool
    """Whether any check is left that looks at a call's arguments."""


def reduced(signed: Mandate, drafted: Mandate) -> ReducedMandate | None:
    """The draft, without the checks that a call has already passed under the signed mandate.

    A check of the arguments that the draft does not tighten would pass again. So a draft that
    changes only counts needs no call's text. None where the profile or the connectors differ.
    """
    old, new, profile = signed.terms, drafted.terms, drafted.grant.profile
    if signed.grant.profile.hash != profile.hash or old.connectors != new.connectors:
        return None
    per_call = [name for name, b in profile.bounds.items() if b.kind is Kind.PER_TRANSACTION]
    unchanged = {name for name in per_call if old.bounds.get(name) == new.bounds.get(name)}
    before, rules = old.file.rules, new.file.rules
    # reply_only depends on the read window too, which is one of the bounds for a single call.
    same_replies = before.reply_only and len(unchanged) == len(per_call)
    if same_replies and admits_all_of(rules, before):
        rules = rules.model_copy(update={"reply_only": False})
    if set(rules.ask_if) <= set(before.ask_if):
        rules = rules.model_copy(update={"ask_if": ()})
    if finds_the_same(before, rules):
        rules = rules.model_copy(update={"other_customers": "allow"})
    needs_arguments = bool(
        rules.reply_only
        or rules.other_customers != "allow"
        or rules.ask_if
        or rules.replies_per_sender_daily
        or (rules.second_reply != "allow" and before.second_reply == "allow" and before.reply_only)
        or old.scope != new.scope
        or len(unchanged) < len(per_call)
        or profile.summed_fields
        or drafted.grant.caps.keys() & unchanged
    )
    bounds = {name: value for name, value in new.bounds.items() if name not in unchanged}
    file = new.file.model_copy(update={"rules": rules})
    terms = replace(new, file=file, scope=new.scope if needs_arguments else {})
    grant = drafted.grant if needs_arguments else replace(drafted.grant, bounds=bounds)
    return ReducedMandate(replace(drafted, grant=grant, terms=terms), needs_arguments)
