import re

import pytest

from tests.email_connector.trial.mail import ANA, BEN, SHOP, exchange, mail


@pytest.fixture
def renamed(run_import):
    """A request's text after renaming, and who its sender has become."""

    def rename(text, customer=ANA):
        request = run_import(exchange(text, customer=customer)).cases[0]["request"]
        return request["body"], request["from"]

    return rename


def test_a_person_has_one_invented_name_wherever_they_appear(run_import):
    result = run_import(
        exchange("Ana Müller here, ANA.MUELLER@kunde.example.", "Dear Ms Mueller, dear Ana")
        + exchange("Müller sent me. Ben", customer=BEN, id="b", hour=1)
    )
    first, second = result.cases
    sender = first["request"]["from"]
    given, surname = sender["name"].split()
    assert first["request"]["body"] == f"{given} {surname} here, {sender['email']}."
    assert first["reply"]["body"] == f"Dear Ms {surname}, dear {given}"
    assert second["request"]["body"].startswith(f"{surname} sent me.")
    assert not re.search(r"(?i)\b(ana|m(ü|ue)ller|kunde|ben|okafor|buyer)\b", result.out)
    assert "This is not complete" in result.err
    assert "Read the package before you share it" in result.err


def test_the_companys_name_is_no_persons_but_its_staff_are_renamed(run_import):
    request = mail(ANA, "Blue Heron <hi@blue-heron.test>", "Hi", "Dear Blue Heron", id="q")
    reply = mail("Ida Voss <ida@blue-heron.test>", ANA, "Re: Hi", "Ida, Blue Heron", answers="q")
    [case] = run_import([request, reply], company="blue-heron.test").cases
    assert case["request"]["body"] == "Dear Blue Heron"
    assert re.fullmatch(r"(?!Ida)\w+, Blue Heron", case["reply"]["body"])


def test_colleagues_share_an_example_domain_and_strangers_do_not(run_import):
    people = ["Ana Roth <ana@one.test>", "Ida Voss <ida@one.test>", "Udo Jahn <udo@two.test>"]
    messages = [
        m for n, who in enumerate(people) for m in exchange(customer=who, id=f"q{n}", hour=n)
    ]
    emails = [case["request"]["from"]["email"] for case in run_import(messages).cases]
    one, colleague, stranger = (email.partition("@")[2] for email in emails)
    assert one == colleague != stranger
    assert len(set(emails)) == 3
    assert all(email.endswith(".example") for email in emails)


@pytest.mark.parametrize(
    ("customer", "text", "expected"),
    [
        ("Will May <w@x.test>", "Will you ship by 3 May? Will May", "Will you ship by 3 May? F S"),
        ('"Huber, Jonas" <j@x.test>', "Jonas HUBER, Hubers Auftrag", "F U, Ss Auftrag"),
        ("Ольга Петрова <o@x.test>", "Это Ольга Петрова", "Это F S"),
        ("Max Roth <m@x.test>", "A MAX-200, please. Max", "A MAX-200, please. F"),
    ],
)
def test_names_are_told_from_words_that_look_like_them(renamed, customer, text, expected):
    body, sender = renamed(text, customer)
    first, surname = sender["name"].replace(",", "").split()[:: -1 if "," in customer else 1]
    assert body.replace(first, "F").replace(surname, "S").replace(surname.upper(), "U") == expected


@pytest.mark.parametrize(
    ("label", "detail"),
    [
        ("", "+49 30 1234567"),
        ("", "+43 (0)316 / 123 456-78"),
        ("", "030/12345678"),
        ("", "(415) 867-5309"),
        ("Tel.: ", "8675309"),
        ("", "DE89 3704 0044 0532 0130 00"),
        ("", "gb82west12345698765432"),
        ("account number ", "31926819"),
        ("", "4111 1111 1111 1111"),
        ("", "someone.else@elsewhere.test"),
    ],
)
def test_contact_details_are_replaced_the_same_way_each_time(renamed, label, detail):
    body, _ = renamed(f"Use {label}{detail} now\nUse {label}{detail} now")
    first, second = body.split("\n")
    assert first == second
    assert first.startswith(f"Use {label}")
    assert first.endswith(" now")
    assert re.sub(r"\W", "", detail)[-7:] not in re.sub(r"\W", "", first).replace("example", "")


def test_what_the_report_compares_survives_renaming(renamed):
    text = (
        "Order 0012345678, invoice INV-2026-0042, EUR 1.250,00 or 1 250 000,00 by 03.04.2026,\n"
        "2026-04-03 or 03/04/2026, 08.00-17.00, parcel 1Z999AA10123456784, #4711."
    )
    assert renamed(text)[0] == text


