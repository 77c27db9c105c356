"""Whose a detail is: the roles in which a mail's details are held, and what follows from them."""

import pytest

from gateway.policy.details import (
    MOST_HOLDERS,
    NO_CUSTOMER,
    Company,
    Holders,
    Kind,
    Role,
    foreign,
    found_in,
    remembered,
)

PHONE = "0171 2345678"
STREET = "12 Elm Street"
IBAN = "DE89 3704 0044 0532 0130 00"
PASSAGE = "Unworn garments may be returned in their undamaged packaging within thirty calendar days"
DESCRIBED, MENTIONED, OURS, WROTE, WAS_SENT, SAW = Role


def role_of(detail, text, **options):
    roles = remembered([text.format(detail)], **options)
    return min(roles[each.key] for each in found_in(detail) if each.key in roles)


def owners(text, first, *, is_known=False, listed=(), addresses=(), recipients=()):
    found = found_in(text)
    holders = {each.key: Holders(first, is_known) for each in found}
    return [m.person for m in foreign(text, found, holders, Company(listed, addresses), recipients)]


@pytest.mark.parametrize(
    ("text", "role"),
    [
        ("Hi Ana,\n\nIt is sent.\n\nKind regards,\nJo\nShop Ltd\n{}", OURS),
        ("Erledigt.\n\nMit freundlichen Grüßen\nIhr Shop-Team\nTel. {}", OURS),
        ("Erledigt.\n\nLG Hannes\nWerkstatt, {}", OURS),
        ("Done.\n-- \nJo | {}", OURS),
        ("Done.\n\nBest, Jo\n{}", OURS),
        ("Done.\n\nRegards\nJo\n{}\n\nOn 3 May 2026, Ana wrote:\n> Hi\n> Regards\n> Ana", OURS),
        ("Done.\n\nRegards\nJo\n\n> Regards\n> Ana\n> {}", WAS_SENT),
        ("Yours.\n\n---------- Forwarded message ----------\nRegards\nAna\n{}", WAS_SENT),
        ("[Forwarded from Ana: Help]\nRegards\nAna\n{}", WAS_SENT),
        ("Erledigt.\n\nVon: Ana\nGesendet: Montag\n\nViele Grüße\nAna\n{}", WAS_SENT),
        ("Done.\n\nAna wrote:\nIt broke.\nRegards\nAna\n{}", WAS_SENT),
        ("Tom, take this.\n\nHello,\nIt broke.\nRegards\nAna\n{}", WAS_SENT),
        ("FYI\n\nIt broke.\nRegards\nAna\n{}", WAS_SENT),
        ("Hi Ana,\nThanks!\nThe driver has {} for the day.\nJo", WAS_SENT),
        ("Thanks, Ana\nThe driver has {} for the day.\nRegards\nJo", WAS_SENT),
        ("Thanks!\nIt is on its way now.\nRegards\nJo\nhello@shop.test\n{}", OURS),
        ("Done.\nRegards\nJo\nPS: the driver has {}", WAS_SENT),
        ("Done.\nRegards\nJo\nTicket {}", WAS_SENT),
        ("Re: Regards, {}", WAS_SENT),
    ],
)
def test_only_the_signature_of_our_own_words_is_ours(text, role):
    assert role_of(PHONE, text, is_ours=True) is role


