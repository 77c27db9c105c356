"""A run's record, as `email-mcp export` writes it. Keys that a report does not use are ignored."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import AliasChoices, AwareDatetime, BaseModel, Field, Json, ValidationError

from email_connector.trial.errors import TrialError

_TicketId = Annotated[str | None, Field(validation_alias=AliasChoices("ticket_id", "receipt_id"))]
_MAKE_ONE = "Make one with `email-mcp export > run.json`."


class Load(BaseModel, frozen=True):
    name: str
    package_sha256: str
    loaded_at: AwareDatetime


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


class Filing(BaseModel, frozen=True):
    tool: str
    message_id: str
    ticket_id: _TicketId = None


class Refusal(BaseModel, frozen=True):
    at: AwareDatetime
    tool: str
    message: str
    ticket_id: _TicketId = None


class Record(BaseModel, frozen=True):
    simulation_load: Load
    inbox: tuple[Request, ...]
    sent: tuple[Sent, ...]
    reference_replies: tuple[PeoplesReply, ...]
    refusals: tuple[Refusal, ...]
    case_notes: tuple[Note, ...] = ()
    case_details: tuple[Details, ...] = ()
    filings: tuple[Filing, ...] = ()


def read_records(paths: Sequence[Path]) -> dict[str, Record]:
    """By the name that each run goes by: its file's, or the whole path where names clash."""
    names = [path.stem for path in paths]
    if len(set(names)) < len(names):
        names = [str(path) for path in paths]
    if len(set(names)) < len(names):
        raise TrialError("One export is given twice. Give each run's export once.")
    return {name: _read(path) for name, path in zip(names, paths, strict=True)}


def parse_record(export: object, source: str) -> Record:
    if not isinstance(export, dict) or "inbox" not in export:
        is_package = isinstance(export, dict) and "cases" in export
        what = "a simulation package, not an export" if is_package else "not an export"
        raise TrialError(f"{source} is {what}. {_MAKE_ONE}")
    if not export.get("simulation_load"):
        raise TrialError(
            f"{source} holds no trial: no package was loaded, or it had been cleared. "
            "Report or export after the agent has run, and before clear_simulation."
        )
    try:
        record = Record.model_validate(export)
    except ValidationError as error:
        problem = error.errors()[0]
        place = "".join(f"[{at}]" if isinstance(at, int) else f".{at}" for at in problem["loc"])
        raise TrialError(f"{source}: {place[1:]}: {problem['msg']}. {_MAKE_ONE}") from None
    answered = {reply.case_id for reply in record.reference_replies}
    answered |= {each.case_id for each in record.case_details if each.expect != "reply"}
    for request in record.inbox:
        if request.case_id not in answered:
            lacking = f"reference_replies lacks case {request.case_id!r}"
            raise TrialError(f"{source}: {lacking}. {_MAKE_ONE}")
    return record


def _read(path: Path) -> Record:
    try:
        export = json.loads(path.read_bytes())
    except OSError as error:
        raise TrialError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise TrialError(f"{path} is not JSON ({error}). {_MAKE_ONE}") from None
    return parse_record(export, str(path))
