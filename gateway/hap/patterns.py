"""Regular expressions from profiles and mandates. RE2 runs in linear time, so none can hang."""

from functools import lru_cache
from typing import Any

import re2


@lru_cache(maxsize=256)
def _compiled(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    return re2.compile(pattern, options)


def pattern_problem(pattern: str) -> str | None:
    try:
        _compiled(pattern)
    except re2.error:
        return "is not a regular expression in RE2 syntax (no look-around or back-references)."
    return None


def occurs(pattern: str, value: str) -> bool:
    return _compiled(pattern).search(value) is not None


def matches(pattern: str, value: str) -> bool:
    return _compiled(pattern).fullmatch(value) is not None
