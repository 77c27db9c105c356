"""`agent`."""

import typer

from gateway.cli import access
from gateway.cli.terminal import AsJson, emit, table
from gateway.identity.agents import Agent, Status, add_agent, agent_named, all_agents, set_status
from gateway.identity.credentials import new_key

app = typer.Typer(name="agent", help="The agents, and their keys.", no_args_is_help=True)


def _show_key(agent: Agent, key: str, as_json: bool) -> None:
    text = f"The key of {agent.name} is shown only now:\n\n{key}"
    emit(as_json, {"name": agent.name, "key": key}, text)


def _show_status(agent: Agent, status: Status, as_json: bool) -> None:
    emit(as_json, {"name": agent.name, "status": status}, f"{agent.name} is {status}.")


@app.command()
def add(name: str, as_json: AsJson = False) -> None:
    """Add an agent, and show its key once."""
    with access.writing() as tx:
        agent = add_agent(tx, name)
        secret = new_key(tx, agent)
    _show_key(agent, secret, as_json)


@app.command()
def key(name: str, as_json: AsJson = False) -> None:
    """Replace an agent's key. The old one stops working at once."""
    with access.writing() as tx:
        agent = agent_named(tx, name)
        secret = new_key(tx, agent)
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
    with access.writing() as tx:
        agent = agent_named(tx, name)
        set_status(tx, agent, Status.PAUSED)
    _show_status(agent, Status.PAUSED, as_json)


@app.command()
def resume(name: str, as_json: AsJson = False) -> None:
    """Let a paused agent work again."""
    with access.writing() as tx:
        agent = agent_named(tx, name)
        set_status(tx, agent, Status.ACTIVE)
    _show_status(agent, Status.ACTIVE, as_json)


@app.command()
def revoke(name: str, as_json: AsJson = False) -> None:
    """End an agent for good, with its key, sign-ins and proposals."""
    from gateway.operate.administration import revoke_agent

    with access.writing() as tx:
        agent = agent_named(tx, name)
        revoke_agent(tx, agent)
    _show_status(agent, Status.REVOKED, as_json)
