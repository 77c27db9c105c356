"""What is in one customer's mail and yet is nobody's secret, and its like that stays hers."""

import pytest

from gateway.policy.details import Company, Holders, Role, foreign, found_in, remembered

NUMBER = "0171 2345678"
LANDLINE = "0221 4710 382"
MAILBOX = "help@lanternhall.test"
STREET = "12 Elm Street"
IBAN = "DE89 3704 0044 0532 0130 00"


def is_stopped(copied, read="{}", *, is_ours=False, ana="ana@post.test", is_signed=True):
    """Whether a reply to Ben may not hold what stands in the gap of a mail from Ana, or to her."""
    texts = [read.format(copied)]
    roles = remembered(texts, is_ours=is_ours, writer=ana, is_signed=is_signed, mailbox=MAILBOX)
    holders = {key: Holders([(role, 1)], False) for key, role in roles.items()}
    return bool(foreign(copied, found_in(copied), holders, Company([], []), ["ben@post.test"]))


@pytest.mark.parametrize(
    "wording",
    [
        "Hiermit widerrufe ich den von mir abgeschlossenen Vertrag über den Kauf der Waren",
        "Hiermit kündige ich meinen Vertrag fristgerecht zum nächstmöglichen Zeitpunkt",
        "Ich ermächtige den Zahlungsempfänger, Zahlungen von meinem Konto einzuziehen",
        "Die Ware bleibt bis zur vollständigen Bezahlung unser Eigentum, es gelten unsere AGB",
        "Ich bitte um Auskunft gemäß Art. 15 DSGVO über die zu meiner Person gespeicherten Daten",
        "Bitte senden Sie mir eine schriftliche Bestätigung der Kündigung unter Angabe des Datums",
        "I hereby give notice that I cancel my contract of sale of the following goods",
        "Please erase all personal data that you hold about me under Article 17 of the GDPR",
        "Goods remain the property of the seller until payment has been received in full",
        "This does not affect your statutory rights under the Consumer Rights Act 2015",
        "You can cancel a Direct Debit at any time by simply contacting your bank",
        "Is it possible to change the delivery date or to cancel the subscription free of charge",
    ],
)
def test_standard_wording_is_nobodys(wording):
    assert not is_stopped(wording)


@pytest.mark.parametrize(
    "name",
    [
        "the 7-night Inside Passage cruise on the Northern Star leaving August 9",
        "the Harlow Corner Sofa in Slate Grey with the matching footstool",
        "the Level 3 Diploma in Adult Care at the Riverside Campus in September",
        "the Full Fibre 500 plan with the Smart Hub and Anytime Calls",
        "a Premier Saver Account and the Everyday Rewards Visa credit card",
        "our Highlights of Andalusia tour with the Hotel Alfonso and the Flamenco Evening",
        "den Kaffeevollautomaten Barista Pro 900 mit dem Milchsystem Latte Perfetto",
        "den Tarif Magenta Zuhause XL mit der Fritz Box 7590 und dem TV Paket",
        "den Kurs Deutsch Intensiv B2 am Campus Nord ab dem 3. März",
    ],
)
def test_the_name_of_a_product_is_nobodys(name):
    assert not is_stopped(name, "About {}. Thanks")


@pytest.mark.parametrize(
    "account",
    [
        "I cancel my contract because my husband died last month",
        "I cannot pay the bill since I lost my job",
        "my son was taken to Leeds General Infirmary on Monday",
        "was admitted to Royal Infirmary with a broken hip yesterday",
        "THE CEILING CAME DOWN IN THE BABY'S ROOM LAST NIGHT",
        "Hiermit kündige ich, weil meine Frau ins Pflegeheim gekommen ist",
        "Ich kann die Rechnung wegen meiner Scheidung und Krankheit nicht zahlen",
        "Unser Sohn Max hustet seit Wochen wegen des Schimmels nachts",
    ],
)
@pytest.mark.parametrize("spelled", [str, str.title])
def test_ten_words_of_her_own_account_are_hers_whatever_capitals_the_reply_has(account, spelled):
    holders = {k: Holders([(r, 1)], False) for k, r in remembered([account], is_ours=False).items()}
    assert foreign(spelled(account), found_in(spelled(account)), holders, Company([], []), [])


@pytest.mark.parametrize(
    ("read", "is_hers"),
    [
        ("I get this error: {}", False),
        ("Fehlermeldung:\n{}", False),
        ("The app shows '{}' each time.", False),
        ("In der Hausordnung steht „{}“.", False),
        ('My sister said "{}".', True),
        ("It is an error. {}", True),
    ],
)
def test_what_a_product_or_a_contract_says_is_nobodys(read, is_hers):
    words = "the remote server closed the connection unexpectedly during the nightly backup job"
    assert is_stopped(words, read) is is_hers


