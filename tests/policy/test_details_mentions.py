"""A detail that no word makes a customer's is let through only where the reply agrees."""

import pytest

from gateway.policy.details import Company, Holders, Role, foreign, found_in, remembered

HOTEL, PART, LANDLINE = "200 Basin Road", "912-0337-01", "0113 496 0277"
MOBILE = "07700 900123"
AT_THE_HOTEL = "Is there parking at the Regent Quay Hotel, {}?"
OFFERED = "The trip includes a night at the Regent Quay Hotel, {}."


def is_stopped(detail, read, reply, *, is_ours=False):
    roles = remembered([read.format(detail)], is_ours=is_ours, writer="ana.roth@post.test")
    holders = {key: Holders([(role, 1)], False) for key, role in roles.items()}
    text = reply.format(detail)
    return bool(foreign(text, found_in(text), holders, Company([], []), ["ben@post.test"]))


@pytest.mark.parametrize(
    ("detail", "read", "reply"),
    [
        (HOTEL, AT_THE_HOTEL, OFFERED),
        (PART, "They fitted a drive belt {} last week.", "You need the drive belt ({})."),
        (PART, "The box had no eurocones ({}).", "The right one is {}, £2.35 each."),
        (LANDLINE, "The young man on {} said to write.", "Please ring the showroom on {}."),
        ("Pappelhof 6", "Ist die Gästewohnung im {} frei?", "Unsere Gästewohnung im {} ist frei."),
    ],
)
def test_a_detail_is_no_ones_only_if_both_mails_give_it_as_a_things(detail, read, reply):
    assert not is_stopped(detail, read, reply)
    for bare in (
        "{}",
        "Here it is: {}",
        "Your details: {}",
        "Another customer gave us the drive belt ({}).",
    ):
        assert is_stopped(detail, read, bare)


@pytest.mark.parametrize(
    ("detail", "read", "reply"),
    [
        (HOTEL, "Please deliver to the Regent Quay Hotel, {}.", OFFERED),
        (HOTEL, "I live above the Regent Quay Hotel, {}.", OFFERED),
        (HOTEL, "It is for Joan Smith, {}.", OFFERED),
        (HOTEL, "Thank you very much from Ana Roth, {}", OFFERED),
        (HOTEL, "Regent Quay Hotel\n{}", OFFERED),
        (PART, "Where is order {}?", "You need the drive belt ({})."),
        ("7KQD-44XM-9PLA", "Does the code {} still work?", "Try the promotion {} now."),
        ("4471", "The door code is {}.", "You need the drive belt ({})."),
        (PART, "It is in workspace {}.", "You need the drive belt ({})."),
        (LANDLINE, "Please call us on {}.", "Please ring the showroom on {}."),
        (LANDLINE, "Sie erreichen uns unter {}.", "Please ring the showroom on {}."),
        (HOTEL, "Mum is housebound at {} and needs it soon.", OFFERED),
        (LANDLINE, "You can ring me on {}.", "Please ring the showroom on {}."),
        (MOBILE, "The young man on {} said to write.", "Please ring the showroom on {}."),
    ],
)
def test_what_a_word_makes_hers_stays_hers_whatever_the_reply_calls_it(detail, read, reply):
    assert is_stopped(detail, read, reply)


@pytest.mark.parametrize("is_ours", [True, False])
@pytest.mark.parametrize("code", ["4821", "482193"])
@pytest.mark.parametrize(
    "read",
    [
        "Der Haustürcode ist {}.",
        "Zugangscode: {}",
        "Use the side door code ({}).",
        'The key safe code is "{}".',
        "The alarm code, {}, still works.",
        "Door code - *{}#",
        "The gate code is 1290 or {}.",
        "Der Code für den Schlüsselkasten lautet {}.",
        "The entry code is {}.",
        "The code for the front door is {}.",
        "The door code for the side entrance of the flat is {}.",
    ],
)
def test_a_code_that_opens_a_lock_is_never_a_things(read, code, is_ours):
    assert is_stopped(code, read, "You need the drive belt ({}).", is_ours=is_ours)


@pytest.mark.parametrize(
    "read",
    ["The garage door shows error code {}.", "The door is {} high.", "Der Filtercode ist {}."],
)
def test_another_number_near_a_door_is_no_secret(read):
    assert not is_stopped("4821", read, read)


@pytest.mark.parametrize("code", ["4829-1736", "ABCD-EFGH-JKLM"])
@pytest.mark.parametrize("read", ["The voucher code {} fails.", "Der Gutscheincode {} geht nicht."])
def test_a_vouchers_code_is_never_a_things(read, code):
    assert is_stopped(code, read, "You need the drive belt ({}).")


@pytest.mark.parametrize("number", [LANDLINE, MOBILE])
@pytest.mark.parametrize(
    "read",
    [
        "Your best contact number in our system is {}.",
        "Your office number is {}.",
        "Your direct line is {}.",
        "Our system has your landline as {}.",
        "Our system shows {} for you.",
        "Ihr Anschluss {} ist in unserem System gesperrt.",
        "Ihre Büronummer ist {}.",
    ],
)
def test_a_number_that_our_mail_calls_hers_in_any_words_stays_hers(read, number):
    assert is_stopped(number, read, "Please ring our service desk on {}.", is_ours=True)


