"""The company's name in a text, and the details that stand next to it.

The name is taken from the mailbox's domain, so that "lanternhall" finds "Lantern Hall". A detail
next to it is only not the customer's in this text. It stays protected if someone has written it.
"""

import re
from bisect import bisect_left, bisect_right

from gateway.policy.details.emails import is_open_to_all
from gateway.policy.details.text import Plain, before, matches, without_umlauts

_FEWEST_LETTERS = 4
_MOST_LETTERS = 10
"""A domain often ends in a word that the name lacks, such as "shop" or "online"."""
_REACH = 140
_MAKES_IT_HERS = re.compile(
    r"\b(?:my|your|mein\w*|ihre?[mnr]?|deine?[mnr]?|hi|hello|dear|hallo|liebe\w?|tag|thanks|danke)"
    r",? (?:\w+ )?$"
)
_OF_HER_RECORD = re.compile(
    r"address|adresse|anschrift|nummer|number|konto|account|deliver|liefer|order|bestell|custom"
    r"|kund(?!en(?:serv|dienst|cent))|member|mitglied|invoice|rechnung|receipt|form\b"
    r"|\b(?:mrs?|ms|miss|herrn?|frau)\b|[0-9]"
)
_NAME_ENDS = r"\w{0,20}+(?:[ -](?:(?:Inc|Ltd|Co)\.|[A-Z&]\w{0,24}+|plc|e\. ?V\.)){0,4}"
_PARTED = r"(?: ?[,|·•] |,? ?\n[ >]{0,4}| \()"
_STREET = rf"(?:[A-Z][\w.-]{{0,24}} ){{0,3}}[0-9](?:[^\n:]{{0,50}}{_PARTED}){{1,3}}?"
_LEADS_TO_A_DETAIL = re.compile(
    rf"(?P<name>{_NAME_ENDS})(?:{_PARTED}(?:Unit )?"
    rf"|{_PARTED}(?:{_STREET})?(?i:tel|telefon|phone|fax|e-?mail)[.: ]{{1,3}}"
    rf"|{_PARTED}(?:(?i:routing|sort code|blz)[ :]{{1,2}}[0-9 -]{{6,12}},? )?"
    r"(?i:iban|account|konto)[ :]{1,2})"
)
_WORD = re.compile(r"[a-z]{5,}")
_LONGER_NAME = re.compile(rf"\b[A-Z]\w{{1,30}}+(?:[ -][A-Z]\w{{1,30}}+){{1,3}}{_PARTED}$")


class Brand:
    """Offsets are those of the plain text."""

    def __init__(self, plain: Plain, mailbox: str, writer: str) -> None:
        self._plain, self._correspondent = plain, without_umlauts(writer.lower())
        name = _pattern(mailbox, writer)
        found = matches(name, plain.lower) if name else ()
        # In small letters it is part of a link or of an email address, or an ordinary word.
        self._names = [each for each in found if plain.cased[each.start()].isupper()]
        words = _WORD.findall(without_umlauts(_label(mailbox, writer)))
        self._words = {each for each in words if each not in self._correspondent}

    @property
    def first(self) -> int | None:
        """Where the company is first named."""
        return self._names[0].start() if self._names else None

    def is_named_in(self, start: int, end: int) -> bool:
        index = bisect_left(self._names, start, key=re.Match.start)
        return index < len(self._names) and self._names[index].start() < end

    def is_the_correspondent(self, name: str) -> bool:
        return without_umlauts(name.lower()) in self._correspondent

    def words_since(self, position: int) -> str | None:
        """What stands between the name and the position, if the name is shortly before it."""
        index = bisect_right(self._names, position, key=re.Match.end)
        if not index or position - (name := self._names[index - 1]).end() > _REACH:
            return None
        if _MAKES_IT_HERS.search(before(self._plain.lower, name.start(), 32)):
            return None
        return self._plain.cased[name.end() : position]

    def leads_to(self, position: int) -> bool:
        """Whether the detail there is given as the company's, as in "Acme Ltd, 3 Mill Lane"."""
        found = _LEADS_TO_A_DETAIL.fullmatch(self.words_since(position) or "")
        return bool(found and not _OF_HER_RECORD.search(found["name"].lower()))

    def may_lead_to(self, position: int) -> bool:
        """Whether one word of the name does, as in "Acme Returns, 3 Mill Lane" for acme-tools."""
        name = _LONGER_NAME.search(before(self._plain.cased, position, 80))
        words = _WORD.findall(without_umlauts(name[0].lower())) if name else ()
        return not self._words.isdisjoint(words)


def _label(mailbox: str, writer: str) -> str:
    """The part of the domain that names the company, or nothing if none does."""
    domain = mailbox.lower().rpartition("@")[2]
    labels = [each for each in domain.split(".")[:-1] if each not in ("co", "com", "org")]
    if not labels or is_open_to_all(domain) or writer.lower().endswith(f"@{domain}"):
        return ""
    return labels[-1]


def _pattern(mailbox: str, writer: str) -> re.Pattern[str] | None:
    letters = re.sub("[^a-z0-9]", "", without_umlauts(_label(mailbox, writer)))[:_MOST_LETTERS]
    if len(letters) < _FEWEST_LETTERS:
        return None
    without_and = re.sub("(?<=...)[au]nd", "", letters, count=1)  # as in "Salt & Sumac"
    spellings = {letters, without_and} if len(without_and) > _FEWEST_LETTERS else {letters}
    return re.compile("|".join(map(_with_gaps, sorted(spellings))))


def _with_gaps(letters: str) -> str:
    return r"\b" + "[ &'-]{0,3}".join(f"{each}e?" if each in "aou" else each for each in letters)
