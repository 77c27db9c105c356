"""The README works as written, and the reference leaves nothing out."""

import re
import shlex

import pytest
from typer.main import get_command

from gateway.cli import build
from gateway.errors import Code
from gateway.settings import Settings
from tests.conftest import ROOT
from tests.stack import Agent

PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]
REFERENCE = (ROOT / "docs/reference/calls.md").read_text()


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


def test_the_mandates_and_commands_that_keep_customers_apart_work(new_stack):
    stack, page = new_stack(), (ROOT / "docs/reference/customers.md").read_text()
    stack.start_simulator()
    stack.start_gateway("--example")
    for name, text in re.findall(r"`([\w-]+\.json)`[^`]*```json\n(.*?)```", page, re.S):
        (stack.folder / name).write_text(text)
    lines = re.findall(r"^hap-gateway (.*)$", page, re.M)
    runs = [stack.run(*shlex.split(line), input="yes\n") for line in lines]
    assert [ran.returncode for ran in runs] == [0] * 4, runs
    assert "has the rule one_thread" in runs[1].stdout and "own details" in runs[3].stdout


def test_the_reference_has_every_setting_command_and_code_of_ours():
    fields = Settings.model_fields.items()
    settings = [field.validation_alias or f"HAP_{name.upper()}" for name, field in fields]
    codes = list(Code)[list(Code).index(Code.UNAUTHENTICATED) :]
    commands = get_command(build()).commands
    names = [
        *commands,
        *(sub for group in commands.values() for sub in getattr(group, "commands", ())),
    ]
    quoted = set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`\n]+)`", REFERENCE))))
    assert {*settings, *codes, *names} - quoted == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_between_pages_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
