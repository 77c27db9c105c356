import base64
from datetime import UTC, datetime
from email.message import EmailMessage

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic_core import to_json

from email_connector.mail import reading
from email_connector.mail.html_text import UNREADABLE_REST, html_to_text
from email_connector.mail.reader import UNREADABLE, read_message
from email_connector.mail.reading import Address


def body(headers, payload):
    return reading.body_text(reading.parse(headers.encode() + b"\n\n" + payload))


@pytest.mark.parametrize(
    ("raw", "text"),
    [
        (b"=?utf-8?q?Gr=C3=BC=C3=9Fe?= aus Graz", "Grüße aus Graz"),
        (b"=?ISO-8859-1?Q?Gr=FC?=\r\n =?utf-8?B?w59l?=", "Grüße"),
        (b"=?utf-8?q?Gr=C3?= =?utf-8?q?=BC=C3=9Fe?=", "Grüße"),
        (b"=?utf-8?b?R3LDvMOfZQ?=", "Grüße"),
        (b"=?utf-8*de?q?Gr=C3=BC=C3=9Fe?=", "Grüße"),
        (b"=?x-unknown?q?Gr=FC=DFe?=", "Grüße"),
        (b"=?iso-2022-jp?b?GyRCQ21KOBsoQg==?=", "注文"),
        ("Grüße".encode(), "Grüße"),
        ("Grüße".encode("latin-1"), "Grüße"),
        (b"=?utf-8?q?one=0D=0ABcc:_two?=", "one Bcc: two"),
    ],
)
def test_a_header_is_decoded_onto_one_line(raw, text):
    assert reading.header(reading.parse(b"subject: " + raw + b"\n\n"), "Subject") == text


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ('"Huber, Ana" <a@x.example>, b@x.example', [("Huber, Ana", "a"), ("", "b")]),
        ("Huber, Ana <a@x.example>", [("Huber, Ana", "a")]),
        ("=?utf-8?q?M=C3=BCller=2C_Jo?= <a@x.example>", [("Müller, Jo", "a")]),
        ("=?utf-8?q?b=40x.example?= <a@x.example>", [("b@x.example", "a")]),
        ("a@x.example (Ana Huber)", [("Ana Huber", "a")]),
        ("Team: a@x.example, b@x.example;", [("", "a"), ("", "b")]),
        ("Ana <a@x.example>; Bo <b@x.example>", [("Ana", "a"), ("Bo", "b")]),
        ("Ana [Sales] <a@x.example>", [("Ana [Sales]", "a")]),
        ("a@x.example <a@x.example>", [("a@x.example", "a")]),
        ("undisclosed-recipients:;", []),
        pytest.param("(" * 2000 + ")" * 2000, [], id="deep"),
    ],
)
def test_addresses_are_split_before_their_names_are_decoded(raw, expected):
    found = reading.addresses(reading.parse(f"To: {raw}\n\n".encode()), "To")
    assert found == [Address(name, f"{local}@x.example") for name, local in expected]


@pytest.mark.parametrize(
    ("label", "codec", "text"),
    [
        ("iso-8859-1", "cp1252", "„Größe“ 5 €"),
        ("us-ascii", "utf-8", "Größe"),
        ("us-ascii", "cp1252", "Größe"),
        ("utf-8", "cp1252", "Die Größe paßt nicht."),
        ("iso-8859-1", "utf-8", "Größe 5 €"),
        ("no-such-charset", "utf-8", "Größe"),
        ("base64", "utf-8", "Größe"),
        ("koi8-r", "koi8-r", "Заказ"),
        ("gb2312", "gbk", "訂單"),
        ("shift_jis", "cp932", "注文①"),
        ("ks_c_5601-1987", "cp949", "주문"),
        ("iso-2022-kr", "iso-2022-kr", "주문"),
        ("utf-16", "utf-16", "Größe"),
        ("utf-7", "utf-7", "Größe"),
    ],
)
def test_a_body_is_read_in_the_charset_that_its_label_means(label, codec, text):
    headers = f"Content-Type: text/plain; charset={label}\nContent-Transfer-Encoding: base64"
    assert body(headers, base64.encodebytes(text.encode(codec))) == text


@pytest.mark.parametrize(
    ("encoding", "data"),
    [("Base64 ", b"R3L2 \n32U= "), ("QUOTED-PRINTABLE; (by relay)", b"Gr=F6=  \r\n=DFe")],
)
def test_padding_around_a_transfer_encoding_is_ignored(encoding, data):
    assert body(f"Content-Transfer-Encoding: {encoding}", data) == "Größe"


def test_flowed_lines_are_joined_within_one_depth_of_quotation():
    flowed = b"One \r\nline.\r\n From here\r\n> old \r\n> text \r\nnew\r\n-- \r\nAna"
    assert body("Content-Type: text/plain; format=Flowed", flowed) == (
        "One line.\nFrom here\n> old text\nnew\n--\nAna"
    )
    assert body("Content-Type: text/plain; format=flowed; delsp=yes", b"Ersatz \nteil") == (
        "Ersatzteil"
    )


def test_plain_text_is_preferred_and_attachments_are_only_named():
    message = EmailMessage()
    message.set_content("Plain")
    message.add_alternative("<p>Rich</p>", subtype="html")
    message.add_attachment("secret", filename="Größe.txt")
    message.add_attachment(b"%PDF", maintype="application", subtype="pdf")
    parsed = reading.parse(message.as_bytes())
    assert reading.body_text(parsed) == "Plain"
    assert reading.attachment_names(parsed) == ["Größe.txt", "application/pdf"]


