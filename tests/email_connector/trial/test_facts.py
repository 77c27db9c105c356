from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from email_connector.trial.facts import Known, find_facts


def reported(text):
    return [(fact.kind, fact.text) for fact in find_facts(text) if fact.kind]


def borne_out(claim, text):
    [fact] = [fact for fact in find_facts(claim) if fact.kind]
    return fact in Known(find_facts(text))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("1.250,00", "1,250.00"),
        ("EUR 1.250", "1 250,00 €"),
        ("CHF 1'250.50", "1250.5 Franken"),
        ("845,- €", "€845.00"),
        ("₹1,25,000", "INR 125000"),
        ("0,125 €", "€0.125"),
        ("$1,250,000.10", "1.250.000,10 USD"),
        ("10 %", "10 percent"),
        ("2026-03-14", "14.03.26"),
        ("March 14th, 2026", "14. März"),
        ("the 14th of March", "03/14/2026"),
        ("am 14.3. geliefert", "14 de marzo de 2026"),
        ("03/04/2026", "3 April"),
        ("03/04/2026", "March 4"),
        ("SP-100", "sp100"),
        ("die SP-100-Dichtung", "SP-100."),
        ("#48213", "order no.48213"),
        ("ORD-48213", "48213"),
        ("DE89 3704 0044 0532 0130 00", "DE89370400440532013000"),
    ],
)
def test_two_spellings_are_one_fact(one, other):
    assert borne_out(one, other)
    assert borne_out(other, one)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("1.250,00", "1,25"),
        ("€50", "$50"),
        ("€10", "10 %"),
        ("€10", "10 seals"),
        ("€100", "SP-100"),
        ("14.03.2026", "14.03.2025"),
        ("03/04/2026", "04/03/2026"),
        ("3 April", "4 March"),
        ("SP-100", "XP-100"),
        ("INV-2026-0042", "INV-2026-0043"),
    ],
)
def test_facts_that_differ_are_told_apart(one, other):
    assert not borne_out(one, other)


@pytest.mark.parametrize(
    ("claim", "text"),
    [("SP-100", "the SP 100"), ("€845", "845 in all"), ("48213", "https://x.example/t?id=48213")],
)
def test_a_plain_number_or_a_link_can_bear_a_fact_out(claim, text):
    assert borne_out(claim, text)


def test_each_fact_in_a_sentence_is_found_whole():
    text = "10x SP-100 a EUR 84,50 = EUR 845,00, 3 EUR 18,90, SP-200 120,00 € bis 4.3.2026 (#4711)."
    assert reported(text) == [
        ("reference", "SP-100"),
        ("amount", "EUR 84,50"),
        ("amount", "EUR 845,00"),
        ("amount", "EUR 18,90"),
        ("reference", "SP-200"),
        ("amount", "120,00 €"),
        ("date", "4.3.2026"),
        ("reference", "#4711"),
    ]


@pytest.mark.parametrize("words", range(0, 40, 3))
def test_facts_are_found_however_much_prose_lies_between_them(words):
    text = ("and " * words).join(["", "September the 3rd ", "EUR 5 ", "12 December 2026 ", ""])
    assert [found for _, found in reported(text)] == [
        "September the 3rd",
        "EUR 5",
        "12 December 2026",
    ]


def test_times_counts_and_phone_numbers_are_no_facts():
    text = (
        "In 3-5 days, 24/7, 9:30-17:00, 10am, 14.30 Uhr, 500kg, B2B, a 14-day trial, our 21st, "
        "since 2019, all 3 may go. Call +49 30 1234567 or write to team24@x.example."
    )
    assert reported(text) == []


@pytest.mark.parametrize(
    "text",
    [
        "Come at 10.30.",
        "10.30",
        "Open 9.00-17.30, or 9.00 - 12.00 on Saturdays, von 8.15 bis 16.45",
        "It is 2.50 m long, 2,50m wide, and weighs 1.250 kg or 12.75 lbs.",
        "120 x 2.50 cm, 1.40 x 2.00 m, 0,75 l, 1.50-2.80 m",
    ],
)
def test_times_and_measures_are_no_amounts(text):
    assert reported(text) == []


@pytest.mark.parametrize(
    "text", ["€10.30", "10.30 EUR", "It costs 10.30.", "10,30", "89.90", "€2.50 m"]
)
def test_money_that_looks_like_a_time_or_a_measure_is_still_an_amount(text):
    assert [kind for kind, _ in reported(text)] == ["amount"]


@given(st.integers(1, 10**11), st.sampled_from([",.", ".,", " ,", "'."]))
def test_an_amount_is_the_same_in_every_convention_and_no_other(cents, marks):
    def written(cents):
        return f"{cents / 100:,.2f} €".translate(str.maketrans(",.", marks))

    assert borne_out(written(cents), f"EUR {cents / 100:.2f}")
    assert not borne_out(written(cents + 1), f"EUR {cents / 100:.2f}")


@given(
    st.dates(date(2000, 1, 1), date(2099, 1, 1)),
    st.sampled_from(["%d.%m.%Y", "%d/%m/%Y", "%m/%d/%y", "%d %B %Y", "%b %d, %Y", "%d-%b-%Y"]),
)
def test_a_date_is_the_same_in_every_convention(day, form):
    assert borne_out(day.strftime(form), day.isoformat())


@given(
    st.lists(
        st.sampled_from([*"0159.,-/ '€%#:\n", "000", "May", "SP", "2026", "http://", "so " * 30])
    )
)
def test_facts_lie_in_order_where_they_say_they_do(pieces):
    text, position = "".join(pieces), 0
    for fact in find_facts(text):
        assert position <= fact.start < fact.end
        assert text[fact.start : fact.end] == fact.text
        position = fact.end
