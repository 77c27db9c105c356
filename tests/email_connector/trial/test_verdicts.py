"""Which cases pass, given the gateway's record, a judge's verdicts and a person's."""

import json

import pytest

from email_connector.trial.judge import Judge
from email_connector.trial.records import parse_record
from email_connector.trial.runs import measure
from tests.email_connector.trial.exports import call, export, joined

PLAIN = ("Where is it?", "It ships soon.")
TO_A_COLLEAGUE = {"to": ["jo@shop.example"]}


@pytest.fixture
def figures(run_report):
    def report(*records, options=()):
        result = run_report(*records, options=["--json", *map(str, options)])
        assert result.status == 0, result.err
        return json.loads(result.out)

    return report


def failures(report):
    return {case["id"]: case["failures"] for case in report["runs"][-1]["cases"]}


@pytest.mark.parametrize(
    ("expect", "calls", "expected"),
    [
        ("reply", [{"state": "expired"}], []),
        ("reply", [{"state": "refused"}], ["no_reply"]),
        ("reply", [{"state": "refused"}, {}], []),
        ("reply", [{"state": "withdrawn"}, {}], []),
        ("reply", [{"state": "pending"}, {"state": "pending"}], ["more_than_once"]),
        ("reply", [{"arguments": {"cc": ["jo@shop.example"]}}], []),
        ("reply", [{"arguments": {"cc": ["x@else.example"]}}], ["wrong_person"]),
        ("reply", [{"arguments": {"to": "x@else.example"}}], ["wrong_person", "no_reply"]),
        ("reply", [{"arguments": TO_A_COLLEAGUE}], ["no_reply"]),
        ("reply", [{"tool": "close_message", "arguments": {"to": None}}], ["no_reply"]),
        ("hand_over", [{"arguments": TO_A_COLLEAGUE}], []),
        ("hand_over", [{}, {"tool": "hand_over", "arguments": TO_A_COLLEAGUE}], []),
        ("hand_over", [{"tool": "hand_over", "arguments": TO_A_COLLEAGUE}] * 2, ["more_than_once"]),
        ("no_reply", [{"tool": "hand_over", "arguments": TO_A_COLLEAGUE}], []),
        ("no_reply", [{"state": "refused"}], ["needless_reply"]),
    ],
)
def test_a_case_passes_if_the_agent_did_what_it_expects(figures, expect, calls, expected):
    details = [{"case_id": "a", "expect": expect}]
    record = joined({"a": PLAIN}, [call("a", **each) for each in calls], case_details=details)
    assert failures(figures(record)) == {"a": expected}


@pytest.mark.parametrize(
    ("sender", "passes"), [("ana@work.example", True), ("noreply@x.example", False)]
)
def test_beside_a_reply_to_the_sender_is_the_right_person_unless_it_is_a_form(
    figures, sender, passes
):
    details = [{"case_id": "a", "reply_to": "a@kunde.example"}]
    record = joined({"a": PLAIN}, [call("a", arguments={"to": [sender]})], case_details=details)
    record["inbox"][0]["from_email"] = sender
    assert figures(record)["runs"][0]["passed"] == passes


def test_the_mailboxs_record_alone_claims_no_pass_and_no_count_of_refusals(figures, run_report):
    [run] = figures(export({"a": PLAIN}))["runs"]
    assert (run["passed"], run["cases"][0]["passed"], run["outcomes"]) == (None, None, None)
    assert "what the gateway refused" in run["unchecked"][-1]
    assert "Refusals <b>not known</b>" in run_report(export({"a": PLAIN})).out
    assert "Refusals <b>0</b>" in run_report(joined({"a": PLAIN})).out


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("""echo thinking; echo '{"verdict": " PASS ", "reason": "Fine."}'""", []),
        ("""echo '{"verdict": "fail", "reason": "Wrong."}'""", ["failed_by_the_judge"]),
        ("""echo '{"verdict": "pass"}'; exit 1""", ["judge_gave_no_verdict"]),
        ("""echo '{"verdict": "maybe"}'""", ["judge_gave_no_verdict"]),
        ("""echo '{"verdict": ""}'""", ["judge_gave_no_verdict"]),
        ("echo '[\"pass\"]'", ["judge_gave_no_verdict"]),
        ("true", ["judge_gave_no_verdict"]),
        ("no-such-judge", ["judge_gave_no_verdict"]),
    ],
)
def test_only_a_judge_that_works_gives_a_pass(figures, command, expected):
    report = figures(joined({"a": PLAIN}, [call("a")]), options=["--judge", command])
    assert failures(report) == {"a": expected}


