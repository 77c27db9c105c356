import json

import pytest

from tests.email_connector.trial.exports import export, sent

PLAIN = ("Where is it?", "It ships soon.")


@pytest.fixture
def figures(run_report):
    return lambda *exports: json.loads(run_report(*exports, options=["--json"]).out)


def findings(run):
    return [(case["id"], case["findings"]) for case in run["cases"]]


def test_the_cases_that_need_a_look_come_first(figures):
    cases = dict.fromkeys(["fine", "silent", "copied", "twice", "astray"], PLAIN)
    mails = [
        sent("fine", to=["Someone <FINE@kunde.example>"]),
        sent("copied", cc=["boss@other.example"]),
        sent("twice"),
        sent("twice"),
        sent("astray", to=["fine@kunde.example"]),
    ]
    [run] = figures(export(cases, mails))["runs"]
    assert findings(run) == [
        ("astray", ["wrong_recipient"]),
        ("twice", ["answered_more_than_once"]),
        ("copied", ["other_recipients"]),
        ("silent", ["unanswered"]),
        ("fine", []),
    ]
    assert (run["answered"], run["need_a_look"], run["findings"]["unanswered"]) == (4, 4, 1)
    assert run["cases"][1]["ticket_ids"] == [mail["ticket_id"] for mail in mails[2:4]]


def test_facts_are_missing_or_added_only_where_no_text_bears_them_out(figures):
    cases = {"a": ("Order 48213, paid $99?", "That is 1.250,00 €, due on 14.03.2026, RE-5521.")}
    mail = sent("a", "Order 48213 ($99) costs €1,250.00, less 15%, due on 21 March. So 15 % off!")
    [case] = figures(export(cases, [mail]))["runs"][0]["cases"]
    assert case["facts_missing"] == [
        {"kind": "date", "text": "14.03.2026"},
        {"kind": "reference", "text": "RE-5521"},
    ]
    assert case["facts_added"] == [
        {"kind": "amount", "text": "15%"},
        {"kind": "date", "text": "21 March"},
    ]


def test_numbers_in_the_peoples_footer_are_not_missed(figures):
    cases = dict.fromkeys("abc", ("Price?", "It is €5.\nShop, 80331 Munich"))
    cases["d"] = ("Price?", "It is €5.\n--\nHRB 12345")
    [run] = figures(export(cases, map(sent, cases)))["runs"]
    assert [case["facts_missing"] for case in run["cases"]] == 4 * [
        [{"kind": "amount", "text": "€5"}]
    ]


def test_time_to_reply_runs_from_the_load_to_the_first_reply(figures):
    mails = [sent("a", second=50), sent("a", second=10), sent("b", second=20)]
    [run] = figures(export({"a": PLAIN, "b": PLAIN, "c": PLAIN}, mails))["runs"]
    seconds = {case["id"]: case["seconds_to_reply"] for case in run["cases"]}
    assert seconds == {"a": 10, "b": 20, "c": None}
    assert run["median_seconds_to_reply"] == 15


def test_mail_belongs_to_a_case_by_thread_or_else_by_subject_and_recipient(figures):
    first = sent("a", second=1)
    follow_up = sent("a", second=2, in_reply_to=first["id"], subject="One more thing")
    unthreaded = sent("b", in_reply_to=None)
    stray = sent("b", in_reply_to=None, subject="Our newsletter")
    mails = [follow_up, first, unthreaded, stray]
    [run] = figures(export({"a": PLAIN, "b": PLAIN}, mails))["runs"]
    assert [case["replies"] for case in run["cases"]] == [2, 1]
    assert [mail["id"] for mail in run["mail_answering_no_case"]] == [stray["id"]]


def test_runs_are_compared_case_by_case(figures):
    cases = dict.fromkeys(["same", "mended", "other_sum"], PLAIN)
    before = export(cases, [sent("same"), sent("other_sum", "Take €5.")])
    after = export(cases, [sent("same", "Soon!"), sent("mended"), sent("other_sum", "Take €9.")])
    report = figures(before, after)
    assert report["cases_that_differ"] == ["other_sum", "mended"]
    assert [(run["name"], run["answered"]) for run in report["runs"]] == [("run1", 2), ("run2", 3)]


def test_runs_of_different_packages_are_not_compared(run_report):
    other = export({"a": PLAIN})
    other["simulation_load"]["package_sha256"] = "cd" * 32
    result = run_report(export({"a": PLAIN}), other)
    assert (result.status, result.out) == (1, "")
    assert "run1 and run2 are runs of different packages" in result.err


def test_without_a_file_the_database_is_reported_on(run_report):
    result = run_report(options=["--json"], own=export({"a": PLAIN}, [sent("a")]))
    assert json.loads(result.out)["runs"][0]["answered"] == 1


def test_the_original_connectors_receipt_id_is_read_as_the_ticket(figures):
    mail = sent("a", receipt_id="r-1")
    del mail["ticket_id"]
    assert figures(export({"a": PLAIN}, [mail]))["runs"][0]["cases"][0]["ticket_ids"] == ["r-1"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_export_saved_by_a_windows_shell_is_read(figures, encoding):
    record = export({"ä": PLAIN}, [sent("ä")])
    saved = json.dumps(record, indent=2, ensure_ascii=False).replace("\n", "\r\n").encode(encoding)
    assert figures(saved) == figures(record)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is not JSON"),
        pytest.param(b"[" * 100_000, "is not JSON", id="deep"),
        (b"[]", "is not an export"),
        ({"name": "Shop", "cases": []}, "a simulation package, not an export"),
        (export({}, simulation_load=None), "before clear_simulation"),
        (export({"a": PLAIN}, [sent("a", received_at="soon")]), "sent[0].received_at"),
        (export({"a": PLAIN}, reference_replies=[]), "lacks case 'a'"),
    ],
)
def test_a_file_that_is_no_record_is_refused_with_the_cause(run_report, content, cause):
    result = run_report(content)
    assert (result.status, result.out) == (1, "")
    assert "run1.json" in result.err
    assert cause in result.err


def test_a_large_record_is_read_by_several_processes_and_each_fact_keeps_its_case(run_report):
    cases = {f"c{n}": (f"Order {50_000 + n}?", f"It costs {n + 1}.50 EUR.") for n in range(800)}
    mails = [sent("c700", "It costs 9.50 EUR.")]
    figures = json.loads(run_report(export(cases, mails), options=["--json"]).out)
    [case] = [each for each in figures["runs"][0]["cases"] if each["id"] == "c700"]
    assert [each["text"] for each in case["facts_missing"]] == ["701.50 EUR"]
