"""The names of users and agents. Letter case does not tell two apart."""

import re
import unicodedata

from gateway.errors import Code, Refusal, quote

_NAME = re.compile(r"\w[\w.@+' -]{0,63}")


def handle(name: str) -> str:
    """What a name is looked up by."""
    kept = name.encode(errors="replace").decode().replace("\0", "?")
    return " ".join(unicodedata.normalize("NFKC", kept).casefold().split())


def valid_name(name: str) -> str:
    name = unicodedata.normalize("NFC", name.strip())
    # Many scripts write vowels as marks, which \w does not match.
    spelled = name[:1] + "".join("a" if _is_mark(c) else c for c in name[1:])
    if not _NAME.fullmatch(spelled):
        message = (
            f"{quote(name)} cannot be a name. Use up to 64 letters, digits, spaces and . _ - @, "
            "starting with a letter or a digit."
        )
        raise Refusal(Code.INVALID_INPUT, message, "name")
    return name


def _is_mark(character: str) -> bool:
    """Not the few that are drawn as nothing, with which two names would look the same."""
    blank = re.search("VARIATION|JOINER|INHERENT", unicodedata.name(character, ""))
    return unicodedata.category(character) in ("Mn", "Mc") and not blank
