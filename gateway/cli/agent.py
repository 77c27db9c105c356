"""`agent`."""

import typer

from gateway.admin import accounts
from gateway.cli import access
from gateway.cli.terminal import AsJson, emit, table
from gateway.identity.agents import Agent, Status, agent_named, all_agents

app = typer.Typer(name="agent", help="The agents, and their keys.", no_args_is_help=True)


def _show_key(agent: Agent, key: str, as_json: bool) -> None:
    text = f"The key of {agent.name} is shown only now:\n\n{key}"
    emit(as_json, {"name": agent.name, "key": key}, text)


def _set_status(name: str, status: Status, as_json: bool) -> None:
    with access.writing() as tx:
        agent = agent_named(tx, name)
        accounts.set_agent_status(tx, agent, status)
    emit(as_json, {"name": agent.name, "status": status}, f"{agent.name} is {status}.")


@app.command()
def add(name: str, as_json: AsJson = False) -> None:
    """Add an agent, and show its key once."""
    with access.writing() as tx:
        agent, secret = accounts.create_agent(tx, name)
    _show_key(agent, secret, as_json)


@app.command()
def key(name: str, as_json: AsJson = False) -> None:
    """Replace an agent's key. The old one stops working at once."""
    with access.writing() as tx:
        agent = agent_named(tx, name)
        secret = accounts.replace_key(tx, agent)
    _show_key(agent, secret, as_json)


@app.command("list")
def list_agents(as_json: AsJson = False) -> None:
    """List the agents."""
    with access.reading() as tx:
        agents = all_agents(tx)
    listed = [{"name": a.name, "agent_id": a.id, "status": a.status} for a in agents]
    empty = "There are no agents. `hap-gateway agent add NAME` adds one."
    emit(as_json, listed, table(("name", "status"), [(a.name, a.status) for a in agents], empty))


@app.command()
def pause(name: str, as_json: AsJson = False) -> None:
    """Refuse an agent's calls, and hold its approved ones, until it is resumed."""
    _set_status(name, Status.PAUSED, as_json)


@app.command()
def resume(name: str, as_json: AsJson = False) -> None:
    """Let a paused agent work again."""
    _set_status(name, Status.ACTIVE, as_json)


@app.command()
def revoke(name: str, as_json: AsJson = False) -> None:
    """End an agent for good, with its key, sign-ins and proposals."""
    _set_status(name, Status.REVOKED, as_json)
