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


def edit_file(path, edit):
    saved(path, merged(json.loads(path.read_bytes()), edit))


def page(name):
    return (ROOT / "docs" / name).read_text()


def follow(stack, text):
    """Makes the edits and runs the commands. Gives what those printed."""
    printed = ""
    for prose, language, block in re.findall(r"(.*?)```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "json":
            name = re.findall(r"`(rules/\S+\.json)`", prose)[-1]
            edit_file(stack.folder / name, json.loads(block))
        for line in block.replace("\\\n", "").splitlines() if language == "sh" else ():
            program, *words = shlex.split(line.replace("$PWD", str(stack.folder)), comments=True)
            if program == "export":
                stack.env |= dict(word.split("=", 1) for word in words)
                continue
            ran = stack.run(*words, input="yes\n")
            assert ran.returncode == 0, (line, ran)
            printed += ran.stdout
    return printed


def test_the_guide_does_what_it_says(stack):
    inbox, agent = stack.load(), stack.add_agent("helpdesk")
    [loader] = stack.json("mandate", "list")
    stack.json("mandate", "revoke", loader["mandate_id"], "--as", loader["owner"])
    stack.user("admin")
    stack.json("mandate", "apply", SHIPPED / "desk.mandate.json", "--as", "admin", "--yes")
    for message in (inbox["order-status"], inbox["complaint"]):
        assert agent.send(to=[message["from_email"]], in_reply_to=message["id"]).status == "ok"
    assert agent.send(to=["stock@warehouse.example"]).status == "refused"

    printed = follow(stack, page("guides/changing-rules.md"))
    assert "refuse -> allow" in printed and "refuse: The call would be refused." in printed
    edit_file(stack.folder / "rules/support.mandate.json", {"bounds": {"send_daily_max": 1}})
    tightened = stack.run("replay", "rules/support.mandate.json", "--since", "7d")
    assert "allow -> refuse: send_daily_max is 1" in tightened.stdout

    follow(stack, page("reference/files.md").partition("### Adding a bound")[2].partition("\n#")[0])
    follow(stack, page("reference/diagnostics.md"))
    assert agent.send(to=["stock@warehouse.example"]).status == "ok"
    assert stack.json("tickets", "list")[-1]["limits"]["send_monthly_max"] == 600


def test_the_reference_has_sound_examples_and_every_key_of_a_mandate(tmp_path):
    text = page("reference/files.md")
    mandate, profile, *_ = map(json.loads, re.findall(r"```json\n(.*?)```", text, re.DOTALL))
    checked = check_files(
        [saved(tmp_path / "a.json", mandate), saved(tmp_path / "b.json", profile)], None
    )

    assert (list(checked.kinds.values()), checked.findings) == (["mandate", "profile"], [])
    assert [key for key in MandateFile.model_fields if f"| `{key}` |" not in text] == ["schema_url"]