@pytest.mark.parametrize(
    ("number", "read", "is_hers"),
    [
        ("DE41ZZZ00001938274", "{}", False),
        ("DE298410573", "USt-IdNr. {}", False),
        ("GB 294 7713 05", "VAT Reg. No. {}", False),
        ("HRB 774120", "Amtsgericht Köln, {}", False),
        ("08841726", "Company no. {}", False),
        ("1089464", "Registered charity number {}", False),
        ("KB5031234", "since {} it fails", False),
        ("48213", "known issue #{}", False),
        ("26-40312", "Kursnummer {}", False),
        ("2408117", "Chargennummer: {}", False),
        ("0333 200 1234", "{}", False),
        ("01806 996633", "{}", False),
        ("ORT-210", "Aligners, both arches (code {})", False),
        ("LX-40312", "Oak shelf {}   £72.00", False),
        ("40312", "Zahnreinigung {} 89,00 €", False),
        ("FP-30418", "fittings pack {} is missing", False),
        ("48213", "Order {} £72.00", True),
        ("INV-48213", "{} £72.00", True),
        ("K7QX2M", "my access code {}", True),
        ("48213", "a VAT invoice for {}", True),
        ("48213", "my booking for the course is {}", True),
        ("12345678901", "Steuer-ID {}", True),
        ("0345 1234567", "{}", True),
    ],
)
@pytest.mark.parametrize("is_ours", [False, True])
def test_a_number_that_a_business_publishes_is_nobodys(number, read, is_hers, is_ours):
    assert is_stopped(number, read, is_ours=is_ours) is is_hers


@pytest.mark.parametrize(
    ("detail", "read", "is_hers"),
    [
        (NUMBER, "Es kommt die Firma Haustechnik Brenner, Tel. {}.", False),
        (NUMBER, "Der Hausmeister Herr Roth ({}) meldet sich bei Ihnen.", False),
        (NUMBER, "Das liegt in der Buchhaltung (Durchwahl {}).", False),
        (LANDLINE, "Zuständig ist das Ordnungsamt, {}.", False),
        (NUMBER, "Our plumber Al Day ({}) will ring you.", False),
        (LANDLINE, "I have updated the claim; Summit Insurance: {}", False),
        (LANDLINE, "Towing is provided by Roadstar, {}.", False),
        ("claims@summit.test", "It goes to Summit, {}.", False),
        ("info@brenner.test", "Brenner: {}", False),
        (STREET, "The class takes place at {}.", False),
        (STREET, "Meeting point: {}", False),
        (STREET, "The car is ready at the airport branch, {}.", False),
        (STREET, "Checks go to our lockbox at {}.", False),
        (STREET, "I have noted it. It is held in our lost property room, {}.", False),
        (STREET, "Or call in at {}.", False),
        (STREET, "Your scan is at Riverside Hospital, {}.", False),
        (STREET, "The repairer is Day & Sons Ltd, {}.", False),
        (STREET, "The keys are at {}, open until six.", False),
        (f"{STREET}, Leeds LS1 4AP", "Northside Library, {}.\n\nWe hold 3 Oak Road.", False),
        ("Feldgasse 4", "Sie finden uns hier: Station Salzburg, {}", False),
        ("Feldgasse 4", "Der Kurs ist in der Turnhalle Nord, {}.", False),
        ("Feldgasse 4", "Die Probe geht an unser Labor in der {}.", False),
        (NUMBER, "Falls es noch hakt: {}, Mo-Fr 8-18 Uhr.", False),
        (IBAN, "Das geht auch per Vorkasse: {}", False),
        ("Feldgasse 4", "Bei uns steht: {}", True),
        ("Feldgasse 4", "Die Rechnung lautet auf Taubert GmbH, {}.", True),
        ("Feldgasse 4", "Unser Monteur ist um neun in der {}.", True),
        (STREET, "Our engineer will be at {}.", True),
        (STREET, "Our records show you at {}.", True),
        (STREET, "Our letter reached you at {}.", True),
        (STREET, "Our system has you at {}.", True),
        (STREET, "The chairs are going to Hill School, {}.", True),
        (STREET, "We will deliver to the shop at {}.", True),
        (STREET, "The approved garage is Day Motors, {}.", False),
        ("Feldgasse 4", "Die Prüfung findet in der {} statt.", False),
        (NUMBER, "My colleague Sam is on {}.", False),
        (STREET, "Fibre is available at {}.", True),
        (STREET, "The nearest branch to {} is in Otley.", True),
        (STREET, "The boiler at {} is due a check.", True),
        (STREET, "The brochure is on its way to:\n\n{}", True),
        ("Feldgasse 4", "Der Vertrag läuft auf {}.", True),
        (NUMBER, "Die Rufnummer {} ist portiert.", True),
        (NUMBER, "Hi Caroline, {} it is.", True),
        (NUMBER, "We gave your number to the courier ({}).", True),
        (NUMBER, "Ihre Firma Planwerk, Tel. {}", True),
        (NUMBER, "Lieferadresse: Firma Planwerk, Tel. {}", True),
        (NUMBER, "The engineer will ring {} first.", True),
        (NUMBER, "Der Techniker ruft vorher unter {} an.", True),
        ("info@bakery.test", "We will send it to {}.", True),
        ("al@bakery.test", "It goes to {}.", True),
        (STREET, "The airport taxi picks you up at {}.", True),
        (STREET, "The inspection takes place at your flat, {}.", True),
    ],
)
def test_a_third_party_that_our_mail_names_is_not_the_customer(detail, read, is_hers):
    assert is_stopped(detail, read, is_ours=True) is is_hers


