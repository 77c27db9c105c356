"""What `check` reports."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from gateway.errors import Invalid


class Finding(NamedTuple):
    severity: Literal["error", "warning"]
    file: Path
    path: str
    """Where in the JSON; empty for the file as a whole."""
    message: str
    code: str
    """An error's code, or the name by which a manifest accepts a warning."""

    def __str__(self) -> str:
        place = f"{self.path}: " if self.path else ""
        code = "" if self.code == "INVALID_FILE" else f" [{self.code}]"
        return f"{self.file}: {self.severity}: {place}{self.message}{code}"


def errors_in(error: Invalid) -> Iterator[Finding]:
    for problem in error.problems:
        yield Finding("error", Path(error.source), problem.path, problem.message, problem.code)
