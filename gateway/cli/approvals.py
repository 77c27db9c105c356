"""`approvals`. Its `watch` puts each new proposal before the person at the terminal."""

import asyncio
import select
import sys
import termios
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import Annotated

import typer
from sqlalchemy.exc import SQLAlchemyError

from gateway.app import App
from gateway.approvals import decisions, views
from gateway.approvals.decisions import Decider, may_decide
from gateway.approvals.threads import Thread, ending_of, thread_of
from gateway.approvals.views import CallView
from gateway.authority.keys import open_storage
from gateway.cli import access
from gateway.cli.calls import SaveTo, approved, arguments_shown, save_files, shown, thread_shown
from gateway.cli.editing import EditDraft, assignments, discard_drafts
from gateway.cli.terminal import (
    AsJson,
    AsUser,
    Yes,
    described,
    emit,
    emit_list,
    labelled,
    require_yes,
    say,
    table,
)
from gateway.errors import Code, Refusal
from gateway.gate.arguments import read_arguments
from gateway.gate.look_ups import LookUpFailed
from gateway.hap.canonical import Json
from gateway.identity.users import user_named
from gateway.store.calls import records
from gateway.store.calls.call import State
from gateway.store.database import Database

app = typer.Typer(name="approvals", help="Calls that wait for a person.", no_args_is_help=True)

ProposalId = Annotated[str, typer.Argument(metavar="ID")]
Version = Annotated[str | None, typer.Option(help="Fail unless this is still the version.")]
POLL_SECONDS = 0.25
_QUESTION = "Type yes to approve, no (and a reason) to reject, or just Enter to leave it open:"
_LEFT = "Rejected. Nothing is sent, and the message is yours: no agent answers it by itself."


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
        ids = views.lapsed_ids(tx) if expired else [id for id, _ in views.waiting_rounds(tx)]
        found = (views.view_call(tx, id, text=as_json) for id in ids)
        if as_json:
            emit_list(seen.as_json() for seen in found)
            return
        rows = [
            (s.call.id, views.timestamp(s.call.at), s.agent.name, s.call.tool, " ".join(s.why))
            for s in found
        ]
    say(table(("id", "at", "agent", "tool", "why"), rows, "There are none."))


@app.command()
def show(proposal_id: ProposalId, as_json: AsJson = False, save_to: SaveTo = None) -> None:
    """Show a proposal, with every argument in full."""
    with access.reading() as tx:
        seen = views.view_proposal(tx, proposal_id)
        decided = views.verdicts(tx, seen.call.id)
    save_files(seen.call, save_to)
    thread, ending, text = _from_its_connector(seen)
    more = {"decisions": [v._asdict() for v in decided], "thread": [i.thing for i in thread.items]}
    emit(as_json, seen.as_json() | more | {"ending": ending}, shown(seen, decided) + text)


def _from_its_connector(seen: CallView) -> tuple[Thread, str | None, str]:
    """Its thread, its ending, and the text to show of both. Empty if they cannot be had."""

    async def fetch(parts: App) -> tuple[Thread, str | None, str]:
        tool = parts.toolbox.tools.get(seen.call.tool)
        with suppress(LookUpFailed, TimeoutError):
            async with asyncio.timeout(decisions.LOOK_SECONDS):
                thread = await thread_of(parts.connectors, tool, seen)
                ending = await ending_of(parts.connectors, tool, seen)
                added = f"\n\n{labelled([('The mailbox adds', ending)])}" if ending else ""
                return thread, ending, added + thread_shown(thread, tool)
        lacking = "The thread" if seen.call.answers else "What the mailbox adds"
        return Thread(), None, f"\n\n{lacking} could not be shown just now."

    with suppress(Refusal):  # as when this command cannot read the manifests
        if seen.call.state is State.PENDING:
            return access.with_app(fetch)
    return Thread(), None, ""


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
    # With --yes no one reads the thread, so the yes covers no colleague's reply in it.
    thread, _, text = (Thread(), None, "") if yes else _from_its_connector(seen)
    say(f"{shown(seen)}{text}\n", aside=as_json)

    async def assigned(parts: App) -> Json:
        return assignments(changes or (), parts.toolbox.tools.get(call.tool), settings)

    async def mended(parts: App, edited: Json) -> Json:
        """What would be forwarded. An edit that cannot be read is refused at the approval."""
        if tool := parts.toolbox.tools.get(call.tool):
            with suppress(Refusal):
                return read_arguments(tool, edited, settings.max_recipients).values
        return edited

    def confirm(edited: Json) -> CallView:
        if edit or changes:
            forwarded = access.with_app(lambda parts: mended(parts, edited))
            say(f"As edited:\n\n{arguments_shown(forwarded)}\n", aside=as_json)
        if not yes:
            require_yes("Approve this?", "Nothing was approved.")
        saw, replies = call.request.version, thread.colleagues_replies
        return access.with_app(
            lambda parts: parts.approvals.approve(
                call.id, by, version=saw, arguments=edited, replies_seen=replies
            )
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
    leave: Annotated[
        bool, typer.Option("--leave", help="The message is yours now, and no longer the agent's.")
    ] = False,
) -> None:
    """Reject a proposal."""
    with access.writing() as tx:
        person = user_named(tx, user)
        seen = decisions.reject(
            tx, proposal_id, Decider(person, "terminal"), reason, version, leave=leave
        )
    discard_drafts(access.settings(), seen.call, person)
    if as_json and seen.call.request.text_apart:
        with access.reading() as tx:
            seen = seen.with_text(tx)
    emit(as_json, seen.as_json(), _LEFT if leave else "Rejected. Nothing is sent.")


