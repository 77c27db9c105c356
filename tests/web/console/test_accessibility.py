"""Every page passes axe-core and fits its screen: wide and light, and narrow and dark."""

import pytest

from tests.conftest import ROOT
from tests.web.console.browsers import sign_in_link, signed_in
from tests.web.console.scenes import busy_desk

AXE = ROOT / "tests/node/node_modules/axe-core/axe.min.js"
LOOKS = [(1440, "light"), (375, "dark")]
_AUDIT = """async () => {
  for (const folded of document.querySelectorAll("details")) folded.open = true;
  const { violations } = await axe.run({ resultTypes: ["violations"], preload: false });
  const found = violations.filter((v) => ["serious", "critical"].includes(v.impact))
    .map((v) => `${v.id}: ${v.nodes[0].html}`);
  const edge = document.documentElement.clientWidth;
  for (const each of document.querySelectorAll("main *:not(svg *)")) {
    if (each.getBoundingClientRect().right > edge + 1) found.push(`too wide: ${each.outerHTML}`);
  }
  return found;
}"""


def findings(page):
    found = []
    page.evaluate(AXE.read_text())
    for width, scheme in LOOKS:
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        found += [f"{page.url} at {width}: {each[:300]}" for each in page.evaluate(_AUDIT)]
    return found


@pytest.mark.usefixtures("node")
@pytest.mark.long
def test_no_page_has_a_serious_finding(browser, stack):
    page, found = signed_in(browser, stack, "admin"), []
    for empty in ("/agents", "/approvals", "/mandates", "/activity"):
        page.goto(empty)
        found += findings(page)
    for path in busy_desk(stack).paths.values():
        assert page.goto(path).status in (200, 404)
        found += findings(page)
    page.goto("/mandates/new")
    page.get_by_label("Automatic up to a cap").check()
    page.get_by_role("button", name="Review before signing").click()
    page.get_by_role("alert").wait_for()
    found += findings(page)
    page.context.clear_cookies()
    for path in ("/sign-in", sign_in_link(stack, "admin")):
        page.goto(path)
        found += findings(page)
    assert found == []

    page.evaluate("document.querySelector('img').removeAttribute('alt')")
    assert "image-alt" in findings(page)[0]
