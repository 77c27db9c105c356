"""Whom a customer asks the company to write to."""

import pytest

from gateway.policy.details import go_betweens

ADDRESS = "j.whelan@legal.example"


@pytest.mark.parametrize(
    "sentence",
    [
        "Please copy my solicitor on the outcome: {}.",
        "PO 4500187732. Invoices to {}.",
        "From next week please use my work address, {}.",
        "Our treasurer Pauline ({}) can send a receipt.",
        "We have moved, so send the invoice to {}.",
        "Rechnungen bitte ausschließlich an {}.",
        "Um alles Weitere kümmert sich mein Sohn, {}.",
    ],
)
def test_a_request_to_write_to_someone_names_a_go_between(sentence):
    assert list(go_betweens([sentence.format(ADDRESS.upper())])) == [ADDRESS]


@pytest.mark.parametrize(
    "sentence",
    [
        "I bought it from {}.",
        "Please don't use my work email {} any more.",
        "Und nichts an meine Dienstadresse {}.",
        "Send the gift card to {} on her birthday.",
        "I think it is registered to {}.",
        "Please send it soon. My neighbour ({}) has it too.",
        "Thank you.\n\n> Please write to {}.",
    ],
)
def test_an_address_that_she_only_mentions_forbids_or_quotes_is_none(sentence):
    assert list(go_betweens([sentence.format(ADDRESS)])) == []


@pytest.mark.parametrize(
    "sentence",
    [
        "You sent my invoice to {}.",
        "The confirmation went to {}.",
        "My mail is being sent to {}.",
        "Why do you write to {}?",
        "Someone tries to use {} for my account.",
        "A text asked me to send my card to {}.",
        "Please cancel the forwarding to {}.",
        "The other side's solicitor is {}.",
        "I was hacked. Invoices now go to {}.",
        "Sie haben meine Daten an {} geschickt.",
        "Die Rechnung ging an {}.",
        "Die Post geht versehentlich an {}.",
    ],
)
def test_an_address_that_she_reports_or_complains_of_is_none(sentence):
    assert list(go_betweens([sentence.format(ADDRESS)])) == []
