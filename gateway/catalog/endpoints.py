"""Where a connector is: a manifest's `mcp`. Values still hold their `${NAME}` references."""

from typing import Annotated, Any

from pydantic import Discriminator, Field, Tag

from gateway.catalog.documents import Document


class HttpEndpoint(Document):
    url: str = Field(min_length=1)
    """The connector's Streamable HTTP address. ${NAME} is taken from the environment."""
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    oauth: bool = False
    """Sign in with `hap-gateway connector login`."""


class StdioEndpoint(Document):
    command: str = Field(min_length=1)
    args: tuple[str, ...] = ()
    env: dict[str, str] = Field(default_factory=dict, repr=False)
    """All of the environment that the program gets. ${NAME} is taken from the gateway's."""


Endpoint = HttpEndpoint | StdioEndpoint


def _transport(value: Any) -> str:
    stdio = isinstance(value, StdioEndpoint) or (isinstance(value, dict) and "command" in value)
    return "<stdio>" if stdio else "<http>"


EitherEndpoint = Annotated[
    Annotated[HttpEndpoint, Tag("<http>")] | Annotated[StdioEndpoint, Tag("<stdio>")],
    Discriminator(_transport),
]