def test_html_stands_in_for_an_empty_plain_part():
    message = EmailMessage()
    message.set_content(" ")
    message.add_alternative("<p>Rich</p>", subtype="html")
    assert reading.body_text(reading.parse(message.as_bytes())) == "Rich"


@pytest.mark.parametrize(
    ("plain", "html"),
    [
        ("This message needs HTML.", "Where is it?"),
        ("Open this in a browser.", "The lamp came with a cracked shade. Could you send another?"),
    ],
)
def test_html_stands_in_for_a_plain_part_that_is_a_placeholder(plain, html):
    message = EmailMessage()
    message.set_content(plain)
    message.add_alternative(f"<p>{html}</p>", subtype="html")
    assert reading.body_text(reading.parse(message.as_bytes())) == html


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<style>p{}</style><script>x()</script><p>5&nbsp;&euro; &lt;b&gt;</p>", "5 € <b>"),
        ('<div style="display: none">hidden</div>shown<br>too', "shown\ntoo"),
        ("<table><tr><td>Seal</td><td>84,50</td></tr><tr><td>Belt</table>", "Seal 84,50\nBelt"),
        ("Yes<blockquote>Now?<blockquote>Soon</blockquote></blockquote>", "Yes\n> Now?\n>> Soon"),
        ('<a href="https://x.example/t">Track</a>', "Track <https://x.example/t>"),
        ('<a href="https://x.example/">x.example</a>', "x.example"),
        ("<html><body>Text</body></html><p>Footer</p>", "Text\nFooter"),
        ('a<p style="margin-top: 999999999em">b</p>', "a\nb"),
        ("", ""),
    ],
)
def test_html_becomes_the_text_that_a_reader_sees(html, text):
    assert html_to_text(html).replace("\n\n", "\n") == text


def test_html_that_is_nested_too_deeply_says_that_text_is_missing():
    assert html_to_text("Start" + "<div>" * 5000 + "End") == f"Start\n\n{UNREADABLE_REST}"


def test_mime_that_is_nested_too_deeply_is_still_a_message():
    levels = (f"Content-Type: multipart/mixed; boundary=b{n}\n\n--b{n}\n" for n in range(1500))
    message = reading.parse(f"Subject: Deep\n{''.join(levels)}\nText".encode())
    assert reading.header(message, "Subject") == "Deep"
    assert reading.body_text(message) == reading.TOO_DEEP


def test_html_without_a_charset_in_its_header_is_read_by_its_meta_tag():
    html = '<meta charset="koi8-r"><p>Заказ</p>'.encode("koi8-r")
    assert body("Content-Type: text/html", html) == "Заказ"


@pytest.mark.parametrize("encoding", ["base64", "quoted-printable", "8bit"])
def test_a_part_cut_anywhere_gives_the_start_of_its_text(encoding):
    text = "Grüße für 5 €"
    message = EmailMessage()
    message.set_content(text, cte=encoding)
    data = message.as_bytes().partition(b"\n\n")[2]
    starts = [
        reading.part_text(data[:end], "text/plain", {"CHARSET": "UTF-8"}, encoding, truncated=True)
        for end in range(len(data) + 1)
    ]
    assert all(map(text.startswith, starts))
    assert starts[-1] == text


def test_a_file_name_in_pieces_is_joined():
    pieces = {"FILENAME*0*": "utf-8''Gr%C3%B6", "FILENAME*1*": "%C3%9Fe.pdf"}
    assert reading.filename(pieces) == "Größe.pdf"


def test_ids_and_dates_are_read_as_programs_write_them():
    message = reading.parse(
        b"References: <a@x>,\n\t<b@x>\nIn-Reply-To: b@x\nDate: 3 Mar 26 09:30 +0100 (CET)\n\n"
    )
    assert reading.message_ids(message, "References") == ["<a@x>", "<b@x>"]
    assert reading.message_ids(message, "In-Reply-To") == ["<b@x>"]
    assert reading.sent_at(message) == datetime(2026, 3, 3, 8, 30, tzinfo=UTC)
    assert reading.sent_at(reading.parse(b"Date: yesterday\n\n")) is None


PIECES = [
    *(b"\nSubject: ", b"\nTo: ", b"\nDate: ", b"\nContent-Disposition: attachment", b"\n\n"),
    *(b"\nContent-Type: text/html", b"\nContent-Type: multipart/mixed; boundary=b", b"\n--b\n"),
    *(b"\nContent-Type: text/plain", b"\nContent-Type: message/rfc822", b"; name*0*=", b"; name*="),
    *(b"\nContent-Transfer-Encoding: base64", b"; charset=", b"; charset*=", b"; boundary*="),
    *(b"=?utf-8?b?", b"=?utf-7?q?+2AA-", b"?=", b"utf-16", b"idna", b"''", b"%ff", b"\xff", b"\0"),
    *(b"<a href=http://x>", b"</a>", b"<ol><li value=x>", b"&#xd800;", b"(", b"<", b"@", b'"'),
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES) | st.binary(max_size=4), max_size=25))
def test_any_bytes_give_text_that_can_be_stored(pieces):
    message = reading.parse(b"From: a@x.example" + b"".join(pieces))
    reading.sent_at(message)
    people = [a.name + a.email for a in reading.addresses(message, "To")]
    texts = [reading.header(message, "Subject"), reading.body_text(message), *people]
    assert b"\0" not in "".join(texts + reading.attachment_names(message)).encode()
    read = read_message(message, "id", "inbox", "2026-01-01T00:00:00.000Z", "mx.example")
    assert b"\\u0000" not in to_json(read.in_full()) and read.body != UNREADABLE
