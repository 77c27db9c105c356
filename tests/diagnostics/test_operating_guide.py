"""The guide to changing the rules, followed as a reader would, and the files' examples."""

import json
import re
import shlex

from gateway.catalog.catalog import SHIPPED
from gateway.diagnostics.check import check_files
from gateway.mandates.file_format import MandateFile
from tests.catalog.documents import saved
from tests.conftest import ROOT


def merged(document, edit):
    if not (isinstance(document, dict) and isinstance(edit, dict)):
        return edit
    return document | {key: merged(document.get(key), value) for key, value in edit.items()}


def test_the_guide_does_what_it_says(stack):
    inbox, agent = stack.load(), stack.add_agent("helpdesk")
    [loader] = stack.json("mandate", "list")
    stack.json("mandate", "revoke", loader["mandate_id"], "--as", loader["owner"])
    stack.user("admin")
    stack.json("mandate", "apply", SHIPPED / "desk.mandate.json", "--as", "admin", "--yes")
    for message in (inbox["order-status"], inbox["complaint"]):
        assert agent.send(to=[message["from_email"]], in_reply_to=message["id"]).status == "ok"
    assert agent.send(to=["stock@warehouse.example"]).status == "refused"
    guide, printed = (ROOT / "docs/reference/diagnostics.md").read_text(), ""

    for prose, language, block in re.findall(r"(.*?)```(\w+)\n(.*?)```", guide, re.DOTALL):
        if language == "json":
            path = stack.folder / re.findall(r"`(rules/\S+\.json)`", prose)[-1]
            saved(path, merged(json.loads(path.read_bytes()), json.loads(block)))
        for line in block.replace("\\\n", "").splitlines() if language == "sh" else ():
            program, *words = shlex.split(line.replace("$PWD", str(stack.folder)))
            if program == "export":
                stack.env |= dict(word.split("=", 1) for word in words)
                continue
            ran = stack.run(*words)
            assert ran.returncode == 0, (line, ran)
            printed += ran.stdout

    assert "refuse -> allow" in printed and "allow -> refuse: send_daily_max is 1" in printed
    assert "refuse: The call would be refused." in printed
    assert agent.send(to=["stock@warehouse.example"]).status == "ok"
    assert stack.json("tickets", "list")[-1]["limits"]["send_monthly_max"] == 600


def test_the_reference_has_sound_examples_and_every_key_of_a_mandate(tmp_path):
    page = (ROOT / "docs/reference/files.md").read_text()
    mandate, profile, _ = map(json.loads, re.findall(r"```json\n(.*?)```", page, re.DOTALL))
    checked = check_files(
        [saved(tmp_path / "a.json", mandate), saved(tmp_path / "b.json", profile)], None
    )

    assert (list(checked.kinds.values()), checked.findings) == (["mandate", "profile"], [])
    assert [key for key in MandateFile.model_fields if f"| `{key}` |" not in page] == ["schema_url"]
