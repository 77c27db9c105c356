"""The mailbox's own record, as `email-mcp export` prints it."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, AliasChoices, BaseModel, Field, ValidationError
from pydantic import Json as JsonText

from gateway.catalog.documents import unique_keys
from gateway.errors import Code, Refusal, json_path

Moment = Annotated[datetime, AfterValidator(lambda at: at.replace(tzinfo=at.tzinfo or UTC))]


class _Row(BaseModel):
    # The original connector knows only the first name.
    ticket_id: str | None = Field(validation_alias=AliasChoices("receipt_id", "ticket_id"))


class Mail(_Row):
    id: str
    to_json: JsonText[list[str]]
    cc_json: JsonText[list[str]] | None = None
    subject: str
    body: str
    in_reply_to: str | None = None

    @property
    def arguments(self) -> dict[str, Any]:
        given = {"to": self.to_json, "cc": self.cc_json, "in_reply_to": self.in_reply_to}
        optional = {name: value for name, value in given.items() if value is not None}
        return optional | {"subject": self.subject, "body": self.body}


class Change(_Row):
    at: Moment
    tool: str
    document_id: str | None = None


class Refused(_Row):
    message: str


class Spent(_Row):
    at: Moment
    mode: str
    tool: str | None = None
    state: str
    ticket: dict[str, Any] | None = None


class Record(BaseModel):
    mode: str = "simulation"
    exported_at: Moment
    sent: list[Mail]
    changes: list[Change]
    refusals: list[Refused]
    spent_tickets: list[Spent] = []


def read_record(path: Path) -> Record:
    try:
        return Record.model_validate(json.loads(path.read_bytes(), object_pairs_hook=unique_keys))
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{json_path(first['loc']) or 'the whole'}: {first['msg']}"
    except (ValueError, RecursionError) as error:
        cause = str(error)
    message = f"{path} is not a mailbox's record ({cause}). Make one with `email-mcp export`."
    raise Refusal(Code.INVALID_FILE, message, "record")
