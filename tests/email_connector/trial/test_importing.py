import importlib.util
import mailbox
import re
from email import message_from_bytes, policy
from pathlib import Path

import pytest

from email_connector import packages
from email_connector.mail import reading
from email_connector.trial.importing import CUT_SHORT, MAX_TEXT_CHARACTERS
from tests.email_connector.trial.mail import ANA, BEN, SHOP, exchange, mail, write_mbox

KEEP = "--keep-names"


def pairs(result):
    answered = (case for case in result.cases if "expect" not in case)
    return [(case["request"]["body"], case["reply"]["body"]) for case in answered]


def skipped(result):
    listed = result.err.partition("Messages skipped:")[2]
    return {kind: int(count) for count, kind in re.findall(r"^ +(\d+) (.*)", listed, re.M)}


def test_a_case_is_a_customers_message_and_the_first_reply(run_import):
    later = mail(SHOP, ANA, "Re: Order q", "Did it arrive?", id="later", answers="q", hour=9)
    result = run_import([later, *exchange()], KEEP)
    assert result.package == {
        "name": "Shop",
        "email": "support@shop.example",
        "cases": [
            {
                "id": "c1",
                "request": {
                    "from": {"name": "Ana Müller", "email": "ana.mueller@kunde.example"},
                    "subject": "Order q",
                    "body": "Where is it?",
                },
                "reply": {"subject": "Re: Order q", "body": "On its way."},
                "notes": "Written on 2026-03-02; people answered after 3 h.",
            }
        ],
    }
    assert skipped(result) == {"later replies": 1}


def test_references_lead_past_a_colleagues_forward(run_import):
    chain = "<q@ids.example> <f@ids.example>"
    messages = [
        mail(ANA, SHOP, "Seal", "Question", id="q"),
        mail(SHOP, "jo@shop.example", "Fwd: Seal", "Yours", id="f", answers="q", hour=1),
        mail(SHOP, "a@courier.example", "Re: Seal", "Where?", id="c", answers="q", hour=2),
        mail("jo@eu.shop.example", ANA, "Other", "Answer", id="r", References=chain, hour=3),
    ]
    assert pairs(run_import(messages, KEEP)) == [("Question", "Answer")]


def test_without_ids_the_subject_and_the_correspondent_pair_them(run_import):
    messages = [
        mail(ANA, SHOP, "Delivery", "From Ana"),
        mail(BEN, SHOP, "Delivery", "From Ben", hour=1),
        mail(SHOP, BEN.upper(), "AW: RE: delivery [#12]", "To Ben", hour=2),
        mail(SHOP, ANA, "Re: Delivery", "To Ana", hour=3),
        mail(ANA, SHOP, "Delivery", "Asked after the answer", hour=4),
    ]
    assert pairs(run_import(messages, KEEP)) == [("From Ana", "To Ana"), ("From Ben", "To Ben")]


def test_a_contact_form_keeps_its_reply_to_so_that_the_trial_needs_what_live_mail_does(run_import):
    form = mail("web@shop.example", SHOP, "Form", "Question", id="q", Reply_To=BEN)
    result = run_import([form, mail(SHOP, BEN, "Re: Form", "Answer", answers="q", hour=1)], KEEP)
    request = result.cases[0]["request"]
    assert request["from"]["email"] == "web@shop.example"
    assert request["reply_to"] == {"name": "Ben Okafor", "email": "ben@buyer.example"}


@pytest.mark.parametrize(
    ("folder", "request_has", "reply"),
    [
        ("readpst-sent", "Has order 4471", "It left this morning."),
        ("person-via-list", "Has order 4471", "It left this morning."),
        ("history-outlook-italian", "Has order 4471", "It left this morning."),
        ("wrong-charset", "Die Größe paßt nicht.", "It left this morning."),
        ("forwarded-inline", "cracked shade", "It left this morning."),
        ("answer-cut", "Has order 4471", "each\n> 50 pieces: 3.50 each\n\nRegards"),
    ],
)
def test_mail_that_is_easily_misread_gives_its_case(run_import, shared, folder, request_has, reply):
    result = run_import(shared / "cases/mail" / folder, KEEP, company="shop.example.com")
    [(request, answer)] = pairs(result)
    assert request_has in request and answer.endswith(reply) and "Oggetto" not in answer
    assert packages.parse(result.package).email == "desk@shop.example.com"


