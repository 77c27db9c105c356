"""The result of holding a call against one rule."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from gateway.errors import Code, Refusal


class Check(NamedTuple):
    name: str
    """The bound, scope field or rule."""
    result: Literal["pass", "ask", "fail"]
    detail: str
    """The values compared; for a failure, also the way out."""
    code: Code | None = None

    def refusal(self) -> Refusal:
        return Refusal(self.code or Code.ACCESS_DENIED, self.detail, self.name)


def first_failure(checks: Iterable[Check]) -> Check | None:
    return next((check for check in checks if check.result == "fail"), None)