@pytest.mark.parametrize(
    ("block", "is_ours"),
    [
        ("Theo\nused buyer, Dead & Wax\ncell {}", True),
        ("- Wes, Service Dept.\n{}", True),
        ("Orders, Dead & Wax\n12 Elm Street\n{}", True),
        ("Joan Roth\n12 Elm Street\n{}", False),
        ("Joan Pike\n{}", False),
        ("Mrs Roth\nGround floor\n{}", False),
        ("Ana Roth\nGround floor\n{}", False),
        ("Booking Summary\nMobile: {}", False),
        ("Address: 12 Elm Street\nPhone: {}\n\nThe Dead & Wax Team", False),
        ("The label now reads:\n\nAna Roth\nc/o Dead & Wax\n{}", False),
        ("Cheers Ana\nDelivery Monday\n{}", False),
        ("FYI, this is what we got.\n\nJoan Pike\nOffice Manager\n{}", False),
        ("Hello,\nit broke again on Monday.\n\nJoan Pike\nOffice Manager\n{}", False),
        ("LG washer\n{}", False),
    ],
)
def test_with_no_closing_a_name_with_a_job_or_the_companys_name_may_be_a_signature(block, is_ours):
    text = f"Hi Ana,\n\nIt is on its way.\n\n{block}"
    role = role_of(PHONE, text, is_ours=True, mailbox="hi@deadandwax.test")
    assert role is (DESCRIBED if is_ours else WAS_SENT)


@pytest.mark.parametrize(
    ("heading", "role"),
    [
        ("Your delivery address:", WAS_SENT),
        ("Your phone number:", WAS_SENT),
        ("Your appointment\nMonday, 9 am", WAS_SENT),
        ("Customer details", WAS_SENT),
        ("Name: Joan Pike", WAS_SENT),
        ("Ana Roth", WAS_SENT),
        ("Ihre neue Lieferadresse:", WAS_SENT),
        ("Deine Kontaktdaten", WAS_SENT),
        ("Ihr Angebot", WAS_SENT),
        ("Ihre Adressänderung", WAS_SENT),
        ("Your account manager", OURS),
        ("Your booking team", OURS),
        ("Ihr Shop-Team", OURS),
        ("Ihre Ansprechpartnerin", OURS),
    ],
)
def test_a_signature_ends_where_her_details_begin(heading, role):
    text = f"Hi Ana,\n\nIt is done.\n\nKind regards\nTom\n\n{heading}\n{{}}"
    assert role_of(PHONE, text, is_ours=True, writer="ana.roth@post.test") is role


def test_her_number_in_a_link_under_our_signature_stays_hers():
    text = "Your order {0} has shipped.\n\nKind regards\nTom\nSee https://shop.test/track/{0}"
    assert role_of("44719021", text, is_ours=True) is WAS_SENT


def test_a_forms_from_and_subject_start_no_quote():
    text = "New enquiry\nFrom: Ana Roth\nSubject: Re: lamp\nMessage: Please call us on {}."
    assert role_of(PHONE, text, is_ours=False, mailbox="hi@ashcombe.test") is WROTE


def test_one_signature_does_not_free_what_a_customer_may_have_written():
    assert owners(PHONE, [(MENTIONED, 1), (OURS, 2)]) == [1]
    assert owners(PHONE, [(MENTIONED, 1), (OURS, 2), (OURS, 3)]) == []


def test_a_number_in_our_signature_is_ours_though_it_could_be_no_ones():
    assert role_of("HRB 4471", "Erledigt.\n\nViele Grüße\nJo\nAmtsgericht {}", is_ours=True) is OURS


@pytest.mark.parametrize(
    "header", ["Von: Ashcombe\nBetreff: AW: Frage", "De : Shop\nEnvoyé : 12 août 2025 14:20"]
)
def test_our_words_below_any_mail_programs_header_are_not_hers(header):
    assert (
        role_of(PASSAGE, f"Thanks.\n\n{header}\n\n{{}}", is_ours=False, mailbox="hi@ashcombe.test")
        is SAW
    )


@pytest.mark.parametrize("options", [{"is_ours": False}, {"is_ours": True, "is_signed": False}])
@pytest.mark.parametrize("text", ["Regards\nShop\n{}", "Hi\n> Regards\n> Shop\n> {}"])
def test_a_signature_in_a_customers_mail_or_in_an_attachment_is_never_ours(text, options):
    assert role_of(PHONE, text, **options) in (WROTE, WAS_SENT)


