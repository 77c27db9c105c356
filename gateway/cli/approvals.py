"""`approvals`."""

from contextlib import closing
from typing import Annotated

import typer

from gateway.app import App
from gateway.approvals import decisions
from gateway.approvals.decisions import Decider
from gateway.approvals.views import (
    CallView,
    lapsed_proposals,
    open_proposals,
    verdicts,
    view_proposal,
)
from gateway.authority.keys import open_storage
from gateway.cli import access
from gateway.cli.editing import EditDraft, assignments, discard_drafts
from gateway.cli.showing import approved, arguments_shown, shown
from gateway.cli.terminal import AsJson, AsUser, Yes, emit, require_yes, say, table
from gateway.cli.watching import Watch
from gateway.errors import Code, Refusal
from gateway.hap.canonical import Json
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
    edit: Annotated[bool, typer.Option("--edit", help="Edit in $EDITOR, then approve.")] = False,
    version: Version = None,
    as_json: AsJson = False,
) -> None:
    """Approve a proposal. A running gateway then sends it."""
    settings = access.settings()
    with access.reading() as tx:
        person = user_named(tx, user)
        by = Decider(person, "terminal")
        seen = decisions.undecided(tx, proposal_id, by, version)
    call, arguments = seen.call, seen.call.request.arguments or {}
    say(shown(seen) + "\n", aside=as_json)

    async def assigned(parts: App) -> Json:
        return assignments(changes or (), parts.toolbox.tools.get(call.tool), settings)

    def confirm(edited: Json) -> CallView:
        if edit or changes:
            say(f"As edited:\n\n{arguments_shown(edited)}\n", aside=as_json)
        if not yes:
            require_yes("Approve this?", "Nothing was approved.")
        saw = call.request.version
        return access.with_app(
            lambda parts: parts.approvals.approve(call.id, by, version=saw, arguments=edited)
        )

    if changes:
        arguments = arguments | access.with_app(assigned)
    if edit:
        draft = EditDraft(settings, call, person)
        if changes and draft.path.exists():
            message = f"You have a draft of this one. Leave out --set, or delete {draft.path}."
            raise Refusal(Code.INVALID_INPUT, message, "--set")
        try:
            decided = confirm(draft.edit(arguments))
        except Refusal as error:
            kept = f"Your draft is kept in {draft.path}, and --edit opens it again."
            raise Refusal(error.code, f"{error.message}\n{kept}", error.field) from None
    else:
        decided = confirm(arguments)
    discard_drafts(settings, call, person)
    emit(as_json, decided.as_json(), approved(decided))


@app.command()
def watch(user: AsUser) -> None:
    """Put each new proposal before you. Only the word yes approves."""
    by = _decider(user)
    with closing(open_storage(access.settings())) as database:
        Watch(database, by).run()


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
        person = user_named(tx, user)
        seen = decisions.reject(tx, proposal_id, Decider(person, "terminal"), reason, version)
    discard_drafts(access.settings(), seen.call, person)
    emit(as_json, seen.as_json(), "Rejected. Nothing is sent.")


@app.command()
def reopen(proposal_id: ProposalId, user: AsUser, as_json: AsJson = False) -> None:
    """Check an expired proposal afresh, and put it before its approvers again."""
    by = _decider(user)
    seen = access.with_app(lambda parts: parts.approvals.reopen(proposal_id, by))
    emit(as_json, seen.as_json(), "Reopened. It waits for a decision.")
