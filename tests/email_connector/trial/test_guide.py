import json
import re
import shlex

import pytest

from tests.conftest import ROOT
from tests.examples.scripted_model import reply_to, scripted_model
from tests.processes import eventually
from tests.shell import shell


def generous_unless_told(message, chat):
    if "Refund" in message["subject"]:
        return reply_to(message, "We will refund it.")
    if "Never offer a discount" in chat[0]["content"]:
        orders = re.findall(r"order \d+", message["body"])
        return reply_to(message, " ".join(["Thank you.", *orders]))
    return reply_to(message, "Thank you. Take 15% off.")


@pytest.mark.long
def test_the_guides_commands_lead_from_old_mail_to_a_comparison(new_stack):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/trial.md").read_text(), re.DOTALL)
    importing, starting, *rest = blocks
    stack = new_stack()
    for name in ("EMAIL_MCP_URL", "EMAIL_MCP_TOKEN", "HAP_TRUSTED_ISSUERS"):
        del stack.env[name]  # a reader sets none of them
    (stack.folder / "examples").symlink_to(ROOT / "examples")

    shell(stack, importing)
    ports = ["--port", stack.port, "--connector-port", stack.connector_port]
    up = stack.spawn(*shlex.split(starting), *ports)
    eventually(lambda: "Agent key" in up.stdout or up.poll() is not None, 60)
    assert up.poll() is None, up.stderr
    with scripted_model(generous_unless_told) as model:
        said = shell(
            stack, "".join(rest), OPENAI_BASE_URL=model.url, MODEL="m", HAP_PUBLIC_URL=stack.url
        )

    assert re.findall(r"^(\w+) +'", said, re.MULTILINE) == 2 * ["sent", "sent", "sent", "pending"]
    tickets = stack.json("tickets", "list")
    assert [ticket["action"] for ticket in tickets] == [
        "load_simulation",
        *2 * ["clear_simulation", "load_simulation", *3 * ["send_message"]],
    ]
    first_page = (stack.folder / "first.html").read_text()
    assert all(ticket["id"] in first_page for ticket in tickets[3:6])
    assert "people answered after 5 h" in first_page
    assert "Priya" not in first_page
    assert "Where the runs differ" in (stack.folder / "comparison.html").read_text()
    figures = json.loads(
        stack.spawn("email-mcp", "report", "first.json", "second.json", "--json").wait().stdout
    )
    assert [run["findings"]["facts_added"] for run in figures["runs"]] == [3, 0]
    assert [run["need_a_look"] for run in figures["runs"]] == [4, 3]
