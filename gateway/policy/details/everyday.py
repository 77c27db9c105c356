"""Words that any support mail may hold. A run of them alone tells nothing about its writer."""

from gateway.policy.details.text import word_set

_ENGLISH = """
    a about after again all already also am an and any anything are as at back be because been
    before being both but by can cannot cant could did didnt do does doesnt dont each either else
    for from further get getting give go got had has hasnt have havent he her here him his how i id
    if ill im in into is isnt it its ive just let like make many may me more most much must my need
    needs no not now of off on once one only or other our out over own same shall she should since
    so some still such take than that thats the their them then there these they this those through
    to too two until up us very want was wasnt we well were weve what when where whether which while
    who why will with within without wont would yet you youll your youre yours youve
    able advance afternoon ahead appreciate appreciated apologies apologise apologize assistance
    attached attachment best care contact convenience day days dear earliest enclosed evening feel
    find finds forward free glad good grateful great greatly happy hear hearing hello help hesitate
    hi hope inconvenience information kind kindly know look looking lovely matter morning mr mrs ms
    possible please prompt question questions quick quickly reach regarding regards reply response
    see sincerely soon sorry sure team tell thank thanks time today touch week weekend wishes
    writing business working next last new email mail message phone call number address account
    order orders ordered send sent confirm confirmation check receive received refund delivery
    customer service support invoice payment original method
"""
_GERMAN = """
    ab aber alle alles als also am an auch auf aus bei beim bereits bin bis bitte da dafur damit
    dann darauf das dass dazu dem den denn der des die dies diese diesem diesen dieser dieses dir
    dich doch du durch ein eine einem einen einer eines einmal er es etwas euch euer eure falls fur
    ganz gibt habe haben hast hat hatte hatten hier ich ihm ihn ihnen ihr ihre ihrem ihren ihrer im
    immer in ins ist ja jetzt kann kannst kein keine keinen konnen konnte konnten mal man mehr mein
    meine meinem meinen meiner mich mir mit mochte mochten muss nach nicht nichts noch nun nur ob
    oder ohne schon sehr sein seit sich sie sind so sobald soll sollte sollten sowie uber um und uns
    unser unsere unserem unseren unserer unter viel viele vielen vom von vor wann war ware was weil
    welche wenn werde werden wie wieder wir wird wo wurde wurden zu zum zur dein deine
    anbei anhang antwort bald baldige bescheid beste besten dank dankbar danke damen erreichbar
    erreichen frage fragen frau freue freuen freundliche freundlichen geben geehrte geehrter gern
    gerne gruss grusse grussen gute guten hallo helfen herr herren herzliche herzlichen heute hilfe
    horen jederzeit kurz kurze leider liebe lieber melden mitteilen moglich morgen muhe nachricht
    ruckfragen ruckmeldung schnell schnelle schone schonen stehe stehen tag tage tagen team teilen
    unterstutzung verfugung verstandnis voraus weitere weiteren woche wochenende wunsche wunschen
    adresse bestatigen bestatigung bestellt bestellung erhalten finden konto kundenservice
    lieferung neue neuen nummer prufen rechnung schicken senden telefon werktagen innerhalb
"""
EVERYDAY_WORDS = word_set(_ENGLISH + _GERMAN)

_ENGLISH_BUSINESS = """
    satisfactory quality purpose describe
    accept access accordance according acknowledge action additional adjust administration advise
    agree agreement allow amend amount annual applicable application apply appointment approve
    arrange article authorisation authorise authority authorization authorize automatic available
    balance bank bill book breach calendar cancel cancellation card case certificate change charge
    claim clause collect collection comply company compensation complaint complete condition
    confidential consent consumer contacting contract copy cost cover credit current data date
    deadline debit deduct delay delete deliver deposit detail direct discount dispatch dispute
    document due effect effective eligible end entitle erase erasure exchange exclude exercise
    expire fee final follow form formal full gdpr goods guarantee hereby hold hour immediate include
    instruction intend interest issue item late law least legal liability liable limit mandate
    maximum member membership minimum month monthly notice notification notify number obligation
    offer online option outstanding paid party pay payable per period personal plan policy portal
    prior price proceed process product proof property protection provide provision purchase purpose
    pursuant quote rate reason reasonable receipt recipient reference refundable register regulation
    reimburse relate remain remove renew renewal replace replacement request require reserve respond
    return right sale schedule section sender ship sign simply standard state statement status
    statutory store subject submit subscription supply tax term terminate termination total transfer
    under unless update upon valid vat warranty withdraw withdrawal written
"""
_GERMAN_BUSINESS = """
    abbuchung abgeschlossen ablauf abrechnung abs absatz abschluss abzug agb andern anderung anfrage
    angabe angebot angegeben anspruch anschrift antrag anzahlung art artikel aufforderung auftrag
    ausdrucklich auskunft ausserordentlich bank bankverbindung bearbeitung beantrage bedingung
    beendigung beginn behalte beitrag belastet beleg berechnet berechtigt betrag bezahlung
    beziehungsweise bgb binnen buchung bzw daten datum dienstleistung dsgvo eigentum eingang
    einwilligung einzugsermachtigung einzulosen einzuziehen ende entsprechend erfolgen erfolgt
    erklare ermachtige ersatz erstatten erstattung erteile erteilt fallig folgend fordere forderung
    formular frist fristgemass fristgerecht fristlos garantie gebuhr gelten geltend gemass
    gesetzlich gespeichert gewahrleistung gezogen gilt grund gultig gutschrift haftung hiermit
    hilfsweise hohe inkl inklusive jeweils kauf kaufpreis kaufvertrag kosten kostenfrei kostenlos
    kreditinstitut kunde kundige kundigung kundigungsfrist lastschrift lastschriftmandat laufzeit
    laut leistung losche loschung mahnung mandat mindestens mitgliedschaft mittels monat monatlich
    mwst nachbesserung nacherfullung nachstmoglich nachweis ordentlich personenbezogen preis prufung
    recht rechtlich rechtzeitig rucksendung rucktritt ruckzahlung schriftlich schritte sepa sofern
    sofortig spatestens stornieren stornierung tarif termin textform uberweisen uberweisung umgehend
    unterlagen unverzuglich verarbeitung vereinbart vereinbarung verlange verlangert verpflichtet
    versand vertrag vertraglich vertragsende vertraulich vollstandig vorbehalt vorbehalten ware
    weise widerruf widerrufsrecht widerspreche widerspruch wirksam wirkung zahlen zahlung
    zahlungsempfanger zahlungsmittel zeitpunkt zugang zugleich zulassig zuruck zusatzlich zuzuglich
    zzgl
"""
BUSINESS_WORDS = frozenset(
    form
    for stems, endings in (
        (_ENGLISH_BUSINESS, ("s", "d", "ed", "led", "ing", "ly")),
        (_GERMAN_BUSINESS, ("e", "n", "s", "em", "en", "er", "es")),
    )
    for stem in stems.split()
    for form in (stem, *(stem + ending for ending in endings))
)
"""The words of terms, forms and standard letters, in any trade."""

TIME_WORDS = word_set("""
    monday tuesday wednesday thursday friday saturday sunday between tomorrow yesterday noon pm
    night nights three four five six seven eight nine ten twelve fourteen thirty first second
    montag dienstag mittwoch donnerstag freitag samstag sonntag zwischen gestern vormittag
    vormittags nachmittag nachmittags zwei drei vier funf sechs sieben acht neun zehn zwolf vierzehn
""")
"""Two customers are given the same day, hour or count by chance, so these words tell nothing."""
