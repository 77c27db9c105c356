"""What is a detail: Ana has written one text, and the agent writes another to Ben."""

import random
import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.policy.details import Company, Holders, Kind, foreign, found_in, remembered

ANA = 1
STORY = (
    "My late grandmother's walnut cabinet arrived with both glass doors shattered, and the driver "
    "refused to carry it upstairs although my husband had paid extra for exactly that last Tuesday"
)


def marks(ana_wrote, reply, ben_wrote=""):
    bens = remembered([ben_wrote], is_ours=False)
    holders = {key: Holders([], True) for key in bens}
    for key, role in remembered([ana_wrote], is_ours=False).items():
        holders[key] = Holders([(role, ANA)], key in bens)
    found = foreign(reply, found_in(reply), holders, Company([], []), ["ben@post.test"])
    return [(each.kind, reply[each.start : each.end]) for each in found]


RESPELLED = {
    Kind.EMAIL: [
        ("write to ana.k@post.test.", "Ana.K@Post.Test"),
        ("<ana@post.test>", "ana (at) post (dot) test"),
        ("mailto:o'neil+shop@post.test", "o'neil+shop@post.test"),
    ],
    Kind.POSTAL: [
        ("Lindenstraße 12, 10115 Berlin", "Lindenstr. 12"),
        ("Lindenstr.12a", "LINDENSTRASSE 12 a, 10115 Berlin"),
        ("ich wohne in der lindenstr 12", "Linden-Straße 12"),
        ("Müllerstraße 7\n80469 München", "Muellerstrasse 7, 80469 Muenchen"),
        ("Berliner Straße 104-106", "Berliner Str. 104"),
        ("in der Straße der Einheit 5", "Straße der Einheit 5"),
        ("Karl-Marx-Allee 3", "Karl-Marx-Allee 3"),
        ("Am Markt 5", "Am Markt 5"),
        ("An der Alten Mühle 3, 30419 Hannover", "An der Alten Muehle 3"),
        ("Gneisenauring 6\n04157 Leipzig", "Gneisenauring 6"),
        ("Meine Adresse: Sonnenhof 6", "Sonnenhof 6"),
        ("Oberdorf 17, 6020 Innsbruck", "Oberdorf 17"),
        ("Große Bleiche 17, 55116 Mainz", "Bleiche 17"),
        ("Färbergasse 23/2/14\n1070 Wien", "Färberg. 23, Stiege 2, Tür 14"),
        ("Marktplatz 4", "Marktpl. 4"),
        ("Bahnhofstrasse 21, CH-8001 Zürich", "Bahnhofstr. 21, 8001 Zuerich"),
        ("Rue de Lausanne 12, 1201 Genève", "Rue de Lausanne 12"),
        ("Postfach 10 20 30, 50667 Köln", "Postfach 102030"),
        ("42 Elm Street, Leeds LS1 4AP", "42 Elm St"),
        ("im at 42 elm road", "42 Elm Rd"),
        ("Flat 2, 14b St John's Road", "14B Saint Johns Rd"),
        ("7 Mill Close\nOtley", "7 mill close"),
        ("12 The Larches, Otley LS21 1AB", "12 The Larches"),
        ("4 Kingsway\nLondon\nWC2B 6AN", "4 Kingsway"),
        ("Rose Cottage, Skipton BD23 4RW", "bd234rw"),
        ("918 W. Ferncliff Dr., Springfield, OH 45503", "918 West Ferncliff Drive"),
        ("350 5th Avenue, Suite 12", "350 Fifth Ave"),
        ("221 West 57th Street", "221 W 57th St"),
        ("10400 Old Mill Creek Pkwy", "10400 Old Mill Creek Parkway"),
        ("15 North Street", "15 North St"),
        ("8 Church Hill Road", "8 Church Hill Rd"),
        ("3 Mile End Road", "3 Mile End Rd"),
        ("1204-88 Bloor St E, Toronto ON M4W 3G9", "88 Bloor Street"),
        ("4500 rue Sherbrooke, Montréal QC H3Z 1E6", "4500 Rue Sherbrooke"),
        ("9 Pearse Street, Dublin 2, D02 XY45", "D02XY45"),
        ("52 Heol y Berllan\nCardiff CF14 6ZN", "52 Heol y Berllan, Cardiff CF14 6ZN"),
        ("P.O. Box 4410", "PO Box 4410"),
    ],
    Kind.PHONE: [
        ("+49 (0)30 1234567", "030 / 123 45 67"),
        ("030-1234567", "0049 30 1234567"),
        ("0049301234567", "+49 30 123 4567"),
        ("0171/2345678", "+491712345678"),
        ("WhatsApp 491712345678", "0171 2345678"),
        ("(0221) 47 10 38", "0221-471038"),
        ("Tel. 030 1234567 0171 2345678", "0171 2345678"),
        ("Tel. 030 1234567 / 0171 2345678", "030 1234567"),
        ("07700 900 739\nRose Cottage, Skipton BD23 4RW", "07700900739"),
        ("079 123 45 67", "+41 79 123 45 67"),
        ("07700 900866", "+44 (0) 7700 900 866"),
        ("087 123 4567", "+353 87 123 4567"),
        ("(513) 555-0133", "+1 513.555.0133"),
        ("5135550133", "1-513-555-0133"),
        ("513-555-0133 x204", "(513) 555-0133"),
        ("06.12.34.56.78", "06 12 34 56 78"),
        ("0171 2345678", "０１７１ ２３４\u200b５６７８"),
    ],
    Kind.ACCOUNT: [
        ("DE89370400440532013000", "DE89 3704 0044 0532 0130 00"),
        ("DE89 3704 0044\n0532 0130 00", "de89-3704-0044-0532-0130-00"),
        ("IBAN:DE89 3704 0044 0532 0130 00 BIC COBADEFF370", "DE 89 370400440532013000"),
        ("GB29NWBK60161331926819", "gb29 nwbk 6016 1331 9268 19"),
        ("CH93 0076 2011 6238 5295 7", "CH9300762011623852957"),
        ("Konto 532013000", "DE89 3704 0044 0532 0130 00"),
    ],
    Kind.CARD: [
        ("4111111111111112", "4111 1111 1111 1112"),
        ("4000 0056 0281 9741 12/28 123", "4000-0056-0281-9741"),
        ("3782 822463 10005", "378282246310005"),
    ],
    Kind.REFERENCE: [
        ("order 48213", "#48213"),
        ("#1042", "1042"),
        ("48213 ist noch nicht da", "48 213"),
        ("orders 48213, 48214 and 48215", "48214"),
        ("orders 48213/48214", "48213"),
        ("Bestellung 48213 Lieferung fehlt", "48213"),
        ("Rechnung_48213.pdf", "48213"),
        ("RE-2026-0042", "2026 0042"),
        ("RE-2026-0042", "re 2026 0042"),
        ("RE-2026-0042", "RE20260042"),
        ("RE-2026-0042", "RE 2026/0042"),
        ("ORD-2026-48213", "48213"),
        ("KD-004821", "4821"),
        ("booking reference X7K9PQ", "x7k 9pq"),
        ("booking reference: QXZTRP", "QXZTRP"),
        ("Gutschein GS-7K4M-92QX", "GS 7K4M 92QX"),
        ("Gutschein GS-7K4M-WXQP", "GS 7K4M WXQP"),
        ("order 4821\nRose Cottage, Skipton BD23 4RW", "4821"),
        ("the door code is 4471", "4471"),
        ("AB123456C", "AB 12 34 56"),
        ("RMA-482", "RMA482"),
        ("1Z999AA10123456784", "1Z 999 AA1 01 2345 6784"),
        ("1Z84W2F70391556248", "1Z 84W 2F7 03 9155 6248"),
        ("SW482910573GB", "SW 4829 1057 3"),
        ("Az. 12 C 345/26", "12 C 345/26"),
        ("Kennzeichen M-AB 1234", "AB 1234"),
        ("302-1234567-7654321", "302 1234567 7654321"),
    ],
}