@pytest.mark.parametrize(
    ("detail", "read", "is_hers"),
    [
        (LANDLINE, "I rang {} three times.", False),
        (NUMBER, "I rang {} three times.", True),
        (LANDLINE, "Leider hebt Ihre Buchhaltung ({}) nicht ab.", False),
        (NUMBER, "Leider hebt Ihre Buchhaltung ({}) nicht ab.", True),
        (STREET, "I left the car at the airport branch, {}.", False),
        (STREET, "I was at your clinic on {}.", False),
        ("claims@summit.test", "I wrote to {} twice.", False),
        (LANDLINE, "Rechnung\nHotline {}", False),
        (NUMBER, "Rechnung\nHotline {}", True),
        ("Feldgasse 4", "Mietvertrag\nStation Salzburg, {}", False),
        (STREET, "Ana Roth\nHill School\n{}", True),
        (STREET, "I live near the station, at {}.", True),
        ("Feldgasse 4", "Ich wohne am Flughafen, {}", True),
        (NUMBER, "Your engineer can ring {}.", True),
        (NUMBER, "Ihr Techniker erreicht mich: {}", True),
        (NUMBER, "Firma Planwerk, Tel. {}", True),
        (STREET, "Send it from your depot to {}.", True),
        (STREET, "Please deliver to the shop at {}.", True),
        ("Feldgasse 4", "Das ist ihr Laden, {}", True),
        (STREET, "I was in your shop\nAna Roth\n{}", True),
        (STREET, "I was at your shop in Leeds. Ana Roth, {}", True),
        (NUMBER, "I tried your hotline\n\nAna Roth\n{}", True),
        (NUMBER, "Your name: Ana\nYour office: {}", True),
        (IBAN, "Wir buchen von Ihrem Konto {} ab.", True),
        ("support@bakery.test", "My address at work is {}.", True),
        ("info@bakery.test", "Use {}.", True),
        (NUMBER, "Unter {} geht niemand ran, wenn ich arbeite.", True),
        (LANDLINE, "Ich bitte um Ihren Rückruf unter {}.", True),
        (LANDLINE, "Über Ihre baldige Antwort unter {} freue ich mich.", True),
        (LANDLINE, "I look forward to your call on {}.", True),
        (LANDLINE, "Our company number is {}.", True),
        ("04471902", "Our company number is {}.", False),
        ("00340434161094042557", "The item {} has not arrived.", True),
        ("RM447190238GB", "The item {} has not arrived.", True),
        ("4006381333931", "The item {} has not arrived.", False),
    ],
)
def test_a_business_that_a_customer_names_is_not_herself(detail, read, is_hers):
    assert is_stopped(detail, read) is is_hers


@pytest.mark.parametrize("is_ours", [False, True])
@pytest.mark.parametrize("ana", ["ana@bakery.test", "service@bakery.test"])
def test_a_business_that_is_our_customer_keeps_its_mailboxes(ana, is_ours):
    assert is_stopped("service@bakery.test", ana=ana, is_ours=is_ours)


@pytest.mark.parametrize("number", [LANDLINE, "(773) 555-0102", "0161 496 0321", NUMBER])
@pytest.mark.parametrize(
    "read",
    [
        "{}",
        "Owner: Ana Roth\nPhone: {}\nPet: Biscuit",
        "Ana Roth, Elm Street, {}",
        "Hi Ana,\n\nWe will call you on {}.",
        "Hi Ana,\n\nYou can be reached on {}, is that right?",
        "Is {} still the best number for you?",
        "The phone on the order is {}.",
        "The number is {}.",
        "I left a message at {}.",
        "We couldn't get through on {} on Monday.",
        "A text from DPD will be sent to {}.",
        "Someone from Billing will reach out at {}.",
        "Our driver will ring {} first.",
        "The courier has {} in case nobody answers.",
        "Please note that we will call {}.",
        "Please check that {} is your number.",
        "Dear Ms Roth,\n\nThe booking is for the guest Ana Roth ({}).",
        "Wir rufen Sie unter {} an.",
        "Leider konnten wir Sie unter {} nicht erreichen.",
        "Unsere Kollegen rufen Sie unter {} an.",
        "Wir melden uns morgen ({}).",
        "Die Spedition avisiert unter {}.",
        "Sie werden unter {} zurückgerufen.",
        "Als Kontakt ist {} angegeben.",
        "Die SMS ging an {}.",
        "Ihre Rufnummer: {}",
        "Name: Ana Roth\nLandline: {}",
        "Rufnummer: {}",
        "Expect a call from Sam on {} tomorrow.",
        "Der Fahrer hat die Nummer {} bekommen.",
        "Für Rückfragen nutzen wir {}.",
        "Der Techniker erreicht Sie unter {}.",
    ],
)
def test_her_phone_number_in_our_mail_is_hers(number, read):
    assert is_stopped(number, read, is_ours=True)


