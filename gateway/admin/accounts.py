"""Managing agents and users, which is for admins.

Where `by` is None, an operator acts at a terminal. They have the database, and may do as admins do.
What only revoking needs is imported late, so that a command such as `agent pause` starts quickly.
"""

from gateway.errors import Code, Refusal
from gateway.identity import agents, sessions, users
from gateway.identity.agents import Agent, Status, new_key
from gateway.identity.users import User, current_users, require_present
from gateway.store.calls import records
from gateway.store.database import Transaction


def require_admin(by: User | None) -> None:
    if by and not by.admin:
        raise Refusal(Code.NOT_PERMITTED, "Only an admin may do this. Ask one.", "user")


def require_may_remove(tx: Transaction, user: User, by: User | None) -> None:
    require_admin(by)
    if by and by.id == user.id:
        message = "You cannot remove yourself, or no admin might be left. Ask another admin."
        raise Refusal(Code.NOT_PERMITTED, message, "id")
    if [other.id for other in current_users(tx) if other.admin] == [user.id]:
        message = (
            f"{user.name} is the last admin. Add another, with `user add NAME --admin`, first."
        )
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
    return new_key(tx, agent, by)


def set_agent_status(tx: Transaction, agent: Agent, status: Status, by: User | None = None) -> None:
    require_admin(by)
    agents.set_status(tx, agent, status, by)
    if status is Status.REVOKED:
        from gateway.gate import proposals
        from gateway.identity.oauth.grants import end_grants_of

        end_grants_of(tx, agent, by)
        proposals.expire_all(tx, records.waiting_of_agent(tx, agent.id), "Its agent was revoked.")


def create_user(
    tx: Transaction, name: str, email: str | None, *, admin: bool, by: User | None = None
) -> User:
    require_admin(by)
    return users.add_user(tx, name, email=email, admin=admin, by=by)


def issue_link(tx: Transaction, user: User, url: str, by: User | None = None) -> str:
    require_admin(by)
    return sessions.new_link(tx, user, url, by)


def sign_out_everywhere(tx: Transaction, user: User, by: User | None = None) -> None:
    require_admin(by)
    sessions.end_all_sessions(tx, user, by)


def sessions_of(tx: Transaction, user: User) -> list[sessions.Session]:
    """Any user may see and end their own."""
    return [each for each in sessions.current_sessions(tx) if each.user.id == user.id]


def remove_user(tx: Transaction, user: User, by: User | None = None) -> None:
    """Their mandates end, and so do their sessions, which are only good for a present user."""
    from gateway.admin.mandates import end_mandate
    from gateway.identity.oauth.grants import end_grants_of
    from gateway.mandates.signed import all_mandates

    require_present(tx, user)
    require_may_remove(tx, user, by)
    for mandate in all_mandates(tx, owner=user):
        end_mandate(tx, mandate, by)
    end_grants_of(tx, user, by)
    users.mark_removed(tx, user, by)
