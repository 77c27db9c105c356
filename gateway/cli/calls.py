"""`calls`, which shows what became of calls, and `call`, with which a person makes one."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from itertools import chain, count
from pathlib import Path
from typing import Annotated

import typer

from gateway.admin import closings
from gateway.admin.calls import NOT_SENT_WARNING, in_doubt, next_step
from gateway.admin.erasures import customer_address
from gateway.app import App
from gateway.approvals import views
from gateway.approvals.decisions import Decider
from gateway.approvals.threads import Thread
from gateway.approvals.views import CallView, ForeignDetail, timestamp
from gateway.cli import access
from gateway.cli.editing import assignments
from gateway.cli.terminal import (
    AsJson,
    AsUser,
    Yes,
    emit,
    emit_list,
    labelled,
    require_yes,
    say,
    table,
)
from gateway.errors import Code, Refusal
from gateway.gate.pipeline import ToolCall
from gateway.gate.toolbox import Toolbox
from gateway.hap.canonical import Json
from gateway.identity.agents import Caller, Status, agent_by_id, agent_named
from gateway.identity.users import user_named
from gateway.policy.reads import value_at
from gateway.policy.tools import Tool
from gateway.store.calls import files, history, records, search
from gateway.store.calls.call import Call, State, Verdict
from gateway.store.calls.history import CallFilter

group = typer.Typer(name="calls", help="Every call, and what became of it.", no_args_is_help=True)
app = typer.Typer()
app.add_typer(group)

CallId = Annotated[str, typer.Argument(metavar="ID")]
SaveTo = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Save the files that it attaches in this folder.")
]


@group.command("list")
def list_calls(
    unknown: Annotated[bool, typer.Option("--unknown", help="Only those to settle.")] = False,
    agent: Annotated[str | None, typer.Option(help="Only this agent's.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=100_000, help="How many at most.")] = 100,
    as_json: AsJson = False,
    closed: Annotated[
        bool,
        typer.Option("--closed", help="Only those that closed, handed over or left a message."),
    ] = False,
    undelivered: Annotated[
        bool, typer.Option("--undelivered", help="Only the mail that came back.")
    ] = False,
    address: Annotated[
        str | None, typer.Option(help="Only those to this address, or about its messages.")
    ] = None,
) -> None:
    """List the latest calls, newest first."""
    if unknown + closed + undelivered > 1:
        raise Refusal(
            Code.INVALID_INPUT, "Give one of --unknown, --closed and --undelivered.", "--closed"
        )
    if address is not None and (closed or undelivered):
        message = "--address does not go with --closed or --undelivered. Give one of them."
        raise Refusal(Code.INVALID_INPUT, message, "--address")
    if customer := None if address is None else customer_address(address):
        make_searchable()

    async def toolbox(parts: App) -> Toolbox:
        return parts.toolbox

    tools = access.with_app(toolbox) if closed else None
    with access.reading() as tx:
        only = agent_named(tx, agent).id if agent else None
        found: Iterable[Call]
        if customer:
            wanted = CallFilter(agent_id=only, state=State.UNKNOWN if unknown else None)
            found = search.calls_about(tx, customer, wanted, "", limit + 1)
            if found[limit:]:
                say(f"Only the newest {limit:,} are listed. Raise --limit for more.", aside=True)
            found = found[:limit]
        elif unknown:
            found = records.open_calls(tx, [State.UNKNOWN], text=False)
        elif tools:
            found = (seen.call for seen in closings.put_away(tx, tools, None, limit, agent_id=only))
        elif undelivered:
            found = (seen.call for seen in closings.undelivered(tx, None, limit, only))
        else:
            found = history.latest(tx, limit, only)
        found = (call for call in found if only in (None, call.agent_id))
        if as_json:
            emit_list(views.view_call(tx, call.id).as_json() for call in found)
            return
        rows = [
            (c.id, timestamp(c.at), agent_by_id(tx, c.agent_id).name, c.tool, c.state, c.code)
            for c in found
        ]
    say(table(("id", "at", "agent", "tool", "state", "code"), rows, "There are no such calls."))


def make_searchable() -> None:
    """Do what a server has not done yet, so that a search by address misses no call."""
    with access.database_to_read() as database:
        if not search.make_searchable(database, seconds=2):
            with database.view() as tx:
                left = search.count_unsearchable(tx)
            say(f"Reading {left:,} calls from before the upgrade. This happens once.", aside=True)
            search.make_searchable(database)


@group.command()
def show(call_id: CallId, as_json: AsJson = False, save_to: SaveTo = None) -> None:
    """Show a call with its arguments, and each check that ran."""
    with access.reading() as tx:
        seen = views.view_call(tx, call_id)
        decided = views.verdicts(tx, seen.call.id)
    save_files(seen.call, save_to)
    checks = [(f"{c.result:4}  {c.name}", c.detail) for c in seen.call.request.checks]
    text = shown(seen, decided) + (f"\n\n{labelled(checks)}" if checks else "")
    emit(as_json, seen.as_json() | {"decisions": [v._asdict() for v in decided]}, text)


def save_files(call: Call, folder: Path | None) -> None:
    """No file is replaced. One whose name is taken gets a number before it."""
    if folder is None:
        return
    if not call.request.files:
        raise Refusal(Code.NOT_FOUND, "The call attaches no file. Leave that out.", "--save-to")
    with access.database_to_read() as database:
        for file in call.request.files:
            content = b"".join(files.parts_of(database, file))
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # A file system takes 255 bytes. The end is kept, since it tells the type.
            short = file.filename.encode()[-240:].decode(errors="ignore").lstrip(".") or "file"
            names = chain([short], (f"{number} {short}" for number in count(2)))
            path = next(folder / name for name in names if not os.path.lexists(folder / name))
            with path.open("xb") as saved:
                saved.write(content)
            say(f"Saved {path}", aside=True)


@group.command()
def settle(
    call_id: CallId,
    user: AsUser,
    sent: Annotated[
        bool, typer.Option("--sent/--not-sent", help="What you found, by looking at the mailbox.")
    ],
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Say what became of a call that may have run."""
    with access.reading() as tx:
        by = Decider(user_named(tx, user), "terminal")
        ticket_id = in_doubt(tx, call_id, by).ticket_id
    if not sent:
        say(NOT_SENT_WARNING, aside=True)
        if sys.stdin.isatty() and not (yes or as_json):  # a script is warned, and not asked
            require_yes("Settle it as not sent?", "Nothing was settled.")
    seen = access.with_app(
        lambda parts: parts.settlements.settle(call_id, by, sent=sent, ticket_id=ticket_id)
    )
    emit(
        as_json,
        seen.as_json(),
        f"The call is settled as {seen.call.state}. {next_step(seen)}".strip(),
    )


