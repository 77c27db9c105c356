"""Letting an OAuth client act as an agent, and taking that back."""

from collections.abc import Collection, Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from authlib.oauth2.rfc6749 import OAuth2Error
from sqlalchemy import and_, select

from gateway.admin.permissions import grants_for, may_grant, require_may_grant
from gateway.admin.wake_ups import suspend_addresses_beyond_reach
from gateway.errors import Code, Refusal, quote
from gateway.identity.oauth.clients import LOOPBACK, described_by
from gateway.identity.oauth.grants import ClientGrant, destination_of, end_grants
from gateway.identity.oauth.server import Request, Server
from gateway.identity.teams import all_teams
from gateway.identity.users import User, all_users
from gateway.mandates.signed import mandates_of
from gateway.store.database import Transaction
from gateway.store.tables.identity import oauth_grants

Parameters = Sequence[tuple[str, str]]


class Question(NamedTuple):
    client_name: str
    redirect_uri: str
    described_by: str | None = None
    """The host of the client's metadata document, if it has one."""

    @property
    def destination(self) -> str:
        return destination_of(self.redirect_uri)

    @property
    def goes_to_this_computer(self) -> bool:
        """Any program there can then pass for the client that a document describes."""
        parts = urlsplit(self.redirect_uri)
        return parts.scheme != "https" or parts.hostname in LOOPBACK


class Unanswerable(Refusal):
    """The client asked wrongly.

    Anyone can register an address, so the browser goes to `way_back` only if the user chooses to
    (RFC 9700, 4.11.2). There is none if the address is not the client's.
    """

    def __init__(self, server: Server, error: OAuth2Error) -> None:
        way_out = "Remove this gateway from the client, and add it again."
        super().__init__(Code.INVALID_INPUT, f"{error.get_error_description()} {way_out}")
        self.way_back = server.handle_error_response(None, error).headers.get("Location")
        self.destination = destination_of(self.way_back or "")


def question(server: Server, parameters: Parameters, user: User) -> Question:
    try:
        flow = server.get_consent_grant(Request(server.url, parameters), user)
    except OAuth2Error as error:
        raise Unanswerable(server, error) from None
    assert flow.redirect_uri
    return Question(flow.client.name, flow.redirect_uri, described_by(flow.client.id))


def answer(server: Server, parameters: Parameters, user: User, agent_id: str | None) -> str:
    """Where the browser takes the code, or with no agent, the refusal."""
    try:
        request = Request(server.url, parameters)
        flow = server.get_consent_grant(request, user)
    except OAuth2Error as error:
        raise Unanswerable(server, error) from None
    if agent_id is not None:
        require_may_grant(server.tx, user, agent_id)
    request.agent_id = agent_id or ""
    reply = server.create_authorization_response(request, None if agent_id is None else user, flow)
    return reply.headers["Location"]


def revoke_grant(tx: Transaction, grant_id: str, by: User) -> ClientGrant:
    """With any twin: a user who allows a client twice has still let it in once."""
    for grant in grants_for(tx, by):
        if grant.id == grant_id.strip().lower():
            c = oauth_grants.c
            same = c.client_id == grant.client_id, c.user_id == grant.user.id
            end_grants(tx, and_(*same, c.agent_id == grant.agent.id), "revoked", by)
            return grant
    message = (
        f"There is no grant {quote(grant_id)} that {by.name} may revoke. It may have ended "
        "already: look at the list of grants."
    )
    raise Refusal(Code.NOT_FOUND, message, "grant")


def end_grants_beyond_reach(
    tx: Transaction,
    agent_ids: Collection[str] | None,
    reason: str,
    by: User | None,
    besides: str = "",
) -> None:
    """End the grants that their users could not give now, `besides` one user's.

    With no `agent_ids`, those of every agent that is a team's, or holds a mandate in force.
    """
    grants, users = oauth_grants.c, all_users(tx)
    given = select(grants.id, grants.user_id, grants.agent_id).where(grants.user_id != besides)

    def is_concerned(agent_id: str) -> bool:
        if agent_ids is not None:
            return agent_id in agent_ids
        held = (
            m for m in mandates_of(tx, agent_id) if not m.revoked_at and m.grant.expires_at > tx.now
        )
        return agent_id in all_teams(tx).of_agent or any(held)

    rows = [row for row in tx.execute(given).all() if is_concerned(row.agent_id)]
    if ids := [row.id for row in rows if not may_grant(tx, users[row.user_id], row.agent_id)]:
        end_grants(tx, grants.id.in_(ids), reason, by)
    suspend_addresses_beyond_reach(tx, by)  # a wake-up address acts as its agent too


def end_other_members_grants(tx: Transaction, agent_ids: Collection[str], owner: User) -> None:
    """Their clients must not come by the use of `owner`'s mandate."""
    end_grants_beyond_reach(tx, agent_ids, "mandate_of_another", owner, besides=owner.id)
