"""What two subjects have in common when one answers the other."""

import re

_FORWARD = r"fwd?|wg|tr|rv|enc|doorst|vb"
_REPLY = r"re|aw|antw|antwort|sv|vs|odp|res|rif|r|ref|回复|答复"
_PREFIXES = re.compile(
    rf"(?:(?:{_REPLY}|{_FORWARD}) ?(?:\[\d+\]|\(\d+\)|\^\d+)? ?[:：] ?|\[[^\]]{{0,60}}\] ?)*"
)
_TAG_AT_END = re.compile(r" ?\[[^\]\[]{0,60}\]$")
_ANSWERS = re.compile(rf"(?:\[[^\]]{{0,60}}\] ?)?(?:{_REPLY}) ?[:：]", re.IGNORECASE)
_FORWARDED = re.compile(rf"(?:{_FORWARD}) ?:", re.IGNORECASE)
# After a server's tag or a "Re:", and with the short words that only some languages use for it.
_FORWARDED_ONCE = re.compile(rf"(?:^|[\s\[(:])(?:{_FORWARD}|i|vs) ?[:：]", re.IGNORECASE)


def topic(subject: str) -> str:
    """The subject without `Re:`, a help desk's `[#123]`, letter case and spacing."""
    text = " ".join(subject.casefold().split())
    return _TAG_AT_END.sub("", _PREFIXES.sub("", text, count=1))


def is_reply(subject: str) -> bool:
    return bool(_ANSWERS.match(subject))


def is_forward(subject: str) -> bool:
    return bool(_FORWARDED.match(subject))


def may_have_been_forwarded(subject: str) -> bool:
    return bool(_FORWARDED_ONCE.search(subject))