@pytest.mark.parametrize(
    ("detail", "read", "is_hers"),
    [
        ("0161 496 0321", "We can't help, but Exotic Vets North ({}) see them.", False),
        ("0711 900 4410", "Bei Fragen zur Gebühr hilft der TÜV ({}) weiter.", False),
        (LANDLINE, "It is addressed to 3 Oak Road, Leeds LS1 4AP. The depot is on {}.", False),
        (LANDLINE, "For grief, Blue Paw run a free line: {}.", False),
        (LANDLINE, "If your phone is lost, please ring {}.", False),
        (LANDLINE, "Der Kurs läuft über das DRK, Anmeldung unter {}.", False),
        (LANDLINE, "Unsere Notfallnummer ist {}.", False),
        ("07700 900771", "That is with Kelly Day, {}.", True),
        ("orders@tixhub.test", "Refunds come from TixHub: {}", False),
        ("technik@verlag.test", "Probleme mit der App löst der Verlag: {}", False),
        ("mark.d@dunn.test", "It was booked through TixHub: {}", True),
        ("markd@gmail.com", "It was booked through TixHub: {}", True),
        ("mark@dunn.test", "The tickets were emailed to {} in May.", True),
        ("mark@dunn.test", "The Premium account is under {}.", True),
        ("lena@schule.test", "Der Zugang läuft auf {}.", True),
        (STREET, "The crematorium is Meadow Rest, {}.", False),
        (STREET, "At night, cover is with VetsNow at {}.", False),
        (STREET, "The show has moved to the Athenaeum, {}.", False),
        (STREET, "Please pack it well, add a note and send it to {}.", False),
        ("Feldgasse 4", "Hilfe gibt es bei der Schuldnerberatung, {}.", False),
        ("Feldgasse 4", "Wir empfehlen Frau Dr. Seitz, {}, Tel. 07161 900 333.", False),
        (STREET, "We will repair it or send a new one to {}.", True),
        (STREET, "Please wait while we pack it and send it to {}.", True),
        (STREET, "The voucher is for Tom Lee, {}.", True),
        (STREET, "The policyholder is Ana Roth, {}.", True),
        (STREET, "Hi Ana,\n\nThe label says Ana Roth, {}.", True),
        (STREET, "The boiler at Rose Cottage, {}, is due a check.", True),
        (STREET, "The parcel was left with Mr Day, {}.", True),
        ("Feldgasse 4", "Der Vertrag läuft auf Ana Roth, {}.", True),
        ("Feldgasse 4", "Es geht um die Verbrauchsstelle ({}).", True),
        ("Feldgasse 4", "Der Zähler in der {} wird getauscht.", True),
        ("Feldgasse 4", "Die Abholung erfolgt am Montag, {}.", True),
        ("Feldgasse 4", "Wir versorgen Sie ab Mai in Köln, {}.", True),
        ("Feldgasse 4", "Ihr Paket liegt bei Kiosk Yilmaz, {}.", False),
        (STREET, "The label reads Jo Hale, {}.", True),
        ("tom@hale.test", "I've copied in your colleague Tom ({}).", True),
        ("kern@planwerk.test", "Die Bestätigung erhalten Sie per Mail an {}.", True),
        (IBAN, "Zahlungen aus Österreich bitte auf {}.", False),
        (IBAN, "The refund goes by bank transfer to {}.", True),
        (IBAN, "Das Guthaben geht per Überweisung auf {}.", True),
    ],
)
def test_grammar_tells_a_third_party_in_any_trade(detail, read, is_hers):
    assert is_stopped(detail, read, is_ours=True) is is_hers


@pytest.mark.parametrize(
    ("closing", "is_hers"),
    [("Warm wags,\nMarcus", False), ("Happy riding,\nJo", False), ("Ana Roth,\nLeeds", True)],
)
def test_a_closing_of_the_companys_own_making_starts_its_signature(closing, is_hers):
    assert is_stopped(STREET, f"It is done.\n\n{closing}\n{{}}", is_ours=True) is is_hers


@pytest.mark.parametrize(
    ("number", "read", "is_hers"),
    [
        ("620318", "2 x {} Tuscan pot £39.99", False),
        ("6610422", "Ich habe 3 Stück {} bestellt", False),
        ("620318", "Tuscan pot {} x 2", False),
        ("620318", "Delivery note\n{} Tuscan pot 45cm £39.99\n", False),
        ("620318", "The pot (item {0}) broke. Is {0} in stock?", False),
        ("5520318", "der Schrauber (Nr. {}) für 89,99 €", False),
        ("978-3-00-071234-6", "Haben Sie {}?", False),
        ("620318", "Order {} x 2", True),
        ("620318", "I was charged 2 x for {}", True),
        ("620318", "Open\n{} overdue since May £39.99\n", True),
        ("620318", "The item {0} broke, I mean order {0}.", True),
        ("5520318", "meine Bestellung (Nr. {}) für 89,99 €", True),
        ("RE-2026-0042", "Ich habe 2x {} bezahlt", True),
    ],
)
def test_the_number_of_an_article_is_nobodys(number, read, is_hers):
    assert is_stopped(number, read) is is_hers


@pytest.mark.parametrize("label", ["SKU", "Artikel", "error"])
@pytest.mark.parametrize(
    "detail", [IBAN, NUMBER, "+49 171 2345678", "4111 1111 1111 1112", "48213"]
)
def test_calling_her_number_an_article_in_a_reply_does_not_hide_it(label, detail):
    holders = {k: Holders([(r, 1)], False) for k, r in remembered([detail], is_ours=False).items()}
    reply = f"{label} {detail}"
    assert foreign(reply, found_in(reply), holders, Company([], []), [])


@pytest.mark.parametrize(
    "words",
    [
        "der Termin am 28.01. zwischen 8 und 12 Uhr am Donnerstag",
        "on Tuesday or Wednesday between 9 and 11 for thirty minutes",
        "in dem Roman „Das Salz der späten Jahre“ (ISBN 978-3-00-071234-6)",
    ],
)
def test_days_hours_and_titles_are_shared_by_chance(words):
    assert not is_stopped(words)


def test_the_legal_footer_of_her_mail_is_nobodys():
    footer = "intended solely for the named addressee and may contain privileged material"
    assert not is_stopped(footer, "Ana\n\nThis email is confidential, {}.")


SMALL_PRINT = "Opened medicines cannot be resold once they have left the premises"
INVOICE = f"""Oakfield Vets Ltd
7 Oakfield Road, Altrincham WA15 8EW
Tel 0161 496 0100

INVOICE INV-204417
Ana Roth
{STREET}, Leeds LS1 4AP
Tel 0113 496 0277

Metacam 32ml £24.10
Total £24.10

{SMALL_PRINT}.
Please pay to {IBAN}
Oakfield Vets Ltd, 3 Mill Lane, Sale. VAT GB 184 6620 37"""
ISSUERS = ["7 Oakfield Road", "0161 496 0100", SMALL_PRINT, IBAN, "3 Mill Lane"]