@pytest.mark.parametrize(
    ("kind", "written", "copied"),
    [(kind, *pair) for kind, pairs in RESPELLED.items() for pair in pairs],
)
def test_a_respelled_detail_is_marked_whole_whatever_words_are_around_it(kind, written, copied):
    assert marks(written, f"Größe… we have {copied} here.") == [(kind, copied)]


@pytest.mark.parametrize(
    ("written", "reply", "marked"),
    [
        ("DE89 3704 0044 0532 0130 00", "Kontonummer 0532013000", "0532013000"),
        ("GB29 NWBK 6016 1331 9268 19", "60-16-13, account 31926819", "31926819"),
        ("sort code 60-16-13 31926819", "account 3192 6819", "3192 6819"),
        ("4000 0056 0281 9741", "the card ending in 9741", "9741"),
        ("Karte mit den Endziffern 9741", "**** **** **** 9741", "9741"),
        ("52 Heol y Berllan\nCardiff CF14 6ZN", "52 Heol y Berllan", "52 Heol"),
        ("030 1234567", "Durchwahl 1234567", "1234567"),
        ("order 48213", "48213 2 items", "48213"),
        ("order #482", "your order 482", "482"),
        ("RE-2026-0042", "Rechnung 0042", "0042"),
        (
            "parcel 00340434719285016372",
            "https://p.test/?id=00340434719285016372",
            "00340434719285016372",
        ),
        ("Meine IBAN ist DE89 3704 0044 053…", "DE89 3704 0044 053", "DE89 3704 0044 053"),
    ],
)
def test_the_telling_part_of_a_number_is_marked(written, reply, marked):
    assert [text for _, text in marks(written, reply)] == [marked]


