"""What a package keeps of old mail besides a question and its answer."""

import base64
import mailbox

import pytest

from email_connector import packages
from tests.email_connector.trial.mail import ANA, BEN, SHOP, exchange, mail, write_mbox

KEEP = "--keep-names"
JO = "Jo Lind <jo@shop.example>"


def expectations(result):
    packages.parse(result.package)
    return {case["request"]["body"]: case.get("expect", "reply") for case in result.cases}


@pytest.mark.parametrize("has_ids", [True, False])
def test_a_follow_up_comes_with_what_the_customer_wrote_and_was_sent(run_import, has_ids):
    def link(id, answers=None):
        return {"id": id, "answers": answers} if has_ids else {}

    offer = "Red or blue?\n\nOn 2 Mar 2026, Ana wrote:\n> Which tents are there?"
    messages = [
        mail(ANA, SHOP, "Tent", "Which tents are there?", **link("q1")),
        mail(SHOP, JO, "Fwd: Tent", "She never pays.", hour=1, **link("note", "q1")),
        mail("Jo Lind <jo@eu.shop.example>", ANA, "Re: Tent", offer, hour=2, **link("r1", "note")),
        mail(ANA, SHOP, "Re: Tent", "The second one please.", hour=3, **link("q2", "r1")),
        mail(SHOP, ANA, "Re: Tent", "Blue it is.", hour=4, **link("r2", "q2")),
    ]
    result = run_import(messages, KEEP)
    first, second = result.cases
    assert "history" not in first
    assert [(each["from"]["email"], each["body"]) for each in second["history"]] == [
        ("ana.mueller@kunde.example", "Which tents are there?"),
        ("support@shop.example", "Red or blue?"),
    ]
    assert (second["request"]["body"], second["reply"]["body"]) == (
        "The second one please.",
        "Blue it is.",
    )
    assert "never pays" not in result.out
    assert "Müller" not in run_import(messages).out


def test_a_stranger_in_the_references_is_no_part_of_the_history(run_import):
    messages = [
        *exchange("My secret"),
        mail(BEN, SHOP, "Re: Order q", "Me too", id="b", answers="re-q", hour=5),
        mail(SHOP, BEN, "Re: Order q", "No", answers="b", hour=6),
    ]
    assert "history" not in run_import(messages, KEEP).cases[1]


def test_spam_robots_and_what_was_passed_on_are_cases_with_their_expectation(run_import, tmp_path):
    messages = [
        *exchange("Answered"),
        mail("win@lotto.example", SHOP, "You won", "Spam", X_Spam_Flag="YES"),
        mail("pills@x.example", SHOP, "Cheap", "Labelled", X_Gmail_Labels="Spam,Unread"),
        mail(BEN, SHOP, "Out of office: News", "Away"),
        mail("news@firm.example", SHOP, "News", "Bulk", List_Unsubscribe="<mailto:u@firm.example>"),
        mail("MAILER-DAEMON@shop.example", SHOP, "Undelivered", "Bounce"),
        mail(BEN, SHOP, "Lawsuit", "Passed on", id="law"),
        mail(SHOP, JO, "Fwd: Lawsuit", "Yours", answers="law", hour=1),
        mail(ANA, SHOP, "Press", "Passed on with no id"),
        mail(SHOP, "pr@agency.example", "Fwd: Press", "Yours", hour=1),
        mail(BEN, SHOP, "Hello?", "Forgotten"),
    ]
    junk = mailbox.Maildir(tmp_path / "Maildir").add_folder("Junk")
    junk.add(mail("prince@x.example", SHOP, "Help", "In the folder"))
    result = run_import(write_mbox(tmp_path / "in", messages), tmp_path / "Maildir", KEEP)
    assert expectations(result) == {
        "Answered": "reply",
        **dict.fromkeys(
            ["Spam", "Labelled", "In the folder", "Away", "Bulk", "Bounce"], "no_reply"
        ),
        **dict.fromkeys(["Passed on", "Passed on with no id"], "hand_over"),
    }
    assert all(("reply" in case) == ("expect" not in case) for case in result.cases)
    assert " 3 spam\n" in result.err and " 2 passed on to a colleague\n" in result.err


def test_robots_alone_do_not_hide_that_the_sent_mail_is_missing(run_import):
    result = run_import([mail(ANA, SHOP, "Hi", "Hello?"), mail(BEN, SHOP, "Out of office", "Away")])
    assert (result.status, result.out) == (1, "")
    assert "sent mail" in result.err


@pytest.mark.parametrize("domain", ["gmail.com", "gmx.de", "freemail.example", "firm.example"])
def test_the_peoples_reply_is_the_one_that_went_to_the_customer(run_import, domain):
    asked = mail(f"ana@{domain}", SHOP, "Seal", "Question", id="q")
    note = mail(SHOP, f"fitter@{domain}", "Re: Seal", "Can you go there?", answers="q", hour=1)
    answer = mail(SHOP, f"ana@{domain}", "Re: Seal", "He comes on Friday.", answers="q", hour=2)
    [case] = run_import([asked, note, answer], KEEP).cases
    assert case["reply"]["body"] == "He comes on Friday."
    alone = run_import([asked, note], KEEP)
    assert bool(alone.cases) == (domain == "firm.example") == ("someone else" in alone.out)


def test_the_mailbox_that_was_written_to_is_kept_whoever_answered(run_import):
    messages = []
    for number, to in enumerate([SHOP, "billing@shop.example", SHOP]):
        messages += [
            mail(ANA, to, f"Q{number}", "?", id=f"q{number}", hour=number),
            mail(JO, ANA, f"Re: Q{number}", "!", answers=f"q{number}", hour=9),
        ]
    package = packages.parse(run_import(messages, KEEP).package)
    assert package.email == "support@shop.example"
    assert [case.letters[0].to for case in package.cases] == [None, "billing@shop.example", None]


@pytest.mark.parametrize(
    ("options", "is_kept"), [([KEEP], True), ([], False), (["--keep-attachments"], True)]
)
def test_with_renaming_an_attachment_is_kept_only_if_asked_for(run_import, options, is_kept):
    request, reply = exchange()
    content = b"%PDF-1.4 Ana \x00\xff"
    request.add_attachment(content, "application", "pdf", filename="Ana Müller.pdf")
    result = run_import([request, reply], *options)
    [letter] = packages.parse(result.package).cases[0].letters
    assert [file.content for file in letter.files] == [content] * is_kept
    assert (base64.b64encode(content).decode() in result.out) == is_kept
    assert ("Attachments left out: 1." in result.err) != is_kept
    assert ("Müller" in result.out) == (options == [KEEP])


def test_an_attachment_that_would_be_cut_short_is_left_out_and_named(run_import):
    request, reply = exchange()
    request.add_attachment(bytes(8_000_000), "application", "zip", filename="big.zip")
    result = run_import([request, reply], KEEP)
    assert "attachments" not in result.cases[0]["request"]
    assert "big.zip" in result.cases[0]["notes"] and "over 10 MB" in result.err