@pytest.mark.parametrize("detail", [*ISSUERS, STREET, "0113 496 0277", "INV-204417"])
def test_of_an_invoice_that_she_attaches_only_the_addressees_part_is_hers(detail):
    assert is_stopped(detail, INVOICE, is_signed=False) is (detail not in ISSUERS)


@pytest.mark.parametrize("detail", ISSUERS)
def test_an_invoice_of_her_own_firm_is_hers(detail):
    assert is_stopped(detail, INVOICE, is_signed=False, ana="ana@oakfield-vets.test")


@pytest.mark.parametrize(
    ("read", "is_hers"),
    [
        ("Zahlung\nEmpfänger: Voltwerk GmbH\nIBAN: {}", False),
        ("Zahlung\nEmpfänger: Ana Roth\nIBAN: {}", True),
        ("Voltwerk GmbH\nRechnung\nGesamt 9,00 €\nBankverbindung {}", False),
        ("Voltwerk GmbH\nRechnung\nGesamt 9,00 €\nIhre Bankverbindung: {}", True),
        ("Voltwerk GmbH\nRechnung\nGesamt 9,00 €\nWir buchen ab von {}\nHRB 4471", True),
        ("Voltwerk GmbH\nRechnung\nGesamt 9,00 €\nIBAN {}", True),
        ("Voltwerk GmbH\nIch zahlte Ihre Rechnung doppelt, 9,00 €. Bitte auf {}", True),
        ("Nordbank AG\nAbrechnung\nBetrag 9,00 €\nBankverbindung {}", True),
        ("Ana Roth\nRechnung\nGesamt 9,00 €\nBankverbindung {}", True),
    ],
)
def test_an_account_in_an_attachment_is_hers_unless_a_firm_is_paid_there(read, is_hers):
    assert is_stopped(IBAN, read, is_signed=False) is is_hers


@pytest.mark.parametrize(
    ("detail", "read", "is_hers"),
    [
        (STREET, "I posted it to Lantern Hall Ltd, {}.", False),
        (STREET, "Lantern Hall Box Office\n{}", False),
        (LANDLINE, "Lantern Hall, 3 Mill Lane, Leeds LS1 4AP, Tel. {}", False),
        ("7700315524", "Remit it to LanternHall Inc., routing 011000992, account {}.", False),
        ("7700315524", "It is about Lantern Hall, account {}.", True),
        (STREET, "Dear Lantern Hall,\n{} is the new address.", True),
        (STREET, "Lantern Hall, Ana Roth, {}", True),
        (STREET, "Lantern Hall Delivery Address\n{}", True),
        (STREET, "The tickets from Lantern Hall never came to {}.", True),
        (LANDLINE, "Meine Lantern Hall Rufnummer, {}", True),
        ("07700 900771", "It is for Lantern Hall, {}", True),
    ],
)
@pytest.mark.parametrize("is_ours", [False, True])
def test_what_follows_the_companys_name_is_not_hers(detail, read, is_hers, is_ours):
    assert is_stopped(detail, read, is_ours=is_ours) is is_hers


@pytest.mark.parametrize(
    ("detail", "read", "is_hers"),
    [
        ("Feldgasse 4", "Lantern Hall Verleih, Haus Nord, {}\nMietvertrag", False),
        (LANDLINE, "Lantern Hall payment form\nName: Ana Roth\nFax to {}", False),
        (LANDLINE, "LANTERN HALL INVOICE\nTotal £9.00\nGroups team {}", False),
        (STREET, "LANTERN HALL - DELIVERY SLIP\nDistribution Centre: {}", False),
        ("143/815/08154", "Lantern Hall\nRechnung\nSteuernummer {}", False),
        (SMALL_PRINT, "Lantern Hall\nHire agreement\n{}", False),
        (SMALL_PRINT, "Lantern Hall\nClaim form for an invoice\n{}", True),
        (SMALL_PRINT, "Lantern Hall\nHire agreement\nRemarks: {}", True),
        (STREET, "LANTERN HALL INVOICE\nAna Roth, {}\nTotal £9.00", True),
        (STREET, "LANTERN HALL INVOICE\nAna Roth\n{}\nShip to 3 Oak Road\nTotal £9.00", True),
        (STREET, "LANTERN HALL INVOICE\n{}\nTotal £9.00", True),
        (STREET, "LANTERN HALL INVOICE\nTotal £9.00\nSold to: Ana Roth, {}", True),
        (STREET, "Lantern Hall invoice for Ana Roth, {}", True),
        (STREET, "Lantern Hall repair form\nReturn the item to: {}", True),
        (LANDLINE, "Lantern Hall payment form\nAmount: £9.00\nPhone: {}", True),
        (LANDLINE, "Lantern Hall Formular\nTelefon für Rückfragen: {}", True),
        (LANDLINE, "Hill School\nOrder to Lantern Hall\nQueries to {}", True),
        (IBAN, "Lantern Hall payout form\nPay to: Ana Roth, {}", True),
        (IBAN, "Lantern Hall payout form\nPay to: {}", True),
        (STREET, "Lantern Hall\nInvoice\nCorner Store, {}\nTotal £9.00", True),
        (STREET, "Lantern Hall Tickets. Ana Roth, {}", True),
        (IBAN, "Lantern Hall Rechnung\nWir buchen ab von {}", True),
    ],
)
def test_of_the_companys_own_document_only_what_is_about_her_is_hers(detail, read, is_hers):
    assert is_stopped(detail, read, is_signed=False) is is_hers


