"""The names of users and agents. Letter case does not tell two apart."""

import re
import unicodedata

from gateway.hap.errors import Code, Refusal, quote

_NAME = re.compile(r"\w[\w.@+' -]{0,63}")


def handle(name: str) -> str:
    """What a name is looked up by."""
    kept = name.encode(errors="replace").decode().replace("\0", "?")
    return " ".join(unicodedata.normalize("NFKC", kept).casefold().split())


def valid_name(name: str) -> str:
    name = unicodedata.normalize("NFC", name.strip())
    if not _NAME.fullmatch(name):
        message = (
            f"{quote(name)} cannot be a name. Use up to 64 letters, digits, spaces and . _ - @, "
            "starting with a letter or a digit."
        )
        raise Refusal(Code.INVALID_INPUT, message, "name")
    return name