@group.command()
def reopen(call_id: CallId, user: AsUser, as_json: AsJson = False) -> None:
    """Make a message open work again, which this call closed, handed over or left to a person."""
    with access.reading() as tx:
        person = user_named(tx, user)
    seen = access.with_app(lambda parts: parts.closings.reopen(call_id, person))
    emit(as_json, seen.as_json(), closings.REOPENED)


@group.command()
def note(call_id: CallId, user: AsUser, as_json: AsJson = False) -> None:
    """Say that you have seen that this call's mail came back."""
    with access.writing() as tx:
        seen = closings.note_undelivered(tx, call_id, user_named(tx, user))
    emit(as_json, seen.as_json(), "Noted. It is no longer listed as undelivered.")


def thread_shown(thread: Thread, tool: Tool | None) -> str:
    if not (tool and tool.rule.answers and thread.items):
        return ""
    parts = ["\n\nThe thread, oldest first:"]
    for item in thread.items:
        which = " (since the proposal)" * item.is_new + " (this one)" * item.is_the_answered
        facts = [
            ("Sent" if item.is_ours else "Received", f"{timestamp(item.date or 0)}{which}"),
            ("From", value_at(item.thing, tool.rule.answers.sender_path)),
            *((key.capitalize(), value_at(item.thing, key)) for key in ("subject", "body", "text")),
        ]
        parts.append(labelled((f"  {label}", str(value)) for label, value in facts if value))
    return "\n\n".join(filter(None, [*parts, thread.news]))