@pytest.mark.parametrize(
    ("customer", "text"),
    [
        ("Contact Form <form@forms.test>", "Where is the return form? Contact me by post."),
        ("Chain Reaction Cycles <info@crc.test>", "I need a new chain. Chain Reaction Cycles"),
        ("Blue Heron Kayak <hi@blueheronkayak.test>", "A blue kayak, please. Kayak hire too."),
        ("Mike Price <mike.price@post.test>", "Is that your best price? Price matters."),
        ("Ute Schwarz <ute@post.test>", "Den Rucksack in Schwarz, oder ganz schwarz."),
        ("Rose Carter <r@post.test>", "The price rose, said our carter. A Rose Gold one."),
        (ANA, "RMA 0301-234567, Retoure 0301-234568 and RGA 0301-234569"),
        (ANA, "We have 2 Trail Runner shoes, 3 days on the road, by 14 March, and USB 3 Hub B2B."),
    ],
)
def test_renaming_changes_only_people(run_import, customer, text):
    elsewhere = exchange(text, text, customer=BEN, id="b", hour=1)
    for case in run_import(exchange(text, text, customer=customer) + elsewhere).cases:
        assert case["request"]["body"] == case["reply"]["body"] == text


@pytest.mark.parametrize(
    ("customer", "text", "names"),
    [
        ("Mike Price <m@post.test>", "Mr Price here, or Mike Price.\n\nthanks\nmike", "mike|price"),
        ("Ute Schwarz <u@post.test>", "Hier ist Frau Schwarz.\n\nGruß\nSchwarz", "schwarz"),
        ("Mark Long <m@post.test>", "As Mark said: my name is Long.", "mark|long"),
        ("Sales Ida Voss <i.voss@firm.test>", "Ida Voss wrote this.", "ida|voss"),
        ("Praxis Dr. Voss <info@firm.test>", "Dear Dr. Voss", "voss"),
        ("ida@post.test", "This is Ida.", "ida"),
    ],
)
def test_a_name_that_is_also_a_word_or_in_a_firms_still_goes(renamed, customer, text, names):
    assert not re.search(rf"(?i)\b({names})\b", str(renamed(text, customer)))


@pytest.mark.parametrize(
    ("address", "telling"),
    [
        ("14 Larkspur Road, Ludlow SY8 4QZ", "14|Larkspur|Ludlow|SY8"),
        ("Flat 3, 92 Cobbold St\nLeicester\nLE2 7ZP", "92|Cobbold|Leicester|LE2"),
        ("1180 N Larimer Ave, Apt 4, Denver, CO 80204", "1180|Larimer|Denver|80204"),
        ("7 sample street", "7 |sample"),
        ("Holunderstraße 27a\n50823 Köln", "27|Holunder|50823|Köln"),
        ("Droste-Hülshoff-Str. 18, 33330 Bad Essen", "18|Droste|33330|Essen"),
        ("Berliner Allee 45", "45|Berliner"),
        ("Am Markt 33, A-8010 Graz", "33|Markt|8010|Graz"),
        ("Am Alten Markt 3", "Alten|Markt"),
        ("PO Box 7215", "7215"),
    ],
)
def test_a_postal_address_is_replaced_the_same_way_each_time(renamed, address, telling):
    body, _ = renamed(f"Send it to {address} today.\n--\nSend it to {address} today.")
    first, second = body.split("\n--\n")
    assert first == second and first.startswith("Send it to ") and first.endswith(" today.")
    assert not re.search(telling, first)


def test_import_lists_what_it_renamed(run_import, tmp_path):
    messages = exchange("Ring +49 30 1234567, at 14 Larkspur Road. Ana")
    result = run_import(messages)
    first_name = result.cases[0]["request"]["from"]["name"].split()[0]
    assert f"name: 'Ana' to '{first_name}' (2x)" in result.err
    listed = ["'Müller'", "'ana.mueller@kunde.example'", "'+49 30 1234567'", "'14 Larkspur Road'"]
    assert all(each in result.err for each in listed)
    assert "Müller" not in run_import(messages, "--renamed", tmp_path / "list").err
    assert all(each in (tmp_path / "list").read_text() for each in listed)


def test_a_name_in_a_forms_text_or_in_a_files_name_goes_too(run_import):
    form = "Name: Ute Schwarz\nNachricht: Wo ist mein Rucksack?"
    asked = mail("forms@shop.example", SHOP, "Kontakt", form, id="q", Reply_To="us77@kunde.example")
    asked.add_attachment("1 Rucksack", filename="Rechnung_Schwarz.txt")
    answer = "Hallo Frau Schwarz, wir haben ihn nur in Schwarz."
    [case] = run_import([asked, mail(SHOP, "us77@kunde.example", "Re", answer, answers="q")]).cases
    assert case["reply"]["body"].strip().endswith("nur in Schwarz.")
    assert str(case).count("Schwarz") == 1 and "Ute" not in str(case)
