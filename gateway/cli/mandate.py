"""`mandate`."""

from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Any

import typer

from gateway.admin.mandates import (
    predecessor,
    preview_mandate,
    revoke_mandate,
    sign_and_tell,
    unchanged_mandate,
)
from gateway.admin.summaries import Change, changes, mandate_summary, still_allowed
from gateway.admin.track_record import FATES, track_record
from gateway.approvals.views import timestamp
from gateway.cli import access
from gateway.cli.terminal import AsJson, AsUser, Yes, emit, labelled, require_yes, say, table
from gateway.errors import Invalid
from gateway.identity.users import all_users, user_named
from gateway.mandates.drafts import Draft, read_draft
from gateway.mandates.signed import Mandate, all_mandates, allowances, find_mandate, revoked_agents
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
        "connectors": None if (covered := mandate.terms.connectors) is None else list(covered),
        "team": mandate.team and mandate.team.name,
        "expires_at": timestamp(mandate.grant.expires_at),
    }


def _revoked_note(facts: dict[str, Any]) -> str:
    return f" (revoked: {', '.join(gone)})" if (gone := facts["revoked_agents"]) else ""


@app.command()
def apply(
    file: Path,
    user: AsUser,
    yes: Yes = False,
    as_json: AsJson = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would change, and sign nothing.")
    ] = False,
    if_changed: Annotated[
        bool, typer.Option("--if-changed", help="Leave a mandate in force alone if it is the same.")
    ] = False,
) -> None:
    """Show a mandate file in plain words, ask, and sign it."""
    catalog = access.catalog()
    draft = read_draft(file, catalog)
    try:
        with access.reading() as tx:
            owner = user_named(tx, user)
            is_same = bool(same := unchanged_mandate(tx, draft, owner))
            if same and if_changed:
                emit(as_json, _outcome(same, False, []), _left_alone(same, draft))
                return
            lines, old = preview_mandate(tx, draft, owner, catalog), predecessor(tx, draft, owner)
            differences = changes(tx, old, draft, owner, catalog) if old else []
        say(labelled(lines) + "\n", aside=as_json)
        if dry_run:
            text = f"{_changes_shown(old, differences, is_same)}\n\nNothing was signed."
            emit(as_json, _outcome(old, not is_same or bool(differences), differences), text)
            return
        if differences:
            say(f"{_changes_shown(old, differences, is_same)}\n", aside=as_json)
        if not yes:
            require_yes(f"Sign this as {owner.name}?", "Nothing was signed.")
        with access.writing() as tx:
            mandate, fate = sign_and_tell(tx, draft, owner, catalog, access.settings())
    except Invalid as error:
        raise Invalid(error.problems, str(file)) from None
    found = {"mandate_id": mandate.id} | ({"changed": True} if if_changed else {})
    emit(as_json, found, f"Signed: {mandate.id}" + (f"\n{fate}" if fate else ""))


def _outcome(old: Mandate | None, changed: bool, differences: list[Change]) -> dict[str, Any]:
    listed = [each._asdict() for each in differences]
    return {"mandate_id": old and old.id, "changed": changed, "changes": listed}


def _left_alone(old: Mandate, draft: Draft) -> str:
    text = f"Unchanged, so {old.id} stays in force, until {timestamp(old.grant.expires_at)}."
    covered = old.terms.connectors
    if covered and (
        new := [id for id, its in (draft.connectors or {}).items() if covered.get(id) != its]
    ):
        text += f" It does not cover {', '.join(new)}, added since. `connectors` can name them."
    return text


def _changes_shown(old: Mandate | None, differences: list[Change], is_same: bool) -> str:
    if old is None:
        return "This would be a new mandate."
    if differences:
        rows = (
            (c.label, f"was: {c.was or 'not set'}\nnow: {c.now or 'not set'}") for c in differences
        )
        return f"What changes from {old.id}:\n{labelled(rows)}"
    if is_same:
        return f"Nothing would change from {old.id}, but that its time would start again."
    return f"It reads as {old.id} does, but that is not in force, or not for the same parties."


@app.command()
def revoke(reference: Reference, user: AsUser, as_json: AsJson = False) -> None:
    """End a mandate, and its open proposals."""
    with access.writing() as tx:
        mandate = find_mandate(tx, reference)
        revoke_mandate(tx, mandate, user_named(tx, user))
    said = f"Revoked {mandate.name}."
    with suppress(Invalid), access.reading() as tx:  # A broken manifest must stop no revocation.
        said = f"{said} {still_allowed(tx, mandate, access.catalog())}".strip()
    emit(as_json, {"mandate_id": mandate.id, "status": "revoked"}, said)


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
    catalog = access.catalog()
    with access.reading() as tx:
        mandate = find_mandate(tx, reference)
        facts, usage = _json(tx, mandate), list(allowances(tx, mandate))
        words, fared = mandate_summary(tx, mandate, catalog), track_record(tx, mandate)
    fates = [f"{count} {FATES[key].lower()}" for key in FATES if (count := fared.counts[key])]
    lines = [
        ("Id", mandate.id),
        ("Status", f"{facts['status']}; its end is {facts['expires_at']}"),
        *words,
        *(("Revoked agent", name) for name in facts["revoked_agents"]),
        *(
            (f"Used of {each.bound.name}", f"{each.used} of {each.limit}")
            for each in {each.bound.name: each for each in usage}.values()
            if each.limit
        ),
        *([(f"Proposals, {fared.period}", ", ".join(fates))] if fates else []),
    ]
    details = {
        "file": mandate.terms.file.model_dump(mode="json", by_alias=True, exclude_defaults=True),
        "signed": mandate.signed,
        "usage": [each._asdict() | {"bound": each.bound.name} for each in usage],
        "proposals": {key: fared.counts[key] for key in FATES},
    }
    emit(as_json, facts | details, labelled(lines))