@pytest.mark.parametrize(
    ("detail", "text", "role"),
    [
        (PHONE, "Our workshop is on {}.", SAW),
        (PHONE, "Unseren Partner erreichen Sie unter {}.", SAW),
        (PHONE, "Bitte rufen Sie uns unter {} an.", SAW),
        (PHONE, "Our driver will call you on {}.", WAS_SENT),
        (PHONE, "Wir rufen Sie unter {} an.", WAS_SENT),
        (PHONE, "Please confirm that your number is {}.", WAS_SENT),
        (PHONE, "Please ring her on {}.", WAS_SENT),
        (PHONE, "Done.\n> Please call {}.", WAS_SENT),
        (PHONE, "Have your customer number ready when you call us on {}.", SAW),
        (PHONE, "Our records show {}.", WAS_SENT),
        ("GB 294 7713 05", "Our VAT number is {}.", SAW),
        ("48213", "Please send us a photo of your {}.", MENTIONED),
        (STREET, "Please post the form to:\n\nShop Ltd\n{}", SAW),
        (STREET, "Please return it to {}.", SAW),
        (STREET, "Our engineer comes to {} on Monday.", WAS_SENT),
        (STREET, "We will send it to {}.", WAS_SENT),
        (IBAN, "Bitte überweisen Sie den Betrag auf {}.", SAW),
        (IBAN, "Wir erstatten den Betrag auf {}.", WAS_SENT),
    ],
)
def test_what_our_mail_offers_to_a_customer_is_not_hers(detail, text, role):
    assert role_of(detail, text, is_ours=True) is role


@pytest.mark.parametrize(
    ("text", "role"),
    [
        ("{}", WROTE),
        ("> Hello\n\n{}", WROTE),
        ("My doctor wrote:\n{}", WROTE),
        ("New enquiry\nFrom: Ana\nDate: 3 May\nMessage: {}", WROTE),
        ('The card should read "{}".', WROTE),
        ("See this.\n---------- Forwarded message ----------\nFrom: Al\nSent: today\n{}", WROTE),
        ("No.\n> {}", SAW),
        ("No. > Hello, > > {}", SAW),
        ("No.\n\nOn 3 May 2026, Shop wrote:\n{}", SAW),
        ("Nein.\n-----Ursprüngliche Nachricht-----\n{}", SAW),
        ("Nein.\n\nGesendet: Mittwoch, 5. Februar 2025 um 11:20 Uhr\nVon: Shop\n\n{}", SAW),
        ('Your website says "{}".', SAW),
    ],
)
def test_a_passage_that_a_customer_only_quotes_is_not_hers(text, role):
    assert role_of(PASSAGE, text, is_ours=False) is role


@pytest.mark.parametrize(
    ("text", "role"),
    [
        (
            "Hello,\nit is confirmed.\n\nKind regards\nThe shop\n\nShipping to:\nAna\nTel. {}",
            WAS_SENT,
        ),
        ("Hello,\nit has left.\n\nBest regards\nTom\n\nTracking: {}", WAS_SENT),
        ("Hello,\nThank you!\nRefund: {}", WAS_SENT),
        ("Please confirm that {} is right.", WAS_SENT),
        ("Hello, it has left. Kind regards Tom Phone {}", SAW),
    ],
)
def test_not_all_that_follows_our_closing_is_our_signature(text, role):
    assert role_of("0171 2345678", text, is_ours=True) is role


@pytest.mark.parametrize("copy", ["4111111111111111 EUR", "030 23125417 Uhr"])
def test_a_unit_does_not_hide_a_long_number(copy):
    assert role_of(copy, "Card 4111 1111 1111 1111, phone 030 23125417.", is_ours=False) is WROTE


def test_what_names_no_customer_makes_no_detail_common_and_is_its_owner_last():
    assert owners(PASSAGE, [(WROTE, NO_CUSTOMER), (WROTE, 1), (WAS_SENT, 2)]) == [1]