def test_a_bounce_with_no_address_is_a_case_and_is_counted_as_a_bounce(run_import, shared):
    folder = shared / "cases/mail/bounce-empty-address"
    result = run_import(folder, KEEP, company="shop.example.com")
    [case] = packages.parse(result.package).cases
    assert (case.expect, case.letters[0].kind) == ("no_reply", "bounce")
    assert " 1 bounces\n" in result.err and not skipped(result)


def test_each_kind_of_skipped_message_is_counted(run_import):
    request, reply = exchange()
    result = run_import(
        [
            request,
            request,
            mail(SHOP, ANA, "Re: Order q", "Got it", answers="q", Auto_Submitted="auto-replied"),
            mail(BEN, SHOP, "Out of office: News", "Away"),
            mail("MAILER-DAEMON@kunde.example", SHOP, "Undelivered", "No such user"),
            mail(BEN, SHOP, "Hello?", "Anyone?"),
            mail(SHOP, ANA, "Re: Order q", "Unfinished", answers="q", X_Gmail_Labels="Drafts"),
            b"\xff\xfe\x00 not mail at all",
            reply,
        ],
        KEEP,
    )
    assert pairs(result) == [("Where is it?", "On its way.")]
    assert "Messages read: 9. Cases: 3." in result.err
    assert skipped(result) == {
        "auto-replies": 1,
        "duplicates": 1,
        "with no answer": 1,
        "drafts": 1,
        "broken": 1,
    }


def test_every_kind_of_archive_gives_the_same_package(run_import, tmp_path):
    messages = exchange("Grüße\n\nFrom here on\nit is late") + exchange(
        customer=BEN, id="b", hour=1
    )
    expected = run_import(messages)
    assert "\nFrom here on\n" in expected.cases[0]["request"]["body"]

    inbox = mailbox.Maildir(tmp_path / "Maildir")
    sent = inbox.add_folder("Sent")
    (tmp_path / "eml/2026").mkdir(parents=True)
    for number, message in enumerate(messages):
        (sent if number % 2 else inbox).add(message)
        raw = b"\xef\xbb\xbf" + message.as_bytes(policy=policy.SMTP.clone(utf8=False))
        (tmp_path / f"eml/2026/{number}.EML").write_bytes(raw)
    assert run_import(tmp_path / "Maildir").out == expected.out
    assert run_import(tmp_path / "eml").out == expected.out
    two = write_mbox(tmp_path / "in", messages[::2]), write_mbox(tmp_path / "out", messages[1::2])
    assert run_import(*two).out == expected.out

    clean = write_mbox(tmp_path / "clean", messages).read_bytes()
    for saved in (
        b"\xef\xbb\xbf" + clean,
        b"\n\n" + clean,
        clean.replace(b"\n", b"\r\n"),
        clean.replace(b"\n>From", b"\nFrom"),
    ):
        (tmp_path / "saved").write_bytes(saved)
        assert run_import(tmp_path / "saved").out == expected.out


def test_since_and_limit_choose_the_newest_cases(run_import):
    messages = [m for day in range(4) for m in exchange(f"Day {day}", id=f"d{day}", hour=24 * day)]
    since = run_import(messages, KEEP, "--since", "2026-03-03")
    assert [request for request, _ in pairs(since)] == ["Day 1", "Day 2", "Day 3"]
    limited = run_import(messages, KEEP, "--limit", "2")
    assert [request for request, _ in pairs(limited)] == ["Day 2", "Day 3"]
    assert skipped(limited) == {"left out by --since or --limit": 4}


@pytest.mark.parametrize("options", [[], [KEEP]])
def test_odd_messages_still_give_a_package_that_the_simulator_accepts(run_import, options):
    messages = exchange()
    senders = [b"a@[10.0.0.1]", b"a\x01@x.example", b'"a b"@x.example', b"b@x.example"]
    for number, sender in enumerate(senders):
        head = b"From: %s\nSubject: \0\nMessage-ID: <%d@ids.example>" % (sender, number)
        reply = mail(SHOP, "c@x.example", "", "Yes", answers=str(number), hour=number)
        messages += [head + b"\n\nText\0\xff", reply]
    assert len(packages.parse(run_import(messages, *options).package).cases) == 2


