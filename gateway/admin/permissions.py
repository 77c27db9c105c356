"""Which user may see or do what. The console and the commands hold no such rule themselves.

An admin sees everything, and manages users, agents (accounts.py) and teams. A user sees the calls
under mandates that name them. A team's members see its proposals, and its leads all that is the
team's. Any user may give a mandate over what is no team's. Who may approve a call is its mandate's
to say, and neither an admin nor a lead is an exception: see `policy.decision.deciders`.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from gateway.approvals.views import CallView, team_of_call, view_call
from gateway.catalog.manifests import OWN_TOOLS
from gateway.errors import Code, Refusal
from gateway.identity.agents import Agent, Status, all_agents
from gateway.identity.oauth.grants import ClientGrant, grants_where
from gateway.identity.teams import Team, all_teams
from gateway.identity.users import User, all_users
from gateway.mandates.signed import Mandate, all_mandates, mandate_by_id, mandates_of
from gateway.store.calls.call import Call
from gateway.store.calls.history import CallFilter, TeamCalls, TeamlessCalls
from gateway.store.calls.records import Summary
from gateway.store.database import Transaction


def may_settle(tx: Transaction, user: User, call: Call | Summary) -> bool:
    """Also reopen, or note. An admin and a lead may too: the mandate's people may be gone."""
    if user.admin:
        return True
    parties = mandate_by_id(tx, call.mandate_id).parties if call.mandate_id else None
    if parties and user.id in parties.users:
        return True
    # What is no team's stays its owner's, also when a team has suspended the mandate.
    team = team_of_call(tx, call)
    return leads(user, team) if team else bool(parties and user.id == parties.owner)


def may_see(tx: Transaction, user: User, call: Call | Summary) -> bool:
    team = team_of_call(tx, call) if call.proposed_at else None
    return (team is not None and user.id in team.members) or may_settle(tx, user, call)


def leads(user: User, team: Team | None) -> bool:
    return team is not None and user.id in team.leads


def may_see_and_revoke(user: User, mandate: Mandate) -> bool:
    is_lead = any(leads(user, team) for team in mandate.teams)
    return user.admin or user.id == mandate.parties.owner or is_lead


def may_renew(user: User, mandate: Mandate) -> bool:
    """A lead signs it in their own name."""
    is_lead = bool(mandate.teams) and all(leads(user, team) for team in mandate.teams)
    return is_lead or (mandate.parties.owner == user.id and not mandate.suspended_by)


def require_may_renew(user: User, mandate: Mandate) -> None:
    if not may_renew(user, mandate):
        who = "the user who gave a mandate"
        if mandate.teams:
            who = f"a lead of the team {' and '.join(team.name for team in mandate.teams)}"
        raise Refusal(Code.NOT_PERMITTED, f"Only {who} may renew or replace it. Ask them.", "user")


def may_give_over(user: User, team: Team | None) -> bool:
    """Of an agent or a connector. An admin is no exception, but can make themselves a lead."""
    return team is None or leads(user, team)


def may_know_of(tx: Transaction, user: User | None, connector: str) -> bool:
    """A team's connector is its members' business."""
    team = all_teams(tx).of_connector.get(connector)
    return user is None or user.admin or team is None or user.id in team.members


def may_know_agents(tx: Transaction, user: User, agent_ids: Collection[str]) -> bool:
    """Their other mandates and their past calls. Naming an agent in a draft is not enough."""
    team_of = all_teams(tx).of_agent
    return user.admin or all(
        leads(user, team_of.get(id))
        or all(m.revoked_at for m in mandates_of(tx, id))
        or any(user.id in m.parties.users for m in mandates_of(tx, id) if not m.revoked_at)
        for id in agent_ids
    )


def agents_in_charge(tx: Transaction, user: User) -> list[Agent]:
    """Those that the user may see, pause and revoke."""
    if not (user.admin or all_teams(tx).led_by(user)):
        message = "Only an admin, or a team's lead, may do this. Ask one."
        raise Refusal(Code.NOT_PERMITTED, message, "user")
    team_of = all_teams(tx).of_agent
    return [each for each in all_agents(tx) if user.admin or leads(user, team_of.get(each.id))]


def require_may_settle(tx: Transaction, user: User | None, call: Call) -> None:
    if user is None or not may_settle(tx, user, call):
        message = (
            "Only the mandate's owner, its approvers, a lead of its team or an admin may settle "
            "this call. Ask one of them."
        )
        raise Refusal(Code.NOT_PERMITTED, message, "user")


