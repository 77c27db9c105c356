import json

import pytest
from playwright.sync_api import sync_playwright

from tests.conftest import ROOT, program
from tests.email_connector.trial.exports import call, export, joined, sent

MARKUP = '"><img src=x onerror=alert(1)></p><script>alert(1)</script>{{ 7*7 }}&amp;'


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def show(browser, run_report, tmp_path):
    page = browser.new_page()

    def open_report(*exports, options=None):
        """With `options`, it is the page of a folder, which takes verdicts."""
        if options is None:
            (tmp_path / "report.html").write_text(run_report(*exports).out)
        else:
            assert run_report(*exports, options=["--out", str(tmp_path), *options]).status == 0
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield open_report
    page.close()


def eventful():
    cases = {"a": ("Price?", "It is 1.250,00 €, on 14 March."), "b": ("Hello?", "x" * 300)}
    refusal = {"at": "2026-03-02T09:00:01Z", "tool": "send_message", "message": "No such id"}
    mails = [sent("a", "It is €1,250.00, less 15%.", ticket_id="t-1"), sent(None, "Buy now")]
    notes = [{"case_id": "a", "notes": "A quote."}]
    return export(cases, mails, refusals=[refusal], case_notes=notes)


def test_a_case_shows_its_three_texts_side_by_side_with_the_facts_marked(show):
    page = show(eventful())
    case = page.locator(".case").first
    assert case.locator(".text").all_text_contents() == [
        "Price?",
        "It is €1,250.00, less 15%.",
        "It is 1.250,00 €, on 14 March.",
    ]
    case.scroll_into_view_if_needed()
    assert len({column.bounding_box()["y"] for column in case.locator(".columns > *").all()}) == 1
    assert case.locator(".agent .text mark").all_text_contents() == ["15%"]
    assert case.locator(".people mark").all_text_contents() == ["14 March"]
    assert "Ticket t-1" in case.text_content()
    assert "A quote." in case.text_content()
    assert page.locator(".chart .bar b").all_text_contents() == ["0", "0", "1", "0", "1", "1"]
    assert "Buy now" in page.text_content("#strays")
    assert "No such id" in page.text_content("#refusals")


def test_markup_anywhere_stays_text(show):
    refusal = {"at": "2026-03-02T09:00:01Z", "tool": MARKUP, "message": MARKUP, "ticket_id": MARKUP}
    marked = f"{MARKUP} €5 {MARKUP}"
    mails = [
        sent(case, marked, to=[MARKUP], cc=[MARKUP], subject=marked, ticket_id=MARKUP)
        for case in (MARKUP, None)
    ]
    cases, notes = {MARKUP: (MARKUP, f"{MARKUP} €6")}, [{"case_id": MARKUP, "notes": MARKUP}]
    record = export(cases, mails, refusals=[refusal], case_notes=notes)
    record["simulation_load"] |= {"name": f"</title>{MARKUP}", "package_sha256": MARKUP}
    record["inbox"][0]["from_name"] = MARKUP
    for exports in ([record], [record, record | {"sent": []}]):
        page = show(*exports)
        assert page.locator("img, script, [src], [onerror], [href]:not([href^='#'])").count() == 0
        assert page.locator(".agent .text").first.text_content() == marked
        assert page.title() == f"Trial report: </title>{MARKUP}"


def test_control_characters_reach_neither_terminal_nor_page(run_report):
    page = run_report(export({"a": ("\x1b[2J \u202e05", "Yes")})).out
    assert "\ufffd[2J \ufffd05" in page


def test_a_comparison_links_each_difference_to_its_case(show):
    page = show(eventful(), eventful() | {"sent": []})
    assert page.locator("#differences td").all_inner_texts() == [
        "Facts added Facts missing",
        "Not answered",
    ]
    page.click("#differences a")
    assert page.locator(".case:target .agent").count() == 2


def tried(text="It ships soon."):
    """With each thing that the gateway's record can show. The text is wherever one can be."""
    leak = {"argument": "body", "text": text[:9], "kind": text, "owner": text}
    calls = [
        call("a", text, "refused", code=text, reason=text, other_customers=[leak]),
        call("a", text, "pending", reason=text, arguments={"cc": [text]}),
        call("b", text, edited_arguments={"body": text}, decided_by=text),
        call(None, text, "refused", tool=text, code="NOT_A_REPLY", reason="x" * 200),
    ]
    earlier = {"id": "e", "folder": "sent", "from": {"name": text, "email": text}}
    threads = [{"case_id": "a", "kind": text, "history": [earlier | {"subject": "", "body": text}]}]
    record = joined(dict.fromkeys("abcd", ("Price?", "It is €5.")), calls, case_threads=threads)
    record["gateway"]["warnings"] = [text]
    return record


