import re

import pytest

from tests.email_connector.trial.mail import ANA, BEN, exchange, mail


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