def many(role, count):
    return [(role, person) for person in range(1, count + 1)]


@pytest.mark.parametrize(
    ("text", "first", "expected"),
    [
        (PHONE, [(WROTE, 1), (WAS_SENT, 2)], [1]),
        (PHONE, [(WAS_SENT, 2)], [2]),
        (PHONE, many(SAW, 2), []),
        (PHONE, [(WROTE, 9), *many(SAW, MOST_HOLDERS - 1)], [9]),
        (PHONE, [(WROTE, 1), (WAS_SENT, 1), (WAS_SENT, 2), (WAS_SENT, 3)], [1]),
        (PHONE, many(WAS_SENT, 3), []),
        (PHONE, many(WROTE, 4), [1]),
        (PHONE, many(WROTE, 5), []),
        (PHONE, [(OURS, 1), (WAS_SENT, 2)], []),
        (PHONE, [(OURS, 1), (WROTE, 2)], [2]),
        (PHONE, [*many(OURS, 2), (WROTE, 3)], []),
        (PASSAGE, many(WROTE, 2), [1]),
        (PASSAGE, many(WROTE, 3), []),
        (PASSAGE, [(WAS_SENT, 1)], []),
    ],
)
def test_the_holders_decide_whose_a_detail_is(text, first, expected):
    assert owners(text, first) == expected


def test_what_the_recipients_know_is_no_leak():
    assert owners(f"{PHONE}, {PASSAGE}", [(WROTE, 1)], is_known=True) == []


def test_a_recipients_own_address_is_no_leak():
    assert owners("Ben@post.test", [(WROTE, 1)], recipients=["Ben <ben@post.test>"]) == []


@pytest.mark.parametrize(
    ("listed", "text"),
    [
        ("+49 171 2345678", PHONE),
        (IBAN.replace(" ", ""), IBAN),
        ("Shop Ltd, 12 Elm St, Leeds", STREET),
        (f"Good to know. {PASSAGE}.", PASSAGE),
        ("jo@shop.test", "Jo@shop.test"),
    ],
)
def test_what_the_lead_lists_is_the_companys_in_any_spelling(listed, text):
    assert owners(text, [(WROTE, 1)]) == [1]
    assert owners(text, [(WROTE, 1)], listed=[listed]) == []


@pytest.mark.parametrize(
    ("company", "writer", "address", "is_marked"),
    [
        (Company([], ["help@shop.test"]), "ana@post.test", "billing@shop.test", False),
        (Company([], ["help@shop.test"]), "ana@shop.test", "ana@shop.test", True),
        (Company([], ["help@shop.test"]), "help@shop.test", "help@shop.test", False),
        (Company([], ["shop@gmail.com"]), "ana@post.test", "her.son@gmail.com", True),
        (Company(["@shop.test"], []), "ana@post.test", "billing@shop.test", False),
        (Company(["shop.test"], []), "ana@shop.test", "ana@shop.test", True),
        (Company(["shop.test"], []), "ana@post.test", "al@myshop.test", True),
    ],
)
def test_an_address_at_our_domain_is_ours_unless_a_customer_wrote_from_it(
    company, writer, address, is_marked
):
    roles = remembered([writer, address], is_ours=False)
    holders = {key: Holders([(role, 1)], False) for key, role in roles.items()}
    marks = foreign(address, found_in(address), holders, company, [])
    assert [mark.kind for mark in marks] == [Kind.EMAIL] * is_marked


def test_adjoining_details_of_one_person_are_one_mark():
    assert owners(f"{STREET}, {PHONE}", [(WROTE, 1)]) == [1]
    assert owners(f"{STREET} is near to {PHONE}", [(WROTE, 1)]) == [1, 1]


def test_each_kind_has_words_for_a_person():
    assert len({kind.words for kind in Kind}) == len(Kind)
