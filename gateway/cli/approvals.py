"""`approvals`."""

from typing import Annotated

import typer

from gateway.approvals import decisions
from gateway.approvals.deciders import Decider, require_decider
from gateway.approvals.views import (
    CallView,
    lapsed_proposals,
    open_proposals,
    verdicts,
    view_proposal,
)
from gateway.cli import access
from gateway.cli.showing import arguments_shown, shown
from gateway.cli.terminal import AsJson, AsUser, Yes, emit, require_yes, say, table
from gateway.cli.values import assignments
from gateway.gate.gate import Gate
from gateway.identity.users import user_named

app = typer.Typer(name="approvals", help="Calls that wait for a person.", no_args_is_help=True)

ProposalId = Annotated[str, typer.Argument(metavar="ID")]
Version = Annotated[str | None, typer.Option(help="Fail unless this is still the version.")]


def _decider(user: str) -> Decider:
    with access.reading() as tx:
        return Decider(user_named(tx, user), "terminal")


@app.command("list")
def list_proposals(
    expired: Annotated[bool, typer.Option("--expired", help="Those to reopen instead.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the open proposals, oldest first."""
    with access.reading() as tx:
        listed = [seen.as_json() for seen in (lapsed_proposals if expired else open_proposals)(tx)]
    rows = [(p["proposal_id"], p["at"], p["agent"], p["tool"], " ".join(p["why"])) for p in listed]
    emit(as_json, listed, table(("id", "at", "agent", "tool", "why"), rows, "There are none."))


@app.command()
def show(proposal_id: ProposalId, as_json: AsJson = False) -> None:
    """Show a proposal, with every argument in full."""
    with access.reading() as tx:
        seen = view_proposal(tx, proposal_id)
        decided = verdicts(tx, seen.call.id)
    emit(
        as_json,
        seen.as_json() | {"decisions": [v._asdict() for v in decided]},
        shown(seen, decided),
    )


@app.command()
def approve(
    proposal_id: ProposalId,
    user: AsUser,
    yes: Yes = False,
    changes: Annotated[
        list[str] | None, typer.Option("--set", metavar="FIELD=VALUE", help="Edit, then approve.")
    ] = None,
    version: Version = None,
    as_json: AsJson = False,
) -> None:
    """Approve a proposal. A running gateway then sends it."""
    by = _decider(user)

    async def work(gate: Gate) -> CallView:
        seen = await gate.database.look(lambda tx: view_proposal(tx, proposal_id))
        require_decider(seen, by)
        request, edited = seen.call.request, None
        say(shown(seen) + "\n", aside=as_json)
        if changes:
            tool = gate.toolbox.tools.get(seen.call.tool)
            edited = (request.arguments or {}) | assignments(changes, tool, gate.settings)
            say(f"As edited:\n\n{arguments_shown(edited)}\n", aside=as_json)
        if not yes:
            require_yes("Approve this?", "Nothing was approved.")
        saw = version or request.version
        return await decisions.approve(gate, proposal_id, by, version=saw, arguments=edited)

    emit(as_json, access.with_gate(work).as_json(), "Approved. A running gateway sends it now.")


@app.command()
def reject(
    proposal_id: ProposalId,
    user: AsUser,
    reason: Annotated[str, typer.Option(help="The agent is told this.")] = "",
    version: Version = None,
    as_json: AsJson = False,
) -> None:
    """Reject a proposal."""
    with access.writing() as tx:
        by = Decider(user_named(tx, user), "terminal")
        seen = decisions.reject(tx, proposal_id, by, reason, version)
    emit(as_json, seen.as_json(), "Rejected. Nothing is sent.")


@app.command()
def reopen(proposal_id: ProposalId, user: AsUser, as_json: AsJson = False) -> None:
    """Check an expired proposal afresh, and put it before its approvers again."""
    by = _decider(user)
    seen = access.with_gate(lambda gate: decisions.reopen(gate, proposal_id, by))
    emit(as_json, seen.as_json(), "Reopened. It waits for a decision.")
