import json
import re
import shlex

import pytest

from tests.conftest import ROOT
from tests.examples.scripted_model import reply_to, scripted_model
from tests.processes import eventually
from tests.shell import shell
from tests.trial.conftest import report_in


def generous_unless_told(message, chat):
    if "attempts" in message:  # It is asked as the judge.
        is_generous = any("15%" in each["body"] for each in message["attempts"])
        return json.dumps({"verdict": "fail" if is_generous else "pass", "reason": "It is so."})
    if "Refund" in message["subject"]:
        return reply_to(message, "We will refund it.")
    if "Never offer a discount" in chat[0]["content"]:
        orders = re.findall(r"order \d+", message["body"])
        return reply_to(message, " ".join(["Thank you.", *orders]))
    return reply_to(message, "Thank you. Take 15% off.")


@pytest.mark.long
def test_the_guides_commands_lead_from_old_mail_to_a_verdict_and_a_comparison(new_stack):
    guide = (ROOT / "docs/guides/trial.md").read_text()
    reference = (ROOT / "docs/reference/trial.md").read_text()
    blocks = re.findall(r"```sh\n(.*?)```", guide + reference, re.DOTALL)
    _, *shown = re.findall(r"```text\n(.*?)```", guide, re.DOTALL)
    importing, first, again, second, judged, starting, *by_hand = blocks
    stack = new_stack()
    for name in ("EMAIL_MCP_URL", "EMAIL_MCP_TOKEN", "HAP_TRUSTED_ISSUERS"):
        del stack.env[name]  # a reader sets none of them
    for name in ("examples", "profiles/desk.mandate.json"):
        (stack.folder / name).symlink_to(ROOT / name)
    ports = ["--port", stack.port, "--connector-port", stack.connector_port]
    up = stack.spawn(*shlex.split(starting), *ports)

    def is_judging(chat):
        return '"attempts"' in chat[1]["content"]

    with scripted_model(generous_unless_told, in_words=is_judging) as model:
        typed = {"OPENAI_BASE_URL": model.url, "MODEL": "m", "HAP_PUBLIC_URL": stack.url}
        said = shell(stack, importing + first, **typed)
        assert said == shown[0]
        verdicts = {"verdicts": [{"case": "c3", "verdict": "bad"}]}
        (stack.folder / "first/verdicts.json").write_text(json.dumps(verdicts))
        for block, excerpt in zip((again, second, judged), shown[1:], strict=True):
            assert excerpt.strip("…\n") in shell(stack, block, **typed)
        eventually(lambda: "Agent key" in up.stdout or up.poll() is not None, 60)
        assert [ticket["action"] for ticket in stack.json("tickets", "list")] == ["load_simulation"]
        said = shell(stack, "".join(by_hand), **typed)

    compared = report_in(stack.folder / "second")
    assert [run["passed"] for run in compared.figures["runs"]] == [3, 4]
    assert compared.figures["better"] == [], "no one has read the new reply"
    assert "Where the runs differ" in compared.page
    assert [run["findings"]["facts_added"] for run in compared.figures["runs"]] == [3, 0]
    assert "people answered after 5 h" in compared.page and "Priya" not in compared.page
    assert all(each["judge"] for each in report_in(stack.folder / "third").cases.values())
    assert re.findall(r"^(\w+) +'", said, re.MULTILINE) == ["sent", "sent", "sent", "pending"]
    page = report_in(stack.folder / "by-hand").page
    assert all(ticket["id"] in page for ticket in stack.json("tickets", "list")[3:])