def foreign_shown(details: Sequence[ForeignDetail]) -> list[tuple[str, str]]:
    return [
        (
            "Another customer's",
            f"{each.kind.words}: “{each.text}”, in {each.argument}. {each.whose}",
        )
        for each in details
    ]


def shown(seen: CallView, verdicts: Sequence[Verdict] = ()) -> str:
    call, request = seen.call, seen.call.request
    facts = [
        ("Proposal" if call.proposed_at else "Call", call.id),
        ("State", f"{call.state}{f' ({call.code})' if call.code else ''}"),
        ("Agent", f"{seen.agent.name}, at {timestamp(call.at)}"),
        ("Tool", call.tool),
        ("Mandate", seen.mandate and f"{seen.mandate.name}: {seen.mandate.terms.file.intent}"),
        ("Asked because", call.proposed_at and " ".join(seen.why)),
        *foreign_shown(seen.foreign),
        *(
            ("Attached", f"{f.filename} ({f.size:,} bytes; {f.whose}; SHA-256 {f.sha256})")
            for f in request.files
        ),
        ("The agent says", request.review_reason),
        ("Waits for", call.state == "pending" and seen.waits_for),
        ("Expires", call.state == "pending" and call.expires_at and timestamp(call.expires_at)),
        ("Outcome", call.state != "pending" and call.outcome.message),
        ("Ticket", call.ticket_id),
        ("Version", call.proposed_at and request.version),
    ]
    for at, verdict, by, channel in verdicts:
        who = f"{by or 'the service'} ({channel})"
        facts.append(("Decision", f"{verdict}, by {who}, {timestamp(at)}"))
    for kind, at, by in seen.remarks:
        facts.append(("Message", f"{kind}{f', by {by}' if by else ''}, {timestamp(at)}"))
    parts = [labelled(fact for fact in facts if fact[1]), arguments_shown(request.arguments)]
    if request.original is not None:
        parts += ["Before it was edited:", arguments_shown(request.original)]
    return "\n\n".join(parts)


def approved(seen: CallView) -> str:
    if seen.call.state is State.PENDING:
        return f"Your yes is recorded. It still waits for {seen.waits_for}."
    if seen.agent.status is Status.PAUSED:
        return f"Approved. It waits until {seen.agent.name}, which is paused, is resumed."
    return (
        "Approved. It goes as soon as a gateway runs and its connector is up. If it cannot go, it "
        "comes back to you."
    )


def arguments_shown(arguments: Json | None) -> str:
    if not arguments:
        return "(no arguments)" if arguments == {} else "(no arguments are kept)"
    return labelled(
        (f"  {name}", value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        for name, value in arguments.items()
    )


@app.command()
def call(
    tool: str,
    user: AsUser,
    given: Annotated[
        list[str] | None,
        typer.Option("--arg", metavar="NAME=VALUE", help="An argument. NAME=@FILE reads a file."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Call a tool as a person, under a mandate that you gave. A change gets a ticket, as ever."""

    async def work(parts: App) -> Json:
        person = await parts.database.read_async(lambda tx: user_named(tx, user))
        if known := parts.toolbox.tools.get(tool):
            await parts.connectors.ready(known.connector)
        arguments = assignments(given or [], parts.toolbox.tools.get(tool), parts.settings)
        return await parts.gate.call(ToolCall(Caller(person.id), tool, arguments))

    result = access.with_app(work)
    text = "\n".join(block.get("text", f"({block.get('type')})") for block in result["content"])
    if as_json or not result.get("isError"):
        emit(as_json, result, text)
    if result.get("isError"):
        files = [each.partition("=@")[2] for each in given or () if "=@" in each]
        say("".join(f"{file}: " for file in files) + text, aside=True)
        raise typer.Exit(1)
