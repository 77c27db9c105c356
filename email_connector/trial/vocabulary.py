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
    daemon enquiries enquiry form forms formular kontaktformular mailer postmaster webform website
    ag bv co corp gbr gmbh group inc kg limited llc ltd ohg plc sa sarl srl ug
    """)
)

# With one of these, a sender's name is a firm's or an office's.
TRADES = frozenset(
    _words("""
    academy agency associates association bakery bikes books brothers builders cafe clinic club
    college consulting council cycles deals delivery design direct electric electrical electronics
    energy engineering enterprises equipment express fashion finance fitness foods foundation
    furniture garage gear global hospital hotel industries institute insurance international labs
    library logistics market marketplace media motors offers outdoor outdoors outlet parts partners
    payments pharmacy products rentals restaurant school security services society software
    solutions sports studio supplies supply system systems technologies tools trading travel
    university wholesale works
    apotheke autohaus baeckerei gemeinde handel hausverwaltung kanzlei klinik praxis schule
    soehne sparkasse spedition stadtwerke verein verlag versand versicherung werkstatt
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
    amber april art august baker ball bank banks bath bauer baum beige bell berg best bill bird
    black blau blue blume bolt bond booth box brand braun brief bright brown burg bush butler cable
    can carpenter case cash chain chance chase christian clay cloud coat cook cotton cross dank dawn
    day dean drew early east ernst faith farmer fast field fine fisher flint flower ford forest fox
    frank frei freitag frey friday frost fuchs gates gelb glass gold golden good grace grant grau
    gray green gross gruen gut guy hahn hall hammer hand hardy haus herbst hill holz hope horn house
    hunter ivy jack jan juli july june jung juni just kaiser kern key king klein koch kraft kunst
    kurz lake lane lang lange last law lee letter light little lock long love mai march mark marsh
    mason max may meister messer miles monday montag more morgen moss neu new noble north olive
    orange page park pat pearl penny pine pool post power preis price rain read reich rich river rob
    rosa rose rot ruby sage sand sauer schloss schnell schwarz sharp short silber silver small snow
    sommer sonntag south spring stahl stark stein still stock stone storm street strong sue summer
    sunday swift test user van violet vogel wald walker ward weiss well wells west white will winkel
    winter wolf wood woods young zimmer
    """)
)
CLOSINGS = frozenset(
    _words("thanks regards cheers wishes sincerely best danke gruss gruesse gruessen lg vg mfg")
)
# "Our best price", "eine Rose": what follows these is a thing.
DETERMINERS = frozenset(
    _words("a an the this that our your my their any no in im ein eine einen der die das den dem")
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
_DOMAIN_ENDS = _words("works trading supply partners mail")


def first_names() -> Iterator[str]:
    yield from _FIRST_NAMES
    yield from _compounds(_FIRST_NAME_ENDS)


def surnames() -> Iterator[str]:
    return _compounds(_SURNAME_ENDS)


def domains() -> Iterator[str]:
    for number, name in enumerate(surnames()):
        yield f"{name.lower()}-{_DOMAIN_ENDS[number % len(_DOMAIN_ENDS)]}.example"


def _compounds(ends: list[str]) -> Iterator[str]:
    """Without end. Neighbours differ at both ends, so that a reader can tell people apart."""
    for length in count():
        for middle, shift in product(product(_MIDDLES, repeat=length), range(len(ends))):
            for number, start in enumerate(_STARTS):
                yield start + "".join(middle) + ends[(number + shift) % len(ends)]
