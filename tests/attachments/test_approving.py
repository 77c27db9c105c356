"""What a person sees of a mail with files, and that just this is sent."""

import json

import pytest
from lxml import html

from tests.attachments.conftest import (
    FORM_BYTES,
    FORM_NAME,
    MEI,
    SIGNATURE,
    SOURCES,
    document,
    label,
    stored_parts,
)
from tests.customers.conftest import RULES, TEAM, reply
from tests.stack import mandate_file
from tests.web.console.browsers import Person, browser, signed_in, words
from tests.web.console.scenes import lapsed
from tests.web.console.test_accessibility import findings

__all__ = ["browser"]

TERMS = {
    "profile": "hap-gateway/email@1.1",
    "scope": {"allowed_attachment_sources": SOURCES},
    "unrestricted_scope": True,
}
PAGE = b"<script>document.title = 'planted'</script>"


def proposed(returns, *attached, **terms):
    agent = returns.sender(commitment_mode="review", **terms)
    mei = returns.receives(MEI, "They pinch.")
    return agent, reply(agent, mei, attachments=list(attached)).json["proposal_id"]


def links(page):
    return html.fromstring(page.text).xpath("//ul[@class='files']//a/@href")


@pytest.mark.usefixtures("node")
def test_the_approver_sees_the_finished_mail_and_gets_a_file_only_as_a_download(returns, browser):
    planted = returns.file(PAGE, ".html")
    agent, id = proposed(returns, document(planted.name), document(), label("47950"))
    page = signed_in(browser, returns, agent.owner)
    page.goto(f"/approvals/{id}/edit")
    assert findings(page) == []
    page.goto("/approvals")
    assert findings(page) == []
    shown = page.locator(f"[data-call='{id}']").inner_text()
    assert SIGNATURE in shown and "> They pinch." in shown
    assert "belongs to tom@okafor.example" in shown and shown.count("Not every recipient") == 1
    with page.expect_download() as download:
        page.get_by_role("link", name=FORM_NAME).click()
    assert download.value.suggested_filename == FORM_NAME
    assert download.value.path().read_bytes() == FORM_BYTES
    address = page.get_by_role("link", name=planted.name).get_attribute("href")
    with page.expect_download() as download:
        page.evaluate("address => { location.href = address }", address)
    assert download.value.path().read_bytes() == PAGE and "planted" not in page.title()


def test_a_file_is_only_for_those_who_may_see_its_call(returns):
    (agent, id), (_, other) = proposed(returns, document()), proposed(returns, document())
    owner = Person(returns, agent.owner)
    (link,) = links(owner.get(f"/activity/{id}"))
    served = owner.get(link)
    assert served.content == FORM_BYTES and "sandbox" in served.headers["Content-Security-Policy"]
    assert served.headers["Content-Type"] == "application/octet-stream"
    assert Person(returns, "outsider").get(link).status_code in (403, 404)
    assert Person(returns, "admin").get(link.replace(id, other)).status_code == 404
    owner.cookies.clear()
    assert owner.get(link).url.path == "/sign-in"


def test_what_was_shown_is_sent_though_the_document_has_changed(returns):
    file = returns.file(b"As it was shown")
    agent, id = proposed(returns, document(file.name), approval_timeout=1)
    file.write_bytes(b"Changed since")
    lapsed(returns, id)
    returns.give(agent.owner, [agent.name], commitment_mode="review", **TERMS)
    returns.json("approvals", "reopen", id, "--as", agent.owner)
    for _ in range(2):
        shown = returns.run("approvals", "show", id, "--save-to", "saved").stdout
    assert file.name in shown and "An AI wrote this mail." in shown
    saved = {each.name: each.read_bytes() for each in (returns.folder / "saved").iterdir()}
    assert saved == dict.fromkeys((file.name, f"2 {file.name}"), b"As it was shown")
    returns.json("approvals", "approve", id, "--as", agent.owner, "--yes", "--set", "body=Edited")
    assert returns.went(agent.check(id))[1] == {file.name: "As it was shown"}


def test_an_edit_leaves_a_file_out_and_a_new_file_needs_another_look(returns):
    agent, id = proposed(returns, document(), label("47950"))
    owner, path = Person(returns, agent.owner), f"/approvals/{id}/edit"
    swapped = json.dumps([document(), label("48077")])
    edit = "approvals", "approve", id, "--as", agent.owner, "--yes", "--set"
    before, broken = stored_parts(returns), json.dumps([label("48213"), document("/x")])
    assert "a slash" in returns.run(*edit, f"attachments={broken}").stderr
    assert (
        "did not send the message"
        in returns.run(*edit, f"attachments={swapped}", "--set", "to=x@y.example").stderr
    )
    assert stored_parts(returns) == before
    assert "a file that you have not seen" in returns.run(*edit, f"attachments={swapped}").stderr
    page = owner.get(path)
    assert "Return label 48077.pdf" in words(page) and "47950.pdf" not in words(page)
    (form,) = (each for each in html.fromstring(page.text).forms if "leave_out" in each.inputs)
    fields = dict(form.form_values()) | {"leave_out": links(page)[0].rpartition("=")[2]}
    assert "Approved" in words(owner.post(path, data=fields))
    assert list(returns.went(agent.check(id))[1]) == ["Return label 48077.pdf"]
    draft = mandate_file([agent.name], commitment_mode="review", rules=RULES, **TERMS)
    (returns.folder / "same.json").write_text(json.dumps(draft))
    assert "not fetched" not in returns.run("replay", "same.json", "--as", agent.owner).stdout


@pytest.mark.parametrize(
    ("cc", "edit", "said"),
    [([TEAM], "cc=[]", "gets a quote"), ([], f"cc={TEAM}", "to someone whose it is not")],
)
def test_other_recipients_that_bring_a_quote_or_a_stranger_need_another_look(
    returns, cc, edit, said
):
    agent, mei = returns.sender(commitment_mode="review"), returns.receives(MEI)
    id = reply(agent, mei, cc=cc, attachments=[label("48077")]).json["proposal_id"]
    approve = "approvals", "approve", id, "--as", agent.owner, "--yes"
    assert said in returns.run(*approve, "--set", edit).stderr
    assert agent.check(id, 0).status == "pending"
    assert returns.json(*approve)["state"] == "approved"


def test_the_console_renews_a_mandate_with_its_sources_and_sets_a_signature(returns):
    agent, admin = returns.sender(owner="admin"), Person(returns, "admin")
    form = html.fromstring(admin.get(f"/mandates/{agent.mandate_id}/replace").text)
    boxes = form.xpath("//input[@name='scope.allowed_attachment_sources']")
    assert {box.get("value") for box in boxes if box.checked} == set(SOURCES) and boxes[3:]
    typed = {"name": "billing", "EMAIL_SIGNATURE": "@/etc/hostname", "EMAIL_QUOTE": "true"}
    assert "a file of the server" in words(admin.submit("/connectors/mailboxes", typed))
    admin.submit("/connectors/mailboxes", typed | {"EMAIL_SIGNATURE": "Ge\xadschäft\r\nKiel"})
    added = json.dumps(returns.json("mailbox", "list"))
    assert json.dumps({"EMAIL_SIGNATURE": "Ge\xadschäft\nKiel", "EMAIL_QUOTE": "true"}) in added
    returns.json("mailbox", "remove", "billing", "--yes")