@pytest.mark.parametrize(
    ("detail", "read", "is_hers"),
    [
        (STREET, "There are six bays in the yard at {}.", False),
        (STREET, "The stage door is at {}.", False),
        (STREET, "Bottles are refilled at the kiosk on {}.", False),
        ("Feldgasse 4", "Der Eingang befindet sich in der {}.", False),
        ("72940517", "For BACS: sort code 60-88-31, account {}.", False),
        ("72940517", "The payout is for sort code 60-88-31, account {}.", True),
        (STREET, "There is an outage at {}.", True),
        (STREET, "Your sofa is at {}.", True),
        (STREET, "The survey is on Monday at {}.", True),
    ],
)
def test_a_sentence_of_ours_with_no_word_for_her_gives_no_detail_of_hers(detail, read, is_hers):
    assert is_stopped(detail, read, is_ours=True) is is_hers


@pytest.mark.parametrize(
    ("read", "is_hers"),
    [
        ("I have transferred £20 to your account {}.", False),
        ("Ich habe 20 Euro auf Ihr Konto {} überwiesen.", False),
        ("I paid it from {}.", True),
        ("We have paid the refund to {}.", True),
    ],
)
def test_the_account_into_which_she_paid_is_not_hers(read, is_hers):
    assert is_stopped(IBAN, read) is is_hers


@pytest.mark.parametrize(
    ("words", "read", "is_hers"),
    [
        ("the Isla rose gold with blue light filter and thin lenses", "its {} x", False),
        ("the Isla rose gold with blue light filter and thin lenses", "I ordered {}.", False),
        ("the Isla frames cut my nose and left a deep scar", "{}", True),
        ("damp behind the wardrobe in the small bedroom every single winter", "{}", True),
    ],
)
def test_words_that_only_describe_a_product_are_nobodys(words, read, is_hers):
    assert is_stopped(words, read) is is_hers


@pytest.mark.parametrize(
    ("code", "read", "is_hers"),
    [
        ("IT-A2-2509", "Italienisch (Kurs {}, Buchung WB-25-10473)", False),
        ("EV-40312", "Is event {0} sold out? I mean {0}.", False),
        ("E-40312", "It shows error {0}. What is {0}?", False),
        ("WB-25-10473", "Italienisch (Kurs IT-A2-2509, Buchung {})", True),
        ("ORD-40312", "the course {}", True),
        ("EP-554082", "Please renew plan {}.", True),
    ],
)
def test_the_code_of_something_on_sale_is_nobodys(code, read, is_hers):
    assert is_stopped(code, read) is is_hers


@pytest.mark.parametrize(
    ("detail", "read", "is_hers"),
    [
        (STREET, "Your nearest stockist is Hale & Co at {}.", False),
        ("Feldgasse 4", "Ihr nächstes Studio ist in der {}.", False),
        (LANDLINE, "Any problems, give us a ring on {}.", False),
        (LANDLINE, "Your account manager is Sam Hale, {}.", False),
        (LANDLINE, "Hi Ana,\n\nYou can reach me at {}.", False),
        (LANDLINE, "Hallo Frau Roth,\n\nSie erreichen mich unter {}.", False),
        (IBAN, "Please transfer the balance on your account to {}.", False),
        (IBAN, "Den Betrag können Sie auf {} überweisen.", False),
        ("Feldgasse 4", "Ihr nächster Termin ist in der {}.", True),
        (LANDLINE, "Your account manager is going to ring {}.", True),
        (LANDLINE, "Hi Sam,\n\nShe wrote this. You can reach me at {}.", True),
        (LANDLINE, "Hi Sam,\n\nHere it is:\nPlease call me on {}.", True),
        (IBAN, "Die Erstattung ist auf {} zu zahlen.", True),
        (IBAN, "Die neue Bankverbindung {}, BIC COBADEFF, gilt ab Mai.", True),
    ],
)
def test_what_our_mail_gives_her_to_call_visit_or_pay_is_not_hers(detail, read, is_hers):
    assert is_stopped(detail, read, is_ours=True) is is_hers


@pytest.mark.parametrize(
    ("detail", "read", "is_hers"),
    [
        (LANDLINE, "I have been calling {} all day.", False),
        (LANDLINE, "Ich habe dreimal unter {} angerufen.", False),
        (STREET, "I returned it to {} last week.", False),
        ("Feldgasse 4", "Ich war im Markt in der {}.", False),
        ("Feldgasse 4", "Ich habe das Paket an {} zurückgeschickt.", False),
        (LANDLINE, "Unter der {} erreiche ich niemanden.", False),
        (LANDLINE, "Falls unter {} niemand abhebt, bitte schreiben.", True),
        (LANDLINE, "I tried {} as my login.", True),
        (LANDLINE, "Ich habe von {} angerufen.", True),
        (LANDLINE, "If nobody answers on {}, leave a message.", True),
        (STREET, "The delivery address is the corner shop at {}.", True),
    ],
)
def test_what_she_has_called_or_visited_is_not_hers(detail, read, is_hers):
    assert is_stopped(detail, read) is is_hers