@app.command()
def reopen(proposal_id: ProposalId, user: AsUser, as_json: AsJson = False) -> None:
    """Check a proposal that ended unsent afresh, and put it before its approvers again."""
    by = _decider(user)
    seen = access.with_app(lambda parts: parts.approvals.reopen(proposal_id, by))
    emit(as_json, seen.as_json(), "Reopened. It waits for a decision.")


class Watch:
    def __init__(self, database: Database, by: Decider) -> None:
        self._database, self._by = database, by
        self._passed: set[tuple[str, float]] = set()

    def run(self) -> None:
        """Until Ctrl-C, or the end of the input."""
        with suppress(KeyboardInterrupt):
            while True:
                seen = self._wait_for_one()
                thread, _, text = _from_its_connector(seen)
                say(f"\n{'─' * 60}\n{shown(seen)}{text}\n")
                if (answer := self._ask(seen)) is None:
                    break
                try:
                    say(self._act(seen, answer, thread.colleagues_replies))
                except (Refusal, SQLAlchemyError) as error:
                    say(str(described(error)))
        say()

    def _wait_for_one(self) -> CallView:
        said = ""
        while True:
            try:
                if seen := self._next():
                    return seen
                news = "Waiting for proposals. Ctrl-C ends this."
            except SQLAlchemyError:
                news = "Waiting for the database."
            if news != said:
                say(said := news)
            time.sleep(POLL_SECONDS)

    def _next(self) -> CallView | None:
        with self._database.view() as tx:
            rounds = views.waiting_rounds(tx)
            self._passed &= set(rounds)
            for each in (each for each in rounds if each not in self._passed):
                call = records.find(tx, each[0], text=False)
                self._passed.add(each)
                if call and call.proposed_at == each[1]:
                    seen = views.view(tx, call)
                    user = self._by.user
                    if may_decide(seen, user) and not (user and user.id in call.request.yeses):
                        return seen.with_text(tx)
        return None

    def _ask(self, seen: CallView) -> str | None:
        """The question stays until it is answered: a yes on its way must not reach the next."""
        if sys.stdin.isatty():
            termios.tcflush(sys.stdin, termios.TCIFLUSH)  # typed before this one was shown
        print(_QUESTION, end=" ", flush=True)
        gone = False

        def tell_if_gone() -> None:
            nonlocal gone
            if not gone and (gone := not self._still_waits(seen)):
                print("\nThis one no longer waits for you. Press Enter:", end=" ", flush=True)

        answer = _read_line(tell_if_gone)
        if not sys.stdin.isatty():
            say()
        return answer

    def _still_waits(self, seen: CallView) -> bool:
        with suppress(SQLAlchemyError), self._database.view() as tx:
            return (seen.call.id, seen.call.proposed_at) in views.waiting_rounds(tx)
        return True

    def _act(self, seen: CallView, answer: str, replies: Sequence[str]) -> str:
        by, id = self._by, seen.call.id
        version, at = seen.call.request.version, seen.call.proposed_at
        word, _, reason = answer.partition(" ")
        if answer.lower() == "yes":
            # An app of its own each time, since tools may change while this runs.
            return approved(
                access.with_app(
                    lambda app: app.approvals.approve(
                        id, by, version=version, proposed_at=at, replies_seen=replies
                    )
                )
            )
        if word.lower().rstrip(",:.") == "no":
            with self._database.write() as tx:
                decisions.reject(tx, id, by, reason, version, at)
            return "Rejected. Nothing is sent."
        with self._database.view() as tx:
            decisions.undecided(tx, id, by)
        return f"Left open. To edit it: hap-gateway approvals approve {id} --edit --as USER"


def _read_line(meanwhile: Callable[[], None]) -> str | None:
    """None at the end of the input. Unbuffered, since select cannot see into a buffer."""
    line = b""
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as keys:
        while not line.endswith(b"\n"):
            if not select.select([keys], [], [], POLL_SECONDS)[0]:
                meanwhile()
            elif key := keys.read(1):
                line += key
            else:
                break
    return line.decode(errors="replace").strip() if line else None
