"""A failure as one clear message."""

from sqlalchemy.exc import SQLAlchemyError

from gateway.errors import Refusal
from gateway.mandates.characters import visible
from gateway.store.engines import describe_failure


def described(error: Exception) -> str | None:
    """None for a bug, which deserves its traceback."""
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
