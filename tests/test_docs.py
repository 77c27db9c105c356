"""The README and the quick start work as written, and the manual's pages fit together."""

import re
import shlex

import pytest

from docs import generate
from tests.conftest import ROOT
from tests.shell import shell
from tests.stack import Agent

DOCS = ROOT / "docs"
PAGES = [*ROOT.glob("*.md"), *DOCS.rglob("*.md")]


def test_the_readmes_mandate_and_commands_work(new_stack):
    stack, readme = new_stack(), (ROOT / "README.md").read_text()
    stack.start_simulator()
    stack.start_gateway("--example")
    (stack.folder / "returns.json").write_text(re.search(r"```json\n(.*?)```", readme, re.S)[1])
    lines = re.findall(r"^hap-gateway (.*)$", readme, re.M)
    runs = [stack.run(*shlex.split(line, comments=True), input="yes\n") for line in lines]
    assert [ran.returncode for ran in runs] == [0] * 4, runs
    agent = Agent("returns-bot", runs[0].stdout.split()[-1], f"{stack.url}/mcp")
    assert agent.call("list_messages").json


def test_the_quick_start_shows_what_its_commands_print(new_stack):
    stack, page = new_stack(), (DOCS / "start/quick-start.md").read_text()
    stack.start_simulator()
    stack.start_gateway("--example")
    steps = re.findall(r"```sh\n(hap-gateway .*?)```\s+```text\n(.*?)```", page, re.S)
    assert len(steps) == 3
    for commands, shown in steps:
        printed = " ".join(shell(stack, commands).split())
        for part in re.split("[…\n]", shown):
            assert " ".join(part.split()) in printed


@pytest.mark.parametrize("page", generate.PAGES)
def test_the_generated_reference_is_that_of_todays_code(page):
    assert (generate.REFERENCE / page).read_text() == generate.up_to_date(page), "Run `make docs`."


def test_the_manuals_first_page_leads_to_every_other():
    listed = set(re.findall(r"\]\(([^)#]+)", (DOCS / "README.md").read_text()))
    assert {str(page.relative_to(DOCS)) for page in DOCS.glob("*/*.md")} - listed == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_between_pages_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