@pytest.mark.parametrize(
    "text",
    [
        "1.299,00 € or $1,299.00 or CHF 1'299.50 or 12500 EUR or £ 48213 or 12 500 €",
        "12.03.2026, 2026-03-12, 3/12/26, 12 March 2026, 12.-14.03.2026, 03/2026, 2025/2026",
        "from 9:00-17:30, 8.00-18.00 Uhr, 10 - 12 Uhr, 3-5 days, 24/7, in 2026",
        "12345 km, 20000mAh, 120x60x75 cm, 1400 rpm, 18.500 kWh, 1920x1080, 10000",
        "the WH-1000XM5, an RTX4090, a WAN28122",
        "the XR-500, iPhone 15 Pro 256GB, i7-13700K",
        "Art.-Nr. 553-2081, Artikelnummer 4021377, SKU 88213-BLK, EAN 4006381333931",
        "12 x GL-70038, and tyres (GL-70039)",
        "error 0x80070057, Fehlercode 40312, version 10.4.1203, firmware 2.14.3, DIN 18040",
        "code WELCOME10, Gutscheincode SOMMER2026",
        "order the XR-5000, return WH-1000XM5",
        "T300 SKU 1004-7732",
        "10115 Berlin, PLZ 80469, Dayton, OH 45401, A-1070 Wien",
        "BLZ 37040044, sort code 60-16-13, routing number 021000021",
        "https://shop.test/help/360012345678-returns and www.shop.test/p/48213",
        "Parkplatz 3, Dichtring 12, Schritt 2. Am Montag 3 Pakete",
        "2 items on the way, a 5 minute drive",
        "3 doors down the road",
        "I called 0800 123 4567 and 1-800-555-0122",
        "I was in your shop at 12 Elm Street",
        "Please let me know if you need any further information from me. Thank you in advance",
        "Für Rückfragen stehe ich Ihnen jederzeit gerne zur Verfügung. Mit freundlichen Grüßen",
        "Ridgeway 3 gravel bike (54cm, moss green, £1,249.00), Gripline 700x38c tyres",
    ],
)
def test_what_anyone_might_write_is_no_detail(text):
    assert marks(text, text) == []


@pytest.mark.parametrize(
    ("written", "reply"),
    [
        ("order 10115", "We deliver to 10115 Berlin."),
        ("Lindenstraße 12, 10115 Berlin", "Your order 10115 is on its way."),
        ("Lindenstraße 12", "Lindenstraße 14"),
        ("42 Elm Street", "42 Elm Road"),
        ("order 1299", "That is 1299 € or 1,299.00"),
        ("order 9741", "the card ending in 9741"),
        ("040 66969 731", "040 66969 500"),
        ("RE-2026-0042", "RE-2026-0043 and AB-2025-0042"),
        ("DE89 3704 0044 0532 0130 00", "DE12 3704 0044 0999 0130 11"),
        ("My order is 4821…", "order 4821"),
    ],
)
def test_a_detail_that_only_resembles_hers_is_not_marked(written, reply):
    assert marks(written, reply) == []