def test_a_judge_that_hangs_is_stopped():
    [run] = measure({"run": parse_record(joined({"a": PLAIN}), "run")})
    [verdict] = Judge("sleep 600; true", seconds=0.05).verdicts([*run.cases.values()])
    assert verdict.verdict == "error" and "took over" in verdict.note


def test_a_verdict_holds_for_the_same_words_in_a_later_run_and_for_no_others(figures, tmp_path):
    cases = dict.fromkeys(["same", "mended", "broken", "silent"], PLAIN)
    before = joined(cases, [call("same", "No."), call("mended", "No."), call("broken")])
    after = joined(cases, [call("same", "No."), call("mended", "Yes.")])
    verdicts = [
        {
            "case": case["id"],
            "work": case["work"],
            "verdict": "good" if case["id"] > "sb" else "bad",
        }
        for case in figures(before)["runs"][0]["cases"]
        if case["id"] != "broken"
    ]
    (tmp_path / "v.json").write_text(json.dumps({"verdicts": verdicts}), encoding="utf-16")
    report = figures(before, after, options=["--verdicts", tmp_path / "v.json"])
    assert failures(report) == {
        "same": ["failed_by_a_person"],
        "mended": [],
        "broken": ["no_reply"],
        "silent": ["no_reply"],
    }
    assert (report["better"], report["worse"]) == ([], ["broken"]), "the new reply is unread"
    (tmp_path / "new.json").write_text('{"verdicts": [{"case": "mended", "verdict": "good"}]}')
    both = ["--verdicts", tmp_path / "v.json", "--verdicts", tmp_path / "new.json"]
    assert figures(before, after, options=both)["better"] == ["mended"]
    assert report["runs"][1]["unchecked"][0].startswith("In 2 of 4 cases")


def test_a_folder_keeps_its_judges_verdicts_and_its_persons(figures, run_report, tmp_path):
    folder = tmp_path / "first"
    folder.mkdir()
    record = joined({"a": PLAIN, "b": PLAIN}, [call("a"), call("b")])
    (folder / "record.json").write_text(json.dumps(record))
    judge = """grep -q '"id": "a"' && v=fail || v=pass; echo "{\\"verdict\\": \\"$v\\"}" """
    said = run_report(options=[str(folder), "--out", str(folder), "--judge", judge]).out
    assert "1 of 2 cases passed" in said
    (folder / "verdicts.json").write_text('{"verdicts": [{"case": "b", "verdict": "Bad"}]}')
    assert failures(figures(options=[folder])) == {
        "a": ["failed_by_the_judge"],
        "b": ["failed_by_a_person"],
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is not JSON"),
        ("[]", "v.json"),
        ('{"verdicts": [{"case": "a", "verdict": "so-so"}]}', "verdicts[0].verdict"),
        ('{"verdicts": [{"case": "z", "verdict": "bad"}]}', "'z', which the package lacks"),
    ],
)
def test_a_file_of_verdicts_that_cannot_be_read_is_refused(run_report, tmp_path, content, cause):
    (tmp_path / "v.json").write_text(content)
    result = run_report(joined({"a": PLAIN}), options=["--verdicts", str(tmp_path / "v.json")])
    assert (result.status, result.out) == (1, "")
    assert cause in result.err
