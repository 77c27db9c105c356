"""`backup`."""

from pathlib import Path
from typing import Annotated

import typer

from gateway.admin import ties
from gateway.approvals.views import timestamp
from gateway.audit.reconciling import read_record
from gateway.audit.sealing import seal
from gateway.backup import restoring
from gateway.backup.files import write_backup
from gateway.catalog.mailboxes import FIRST, current_mailboxes
from gateway.cli import access
from gateway.cli.terminal import AsJson, emit
from gateway.errors import Code, Refusal
from gateway.store.vault import KEY_FILE

app = typer.Typer(name="backup", help="Save the database, and go back to it.", no_args_is_help=True)


@app.command()
def create(file: Path, as_json: AsJson = False) -> None:
    """Save the database in a new file. The gateway may be running."""
    settings = access.settings()
    if not (settings.database_url or (settings.data_dir / "gateway.db").exists()):
        message = (
            f"There is no database in {settings.data_dir}. Set HAP_DATA_DIR or DATABASE_URL as "
            "they are set for the gateway."
        )
        raise Refusal(Code.NOT_FOUND, message, "HAP_DATA_DIR")
    with access.database_to_read() as database:
        seal(database)
        header, rows = write_backup(database, file)
    key = "HAP_DATA_KEY" if settings.data_key else settings.data_dir / KEY_FILE
    text = (
        f"Saved {rows} rows in {file}.\nA restore also needs {key}, which is not in the file. "
        "Keep a copy of it in another place."
    )
    made = {"file": str(file), "rows": rows, "created_at": timestamp(header.created_at)}
    emit(as_json, made, text)


@app.command()
def restore(
    file: Path,
    replace: Annotated[
        bool, typer.Option("--replace", help="Discard what the database holds now.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Load a backup, and hold all changes until `backup resume`."""
    done = restoring.restore(access.settings(), file, replace=replace)
    at = timestamp(done.backup_at)
    with access.reading() as tx:
        added = [mailbox.name for mailbox in current_mailboxes(tx)]
    exports = "".join(f"email-mcp export --mailbox {name} > {name}.record.json; " for name in added)
    more_records = "".join(f" --record {name}.record.json" for name in added)
    text = (
        f"Restored to {at}. No change is forwarded until you resume.\n\n"
        "1. Revoke again any mandate, agent, key or user that was revoked since then.\n"
        "   Repeat each change to a team or a mailbox since then.\n"
        f"2. Settle the calls that had not ended ({done.unknown}): "
        "hap-gateway calls list --unknown\n"
        f"3. email-mcp export > record.json; {exports}"
        f"hap-gateway backup resume --record record.json{more_records}"
    )
    if done.new_issuer:
        text += (
            f"\n\nThe backup's signing key had been retired since, so {done.new_issuer} signs from "
            "now on. Give it to any connector that does not read issuers.txt."
        )
    found = {"backup_at": at, "unknown_calls": done.unknown, "recovered_tickets": done.recovered}
    emit(as_json, found | ({"new_issuer": done.new_issuer} if done.new_issuer else {}), text)


@app.command()
def resume(
    record: Annotated[
        list[Path] | None,
        typer.Option(
            help="From `email-mcp export`: mail sent since the backup is not sent again. Give it "
            "once for each mailbox."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Let changes through again, after a restore."""
    # A program that calls this function may give one path.
    mailboxes = list(map(read_record, [record] if isinstance(record, Path) else record or ()))
    catalog = access.catalog()
    with access.writing() as tx:
        recovered = restoring.resume(tx, *mailboxes)
        ties.tie_mandates(tx, catalog)
        tied = ties.ties_since_the_restore(tx)
        said = [ties.said(tx, mandate) for mandate in tied]
    given = {each.mailbox.name if each.mailbox else FIRST for each in mailboxes}
    missing = [name for name in (FIRST, *catalog.mailboxes) if name not in given]
    text = "Changes are forwarded again. " + (
        f"Tickets recovered from the record{'s' * (len(mailboxes) > 1)}: {recovered}."
        if record
        else "With no --record, an agent's retry could repeat mail that was sent after the "
        "backup. You can still run this again with one."
    )
    found: dict[str, object] = {"held": False, "recovered_tickets": recovered}
    if record and missing:
        text += (
            f"\nNo record was given for {', '.join(missing)}, so an agent's retry there could "
            "repeat mail that was sent after the backup. Run this again with each one's record."
        )
        found["without_record"] = missing
    if tied:
        text += (
            "\n\nThe backup did not say which connectors these mandates cover. Replace any that "
            "now covers more than its owner meant.\n" + "\n".join(said)
        )
        found["tied_mandates"] = [
            {"mandate_id": m.id, "name": m.name, "connectors": list(m.terms.connectors or ())}
            for m in tied
        ]
    emit(as_json, found, text)
