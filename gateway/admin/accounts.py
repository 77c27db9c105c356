"""Managing agents and users, which is for admins. Leads pause and revoke their teams' agents.

Where `by` is None, an operator acts at a terminal. They have the database, and may do as admins do.
What only revoking needs is imported late, so that a command such as `agent pause` starts quickly.
"""

from collections import Counter

from gateway.errors import Code, Refusal
from gateway.identity import agents, passkeys, sessions, users
from gateway.identity.agents import Agent, Status, new_key
from gateway.identity.teams import Role, Team, all_teams, set_role
from gateway.identity.users import User, current_users, require_present
from gateway.identity.wake_addresses import remove_address
from gateway.store import wake_ups
from gateway.store.calls import records
from gateway.store.calls.call import WAITING
from gateway.store.database import Transaction


def require_admin(by: User | None) -> None:
    if by and not by.admin:
        raise Refusal(Code.NOT_PERMITTED, "Only an admin may do this. Ask one.", "user")


def require_may_remove(tx: Transaction, user: User, by: User | None) -> None:
    require_admin(by)
    if by and by.id == user.id:
        message = "You cannot remove yourself, or no admin might be left. Ask another admin."
        raise Refusal(Code.NOT_PERMITTED, message, "id")
    _require_another_admin(tx, user)


def _require_another_admin(tx: Transaction, user: User) -> None:
    if [other.id for other in current_users(tx) if other.admin] == [user.id]:
        message = f"{user.name} is the last admin. Make another user an admin first."
        raise Refusal(Code.NOT_PERMITTED, message, "user")


def create_agent(tx: Transaction, name: str, by: User | None = None) -> tuple[Agent, str]:
    """Gives the agent and its key."""
    require_admin(by)
    agent = agents.add_agent(tx, name, by)
    return agent, new_key(tx, agent, by)


def replace_key(tx: Transaction, agent: Agent, by: User | None = None) -> str:
    require_admin(by)
    if agent.status is Status.REVOKED:
        raise Refusal(Code.INVALID_INPUT, f"{agent.name} was revoked. Add a new agent.")
    wake_ups.keys_were_ended(tx, agent.id)
    return new_key(tx, agent, by)


def set_agent_status(tx: Transaction, agent: Agent, status: Status, by: User | None = None) -> None:
    _require_in_charge(tx, by, all_teams(tx).of_agent.get(agent.id), status)
    agents.set_status(tx, agent, status, by)
    if status is Status.PAUSED:
        wake_ups.keys_were_ended(tx, agent.id)
    if status is Status.REVOKED:
        from gateway.gate import proposals
        from gateway.identity.oauth.grants import end_grants_of

        end_grants_of(tx, agent, by)
        remove_address(tx, agent, by)
        proposals.expire_all(tx, records.waiting_of_agent(tx, agent.id), "Its agent was revoked.")


def pause_all(tx: Transaction, team: Team | None = None, by: User | None = None) -> list[Agent]:
    """Every agent, or every one of a team. Gives those that this has paused."""
    _require_in_charge(tx, by, team, Status.PAUSED)
    if team is None:
        agents.set_all_paused(tx, True, by)
    # A team's pause has to outlast that of all.
    active = [
        a
        for a in _agents_of(tx, team)
        if a.status is Status.ACTIVE or (team and a.paused_with == agents.ALL)
    ]
    for agent in active:
        agents.set_status(tx, agent, Status.PAUSED, by, team.id if team else agents.ALL)
        wake_ups.keys_were_ended(tx, agent.id)
    return active


def resume_all(tx: Transaction, team: Team | None = None, by: User | None = None) -> list[Agent]:
    """Undo `pause_all`. An agent that was paused for a reason of its own stays so."""
    _require_in_charge(tx, by, team, Status.ACTIVE)
    if team is None and agents.all_are_paused(tx):
        agents.set_all_paused(tx, False, by)
    together = (each for each in _agents_of(tx, team) if each.paused_with)
    paused = [each for each in together if (each.paused_with == agents.ALL) == (team is None)]
    for agent in paused:
        agents.set_status(tx, agent, Status.ACTIVE, by)
    return paused


def _agents_of(tx: Transaction, team: Team | None) -> list[Agent]:
    return [each for each in agents.all_agents(tx) if team is None or each.id in team.agents]


def _require_in_charge(tx: Transaction, by: User | None, team: Team | None, wanted: Status) -> None:
    if by is None or by.admin:
        return
    if team is None or by.id not in team.leads:
        message = "Only an admin, or a lead of the agent's team, may do this. Ask one."
        raise Refusal(Code.NOT_PERMITTED, message, "user")
    if wanted is Status.ACTIVE and agents.all_are_paused(tx):
        message = "An admin has paused all agents, and only an admin may resume one. Ask one."
        raise Refusal(Code.NOT_PERMITTED, message, "user")