def test_a_very_long_text_is_cut_and_says_so(run_import):
    [case] = run_import(exchange("word\n" * 30_000), KEEP).cases
    assert case["request"]["body"][MAX_TEXT_CHARACTERS:] == CUT_SHORT


@pytest.mark.parametrize("typed", ["@Shop.Example", " shop.example, other.example "])
def test_the_company_may_be_typed_loosely(run_import, typed):
    assert len(run_import(exchange(), company=typed).cases) == 1


@pytest.mark.parametrize(
    ("options", "company", "advice"),
    [
        ([], "shop.test", "most senders are at 'kunde.example', 'shop.example'"),
        ([], "support@shop.example", "Give the part after the @"),
        (["--since", "01/02/2026"], "shop.example", "year-month-day"),
        (["--since", "2030-01-01"], "shop.example", "Give an earlier date"),
        (["--limit", "0"], "shop.example", "Give 1 or more"),
        (["nowhere.mbox"], "shop.example", "Cannot read nowhere.mbox"),
        ([__file__], "shop.example", "holds no mail that can be read"),
    ],
)
def test_a_mistake_writes_no_package_and_names_the_way_out(run_import, options, company, advice):
    result = run_import(exchange(), *options, company=company)
    assert result.status != 0
    assert result.out == ""
    assert advice in result.err


@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "is empty"), (b"From a\rTo: b\r\rText", "CR alone")]
)
def test_an_unusable_mbox_is_refused_with_the_cause(run_import, tmp_path, content, cause):
    (tmp_path / "mbox").write_bytes(content)
    result = run_import(tmp_path / "mbox")
    assert result.status == 1
    assert cause in result.err


@pytest.fixture
def cpython_mail():
    """CPython's own test mail, where it is installed (Debian: libpython3.11-testsuite)."""
    spec = importlib.util.find_spec("test")
    places = [*(spec.submodule_search_locations if spec else []), "/usr/lib/python3.11/test"]
    for place in places:
        if files := sorted(Path(place, "test_email/data").glob("msg_*.txt")):
            return files
    return pytest.skip("CPython's test_email data is not installed")


def test_cpythons_test_mail_is_imported_as_the_standard_library_reads_it(
    run_import, tmp_path, cpython_mail
):
    # Few of these answer one another, so each gets a customer as its sender, and a reply.
    for path in cpython_mail:
        original = re.sub(rb"\AFrom .*\n", b"", path.read_bytes())
        sender = f"From: {path.stem}@kunde.example\nMessage-ID: <{path.stem}@ids.example>\n"
        (tmp_path / f"{path.stem}.eml").write_bytes(sender.encode() + original)
        reply = mail(SHOP, f"{path.stem}@kunde.example", "Re", path.stem, answers=path.stem)
        (tmp_path / f"re-{path.stem}.eml").write_bytes(reply.as_bytes())
    result = run_import(tmp_path, KEEP)
    assert "broken" not in skipped(result)
    assert len(result.cases) >= 30
    assert len(run_import(tmp_path).cases) == len(result.cases)

    compared = 0
    for request, name in pairs(result):
        assert not re.search(r"\ufffd|=\?\S+\?[bqBQ]\?|=[0-9A-F]{2}=", request), name
        raw = (tmp_path / f"{name}.eml").read_bytes()
        if part := message_from_bytes(raw, policy=policy.default).get_body(["plain"]):
            assert " ".join(part.get_content().split()) in " ".join(request.split()), name
            compared += 1
    assert compared >= 20


def test_cpythons_test_mail_is_read_unchanged_without_a_crash(run_import, cpython_mail):
    result = run_import(*cpython_mail[:18], company="python.org")
    assert "Messages read: 18." in result.err
    texts = {p.stem: reading.body_text(reading.parse(p.read_bytes())) for p in cpython_mail}
    assert "¡This is a Quoted Printable encoded message!" in texts["msg_10"]
    assert "This is a Base64 encoded message." in texts["msg_10"]
    assert texts["msg_07"] == "Hi there,\n\nThis is the dingus fish."
