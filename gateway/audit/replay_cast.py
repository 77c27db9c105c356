"""Which mandates a replay's agents held, and which they hold once the draft stands in."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sqlalchemy import select

from gateway.errors import Code, Invalid, Problem, Refusal
from gateway.hap.mandates import Grant
from gateway.identity.agents import agent_by_id, agent_named
from gateway.identity.names import handle
from gateway.identity.users import User
from gateway.mandates.drafts import Draft
from gateway.mandates.signed import Mandate, Parties, mandate_by_id
from gateway.store.tables.authority import mandates
from gateway.store.transactions import Transaction

_NEVER = 2**62


class Tenure(NamedTuple):
    mandate: Mandate
    """As it was before it was revoked."""
    start: float
    end: float


@dataclass(frozen=True)
class Cast:
    agents: Mapping[str, str]
    """From id to name: the draft's agents, and those who would lose their mandate to it."""
    past: Sequence[Tenure]
    """Of every agent, newest first."""
    drafted: Sequence[Tenure]
    notes: tuple[str, ...]


def held(tenures: Iterable[Tenure], agent_id: str, at: float) -> list[Mandate]:
    return [m for m, start, end in tenures if start <= at < end and agent_id in m.parties.agents]


def cast_of(tx: Transaction, draft: Draft, owner: User | None, since: float) -> Cast:
    agents = _agents(tx, draft)
    past = _tenures(tx, since)
    versions = _versions(past, draft, owner, agents)
    if not versions:
        beside = [
            mandate.name
            for mandate, _, end in past
            if end > tx.now < mandate.grant.expires_at
            and mandate.grant.profile.name == draft.profile.name
            and set(agents) & set(mandate.parties.agents)
        ]
        note = "The draft replaces no mandate, so the calls were judged under it alone."
        if beside:
            note += (
                f" Signed, it would stand beside {', '.join(map(repr, beside))}, and any one "
                "mandate suffices. To narrow a mandate, give the draft its name."
            )
        others = [t for t in past if t.mandate.grant.profile.name != draft.profile.name]
        alone = _as_mandate(draft, "draft", _NEVER, Parties(owner.id if owner else "", agents))
        drafted = [Tenure(alone, 0, math.inf), *others]
        return Cast(_named(tx, agents), past, drafted, (note,))

    def stand_in(tenure: Tenure) -> Tenure:
        old = tenure.mandate
        parties = replace(old.parties, agents=agents)
        return tenure._replace(mandate=_as_mandate(draft, old.id, old.grant.expires_at, parties))

    ids = {version.id for version in versions}
    drafted = [stand_in(tenure) if tenure.mandate.id in ids else tenure for tenure in past]
    notes: tuple[str, ...] = ()
    if len(versions) > 1:
        notes += (f"The draft stands in for {len(versions)} versions of {draft.file.name!r}.",)
    return Cast(_named(tx, (*agents, *versions[0].parties.agents)), past, drafted, notes)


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


def _named(tx: Transaction, ids: Iterable[str]) -> dict[str, str]:
    return {agent_id: agent_by_id(tx, agent_id).name for agent_id in ids}


def _tenures(tx: Transaction, since: float) -> list[Tenure]:
    query = (
        select(mandates.c.id, mandates.c.created_at, mandates.c.revoked_at)
        .where(mandates.c.revoked_at.is_(None) | (mandates.c.revoked_at >= since))
        .order_by(mandates.c.created_at.desc(), mandates.c.id.desc())
    )
    return [
        Tenure(
            replace(mandate_by_id(tx, row.id), revoked_at=None),
            row.created_at,
            row.revoked_at or math.inf,
        )
        for row in tx.execute(query).all()
    ]


def _versions(
    past: Sequence[Tenure], draft: Draft, owner: User | None, agents: Sequence[str]
) -> list[Mandate]:
    """The mandates of the draft's name and owner, newest first."""
    named = [t.mandate for t in past if handle(t.mandate.name) == handle(draft.file.name)]
    if owner:
        return [mandate for mandate in named if mandate.parties.owner == owner.id]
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