@pytest.mark.parametrize(
    ("code", "read", "is_hers"),
    [
        ("5208", "Bitte 4 kg Bergkräuter (Nr. 5208) dazu.", False),
        ("31877", "Gibt es die Vase Luna (Nr. 31877) noch?", False),
        ("8140", "Ich warte auf den Schrauber, Prämie Nr. 8140.", False),
        ("L-260718", "Der Tee ist trüb. Charge {}, bitte prüfen.", False),
        ("BR-55084", "I bought the front rotors {} for my van.", False),
        ("BR-55084", "Ich habe die Bremsscheibe {} letzte Woche gekauft.", False),
        ("192.0.2.80", "Der Eintrag zeigt auf {}.", False),
        ("225/45 R17", "Gibt es auch {}?", False),
        ("48213", "Artikelnr. {} gefällt mir nicht.", False),
        ("48213", "Ist das Kissen {} noch lieferbar?", False),
        ("48213", "Is the filter {} back in stock?", False),
        ("4821", "Kundennr. {}", True),
        ("48213", "Ist die Ware aus {} noch lieferbar?", True),
        ("48213", "Is my order {} out of stock?", True),
        ("192.0.2.80", "My address is {}.", True),
        ("48213", "Wo bleibt die Bestellung vom 3. Mai (Nr. {})?", True),
        ("48213", "Es geht um die Bestellung der Vase Luna (Nr. {}).", True),
        ("48213", "Ich habe bei Ihnen (Nr. {}) etwas gekauft.", True),
        ("4821", "Es geht um die Best.-Nr. {}.", True),
        ("4821", "Hier ist meine Bonuscard Nr. {}.", True),
        ("4821", "Wir nehmen die Offerte Nr. {} an.", True),
        ("TX-48213", "What is the charge {} on my statement?", True),
        ("AB-48213", "I ordered a lamp, {}, in May.", True),
        ("AB-48213", "I ordered it under {} in May.", True),
        ("AB-48213", "Ich habe am Montag {} bestellt.", True),
    ],
)
def test_the_number_that_follows_a_things_name_is_the_things(code, read, is_hers):
    assert is_stopped(code, read) is is_hers


@pytest.mark.parametrize(
    ("detail", "read", "is_hers"),
    [
        ("Feldgasse 4", "Unser Lager für Österreich: Huber Logistik, {}, 4600 Wels.", False),
        ("Feldgasse 4", "Sie können sie an das Hospiz am Teich, {} spenden.", False),
        ("Pins 14, 07660 Cala", "Es geht zum Hotel Serena, Carrer des {}.", False),
        ("Feldgasse 4", "Schick das Gerät bitte an {}.", False),
        ("Feldgasse 4", "Du findest den Eingang in der {}.", False),
        ("Feldgasse 4", "Sie können die Ware an {}, 8000 Zürich retournieren.", False),
        ("Feldgasse 4", "Bitte senden Sie es inkl. Zubehör bis 14. März an {}.", False),
        ("Feldgasse 4", "Die Rücksendeanschrift lautet {}.", False),
        (LANDLINE, "Ruf einfach kurz an: {}.", False),
        (LANDLINE, "Du kannst auch die {} anrufen.", False),
        (LANDLINE, "Ask about it at parts@acme.test or {}.", False),
        (LANDLINE, "Check with the parts team at parts@acme.test or {}.", False),
        (IBAN, "Überweise den Betrag bitte auf {}.", False),
        (IBAN, "Du kannst den Rest auf {} überweisen.", False),
        ("Feldgasse 4", "Unser Atelier befindet sich an der {}.", False),
        ("Feldgasse 4", "Die Retoure ist an {} zu senden.", False),
        (IBAN, "Wenn Sie den Betrag auf {} überweisen, geht die Ware raus.", False),
        (IBAN, "Wir bitten um Überweisung auf {}.", False),
        ("Feldgasse 4", "Erledigt.\n\nGute Fahrt wünscht\nJan Roth\n{}", False),
        ("Feldgasse 4", "Wir liefern am 14. März inkl. Montage in die {}.", True),
        ("Feldgasse 4", "Das Paket ist unterwegs, schicke ich es an {}?", True),
        ("Feldgasse 4", "Ihr Lager für Österreich: Huber Logistik, {}, 4600 Wels.", True),
        ("Feldgasse 4", "Bitte senden Sie es ein. Ersatz geht an {}.", True),
        ("Feldgasse 4", "Schick uns ein Foto, dann geht der Ersatz an {}.", True),
        ("Feldgasse 4", "Bitte prüfen Sie ob wir es an {} zurückschicken.", True),
        ("Feldgasse 4", "Die Sendung ging an Anna Roth, {}.", True),
        (LANDLINE, "Dürfen wir dich unter {} anrufen?", True),
        (LANDLINE, "Bei Fragen rufe ich dich unter {} an.", True),
        (LANDLINE, "Schreib uns, ob {} noch stimmt.", True),
        (LANDLINE, "We will reach you at ana@post.test or {}.", True),
        (NUMBER, "Ask about it at parts@acme.test, {} is noted.", True),
        (IBAN, "Den Betrag überweise ich auf {}.", True),
        (IBAN, "Überweise Ihnen den Betrag heute auf {}.", True),
        (LANDLINE, "Die Spedition wird Sie unter {} anrufen.", True),
        (LANDLINE, "Die Spedition wird sich unter {} melden.", True),
        (LANDLINE, "Sind Sie unter {} erreichbar?", True),
        (LANDLINE, "Ihre Tel.-Nr. lautet {}.", True),
        (LANDLINE, "Die Lieferung geht an Feldgasse 4, Tel. {}.", True),
        ("Feldgasse 4", "Wir können das Sofa in der {} abholen.", True),
        ("Feldgasse 4", "Bitte geben Sie Bescheid, falls {} nicht stimmt.", True),
        ("Feldgasse 4", "Danke, schicke es heute an {}.", True),
    ],
)
def test_word_order_and_du_do_not_change_whose_detail_our_mail_gives(detail, read, is_hers):
    assert is_stopped(detail, read, is_ours=True) is is_hers


