"""`agent`."""

import sys
from operator import itemgetter
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gateway.admin import accounts
from gateway.cli import access
from gateway.cli.terminal import AsJson, emit, labelled, table
from gateway.errors import Code, Refusal
from gateway.identity.agents import Agent, Status, agent_named, all_agents
from gateway.identity.teams import all_teams
from gateway.identity.users import all_users, user_named
from gateway.store.database import Transaction

if TYPE_CHECKING:
    from gateway.waking.states import WakeState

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
    from gateway.waking.states import state_of  # slow to import

    with access.reading() as tx:
        listed = [_json(tx, a) | {"wake_ups": state_of(tx, a).word} for a in all_agents(tx)]
    columns = ["name", "status"]
    columns += ["team"] * any(each["team"] for each in listed)
    columns += ["wake_ups"] * any(each["wake_ups"] != "off" for each in listed)
    empty = "There are no agents. `hap-gateway agent add NAME` adds one."
    emit(as_json, listed, table(columns, map(itemgetter(*columns), listed), empty))


@app.command()
def show(name: str, as_json: AsJson = False) -> None:
    """Show what an agent may do under all of its mandates together."""
    from gateway.admin.summaries import agent_summary, title_of  # slow to import
    from gateway.admin.wake_ups import state_for
    from gateway.mandates.signed import mandates_of

    catalog = access.catalog()
    with access.reading() as tx:
        agent = agent_named(tx, name)
        facts, lines = _json(tx, agent), agent_summary(tx, agent.id, None, catalog)
        held = [mandate for mandate in mandates_of(tx, agent.id) if not mandate.revoked_at]
        rows = [(key.capitalize(), facts[key]) for key in ("name", "status", "team") if facts[key]]
        rows += [("Holds", f"{title_of(tx, m)} ({m.id}): {m.status(tx.now)}") for m in held]
        state = state_for(tx, agent, None, catalog)
        rows += _wake_rows(tx, state) if state.address or state.troubles else []
    facts["wake_ups"] = state.word
    facts |= {"mandates": [m.id for m in held], "together": [line._asdict() for line in lines]}
    emit(as_json, facts, labelled([*rows, *lines] if lines else [*rows, ("May", "do nothing")]))


@app.command()
def wake(
    name: str,
    url: Annotated[
        str | None,
        typer.Option(
            "--url", metavar="URL", help="Where to post them, or - to read it from stdin."
        ),
    ] = None,
    off: Annotated[bool, typer.Option("--off", help="Remove the address.")] = False,
    again: Annotated[
        bool, typer.Option("--again", help="Post those that failed, or got no answer, again.")
    ] = False,
    as_user: Annotated[
        str | None, typer.Option("--as", metavar="USER", help="An admin, or a lead of its team.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Have each open message posted to an agent, with a key for its thread. Or show how that goes.

    A new address gets a new secret, which is shown once, and ends the keys that went out.
    """
    from gateway.admin import wake_ups  # slow to import

    if (url is not None) + off + again > 1:
        raise Refusal(Code.INVALID_INPUT, "Give only one of --url, --off and --again.", "url")
    url, catalog = sys.stdin.readline() if url == "-" else url, access.catalog()
    done: dict[str, Any] = {}
    with access.writing() if url is not None or off or again else access.reading() as tx:
        agent, by = agent_named(tx, name), None if as_user is None else user_named(tx, as_user)
        if url is not None:
            done["secret"] = wake_ups.set_address(tx, agent, url, by)
        elif off:
            wake_ups.remove_address(tx, agent, by)
        elif again:
            done["sent_again"] = wake_ups.send_again(tx, agent, by)
        state = wake_ups.state_for(tx, agent, by, catalog)
        facts, text = _wake_json(tx, state), labelled(_wake_rows(tx, state))
    if url is not None:
        text += f"\n\nThe secret that signs them is shown only now:\n\n{done['secret']}"
    elif again:
        text = f"To be posted again: {done['sent_again']}.\n\n{text}"
    emit(as_json, facts | done, text)


def _wake_json(tx: Transaction, state: "WakeState") -> dict[str, Any]:
    from gateway.approvals.views import timestamp
    from gateway.waking.destinations import origin_of

    address, counts = state.address, state.counts
    return {
        "name": state.agent.name,
        "wake_ups": state.word,
        "origin": address and origin_of(address.url),
        "set_at": address and timestamp(address.set_at),
        "set_by": all_users(tx)[address.set_by].name if address and address.set_by else None,
        "waiting": counts.waiting,
        "failing": counts.failing,
        "unanswered": counts.unanswered,
        "problems": [f"{each.what} {each.way_out}" for each in state.troubles],
    }


def _wake_rows(tx: Transaction, state: "WakeState") -> list[tuple[str, str]]:
    facts = _wake_json(tx, state)
    rows = [("Wake-ups", f"{state.word}, to {facts['origin']}" if state.address else "off")]
    if state.address:
        rows.append(("Set", f"{facts['set_at']}, by {facts['set_by'] or 'an operator'}"))
    if state.address and (tx.held or state.agent.status is Status.PAUSED):
        why = "the gateway" if tx.held else "the agent"
        rows.append(("Waiting", f"{facts['waiting']}, until {why} is resumed"))
    elif facts["waiting"]:
        rows.append(("Waiting", str(facts["waiting"])))
    return rows + [("Problem", each.at_a_terminal(state.agent)) for each in state.troubles]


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