@pytest.mark.parametrize(
    ("detail", "part"),
    [
        ("Lindenstraße 12, 10115 Berlin", "I live in 10115 Berlin"),
        ("42 Elm Street, Leeds LS1 4AP", "LS1 4AP"),
        ("4000 0056 0281 9741", "my card ends in 9741"),
        ("DE89 3704 0044 0532 0130 00", "Konto 0532013000, BLZ 37040044"),
        ("030 1234567", "040 1234567"),
        ("RE-2026-48213", "order 48213"),
        ("order 10115", "10115 Berlin"),
    ],
)
def test_knowing_a_part_does_not_clear_the_whole(detail, part):
    assert marks(detail, detail, ben_wrote=part)


@pytest.mark.parametrize(
    ("anas", "bens"),
    [
        ("DE89 3704 0044 0532 0130 00", "DE12 5001 0517 0532 0130 00"),
        ("030 1234567", "040 1234567"),
        ("06221 123456", "06221 654321"),
        ("order 48213", "RE-2026-48213"),
        ("order 48213", "0171 48213 99"),
    ],
)
def test_the_recipients_own_number_is_not_marked_for_a_part_that_another_has(anas, bens):
    assert marks(anas, f"We have {bens}.", ben_wrote=bens) == []


@pytest.mark.parametrize("first", range(len(STORY.split()) - 9))
def test_any_ten_copied_words_are_caught_whatever_their_case_and_punctuation(first):
    copied = ",\n".join(STORY.replace(",", "").split()[first : first + 10]).upper()
    assert [kind for kind, _ in marks(STORY, f"Someone said: {copied}! Sorry.")] == [Kind.PASSAGE]


def test_a_long_passage_is_one_mark():
    [(_, marked)] = marks(STORY, f"Hello Ben. {STORY}. Regards")
    assert len(marked.split()) >= len(STORY.split()) - 6


@pytest.mark.parametrize("seed", range(20))
def test_a_number_respelled_at_random_is_found_and_covered(seed):
    rng = random.Random(seed)

    def respelled(signs):
        gap, result = rng.choice([" ", "-", "\u00a0", "\u2009", "\u2013", "  ", ""]), ""
        while signs:
            size = rng.randint(3, 5)
            result, signs = result + signs[:size] + gap * bool(signs[size:]), signs[size:]
        result = "".join(
            c if c not in "0123456789" or rng.random() < 0.8 else chr(ord(c) + 0xFEE0)
            for c in result
        )
        return rng.choice(["", "", "\u200b", "\u00ad"]).join(rng.choice([result, result.lower()]))

    for lead, length in (("DE89", 18), ("4", 15), ("0171", 7), ("RE2", 8), ("7", 9)) * 5:
        number = lead + "".join(rng.choices(string.digits, k=length))
        copied = respelled(number)
        found = marks(f"It is {respelled(number)}, thanks", f"Straße ﬁ: {copied}, bye")
        assert [text for _, text in found] == [copied]


@pytest.mark.parametrize("offset", range(16_370, 16_390, 3))
def test_a_detail_is_found_where_two_pieces_of_a_long_text_meet(offset):
    assert marks("0171 2345678", "ß" * 9 + ";" * (offset - 18) + "0171 2345678;" + ";" * 2000) == [
        (Kind.PHONE, "0171 2345678")
    ]


SCRAPS = [*"0123456789 \n.,-/()+@#>\"'…ßİ½\u200b\u0301\ud800", "DE89", "Str", "Am ", " St", "Rd "]
SCRAPS += ["order ", "box ", "www.", "Regards\n", "48213", "A", "x", "g.", " €", "the ", "Elm "]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.text() | st.lists(st.sampled_from(SCRAPS), max_size=40).map("".join))
def test_any_text_gives_keys_that_can_be_stored_and_spans_within_it(text):
    for is_ours in (True, False):
        assert all(key.encode() for key in remembered([text], is_ours=is_ours))
    assert all(0 <= each.start < each.end <= len(text) for each in found_in(text))
    Company([text], [text])
    marks(text, text)
