"""What is in one customer's mail and yet is nobody's secret, and its like that stays hers."""

import pytest

from gateway.policy.details import Company, Holders, foreign, found_in, remembered

NUMBER = "0171 2345678"
STREET = "12 Elm Street"
IBAN = "DE89 3704 0044 0532 0130 00"


def is_stopped(copied, read="{}", *, is_ours=False, ana="ana@post.test"):
    """Whether a reply to Ben may not hold what stands in the gap of a mail from Ana, or to her."""
    roles = remembered([read.format(copied)], is_ours=is_ours, writer=ana)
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
        (NUMBER, "Zuständig ist das Ordnungsamt, {}.", False),
        (NUMBER, "Our plumber Al Day ({}) will ring you.", False),
        (NUMBER, "I have updated the claim; Summit Insurance: {}", False),
        (NUMBER, "Towing is provided by Roadstar, {}.", False),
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
        (NUMBER, "I rang {} three times.", False),
        (NUMBER, "Leider hebt Ihre Buchhaltung ({}) nicht ab.", False),
        (STREET, "I left the car at the airport branch, {}.", False),
        (STREET, "I was at your clinic on {}.", False),
        ("claims@summit.test", "I wrote to {} twice.", False),
        (NUMBER, "Rechnung\nHotline {}", False),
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
    ],
)
def test_a_business_that_a_customer_names_is_not_herself(detail, read, is_hers):
    assert is_stopped(detail, read) is is_hers


@pytest.mark.parametrize("is_ours", [False, True])
@pytest.mark.parametrize("ana", ["ana@bakery.test", "service@bakery.test"])
def test_a_business_that_is_our_customer_keeps_its_mailboxes(ana, is_ours):
    assert is_stopped("service@bakery.test", ana=ana, is_ours=is_ours)
