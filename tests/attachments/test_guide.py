"""docs/guides/attachments.md as a reader follows it, and a finished mail over real SMTP."""

import base64
import json
import re
import shutil
import subprocess
from contextlib import closing

import pytest

from tests.attachments.conftest import (
    FORM_BYTES,
    FORM_NAME,
    SIGNATURE,
    attachment,
    document,
    finishing,
)
from tests.conftest import ROOT
from tests.email_connector.files import PNG
from tests.email_connector.live.servers import Dovecot, Office, letter
from tests.processes import eventually
from tests.shell import shell
from tests.stack import BOUNDS


def test_the_guides_commands_send_a_label_and_hold_another_customers(new_stack):
    stack = new_stack()
    (stack.folder / "examples").symlink_to(ROOT / "examples")
    for name in ("HAP_PROFILES_DIR", "HAP_TRUSTED_ISSUERS", "EMAIL_MCP_URL", "EMAIL_MCP_TOKEN"):
        del stack.env[name]
    guide = (ROOT / "docs/guides/attachments.md").read_text("utf-8")
    start, *steps = re.findall(r"```sh\n(.*?)```", guide, re.S)
    exports, _, up = start.rpartition("hap-gateway ")

    exported = shell(stack, exports + "env -0 -u PATH", HOME=str(stack.folder)).split("\0")
    stack.env |= dict(each.split("=", 1) for each in exported if each)
    ports = "--port", stack.port, "--connector-port", stack.connector_port
    running = stack.healthy(stack.spawn("hap-gateway", *up.split(), *ports), stack.port)
    eventually(lambda: "helpdesk" in running.stdout)
    *_, explained = (shell(stack, step) for step in steps)
    assert "does not belong to 'mei.tanaka@post.example'" in explained
    (sent,) = stack.export()["sent"]
    assert sent["attachments"][0]["filename"] == "Return label 48077.pdf"
    assert sent["ending"] == "-- \nExample Outdoor\nAn AI wrote this mail."
    report = stack.spawn("email-mcp", "report").wait().stdout
    assert "Return label 48077.pdf" in report and "An AI wrote this mail." in report


@pytest.mark.long
def test_another_parser_reads_back_a_live_replys_file_signature_and_thread(
    new_stack, tmp_path, shared, node
):
    with closing(Dovecot()) as dovecot, closing(Office(dovecot)) as office:
        stack = new_stack(**office.settings | finishing(tmp_path))
        shutil.copy(
            shared / "data/hap/profiles/email/0.12.profile.json", stack.profiles / "e.profile.json"
        )
        photo = PNG + bytes(400_000)  # so large that it is downloaded only when it is wanted
        asked = letter(body="Größe 38 drückt.", Message_ID="<ask@mail.example>")
        asked.add_attachment(photo, "image", "png", filename="Foto.png")
        office.put(asked)
        stack.start()
        sources = {"allowed_attachment_sources": "email:document, email:attachment"}
        for profile, bounds in (("hap-gateway/email@1.1", {}), ("email@0.12", BOUNDS)):
            terms = {"profile": profile, "bounds": bounds, "rules": {"reply_only": True}}
            agent = stack.agent(scope=sources, **terms)
            (message,) = agent.call("list_messages").json
            named = [document(agent.call("list_documents").json[0]["id"])]
            named.append(attachment(message["attachments"][0]["id"]))
            reply = {"to": ["ana@ruiz.example"], "body": "Gern.", "in_reply_to": message["id"]}
            result = agent.send(**reply, attachments=named)
            assert result.status == "ok", result

            parser = [node, ROOT / "tests/node/read-mail.mjs"]
            read = json.loads(
                subprocess.check_output(parser, input=office.smtp.accepted[-1].content)
            )
            files = {e["filename"]: base64.b64decode(e["content"]) for e in read["attachments"]}
            assert files == {FORM_NAME: FORM_BYTES, "Foto.png": photo}
            assert [e["mimeType"] for e in read["attachments"]] == ["application/pdf", "image/png"]
            assert read["text"].startswith(
                f"Gern.\n\n-- \n{SIGNATURE}\n\nAna Ruiz <ana@ruiz.example>, "
            )
            assert read["text"].rstrip().endswith("UTC:\n> Größe 38 drückt.")
            assert read["inReplyTo"] == read["references"] == "<ask@mail.example>"

        own, *_ = agent.call("list_messages", folder="sent").json
        assert [each["filename"] for each in own["attachments"]] == [FORM_NAME, "Foto.png"]
        assert SIGNATURE in agent.call("get_message", id=own["id"]).json["body"]
        (stack.folder / "record.json").write_text(json.dumps(stack.export()))
        assert stack.run("audit", "reconcile", "record.json").returncode == 0