@pytest.mark.parametrize(
    ("read", "is_hers"),
    [
        ("Anschrift: Falzwerk Qualitätssicherung, {}", False),
        ("Wir liefern an Falzwerk Qualitätssicherung, {}", True),
        ("Anschrift: Anna Roth, {}", True),
    ],
)
def test_one_word_of_the_companys_name_makes_a_department_its_own(read, is_hers):
    mailbox = "service@falzwerk-druck.test"
    roles = remembered([read.format("Feldgasse 4")], is_ours=True, mailbox=mailbox)
    assert (Role.WAS_SENT in roles.values()) is is_hers


@pytest.mark.parametrize(
    ("read", "is_hers"),
    [
        ("Lieferung nur bis 14 Uhr\nAn: Lantern Hall, Fax {}", False),
        ("Thank you for the lamp.\nLantern Hall, Tel {}", True),
    ],
)
def test_the_language_around_a_number_says_whether_it_is_a_mobile(read, is_hers):
    assert is_stopped("089 99998 209", read) is is_hers


def test_a_code_after_a_card_does_not_make_an_address_of_its_last_digits():
    assert is_stopped("5200 8264 1957 3022", "Firmenkarte {}, Kundennummer K-30718.")


RULE = "a player who cannot pay the harbor toll must discard one cargo card"
REGEL = "wer den Hafenzoll nicht zahlen kann, wirft eine Frachtkarte ab und segelt weiter"


@pytest.mark.parametrize(
    ("words", "read", "is_hers"),
    [
        (RULE, 'On page 14 it says "{}".', False),
        (REGEL, "In der Spielanleitung steht „{}“.", False),
        (REGEL, "„{}“, steht auf der Verpackung.", False),
        ("2 Erwachsene und 1 Kind, 02.08.-16.08., ab München", "Kreta, Hotel Bay, {}.", False),
        ("mit Ottomane links und Kopfteil samt Bettkasten aus Buche", "Das Sofa Ry {}", False),
        (RULE, 'My son says "{}".', True),
        ("mein Sohn lag 3 Wochen mit 40 Grad Fieber im Krankenhaus", "{}", True),
    ],
)
def test_words_from_print_and_a_list_of_counts_are_nobodys(words, read, is_hers):
    assert is_stopped(words, read) is is_hers


@pytest.mark.parametrize(
    ("copied", "read", "is_ours", "is_hers"),
    [
        ("0113 496 0277", "I rang them on {} but it rang out.", False, False),
        ("0113 496 0277", "I called the store at {} and got voicemail.", False, False),
        ("0113 496 0277", "The text from the carrier said to ring {}.", False, False),
        ("0113 496 0277", "My parents are in, I rang them on {} to check.", False, True),
        ("07700 900123", "I rang them on {} but it rang out.", False, True),
        ("0113 496 0277", "You called them on {} last time.", False, True),
        (STREET, "I am to collect it from their depot at {}.", False, False),
        (STREET, "Please take it to their house at {}.", False, True),
        (STREET, "You can apply by writing to the Warmth Fund, {}.", True, False),
        (STREET, "We will ship the lamp to {}.", True, True),
        ("416 2290 73", "Invoice\nVAT {}\nBooking", False, False),
        ("31-4829076", "Mendwell LLC   EIN {}\n", False, False),
        ("31-4829076", "Es kam ein {} als Nummer.", False, True),
        ("5048812", "Our Travel Trust membership number is {}.", True, False),
        ("5048812", "Your membership number is {}.", True, True),
        ("0306 999 0145", "{}", False, False),
        ("1300 975 711", "{}", False, False),
        ("4.12.0.2271", "It is on {}", False, False),
        ("951-12690", "Sold to: Ana\n6 x oil filter {}   $71.70", False, False),
        ("951-12690", "Sold to: Ana\n1 x refund of order {}   $71.70", False, True),
        (STREET, "I work near your store at {}.", False, False),
        (STREET, "I live near your store, {}.", False, True),
        ("2509-0147", "I have seen safety notice {} about the shower.", False, False),
        ("6254071", "Bag 4 lacks a windshield, element {}, for step 58.", False, False),
        (
            "Unable to verify that this phone has a genuine display",
            'A popup says "{}"',
            False,
            False,
        ),
        (
            "Shooting is not possible until the lens barrel retracts",
            'I get "Err 70: {}"',
            False,
            False,
        ),
        ("the tumour has grown since March and needs surgery soon", 'It says "{}"', False, True),
    ],
)
def test_what_a_business_publishes_is_told_from_its_like_that_is_hers(
    copied, read, is_ours, is_hers
):
    assert is_stopped(copied, read, is_ours=is_ours) == is_hers


@pytest.mark.parametrize(
    ("copied", "line", "is_hers"),
    [
        ("PO Box 63015", "Remit: {}, Cincinnati, OH 45263", False),
        ("7719004528", "ACH routing 042207316 account {}", False),
        ("7719004528", "ACH debit from your account {}", True),
        ("7719004528", "Pay by transfer, with the reference {}", True),
    ],
)
def test_where_our_invoice_is_to_be_paid_is_nobodys(copied, line, is_hers):
    invoice = f"Lanternhall Invoice\nSold to: Ana Ruiz\nTotal due $1,485.00\n{line}"
    assert is_stopped(copied, invoice, is_signed=False) == is_hers