def call_in_sight(tx: Transaction, user: User, call_id: str) -> CallView:
    """A call that the user may not see is refused like one that does not exist."""
    try:
        seen = view_call(tx, call_id)
        if may_see(tx, user, seen.call):
            return seen
    except Refusal as refusal:
        if refusal.code is not Code.NOT_FOUND:
            raise
    raise Refusal(Code.NOT_FOUND, "There is no such call, or it is not yours to see.", "id")


def mandate_in_sight(tx: Transaction, user: User, mandate_id: str) -> Mandate:
    try:
        mandate = mandate_by_id(tx, mandate_id)
        if may_see_and_revoke(user, mandate):
            return mandate
    except Refusal as refusal:
        if refusal.code is not Code.MANDATE_NOT_FOUND:
            raise
    raise Refusal(Code.NOT_FOUND, "There is no such mandate, or it is not yours to see.", "id")


def mandates_naming(tx: Transaction, user: User) -> list[Mandate]:
    """With those that have ended, since their calls remain."""
    return [m for m in all_mandates(tx, revoked=True) if user.id in m.parties.users]


def mandates_in_sight(tx: Transaction, user: User) -> list[Mandate]:
    return [m for m in all_mandates(tx, revoked=True) if may_see_and_revoke(user, m)]


def calls_in_sight(tx: Transaction, user: User | None) -> CallFilter:
    """What `may_see` allows, as a query. With no `user`, as for whoever can run commands, all."""
    if user is None or user.admin:
        return CallFilter()
    every, teams = all_mandates(tx, revoked=True), all_teams(tx)
    theirs = [mandate for mandate in every if user.id in mandate.parties.users]
    barred = [
        m
        for m in every
        if m.parties.owner == user.id and user.id in m.parties.barred and not m.team
    ]
    joined = teams.joined_by(user)
    near = [mandate for mandate in every if any(user.id in t.members for t in mandate.teams)]
    # An owner may call by hand, as well.
    callers = {id for m in (*theirs, *barred, *near) for id in (m.parties.owner, *m.parties.agents)}
    callers.update(*(team.agents for team in joined))

    def calls_of(some: Sequence[Team]) -> TeamCalls | None:
        naming = [mandate.id for mandate in near if mandate.team in some]
        connectors = [id for team in some for id in team.connectors]
        agents = [id for team in some for id in team.agents]
        return TeamCalls(connectors, agents, naming, [*teams.of_connector]) if some else None

    led = teams.led_by(user)
    teamless = TeamlessCalls([m.id for m in barred], [*teams.of_connector], [*teams.of_agent])
    only_joined = [team for team in joined if team not in led]
    return CallFilter(
        [mandate.id for mandate in theirs],
        callers,
        led=calls_of(led),
        joined=calls_of(only_joined),
        teamless=teamless if barred else None,
    )


def activity_in_sight(tx: Transaction, user: User) -> tuple[CallFilter, list[Agent]]:
    """The calls that a user may list, and the agents that they may pick from.

    Agents poll the gateway's own tools so often that those calls would bury the rest.
    """
    theirs = replace(calls_in_sight(tx, user), hidden_tools=OWN_TOOLS)
    return theirs, [each for each in all_agents(tx) if user.admin or each.id in theirs.caller_ids]


def may_grant(tx: Transaction, user: User, agent_id: str) -> bool:
    """Whether a user may let a client act as an agent. They must not come by others' mandates."""
    if user.admin:
        return True
    held = [
        m for m in mandates_of(tx, agent_id) if not m.revoked_at and m.grant.expires_at > tx.now
    ]
    if team := all_teams(tx).of_agent.get(agent_id):
        return leads(user, team) and all(may_renew(user, mandate) for mandate in held)
    return {mandate.parties.owner for mandate in held} == {user.id}


def grantable_agents(tx: Transaction, user: User) -> list[Agent]:
    user = all_users(tx)[user.id]
    present = [agent for agent in all_agents(tx) if agent.status is not Status.REVOKED]
    return [agent for agent in present if not user.removed and may_grant(tx, user, agent.id)]


def require_may_grant(tx: Transaction, user: User, agent_id: str) -> None:
    if agent_id not in {agent.id for agent in grantable_agents(tx, user)}:
        message = (
            "Only an admin, a lead of its team, or the user who gave all of its mandates, may let "
            "a client act as an agent. Choose one of those listed."
        )
        raise Refusal(Code.NOT_PERMITTED, message, "agent")


def grants_for(tx: Transaction, user: User) -> list[ClientGrant]:
    """What a user may see and revoke: their own grants, their teams', and those they could give."""
    team_of = all_teams(tx).of_agent
    return [
        grant
        for grant in grants_where(tx)
        if user.id == grant.user.id
        or leads(user, team_of.get(grant.agent.id))
        or may_grant(tx, user, grant.agent.id)
    ]
