"""Gives correspondents invented names, email and postal addresses, phone numbers and bank accounts.

Each word of a name is replaced on its own and always by the same word, so a first name or a surname
alone agrees with the full name. Inventions are handed out in order of need and are not derived from
what they replace, so they cannot be traced back by guessing.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import count
from typing import NamedTuple

from email_connector.mail.reading import Address
from email_connector.trial import vocabulary
from email_connector.trial.contact_details import Kind, find_details
from email_connector.trial.envelopes import Company
from email_connector.trial.names import UNSPACED, WORD, names_of, spelling, spellings

_HOST = re.compile(r"(?<![\w.-])[\w-]{1,63}(?:\.[\w-]{1,63}){1,8}")
_SIGNS_OFF = re.compile(r"(?:\A|\n[> ]{0,6}|[.!?] {1,2}|(?:\A|\s)[-–] ?)\Z")
_INTRODUCES = re.compile(
    r"\b(?:name is|name ist|this is|i am|i'm|ich bin|heiße) \Z|name: *\Z", re.IGNORECASE
)
_LONGEST_UNSPACED_NAME = 8


class Change(NamedTuple):
    kind: str
    real: str
    invented: str


class Renamer:
    """`meet` every correspondent first; then rename."""

    def __init__(self, company: Company, company_name: str) -> None:
        self._company = company
        known_as = [company_name, *(domain.rpartition(".")[0] for domain in company.domains)]
        self._company_words = {spelling(word) for word in WORD.findall(" ".join(known_as))}
        self._people: dict[str, Address] = {}
        self._usual_spelling: dict[str, str] = {}
        self._first_names: set[str] = set()
        self._personal: set[str] = set()
        self._real_domains = set(company.domains)
        self._company_slug = "-".join(re.findall("[a-z0-9]+", spelling(company_name)))[:50]

        self._new_first_names = vocabulary.first_names()
        self._new_surnames = vocabulary.surnames()
        self._new_domains = vocabulary.domains()
        self._words: dict[str, str] = {}
        self._domains: dict[str, str] = {}
        self._addresses: dict[str, str] = {}
        self._numbers: dict[str, int] = {}
        self._places: dict[str, str] = {}
        self._taken: set[str] = set()
        self.changes: Counter[Change] = Counter()
        """What was replaced, and how often."""

    def meet(self, person: Address, *, is_a_person: bool = True) -> None:
        """The name on a newsletter or on spam is renamed only in its own case."""
        email = person.email.lower()
        known = self._people.get(email)
        if known and person.name in (known.name, ""):
            return
        if not known or not known.name:
            self._people[email] = person
        self._real_domains.add(email.rpartition("@")[2])
        for name in names_of(person, self._company_words):
            usual = spelling(name.word)
            if usual not in self._usual_spelling and name.is_first:
                self._first_names.add(usual)
            for form in spellings(name.word):
                self._usual_spelling.setdefault(form, usual)
                if name.is_personal and is_a_person:
                    self._personal.add(form)

    def words_of(self, people: Iterable[Address]) -> set[str]:
        """What the people in one case are called. In that case's texts, a doubt means renaming."""
        return {
            form
            for person in people
            for alias in {person, self._people.get(person.email.lower(), person)}
            for name in names_of(alias, self._company_words)
            for form in spellings(name.word)
        }

    def text(self, text: str, own_words: Collection[str]) -> str:
        text = unicodedata.normalize("NFC", text)
        pieces = []
        position = 0
        for start, end, kind in find_details(text):
            pieces.append(self._prose(text[position:start], own_words))
            found = text[start:end]
            if kind == "address":
                pieces.append(self.address(found))
            else:
                invent = self._place if kind in ("street", "town") else self._number
                pieces.append(self._noted(kind, " ".join(found.split()), invent(found, kind)))
            position = end
        return "".join([*pieces, self._prose(text[position:], own_words)])

    def file_name(self, name: str, own_words: Collection[str]) -> str:
        """It has no sentence to tell a name from a word by, so each of the case's names goes."""

        def renamed(word: re.Match[str]) -> str:
            form = spelling(word[0])
            is_name = form in own_words and form in self._personal
            return self._noted("name", word[0].title(), self._word(form)) if is_name else word[0]

        return WORD.sub(renamed, self.text(name, own_words))

    def address(self, email: str) -> str:
        email = email.lower().replace("%40", "@")
        if email not in self._addresses:
            local, _, domain = email.rpartition("@")
            if not all(word in vocabulary.ROLES for word in re.split("[._-]", local)):
                local = self._local_part(self._people.get(email, Address("", email)))
            domain = self._domain(domain)
            options = (f"{local}{number if number > 1 else ''}@{domain}" for number in count(1))
            self._addresses[email] = self._unused(options)
        return self._noted("email", email, self._addresses[email])

    def _noted(self, kind: str, real: str, invented: str) -> str:
        self.changes[Change(kind, real, invented)] += 1
        return invented

    def _place(self, text: str, kind: Kind) -> str:
        key = re.sub(r"\W", "", spelling(text)).replace("strasse", "str")
        if key not in self._places:
            name, house = self._unused(self._new_surnames), len(self._places) % 98 + 1
            if kind == "town":  # No postcode is all zeros, or starts with ZZ.
                self._places[key] = f"00000 {name}" if text[0].isdigit() else f"{name} ZZ1 1ZZ"
            else:
                self._places[key] = (
                    f"{house} {name} Road" if text[0].isdigit() else f"{name}weg {house}"
                )
        return self._places[key]

    def _local_part(self, person: Address) -> str:
        words = [self._word(spelling(name.word)) for name in names_of(person, self._company_words)]
        return ".".join(
            list(dict.fromkeys(words))[:2] or [self._unused(self._new_surnames)]
        ).lower()

    def _domain(self, domain: str) -> str:
        key = "" if self._company.owns(domain) else domain
        if key not in self._domains:
            own = f"{self._company_slug}.example"
            if key or not self._company_slug or own in self._real_domains or own in self._taken:
                own = self._unused(self._new_domains)
            self._taken.add(own)
            self._domains[key] = own
        return self._domains[key]

    def _word(self, form: str) -> str:
        usual = self._usual_spelling.get(form, form)
        if usual not in self._words:
            supply = self._new_first_names if usual in self._first_names else self._new_surnames
            self._words[usual] = self._unused(supply)
        return self._words[usual]

    def _unused(self, options: Iterator[str]) -> str:
        chosen = next(
            option
            for option in options
            if option not in self._taken
            and option not in self._real_domains
            and option.lower() not in self._usual_spelling
        )
        self._taken.add(chosen)
        return chosen

    def _number(self, text: str, kind: Kind) -> str:
        compact = re.sub(r"\W", "", text).upper()
        # A phone number is the same with and without its country's code.
        key = kind + (compact[-8:] if kind == "phone" else compact)
        serial = self._numbers.setdefault(key, len(self._numbers) + 1)
        if kind == "phone":  # 555-0100 to 555-0199 are set aside for fiction
            return f"+1 {200 + serial // 100 % 800} 555 01{serial % 100:02}"
        if kind == "account":
            return f"{serial:0{len(compact)}}"
        # No IBAN has the check digits 00, and no card starts with 0.
        start = f"{compact[:2]}00" if kind == "iban" else "0000"
        return " ".join(re.findall(".{1,4}", f"{start}{serial:0{len(compact) - 4}}"))

    def _prose(self, text: str, own_words: Collection[str]) -> str:
        pieces = []
        position = 0
        for host in _HOST.finditer(text):
            labels = host[0].lower().split(".")
            endings = (".".join(labels[skipped:]) for skipped in range(len(labels) - 1))
            if domain := next((end for end in endings if end in self._real_domains), None):
                pieces.append(self._names(text[position : host.start()], own_words))
                new = self._noted("domain", domain, self._domain(domain))
                pieces.append("www." * (labels[0] == "www") + new)
                position = host.end()
        return "".join([*pieces, self._names(text[position:], own_words)])

    def _names(self, text: str, own_words: Collection[str]) -> str:
        def renamed(match: re.Match[str]) -> str:
            word = match[0]
            if not word.isascii() and UNSPACED.search(word):
                return self._unspaced(word, own_words)
            form, ending = spelling(word), ""
            if form not in self._usual_spelling and word.endswith("s") and word[0].isupper():
                form, ending = form[:-1], "s"  # Annas Bestellung, the Hubers
                if form in vocabulary.EVERYDAY or len(form) < 4:
                    return word
            if form not in self._usual_spelling or not self._is_name(match, form, own_words):
                return word
            new = self._noted("name", word.removesuffix(ending).title(), self._word(form))
            return (
                new.upper() if word.isupper() else new.lower() if word.islower() else new
            ) + ending

        return WORD.sub(renamed, text)

    def _is_name(self, match: re.Match[str], form: str, own_words: Collection[str]) -> bool:
        word, text = match[0], match.string
        before = text[max(0, match.start() - 30) : match.start()]
        after = text[match.end() : match.end() + 30]
        if word.isupper() and len(word) <= 3 and re.match(r"-?\d", after):
            return False  # MAX-200 is an article
        is_own, is_small = form in own_words, word.islower()
        if not is_own and (is_small or form not in self._personal):
            return False
        is_everyday = form in vocabulary.EVERYDAY or len(form) < 3
        if not (is_everyday or is_small) or self._stands_as_a_name(word, before, after, own_words):
            return True
        # Elsewhere only a first name counts, as in "Mark said". "Our best price" names no one.
        if not is_own or self._usual_spelling[form] not in self._first_names:
            return False
        previous = [spelling(each) for each in re.findall(r"\w+", before.rpartition(". ")[2])[-2:]]
        if not vocabulary.DETERMINERS.isdisjoint(previous):
            return False
        if is_small:
            return not is_everyday
        following = spelling("".join(re.findall(r"^ (\w+)", after)))
        is_date = "".join(previous[-1:])[:1].isdigit() or following[:1].isdigit()
        return not is_date and following not in (*vocabulary.PRONOUNS, "regards", "wishes")

    def _stands_as_a_name(
        self, word: str, before: str, after: str, own_words: Collection[str]
    ) -> bool:
        """After a title or a greeting, beside the rest of the name, or as a signature."""
        form = spelling(word)
        previous = "".join(re.findall(r"(\w+)\.?,? \Z", before))
        following = "".join(re.findall(r"^,? (\w+)", after))
        lead = spelling(previous)
        if lead in vocabulary.TITLES or (lead in vocabulary.GREETINGS and before[-2] != ","):
            return True
        for neighbour in (previous, following):
            other = spelling(neighbour)
            is_the_rest = other != form and {form, other} <= {*own_words}
            is_a_sure_name = other in self._personal and other not in vocabulary.EVERYDAY
            if (is_the_rest or is_a_sure_name) and neighbour.islower() == word.islower():
                return True
        if form not in own_words:
            return False
        ends_its_line = re.match(r"[.!]? *(?:\n|\Z)", after)
        signs = ends_its_line and (_SIGNS_OFF.search(before) or lead in vocabulary.CLOSINGS)
        return bool(signs or _INTRODUCES.search(before))

    def _unspaced(self, run: str, own_words: Collection[str]) -> str:
        """Chinese, Japanese and Korean put no space around a name."""
        pieces = []
        position = 0
        while position < len(run):
            for length in range(min(_LONGEST_UNSPACED_NAME, len(run) - position), 0, -1):
                form = spelling(run[position : position + length])
                if form in own_words or (length > 1 and form in self._personal):
                    pieces.append(self._noted("name", run[position:][:length], self._word(form)))
                    break
            else:
                pieces.append(run[position])
            position += length
        return "".join(pieces)
