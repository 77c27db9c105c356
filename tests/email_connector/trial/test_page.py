import pytest
from playwright.sync_api import sync_playwright

from tests.conftest import ROOT, program
from tests.email_connector.trial.exports import export, sent

MARKUP = '"><img src=x onerror=alert(1)></p><script>alert(1)</script>{{ 7*7 }}&amp;'


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def show(browser, run_report, tmp_path):
    page = browser.new_page()

    def open_report(*exports):
        (tmp_path / "report.html").write_text(run_report(*exports).out)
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


@pytest.mark.parametrize(("width", "scheme"), [(360, "dark"), (1280, "light")])
def test_the_page_fits_the_screen_and_passes_axe(show, node, width, scheme):
    page = show(eventful(), eventful() | {"sent": []})
    page.set_viewport_size({"width": width, "height": 4000})
    page.emulate_media(color_scheme=scheme)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.evaluate((ROOT / "tests/node/node_modules/axe-core/axe.min.js").read_text())
    assert page.evaluate("axe.run().then(found => found.violations.map(rule => rule.id))") == []
