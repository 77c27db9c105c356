"""Talking to a person at a terminal. Whatever others wrote is printed as visible text."""

import json
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer
from sqlalchemy.exc import SQLAlchemyError

from gateway.errors import Code, Refusal
from gateway.mandates.characters import visible
from gateway.store.engines import describe_failure

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]
AsUser = Annotated[str, typer.Option("--as", metavar="USER", help="The user who does this.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]


def say(text: str = "", *, aside: bool = False) -> None:
    """`aside` is for stderr: what must not mix with the JSON on stdout."""
    stream = sys.stderr if aside else sys.stdout
    encoding = stream.encoding or "utf-8"
    print(visible(text).encode(encoding, "backslashreplace").decode(encoding), file=stream)
    stream.flush()


def emit(as_json: bool, value: Any, text: str) -> None:
    if as_json:
        print(json.dumps(value, indent=2))
    else:
        say(text)


def emit_list(values: Iterable[Any]) -> None:
    """As `emit` prints a list, with only one of its items in memory at a time."""
    opening = "[\n"
    for value in values:
        print(opening + textwrap.indent(json.dumps(value, indent=2), "  "), end="")
        opening = ",\n"
    print("[]" if opening == "[\n" else "\n]")


def table(header: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> str:
    """Columns that are never cut or wrapped, so that an id can be copied."""
    cells = [[" ".join(visible(str(cell or "-")).split()) for cell in row] for row in rows]
    if not cells:
        return empty
    lines = [[title.upper() for title in header], *cells]
    widths = [max(len(line[column]) for line in lines) for column in range(len(header))]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def labelled(pairs: Iterable[Sequence[Any]]) -> str:
    """A value's further lines are marked, so that none can pass for a label."""
    rows = [(str(pair[0]), visible(str(pair[1]))) for pair in pairs]
    width = max(len(label) for label, _ in rows)
    return "\n".join(
        f"{label:{width}}  " + text.replace("\n", f"\n{'':{width}}| ") for label, text in rows
    )


def ask(question: str) -> str | None:
    """None at the end of the input."""
    print(question, end=" ", file=sys.stderr, flush=True)
    line = sys.stdin.readline()
    if not line or not sys.stdin.isatty():
        print(file=sys.stderr)
    return line.strip() if line else None


def require_yes(question: str, otherwise: str) -> None:
    if (ask(f"{question} Type yes:") or "").lower() != "yes":
        raise Refusal(Code.NOT_PERMITTED, f"{otherwise} Answer yes, or pass --yes.")


def described(error: Exception) -> str | None:
    """A failure as one clear message. None for a bug, which deserves its traceback."""
    match error:
        case Refusal():
            message = error.message
        case SQLAlchemyError():
            message = f"The database failed ({describe_failure(error)}). Mend that, and try again."
        case OSError():
            message = f"{error.filename or 'The system'}: {error.strerror or error}."
        case UnicodeError():
            message = "The input is not valid UTF-8 text. Correct it."
        case _:
            return None
    return visible(message)
