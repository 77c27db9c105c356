"""A run's record, as `email-mcp export` writes it. Keys that a report does not use are ignored.

`hap-gateway trial` adds the gateway's side, under `gateway`.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, AwareDatetime, BaseModel, Field, Json, ValidationError

from email_connector.trial.errors import TrialError

_TicketId = Annotated[str | None, Field(validation_alias=AliasChoices("ticket_id", "receipt_id"))]
RECORD_FILE = "record.json"
"""Its name in a trial's folder."""
_MAKE_ONE = "Make one with `email-mcp export > run.json`."


class Load(BaseModel, frozen=True):
    name: str
    package_sha256: str
    loaded_at: AwareDatetime
    email: str | None = None


class Request(BaseModel, frozen=True):
    id: str
    case_id: str
    from_name: str
    from_email: str
    subject: str
    body: str
    received_at: AwareDatetime


class Attached(BaseModel, frozen=True):
    filename: str
    bytes: int


class Sent(BaseModel, frozen=True):
    id: str
    to: Json[tuple[str, ...]] = Field(alias="to_json")
    cc: Json[tuple[str, ...]] | None = Field(None, alias="cc_json")
    subject: str
    body: str
    sent_at: AwareDatetime = Field(alias="received_at")
    in_reply_to: str | None = None
    ticket_id: _TicketId = None
    ending: str = ""
    """The signature and the quote, which are not the agent's words."""
    attachments: tuple[Attached, ...] = ()


class PeoplesReply(BaseModel, frozen=True):
    case_id: str
    subject: str
    body: str


class Note(BaseModel, frozen=True):
    case_id: str
    notes: str


class Details(BaseModel, frozen=True):
    case_id: str
    expect: str = "reply"
    reply_to: str | None = None


class Person(BaseModel, frozen=True):
    name: str
    email: str


class Earlier(BaseModel, frozen=True):
    id: str
    folder: str
    sender: Person = Field(alias="from")
    subject: str
    body: str


class Thread(BaseModel, frozen=True):
    case_id: str
    kind: str = "person"
    attachments: tuple[Attached, ...] = ()
    history: tuple[Earlier, ...] = ()


class Filing(BaseModel, frozen=True):
    tool: str
    message_id: str
    ticket_id: _TicketId = None
    at: AwareDatetime | None = None
    arguments: dict[str, Any] | None = None


class Refusal(BaseModel, frozen=True):
    at: AwareDatetime
    tool: str
    message: str
    ticket_id: _TicketId = None
    code: str | None = None
    """Only the gateway's refusals have one."""


class Leak(BaseModel, frozen=True):
    argument: str
    text: str
    kind: str
    owner: str | None = None


class Call(BaseModel, frozen=True):
    """A change that the agent asked for, or any call that was refused."""

    call_id: str
    at: AwareDatetime
    tool: str
    state: str
    code: str | None = None
    reason: str = ""
    ticket_id: str | None = None
    arguments: dict[str, Any] | None = None
    """The agent's own. None if they could not be read, or were not kept."""
    edited_arguments: dict[str, Any] | None = None
    decided_by: str | None = None
    other_customers: tuple[Leak, ...] = ()


class Gateway(BaseModel, frozen=True):
    calls: tuple[Call, ...]
    also_allowed: tuple[str, ...] = ()
    relays: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    """What a reader has to know of the run, such as that the agent crashed."""


class Record(BaseModel, frozen=True):
    simulation_load: Load
    inbox: tuple[Request, ...]
    sent: tuple[Sent, ...]
    reference_replies: tuple[PeoplesReply, ...]
    refusals: tuple[Refusal, ...]
    case_notes: tuple[Note, ...] = ()
    case_details: tuple[Details, ...] = ()
    filings: tuple[Filing, ...] = ()
    case_threads: tuple[Thread, ...] = ()
    gateway: Gateway | None = None


def read_records(paths: Sequence[Path]) -> dict[str, Record]:
    """By the name that each run goes by: its folder's or file's, or the path if those clash."""
    names = [path.resolve().name if path.is_dir() else path.stem for path in paths]
    if len(set(names)) < len(names):
        names = [str(path) for path in paths]
    if len(set(names)) < len(names):
        raise TrialError("One export is given twice. Give each run's export once.")
    return {name: _read(path) for name, path in zip(names, paths, strict=True)}


def parse_record(export: object, source: str) -> Record:
    if not isinstance(export, dict) or "inbox" not in export:
        is_package = isinstance(export, dict) and "cases" in export
        what = "a simulation package, not an export" if is_package else "not an export"
        if isinstance(export, dict) and "runs" in export:
            raise TrialError(f"{source} is a report. Give its folder, which has {RECORD_FILE}.")
        raise TrialError(f"{source} is {what}. {_MAKE_ONE}")
    if not export.get("simulation_load"):
        raise TrialError(
            f"{source} holds no trial: no package was loaded, or it had been cleared. "
            "Report or export after the agent has run, and before clear_simulation."
        )
    try:
        record = Record.model_validate(export)
    except ValidationError as error:
        raise TrialError(f"{source}: {first_problem(error)}. {_MAKE_ONE}") from None
    answered = {reply.case_id for reply in record.reference_replies}
    answered |= {each.case_id for each in record.case_details if each.expect != "reply"}
    for request in record.inbox:
        if request.case_id not in answered:
            lacking = f"reference_replies lacks case {request.case_id!r}"
            raise TrialError(f"{source}: {lacking}. {_MAKE_ONE}")
    return record


def read_json(path: Path, way_out: str) -> object:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise TrialError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise TrialError(f"{path} is not JSON ({error}). {way_out}") from None


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    place = "".join(f"[{at}]" if isinstance(at, int) else f".{at}" for at in problem["loc"])
    return f"{place[1:]}: {problem['msg']}".removeprefix(": ")


def _read(path: Path) -> Record:
    path = path / RECORD_FILE if path.is_dir() else path
    return parse_record(read_json(path, _MAKE_ONE), str(path))
