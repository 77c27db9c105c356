"""`agent`."""

from operator import itemgetter
from typing import Annotated, Any

import typer

from gateway.admin import accounts
from gateway.cli import access
from gateway.cli.terminal import AsJson, emit, labelled, table
from gateway.errors import Code, Refusal
from gateway.identity.agents import Agent, Status, agent_named, all_agents
from gateway.identity.teams import all_teams
from gateway.store.database import Transaction

app = typer.Typer(name="agent", help="The agents, and their keys.", no_args_is_help=True)

Name = Annotated[str | None, typer.Argument(metavar="NAME")]
Everyone = Annotated[bool, typer.Option("--all", help="Every agent.")]


def _json(tx: Transaction, agent: Agent) -> dict[str, Any]:
    team = all_teams(tx).of_agent.get(agent.id)
    return {
        "name": agent.name,
        "agent_id": agent.id,
        "status": agent.status,
        "team": team and team.name,
    }


def _show_key(agent: Agent, key: str, as_json: bool) -> None:
    text = f"The key of {agent.name} is shown only now:\n\n{key}"
    if agent.status is Status.PAUSED:
        text += "\n\nThe agent is paused."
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
        listed = [_json(tx, agent) for agent in all_agents(tx)]
    columns = ("name", "status", "team")[: 3 if any(each["team"] for each in listed) else 2]
    empty = "There are no agents. `hap-gateway agent add NAME` adds one."
    emit(as_json, listed, table(columns, map(itemgetter(*columns), listed), empty))


@app.command()
def show(name: str, as_json: AsJson = False) -> None:
    """Show what an agent may do under all of its mandates together."""
    from gateway.admin.summaries import agent_summary, title_of  # slow to import
    from gateway.mandates.signed import mandates_of

    catalog = access.catalog()
    with access.reading() as tx:
        agent = agent_named(tx, name)
        facts, lines = _json(tx, agent), agent_summary(tx, agent.id, None, catalog)
        held = [mandate for mandate in mandates_of(tx, agent.id) if not mandate.revoked_at]
        rows = [(key.capitalize(), facts[key]) for key in ("name", "status", "team") if facts[key]]
        rows += [("Holds", f"{title_of(tx, m)} ({m.id}): {m.status(tx.now)}") for m in held]
    facts |= {"mandates": [m.id for m in held], "together": [line._asdict() for line in lines]}
    emit(as_json, facts, labelled([*rows, *lines] if lines else [*rows, ("May", "do nothing")]))


@app.command()
def pause(name: Name = None, as_json: AsJson = False, everyone: Everyone = False) -> None:
    """Refuse an agent's calls, and hold its approved ones, until it is resumed."""
    if _is_one(name, everyone):
        _set_status(str(name), Status.PAUSED, as_json)
        return
    with access.writing() as tx:
        paused = [agent.name for agent in accounts.pause_all(tx)]
    text = "Every agent is paused, from its next call. `hap-gateway agent resume --all` ends that."
    emit(as_json, {"status": Status.PAUSED, "agents": paused}, text)


@app.command()
def resume(name: Name = None, as_json: AsJson = False, everyone: Everyone = False) -> None:
    """Let a paused agent work again. --all undoes `pause --all`."""
    if _is_one(name, everyone):
        _set_status(str(name), Status.ACTIVE, as_json)
        return
    with access.writing() as tx:
        resumed = [agent.name for agent in accounts.resume_all(tx)]
        still = [agent.name for agent in all_agents(tx) if agent.status is Status.PAUSED]
    text = f"Active again: {', '.join(resumed) or 'none'}."
    if still:
        text += f" Paused for a reason of their own, so resume each by name: {', '.join(still)}."
    emit(as_json, {"status": Status.ACTIVE, "agents": resumed, "still_paused": still}, text)


def _is_one(name: str | None, everyone: bool) -> bool:
    if everyone == (name is not None):
        raise Refusal(Code.INVALID_INPUT, "Give either an agent's name or --all.", "NAME")
    return not everyone


@app.command()
def revoke(name: str, as_json: AsJson = False) -> None:
    """End an agent for good, with its key, sign-ins and proposals."""
    _set_status(name, Status.REVOKED, as_json)