def create_user(
    tx: Transaction, name: str, email: str | None, *, admin: bool, by: User | None = None
) -> User:
    require_admin(by)
    return users.add_user(tx, name, email=email, admin=admin, by=by)


def edit_user(
    tx: Transaction, user: User, email: str | None, *, admin: bool, by: User | None = None
) -> User:
    """A new address unties the user from their account at the company's provider."""
    from gateway.admin.client_grants import end_grants_beyond_reach
    from gateway.identity.oauth.grants import grants_where
    from gateway.identity.openid import forget_account

    require_admin(by and users.all_users(tx)[by.id])  # who may just have stopped being one
    require_present(tx, user)
    if not admin:
        _require_another_admin(tx, user)
    changed = users.change_user(tx, user, email, admin, by)
    if changed.email != user.email:
        forget_account(tx, user)
    if user.admin and not admin:
        theirs = {grant.agent.id for grant in grants_where(tx) if grant.user.id == user.id}
        end_grants_beyond_reach(tx, theirs, "no_longer_an_admin", by)
    return changed


def issue_link(tx: Transaction, user: User, url: str, by: User | None = None) -> str:
    require_admin(by)
    return sessions.new_link(tx, user, url, by)


def sign_out_everywhere(tx: Transaction, user: User, by: User | None = None) -> str:
    """As after a lost laptop, so the clients that they let in end too. Says what has ended."""
    from gateway.identity.oauth.grants import end_grants_of_signed_out

    require_admin(by)
    clients = _clients_of(tx, user)
    sessions.end_all_sessions(tx, user, by)
    end_grants_of_signed_out(tx, user, by)
    said = f"{user.name} is signed out everywhere."
    said += f" Their connected clients have ended: {', '.join(clients)}." if clients else ""
    count = len(passkeys.passkeys_of(tx, user))
    return said + (f" Passkeys that still sign them in: {count}." if count else "")


def remove_passkeys(tx: Transaction, user: User, by: User | None = None) -> int:
    require_admin(by)
    return passkeys.remove_passkeys(tx, user, by)


def _clients_of(tx: Transaction, user: User) -> list[str]:
    from gateway.identity.oauth.grants import grants_where

    theirs = (grant for grant in grants_where(tx) if grant.user.id == user.id)
    return list(dict.fromkeys(f"{each.client_name} as {each.agent.name}" for each in theirs))


def what_ends_with(tx: Transaction, user: User) -> dict[str, list[str]]:
    """What removing the user would end or leave undecided, under a heading for each kind."""
    from gateway.mandates.signed import all_mandates, undecidable_above_a_cap

    own, waiting = all_mandates(tx, owner=user), records.summaries(tx, WAITING)
    counts = Counter(row.mandate_id for row in waiting)
    stuck = (
        mandate
        for mandate in all_mandates(tx)
        if mandate not in own and user.id in mandate.parties.cap_approvers
    )
    found = {
        "Mandates that end": [f"{m.name}, for {', '.join(m.terms.file.agents)}" for m in own],
        "Open proposals that expire": [
            f"{counts[m.id]} under {m.name}" for m in own if counts[m.id]
        ],
        "Connected clients that end": _clients_of(tx, user),
        "Mandates under which no one can then decide above the cap": [
            f"{users.all_users(tx)[m.parties.owner].name}'s {m.name}"
            for m in stuck
            if undecidable_above_a_cap(tx, m, without=user.id)
        ],
    }
    return {heading: lines for heading, lines in found.items() if lines}


def sessions_of(tx: Transaction, user: User) -> list[sessions.Session]:
    """Any user may see and end their own."""
    return [each for each in sessions.current_sessions(tx) if each.user.id == user.id]


def remove_user(tx: Transaction, user: User, by: User | None = None) -> None:
    """Their mandates end, and so do their sessions, which are only good for a present user."""
    from gateway.admin.mandates import end_mandate
    from gateway.admin.wake_ups import suspend_addresses_beyond_reach
    from gateway.identity.oauth.grants import end_grants_of
    from gateway.mandates.signed import all_mandates

    require_present(tx, user)
    require_may_remove(tx, user, by)
    for mandate in all_mandates(tx, owner=user):
        end_mandate(tx, mandate, by)
    for team in all_teams(tx).joined_by(user):
        set_role(tx, team, user, Role.LEFT, by)
    end_grants_of(tx, user, by)
    passkeys.remove_passkeys(tx, user, by)
    users.mark_removed(tx, user, by)
    suspend_addresses_beyond_reach(tx, by)
