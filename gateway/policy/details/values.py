"""The values that go into and come out of this package."""

from collections.abc import Sequence
from enum import IntEnum, StrEnum
from typing import NamedTuple


class Kind(StrEnum):
    EMAIL = "email"
    POSTAL = "postal"
    PHONE = "phone"
    ACCOUNT = "account"
    CARD = "card"
    REFERENCE = "reference"
    PASSAGE = "passage"

    @property
    def words(self) -> str:
        return _WORDS[self]


_WORDS = {
    Kind.EMAIL: "email address",
    Kind.POSTAL: "postal address",
    Kind.PHONE: "phone number",
    Kind.ACCOUNT: "account number",
    Kind.CARD: "card number",
    Kind.REFERENCE: "order or reference number",
    Kind.PASSAGE: "passage of text",
}


class Role(IntEnum):
    """How someone came to hold a detail. The numbers are stored, and holders are sorted by them."""

    DESCRIBED = -2
    """It is in their mail, where it sounds like a thing's or a business's. See mentions.py."""
    MENTIONED = -1
    """It is in their mail, but no word there makes it theirs."""
    OURS = 0
    """It is the company's own, as in the signature of our mail."""
    WROTE = 1
    """It is in the correspondent's own words."""
    WAS_SENT = 2
    """It is in our mail to them, or in what they only quote."""
    SAW = 3
    """They know it, but it is not theirs: they were only on cc, or it is a product's number."""


class Prefix(StrEnum):
    """What a key starts with.

    Keys are a stored format. After a change to a prefix, or to how the rest of a key is spelled or
    sampled, what was remembered before is no longer found.
    """

    EMAIL = "e:"
    WRITER = "w:"
    """An email address again, held only by the correspondent who wrote from it."""
    STREET = "s:"
    POSTCODE = "z:"
    NUMBER = "n:"
    """Phone, account, card and order numbers share it, since their digits do not say which."""
    ENDING = "l:"
    """The last four digits of a card or an account."""
    PASSAGE = "p:"


class Detail(NamedTuple):
    """What one of the readers found, with offsets in the plain text."""

    key: str
    kind: Kind
    start: int
    end: int
    is_personal: bool = True
    """If not, it is still looked up, since the words around it in another text may say more."""
    is_sought: bool = True
    """If not, it is only stored."""


class Found(NamedTuple):
    """A key to look up, with offsets in the text as it was given."""

    key: str
    kind: Kind
    start: int
    end: int


class Holders(NamedTuple):
    first: Sequence[tuple[Role, int]]
    """Up to MOST_HOLDERS of them, sorted by role. A person is an opaque number.

    With `Role.OURS` it is the one to whom the signature was sent, or 0 if that was not kept.
    """
    is_known: bool
    """Whether every recipient wrote it, was sent it or saw it."""


class Foreign(NamedTuple):
    """A span of the text that is another correspondent's."""

    kind: Kind
    start: int
    end: int
    person: int