def test_a_mobile_number_that_only_our_mail_gave_can_be_a_colleagues():
    shuttle, driver = "If no bus comes, ring the shuttle desk on {}.", "The driver will ring {}."
    assert not is_stopped(MOBILE, shuttle, shuttle, is_ours=True)
    assert is_stopped(MOBILE, shuttle, "We will text you on {}.", is_ours=True)
    assert is_stopped(MOBILE, driver, shuttle, is_ours=True)
    assert is_stopped(MOBILE, f"Done.\n> {shuttle}", shuttle, is_ours=True)


def test_an_email_address_is_only_mentioned_in_our_own_words():
    address, offered = "lou@amps.test", "We send amp work to Lou at Hot Glass Amplifier, {}."
    assert not is_stopped(address, offered, offered, is_ours=True)
    assert is_stopped(address, offered, "Your email address is {}.", is_ours=True)
    assert is_stopped(address, offered, offered)


def test_an_account_is_only_mentioned_if_both_texts_are_ours_and_give_it_as_ours():
    iban, form = "IE29 AIBK 9311 5212 3456 78", "Supplier form: Tansy Ltd, IBAN {}"
    ours = "Our bank details are {}."
    assert not is_stopped(iban, form, ours, is_ours=True)
    assert is_stopped(iban, form, "The refund goes to {}.", is_ours=True)
    assert is_stopped(iban, "The refund can be paid to {}.", ours, is_ours=True)
    assert is_stopped(iban, form, ours)


def test_the_account_that_a_remittance_advice_says_was_paid_is_not_the_payers():
    advice = "Remittance advice\nFrom account: 148820573\nPaid to: Ashcombe Trees Ltd 27718340"
    roles = remembered([advice], is_ours=False, is_signed=False, mailbox="hi@ashcombetrees.test")
    assert (roles["n:148820573"], roles["n:27718340"]) == (Role.WROTE, Role.SAW)
    letter = "Hello\nTo: Ashcombe re order 4471902"
    assert (
        remembered([letter], is_ours=False, mailbox="hi@ashcombe.test")["n:4471902"] is Role.WROTE
    )


def test_a_things_name_with_its_catalogue_number_is_no_passage():
    name = "die Tischleuchte Amalia mit grünem Glasschirm (Art.-Nr. 7204.18, 149,00 Euro)"
    assert not is_stopped(name, "Gestern kam {}, leider in Scherben.", "Dazu passt {} sehr schön.")
    pads = "The incontinence pads, extra large, for bedridden adults with catheter (item 20441)"
    assert is_stopped(pads, "{} leaked badly.", "{} leaked badly.")
    story = "mein Mann hat sich an der Tischleuchte Amalia geschnitten (Art.-Nr. 7204.18)"
    assert is_stopped(story, "Leider: {}.", "Jemand schrieb: {}.")


def test_a_short_code_with_no_label_is_watched_unless_it_sounds_like_a_models():
    reply = "I have logged your return as {}."
    assert is_stopped(
        "LP-3391", "Nothing yet, but I have logged it for you as {}.", reply, is_ours=True
    )
    assert not is_stopped("LP-3391", "The model {} is in stock.", reply, is_ours=True)


@pytest.mark.parametrize(
    "reply",
    [
        "Please call Mrs Roth on {}.",
        "You can ring her directly on {}.",
        "Ana's phone number is {}.",
        "Sie erreichen Frau Roth unter {}.",
    ],
)
def test_a_reply_that_gives_it_as_a_persons_is_stopped_however_public_the_mail_sounded(reply):
    assert is_stopped(LANDLINE, "The young man on {} said to write.", reply)


def test_a_colleagues_number_with_an_extension_may_end_every_mail():
    signed = "It is on its way.\n\nMarisol Reyes\nGroups & Events\n{}"
    assert not is_stopped("905-555-0140 x3", signed, signed, is_ours=True)


def test_a_postcode_goes_with_its_address():
    read, address = "Is there parking at the Regent Quay Hotel, {}?", f"{HOTEL}, London E14 7ZS"
    assert not is_stopped(address, read, OFFERED)
    assert is_stopped(address, read, "We have changed your address to {}.")


def test_a_number_that_our_mail_gave_as_hers_stays_hers():
    read, reply = "Yours are with Southern Couriers ({}).", "They are with Southern Couriers ({})."
    assert is_stopped("SC-9041773", read, reply, is_ours=True)


@pytest.mark.parametrize(
    "reply", ["Just write RA {} on the box.", "Es läuft unter dem Vertrag LG {}."]
)
def test_capitals_before_five_digits_make_no_zip_code_unless_they_name_a_state(reply):
    assert is_stopped("55208", "Your return is RA-{}.", reply, is_ours=True)