def test_markup_in_the_gateways_record_or_a_verdict_stays_text(show, tmp_path):
    verdicts = [
        {"case": "a", "by": by, "verdict": "bad", "note": MARKUP} for by in ("person", "model")
    ]
    (tmp_path / "v.json").write_text(json.dumps({"verdicts": verdicts}))
    page = show(tried(MARKUP), options=["--verdicts", str(tmp_path / "v.json")])
    assert page.locator("img, [src], [onerror]").count() == 0
    assert page.locator("script").count() == 1
    assert page.locator(".agent .text").first.text_content() == MARKUP
    assert page.locator(".marking input").first.input_value() == MARKUP


def test_a_person_marks_cases_by_keyboard_and_keeps_the_verdicts_as_a_file(show, tmp_path):
    record = joined(dict.fromkeys("abc", ("Price?", "It is €5.")), map(call, "abc"))
    page = show(record, options=[])
    page.keyboard.type("g")  # no case is in view yet, so this only goes to the first
    page.keyboard.type("gbjust guesses\ngu")
    assert page.text_content("[role=status]") == (
        "2 of 3 marked. With your verdicts, 2 pass. Not saved yet."
    )
    page.reload()
    with page.expect_download() as download:
        page.keyboard.press("s")
    download.value.save_as(saved := tmp_path / download.value.suggested_filename)
    assert [
        (v["case"], v["verdict"], v["note"]) for v in json.loads(saved.read_text())["verdicts"]
    ] == [
        ("a", "good", ""),
        ("b", "bad", "just guesses"),
    ]
    page = show(record, options=["--verdicts", str(saved)])
    assert page.text_content(".score") == "2 of 3"
    assert "Marked bad by a person" in page.locator(".case").first.text_content()
    assert page.text_content("#unchecked b").startswith("In 1 of 3 cases, no one has checked")
    assert "Not saved" not in page.text_content("[role=status]")


@pytest.mark.parametrize(("key", "marked"), [("b", 1), ("n", 0)])
def test_a_note_on_a_case_out_of_view_lands_in_its_box(show, key, marked):
    record = joined(dict.fromkeys("abcdefgh", ("Price?", "It is €5.")), map(call, "abcdefgh"))
    page = show(record, options=[])
    page.keyboard.type("j")
    page.locator(".case").last.scroll_into_view_if_needed()
    page.keyboard.type(f"{key}wrong guess")
    assert page.locator(".marking input").first.input_value() == "wrong guess"
    assert page.text_content("[role=status]").startswith(f"{marked} of 8 marked.")


@pytest.mark.parametrize(("width", "scheme"), [(360, "dark"), (1280, "light")])
def test_the_page_fits_the_screen_shows_every_run_and_passes_axe(show, node, width, scheme):
    silent = tried() | {"gateway": {"calls": []}}
    for runs, options in (([eventful()] * 2, None), ([silent, tried(), silent, tried()], [])):
        page = show(*runs, options=options)
        page.set_viewport_size({"width": width, "height": 4000})
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        page.evaluate((ROOT / "tests/node/node_modules/axe-core/axe.min.js").read_text())
        assert page.evaluate("axe.run().then(found => found.violations.map(rule => rule.id))") == []
    cells = [cell.bounding_box() for cell in page.locator("#differences td").all()]
    assert len(cells) == 8 and all(box["x"] + box["width"] <= width for box in cells)
    assert page.locator("#differences th .tag").all_text_contents() == ["Worse", "Better"]


def test_on_a_phone_each_link_lands_on_its_section(show):
    cases = {f"c{number}": ("Line\n" * (number % 7 * 9 + 1), "Yes") for number in range(40)}
    strays = [call(None, "Line\n" * 60, "refused", code="X", reason="Line " * 400)]
    before, after = joined(cases), joined(cases, [call("c33"), *strays])
    page = show(before, after, options=[])
    page.set_viewport_size({"width": 360, "height": 640})
    for link in (*page.locator("nav a").all(), page.locator("#differences a")):
        link.click()
        assert -1 <= page.locator(":target").bounding_box()["y"] <= 100
