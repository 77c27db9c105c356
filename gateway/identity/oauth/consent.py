"""A user's answer to a client that asks to act as an agent."""

from collections.abc import Sequence
from typing import NamedTuple

from authlib.oauth2.rfc6749 import OAuth2Error

from gateway.errors import Code, Refusal
from gateway.identity.oauth.grants import destination_of
from gateway.identity.oauth.server import Request, Server
from gateway.identity.users import User

Parameters = Sequence[tuple[str, str]]


class Question(NamedTuple):
    client_name: str
    redirect_uri: str

    @property
    def destination(self) -> str:
        return destination_of(self.redirect_uri)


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
    return Question(flow.client.name, flow.redirect_uri)


def answer(server: Server, parameters: Parameters, user: User, agent_id: str | None) -> str:
    """Where the browser takes the code, or with no agent, the refusal."""
    try:
        request = Request(server.url, parameters)
        flow = server.get_consent_grant(request, user)
    except OAuth2Error as error:
        raise Unanswerable(server, error) from None
    request.agent_id = agent_id or ""
    reply = server.create_authorization_response(request, None if agent_id is None else user, flow)
    return reply.headers["Location"]
