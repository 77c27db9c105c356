"""`mandate`."""

from operator import itemgetter
from pathlib import Path
from typing import Annotated, Any

import typer

from gateway.admin.mandates import apply_mandate, preview_mandate, revoke_mandate
from gateway.approvals.views import timestamp
from gateway.catalog.catalog import load_catalog
from gateway.cli import access
from gateway.cli.terminal import AsJson, AsUser, Yes, emit, labelled, require_yes, say, table
from gateway.errors import Invalid
from gateway.identity.users import all_users, user_named
from gateway.mandates.drafts import read_draft
from gateway.mandates.signed import Mandate, all_mandates, allowances, find_mandate, revoked_agents
from gateway.mandates.words import plain_words
from gateway.store.database import Transaction

app = typer.Typer(name="mandate", help="What people allow agents to do.", no_args_is_help=True)

Reference = Annotated[str, typer.Argument(metavar="ID", help="A mandate's id, or its name.")]


def _json(tx: Transaction, mandate: Mandate) -> dict[str, Any]:
    return {
        "mandate_id": mandate.id,
        "name": mandate.name,
        "status": mandate.status(tx.now),
        "owner": all_users(tx)[mandate.parties.owner].name,
        "agents": mandate.terms.file.agents,
        "revoked_agents": revoked_agents(tx, mandate),
        "profile": mandate.grant.profile.id,
        "expires_at": timestamp(mandate.grant.expires_at),
    }


def _revoked_note(facts: dict[str, Any]) -> str:
    return f" (revoked: {', '.join(gone)})" if (gone := facts["revoked_agents"]) else ""


@app.command()
def apply(file: Path, user: AsUser, yes: Yes = False, as_json: AsJson = False) -> None:
    """Show a mandate file in plain words, ask, and sign it."""
    catalog = load_catalog(access.settings().profiles_dir)
    draft = read_draft(file, catalog)
    try:
        with access.reading() as tx:
            owner = user_named(tx, user)
            say(labelled(preview_mandate(tx, draft, owner, catalog)) + "\n", aside=as_json)
        if not yes:
            require_yes(f"Sign this as {owner.name}?", "Nothing was signed.")
        with access.writing() as tx:
            mandate = apply_mandate(tx, draft, owner)
    except Invalid as error:
        raise Invalid(error.problems, str(file)) from None
    emit(as_json, {"mandate_id": mandate.id}, f"Signed: {mandate.id}")


@app.command()
def revoke(reference: Reference, user: AsUser, as_json: AsJson = False) -> None:
    """End a mandate, and its open proposals."""
    with access.writing() as tx:
        mandate = find_mandate(tx, reference)
        revoke_mandate(tx, mandate, user_named(tx, user))
    emit(as_json, {"mandate_id": mandate.id, "status": "revoked"}, f"Revoked {mandate.name}.")


@app.command("list")
def list_mandates(
    everything: Annotated[bool, typer.Option("--all", help="With the revoked ones.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the mandates."""
    with access.reading() as tx:
        listed = [_json(tx, mandate) for mandate in all_mandates(tx, revoked=everything)]
    first = itemgetter("mandate_id", "name", "status", "owner")
    rows = [(*first(m), ", ".join(m["agents"]) + _revoked_note(m), m["expires_at"]) for m in listed]
    empty = "There are no mandates. `hap-gateway mandate apply FILE --as USER` gives one."
    emit(
        as_json, listed, table(("id", "name", "status", "owner", "agents", "expires"), rows, empty)
    )


@app.command()
def show(reference: Reference, as_json: AsJson = False) -> None:
    """Show a mandate in plain words, and what is left of it."""
    catalog = load_catalog(access.settings().profiles_dir)
    with access.reading() as tx:
        mandate = find_mandate(tx, reference)
        facts, usage = _json(tx, mandate), list(allowances(tx, mandate))
    lines = [
        ("Id", mandate.id),
        ("Status", f"{facts['status']}; its end is {facts['expires_at']}"),
        *plain_words(mandate.terms, catalog, facts["owner"]),
        *(("Revoked agent", name) for name in facts["revoked_agents"]),
        *(
            (f"Used of {each.bound.name}", f"{each.used} of {each.limit}")
            for each in {each.bound.name: each for each in usage}.values()
            if each.limit
        ),
    ]
    details = {
        "file": mandate.terms.file.model_dump(mode="json", by_alias=True, exclude_defaults=True),
        "signed": mandate.signed,
        "usage": [each._asdict() | {"bound": each.bound.name} for each in usage],
    }
    emit(as_json, facts | details, labelled(lines))
