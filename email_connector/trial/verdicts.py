"""What a person or a judge has said of the agent's work on a case, and the file that keeps it."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ValidationError

from email_connector.trial.errors import TrialError
from email_connector.trial.records import first_problem, read_json

FORMAT = "hap-trial-verdicts/1"
PERSONS_FILE, JUDGES_FILE = "verdicts.json", "judge.json"
"""Their names in a trial's folder."""
_SAME_AS = {"pass": "good", "fail": "bad"}
_WAY_OUT = "Give a file that a report's page has saved."


def _word(value: Any) -> Any:
    word = value.strip().lower() if isinstance(value, str) else None
    return _SAME_AS.get(word or "", word or value)


class Verdict(BaseModel, frozen=True, extra="forbid", str_strip_whitespace=True):
    case: str
    work: str = ""
    """A hash of the request and of what the agent wrote. The verdict holds for that work alone.
    Without it, the verdict is of the run in whose folder it lies, or else of the last run."""
    by: Annotated[Literal["person", "model"], BeforeValidator(_word)] = "person"
    verdict: Annotated[Literal["good", "bad", "error", ""], BeforeValidator(_word)]
    """`error` is a judge's that gave none. It is empty where a person has only left a note."""
    note: str = ""


class _File(BaseModel, extra="forbid"):
    format: Literal["hap-trial-verdicts/1"] = "hap-trial-verdicts/1"
    verdicts: list[Verdict]


def kept_in(folder: Path) -> Iterator[Path]:
    return filter(Path.is_file, (folder / name for name in (JUDGES_FILE, PERSONS_FILE)))


def read_verdicts(paths: Iterable[Path]) -> list[Verdict]:
    return [each for path in paths for each in _read(path)]


def as_file(verdicts: Iterable[Verdict]) -> str:
    listed = [each.model_dump() for each in verdicts]
    return json.dumps({"format": FORMAT, "verdicts": listed}, indent=2)


def _read(path: Path) -> list[Verdict]:
    if not isinstance(document := read_json(path, _WAY_OUT), dict):
        raise TrialError(f"{path} is no object with a list of `verdicts`. {_WAY_OUT}")
    try:
        return _File.model_validate(document).verdicts
    except ValidationError as error:
        raise TrialError(f"{path}: {first_problem(error)}. {_WAY_OUT}") from None
