"""Managing teams, and what follows for the mandates over their agents and connectors.

Admins make teams and give them agents and connectors. A team's leads also choose its people and
its chat. Where `by` is None, an operator acts at a terminal.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from pydantic import HttpUrl, ValidationError

from gateway.admin.accounts import require_admin
from gateway.admin.client_grants import end_grants_beyond_reach
from gateway.admin.mandates import end_mandate
from gateway.admin.permissions import leads
from gateway.catalog.mailboxes import current_mailboxes
from gateway.errors import Code, Refusal
from gateway.gate import proposals
from gateway.identity import teams
from gateway.identity.agents import Status, agent_by_id
from gateway.identity.teams import Holding, Role, Team, all_teams
from gateway.identity.users import User, all_users, handle, require_present
from gateway.mandates.signed import (
    Mandate,
    all_mandates,
    connectors_at_stake,
    mandate_by_id,
    mandates_of,
)
from gateway.store.calls import records
from gateway.store.database import Transaction

_LONGEST_URL = 2000


class Effects(NamedTuple):
    """What a change to a team did to mandates."""

    suspended: list[Mandate]
    revived: list[Mandate]
    expired: Sequence[str] = ()
    """The ids of the proposals that ended with the suspension."""


def teams_in_sight(tx: Transaction, user: User) -> list[Team]:
    return list(all_teams(tx)) if user.admin else all_teams(tx).joined_by(user)


def team_in_sight(tx: Transaction, user: User, team_id: str) -> Team:
    for team in teams_in_sight(tx, user):
        if team.id == team_id:
            return team
    raise Refusal(Code.NOT_FOUND, "There is no such team, or it is not yours to see.", "id")


def may_manage(user: User | None, team: Team) -> bool:
    return user is None or user.admin or leads(user, team)


def require_may_manage(tx: Transaction, by: User | None, team: Team) -> Team:
    """Gives the team as it is now."""
    team = all_teams(tx).by_id[team.id]
    if team.removed:
        raise Refusal(Code.NOT_FOUND, f"The team {team.name} was removed.", "team")
    if not may_manage(by, team):
        message = f"Only a lead of the team {team.name}, or an admin, may do this. Ask one."
        raise Refusal(Code.NOT_PERMITTED, message, "user")
    return team


def create_team(tx: Transaction, name: str, by: User | None = None) -> Team:
    require_admin(by)
    return teams.add_team(tx, name, by)


def join(tx: Transaction, team: Team, user: User, *, lead: bool, by: User | None = None) -> Effects:
    """For someone who is in the team already, it changes their role."""
    team = require_may_manage(tx, by, team)
    require_present(tx, user)
    if user.id in team.members and leads(user, team) == lead:
        return Effects([], [])
    role = Role.LEAD if lead else Role.MEMBER
    return _with_effects(
        tx, by, all_mandates(tx, owner=user), lambda: teams.set_role(tx, team, user, role, by)
    )


def leave(tx: Transaction, team: Team, user: User, by: User | None = None) -> Effects:
    team = require_may_manage(tx, by, team)
    if user.id not in team.members:
        message = f"{user.name} is not in the team {team.name}. Choose one of its members."
        raise Refusal(Code.NOT_FOUND, message, "user")
    return _with_effects(
        tx, by, all_mandates(tx, owner=user), lambda: teams.set_role(tx, team, user, Role.LEFT, by)
    )


def holder_of(tx: Transaction, kind: Holding, id: str) -> Team | None:
    every = all_teams(tx)
    return (every.of_agent if kind == "agent" else every.of_connector).get(id)


def _mandates_over(tx: Transaction, kind: Holding, id: str) -> list[Mandate]:
    if kind == "agent":
        return [mandate for mandate in mandates_of(tx, id) if not mandate.revoked_at]
    is_added = any(mailbox.name == id for mailbox in current_mailboxes(tx))

    def is_over_it(covered: Collection[str] | None) -> bool:
        return not is_added if covered is None else id in covered

    return [m for m in all_mandates(tx) if is_over_it(m.terms.connectors)]


def would_suspend(tx: Transaction, team: Team, kind: Holding, id: str) -> list[Mandate]:
    """The mandates in force that outsiders gave over an agent or a connector."""
    return [
        mandate
        for mandate in _mandates_over(tx, kind, id)
        if mandate.status(tx.now) == "active" and not mandate.parties.is_welcome_in(team)
    ]


def assign(
    tx: Transaction,
    team: Team,
    kind: Holding,
    id: str,
    shown: Collection[str],
    by: User | None = None,
) -> Effects:
    """`shown` are the ids of the mandates of which the person was told that they are suspended."""
    require_admin(by)
    team, holder = require_may_manage(tx, by, team), holder_of(tx, kind, id)
    if any(mandate.id not in shown for mandate in would_suspend(tx, team, kind, id)):
        message = "It would suspend a mandate that you were not shown. Look again."
        raise Refusal(Code.ALREADY_DECIDED, message, kind)

    def move() -> None:
        if holder:
            teams.release(tx, holder, kind, id, by)
        teams.assign(tx, team, kind, id, by)

    return (
        Effects([], [])
        if holder == team
        else _with_effects(tx, by, _mandates_over(tx, kind, id), move)
    )


def would_revive(tx: Transaction, team: Team, kind: Holding, id: str) -> list[Mandate]:
    """The suspended mandates that are in force again once the team gives this up."""

    def without(ids: Collection[str], of_kind: Holding) -> list[str]:
        return [each for each in ids if (of_kind, each) != (kind, id)]

    def is_free(mandate: Mandate) -> bool:
        parties, every = mandate.parties, all_teams(tx)
        covered = connectors_at_stake(tx, mandate.terms)
        left = every.touched(
            parties.team, without(parties.agents, "agent"), without(covered, "connector")
        )
        return all(map(parties.is_welcome_in, left))

    return [m for m in mandates_of_team(tx, team) if m.status(tx.now) == "suspended" and is_free(m)]


def release(tx: Transaction, team: Team, kind: Holding, id: str, by: User | None = None) -> Effects:
    require_admin(by)
    if (holder := holder_of(tx, kind, id)) is None or holder.id != team.id:
        message = f"That {kind} does not belong to {team.name}. Look at the team again."
        raise Refusal(Code.NOT_FOUND, message, kind)
    return _with_effects(
        tx, by, _mandates_over(tx, kind, id), lambda: teams.release(tx, team, kind, id, by)
    )


def remove_team(tx: Transaction, team: Team, by: User | None = None) -> list[Mandate]:
    """Gives its mandates, which are revoked."""
    require_admin(by)
    team = require_may_manage(tx, by, team)
    if has_holdings(tx, team):
        message = (
            f"The team {team.name} still has agents or connectors, and any user could then give "
            "mandates over them. Give them to another team, or release them, first."
        )
        raise Refusal(Code.INVALID_INPUT, message, "team")
    ended = mandates_of_team(tx, team)
    for mandate in ended:
        end_mandate(tx, mandate, by)
    for agent_id in sorted(team.agents):
        teams.release(tx, team, "agent", agent_id, by)
    teams.mark_removed(tx, team, by)
    return ended


def has_holdings(tx: Transaction, team: Team) -> bool:
    present = (id for id in team.agents if agent_by_id(tx, id).status is not Status.REVOKED)
    return bool(team.connectors) or any(present)


def set_chat(tx: Transaction, team: Team, url: str | None, by: User | None = None) -> None:
    team = require_may_manage(tx, by, team)
    if url is not None:
        try:
            HttpUrl(url := url.strip())
        except ValidationError:
            url = ""
        if not (0 < len(url) <= _LONGEST_URL and url.isprintable() and " " not in url):
            message = "That is no web address. Give the chat's webhook, which starts with https://."
            raise Refusal(Code.INVALID_INPUT, message, "url")
    teams.set_chat(tx, team, url, by)


def mandates_of_team(tx: Transaction, team: Team) -> list[Mandate]:
    """Those that are not revoked, and name it or are over one of its agents or connectors."""
    return [m for m in all_mandates(tx) if any(each.id == team.id for each in m.teams)]


def left_behind(tx: Transaction, team: Team) -> list[Mandate]:
    """What those who have left had signed, also if it ended when their user was removed."""
    if not team.left:
        return []
    latest = (m for m in all_mandates(tx, revoked=True) if not m.replaced_by)
    theirs = [m for m in latest if m.parties.owner in team.left and team in m.teams]
    gone = {user.id for user in all_users(tx).values() if user.removed}
    signed_again = {handle(mandate.name) for mandate in mandates_of_team(tx, team)}

    def ended_with_its_owner(mandate: Mandate) -> bool:
        return mandate.parties.owner in gone and handle(mandate.name) not in signed_again

    current = (mandate for mandate in theirs if mandate.grant.expires_at > tx.now)
    return [each for each in current if not each.revoked_at or ended_with_its_owner(each)]


def _with_effects(
    tx: Transaction, by: User | None, concerned: list[Mandate], change: Callable[[], None]
) -> Effects:
    """Suspension follows from the teams as they are. Only its consequences are stored."""
    before = {mandate.id: mandate.status(tx.now) for mandate in concerned}
    change()
    expired: list[str] = []
    effects = Effects([], [], expired)
    for id, was in before.items():
        mandate = mandate_by_id(tx, id)
        turn = was, mandate.status(tx.now)
        if turn == ("suspended", "active"):
            effects.revived.append(mandate)
            tx.record("mandate_revived", mandate_id=id, by=by and by.id)
        elif turn == ("active", "suspended"):
            effects.suspended.append(mandate)
            tx.record("mandate_suspended", mandate_id=id, by=by and by.id)
            if not _keeps_its_proposals(mandate):
                waiting = list(records.waiting_under_mandate(tx, id))
                proposals.expire_all(tx, waiting, "Its mandate was suspended.")
                expired += [call.id for call in waiting]
    end_grants_beyond_reach(tx, None, "team_changed", by)
    return effects


def _keeps_its_proposals(suspended: Mandate) -> bool:
    """A team's own wait for a lead to sign again. An untied mandate may turn out not to be hit."""
    return suspended.teams == (suspended.team,) or suspended.terms.connectors is None
