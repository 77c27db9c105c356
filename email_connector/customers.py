"""A customer's address, and how it is recognised in text without taking someone else's for it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from urllib.parse import quote, unquote

from email_connector.blanking import ERASED_TEXT
from email_connector.engines import Row, Sqlite, Transaction
from email_connector.mail.masks import key_of
from email_connector.messages import Message

# None of these is a top-level domain, so none can be the end of a longer address.
_EXTENSION = r"\.(?:pdf|docx?|xlsx?|pptx?|od[st]|rtf|csv|txt|eml|msg|vcf|ics|png|jpe?g|gif|html?)"
# In a link, a space, a colon or a bracket before the address is written with a percent sign.
_START = r"(?:(?<![\w+-])(?<!\w[.'])|(?<=%20)|(?<=%3[acd]))"
# A domain has no underscore, and its last part has no hyphen. A further dot would make it another.
_END = rf"(?=(?:{_EXTENSION})?(?![^\W_])(?![\w-]*\.\w)|[_-][\w-]*{_EXTENSION}(?!\w|\.\w))"
_ADDRESS = re.compile(r"(?<![\w+-])[\w+-][\w.+'-]{0,63}@[\w-]{1,63}(?:\.[\w-]{1,63})+")
_LAST_PARTS = 8


class Customer:
    """An address, in any letter case, with its domain in ASCII or not, and as a link has it."""

    def __init__(self, address: str) -> None:
        self._local, _, domain = address.lower().rpartition("@")
        domains = {domain}
        with suppress(UnicodeError):
            domains |= {domain.encode("idna").decode(), domain.encode("idna").decode("idna")}
        self.spellings = {f"{self._local}@{each}" for each in domains}
        self.keys = set(map(key_of, self.spellings))
        written = {*self.spellings, *map(_as_in_a_link, self.spellings)}
        either = "|".join(map(re.escape, written))
        # An underscore before it may belong to another address, unless one follows it too.
        self._whole = re.compile(
            rf"{_START}(?:(?:{either})|_{{1,3}}(?:{either})_{{1,3}}){_END}", re.I
        )

    def is_among(self, lines: str) -> bool:
        """For the index's `party` and `recipients`, which may be masked."""
        return not self.keys.isdisjoint(map(key_of, lines.split("\n")))

    def is_named_in(self, *texts: str | None) -> bool:
        return any(text and self._whole.search(text) for text in texts)

    def taken_out_of(self, text: str) -> str:
        return self._whole.sub(ERASED_TEXT, text)

    def taken_out_of_message(self, message: Message) -> Message:
        """For someone else's message, which keeps all but the address."""
        without, reply_to = self.taken_out_of, message.reply_to
        return replace(
            message,
            sender=message.sender._replace(name=without(message.sender.name)),
            reply_to=reply_to and reply_to._replace(name=without(reply_to.name)),
            to=[each for each in message.to if not self.is_named_in(each)],
            cc=[each for each in message.cc if not self.is_named_in(each)],
            subject=without(message.subject),
            body=without(message.body),
            attachments=[a._replace(filename=without(a.filename)) for a in message.attachments],
        )

    def rows(self, transaction: Transaction, select: str, *columns: str) -> list[Row]:
        """Those that may have the address in one of the columns. The caller looks closer."""
        holds = "instr" if isinstance(transaction.engine, Sqlite) else "strpos"
        needles = [f"{self._local}@", _as_in_a_link(f"{self._local}@"), *self.keys]
        tests = (f"{holds}(lower({column}), ?) > 0" for column in columns for _ in needles)
        return transaction.rows(f"{select} WHERE {' OR '.join(tests)}", *needles * len(columns))


def possible_addresses(text: str) -> Iterator[str]:
    """Each that the text may name, for when only hashes are known. `Customer` looks closer."""
    for version in {text, unquote(text)}:
        for found in _ADDRESS.findall(version) if "@" in version else ():
            local, _, domain = found.rpartition("@")
            ends = [each.start() for each in re.finditer(r"[._-]|$", domain)][-_LAST_PARTS:]
            for start in {local, local.lstrip("_")}:
                yield from (f"{start}@{domain[:end]}" for end in ends if "." in domain[:end])


def _as_in_a_link(text: str) -> str:
    return quote(text, safe="", errors="replace").lower()
