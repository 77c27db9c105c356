"""The words that renaming treats specially, and the names that it invents."""

from collections.abc import Iterator
from itertools import count, product


def _words(text: str) -> list[str]:
    return text.split()


TITLES = frozenset(
    _words("mr mrs ms miss mx dr prof herr herrn frau mme madame monsieur sr sra señor señora")
)
GREETINGS = frozenset(_words("dear hi hello hey hallo liebe lieber servus bonjour hola ciao"))

# In a sender's name or before the @, these mark a department or a firm.
ROLES = frozenset(
    _words("""
    account accounting accounts admin billing buchhaltung bestellung bestellungen care center centre
    company contact customer customers department desk einkauf email finance hello help helpdesk
    info invoice invoices kontakt kundendienst kundenservice logistics mail marketing news
    newsletter no noreply notifications office online order orders post purchasing reply returns
    sales service services shipping shop store support team technik verkauf vertrieb web
    ag bv co corp gbr gmbh group inc kg limited llc ltd ohg plc sa sarl srl ug
    """)
)

# Part of a sender's name, but naming no one.
FILLERS = TITLES | frozenset(
    _words("""
    and at da das de del della den der di die dipl du et for from ing jr la le mag mba md my of phd
    the und van via vom von your zu zur com net org www
    """)
)

# Names that are everyday English or German words as well.
EVERYDAY = frozenset(
    _words("""
    april art august baker bank banks bell berg best bill black blue bond braun brief brown burg
    can case cash chance chase christian cook cross dank dawn day dean drew early ernst faith fast
    field fine frank frei frey friday freitag glass good grace grant gray green gross gut guy hall
    hand haus hill holz hope house jack jan jung juli july june juni just kaiser key king klein koch
    kraft kurz lang lane lange last law lee letter long love mai march mark max may miles montag
    monday more morgen neu new north page park pat penny post power preis price read reich rich rob
    rose sage schnell schwarz sharp short small sommer sonntag south spring stahl stein still stock
    stone strong sue summer sunday test user van weiss well west white will winter wolf wood young
    """)
)
# "Will you", "May I": a question, not a person.
PRONOUNS = frozenset(_words("i you we he she it they this that the there my our your ich"))

_FIRST_NAMES = _words("""
    Alex Robin Sasha Kim Noa Toni Jamie Morgan Casey Riley Quinn Avery Rowan Elis Marin Luca Nico
    Dana Jules Remy Ariel Blair Devon Eden Finley Harper Indy Jesse Kai Lou Micah Nuri Oakley Parker
    Reese Shay Taylor Vanja Wren Yael Arden Bellamy Corin Darcy Emery Florin Hollis Jody Kendal Lior
    """)
_STARTS = _words("""
    Ash Bram Cald Dun Elm Fen Gar Hal Isen Kel Lind Mar Nor Oster Pen Quar Rad Sel Thorn Ul Ver Wex
    Yar Ald Birk Carn Dal Esk Fal Gled Hart
    """)
_MIDDLES = _words("a en er i ing o el an is un")
_SURNAME_ENDS = _words("ford by ton wick ley holm mere croft dale stead worth bury gate wald beck")
_FIRST_NAME_ENDS = _words("a in o is en ia et")
_TRADES = _words("works trading supply partners mail")


def first_names() -> Iterator[str]:
    yield from _FIRST_NAMES
    yield from _compounds(_FIRST_NAME_ENDS)


def surnames() -> Iterator[str]:
    return _compounds(_SURNAME_ENDS)


def domains() -> Iterator[str]:
    for number, name in enumerate(surnames()):
        yield f"{name.lower()}-{_TRADES[number % len(_TRADES)]}.example"


def _compounds(ends: list[str]) -> Iterator[str]:
    """Without end. Neighbours differ at both ends, so that a reader can tell people apart."""
    for length in count():
        for middle, shift in product(product(_MIDDLES, repeat=length), range(len(ends))):
            for number, start in enumerate(_STARTS):
                yield start + "".join(middle) + ends[(number + shift) % len(ends)]
