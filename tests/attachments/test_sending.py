"""Which documents go, and to whom, through a real gateway and the simulator."""

import hashlib
import json
import os
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway.audit.verifying import binds
from gateway.authority.tickets import stored_ticket
from tests.attachments.conftest import (
    FORM_BYTES,
    FORM_NAME,
    MEI,
    SIGNATURE,
    attachment,
    document,
    label,
    stored_parts,
)
from tests.customers.conftest import FORM, TEAM, code, following, reply, stranger
from tests.email_connector.files import pdf
from tests.email_connector.live.servers import COMPANY, letter
from tests.processes import eventually
from tests.stack import mail, mandate_file

IBAN = "DE89 3704 0044 0532 0130 00"


def left(agent):
    return agent.call("my_mandates").json["mandates"][0]["left"]["send_daily_max"]


def test_a_reply_goes_with_its_signature_its_quote_and_a_file_that_the_ticket_binds(returns):
    agent, ana = returns.sender(), returns.receives(body="Can I return it?")
    listed = {"kind": "document", "id": FORM_NAME, "content_type": "application/pdf"}
    assert listed | {"bytes": len(FORM_BYTES)} in agent.call("list_documents").json
    asked = mail(to=[ana.address], body="Yes.", in_reply_to=ana.id, attachments=[document()])
    result = agent.call("send_message", **asked)

    text, files = returns.went(result)
    assert text.startswith(f"Yes.\n\n-- \n{SIGNATURE}\n\nCustomer <{ana.address}>, 20")
    assert text.endswith(" UTC:\n> Can I return it?") and files == {FORM_NAME: "Return form"}
    assert result.json["body"] == "Yes."
    with returns.database.view() as tx:
        ticket = stored_ticket(tx, result.hap["ticket_id"])
    bound = {"filename": FORM_NAME, "sha256": hashlib.sha256(FORM_BYTES).hexdigest()}
    assert binds(ticket, asked | {"attachments": [bound]}) and not binds(ticket, asked)
    assert agent.call("send_message", **asked).hap == result.hap | {"replayed": True}


def test_an_agent_is_told_of_the_signature_and_of_its_connectors_sources(returns):
    def described(agent):
        tools = agent.tools()
        assert "so do not write one" in tools["send_message"]["description"]
        schema = tools["send_message"]["inputSchema"]["properties"].get("attachments")
        return schema and schema["description"], "list_documents" in tools

    assert 'connector "labels", kind "label": a return label' in described(returns.sender())[0]
    said, lists = described(returns.sender(connectors=["email"]))
    assert lists and 'kind "attachment"' in said and "labels" not in said
    assert 'attachment"' not in described(returns.sender(["email:document"]))[0]
    assert "your mandates allow none" in described(returns.sender(None))[0]
    assert described(returns.agent()) == (None, False)


@pytest.mark.parametrize(
    ("terms", "named"),
    [
        ({"sources": None}, document()),
        ({"sources": ["email:attachment"]}, document()),
        ({"connectors": ["email"]}, label("48077")),
        ({"sources": ["email:label"]}, document() | {"kind": "label"}),
        ({"sources": None, "profile": "hap-gateway/email@0.7"}, document()),
    ],
)
def test_nothing_is_attached_from_a_source_that_the_mandate_does_not_allow(returns, terms, named):
    agent, mei = returns.sender(**terms), returns.receives(MEI)
    assert code(reply(agent, mei, attachments=[named])) == "BOUND_EXCEEDED"
    assert reply(agent, mei, attachments=[]).status == "ok"


def test_a_label_goes_by_itself_only_to_its_owner(returns):
    agent, mei = returns.sender(), returns.receives(MEI)
    (words,) = returns.went(reply(agent, mei, attachments=label(48077)))[1].values()
    assert "Return of order 48077" in words and "Mei Tanaka" in words
    held = [
        reply(agent, mei, attachments=[label("47950")]),
        reply(agent, mei, attachments=[label("48077")], cc=[TEAM]),
    ]
    assert [code(each) for each in held] == ["PROPOSAL_REQUIRED"] * 2
    assert "okafor" not in json.dumps(held).lower()
    id = held[0].json["proposal_id"]
    returns.json("approvals", "approve", id, "--as", agent.owner, "--yes")
    assert list(returns.went(agent.check(id))[1]) == ["Return label 47950.pdf"]
    missing = reply(agent, mei, attachments=[label("1")])
    assert code(missing) == "ATTACHMENT_REFUSED" and "no such order" in missing.json["message"]


def test_a_received_file_goes_only_within_its_thread(returns):
    agent = returns.sender()
    ana, ben = (returns.receives_a_file(text, stranger()) for text in (b"Ana's", b"Ben's"))
    again = returns.receives(ana.address, after=ana)
    for answered, id in ((again, ana.file), (ana, "scan.txt")):
        sent = reply(agent, answered, id, attachments=[attachment(id)])
        assert returns.went(sent)[1] == {"scan.txt": "Ana's"}
    assert reply(agent, ana, attachments=[attachment(ana.file)], cc=[TEAM]).status == "pending"
    refused = [
        reply(agent, ana, attachments=[attachment(ben.file)]),
        agent.send(to=[TEAM], attachments=[attachment(ana.file)]),
        reply(agent, ana, attachments=[attachment(ana.file) | {"connector": "archive"}]),
    ]
    assert list(map(code, refused)) == [*["ATTACHMENT_REFUSED"] * 2, "BOUND_EXCEEDED"]


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ({"read_access": "none"}, "ACCESS_DENIED"),
        ({"read_max_age_days": None}, "OUTSIDE_READ_WINDOW"),
    ],
)
def test_a_received_file_goes_only_if_the_agent_may_read_its_message(returns, bounds, expected):
    agent = returns.sender(bounds=bounds, rules={"reply_only": False, "relays": []})
    ana = returns.receives_a_file(b"Ana's", stranger())
    assert code(reply(agent, ana, attachments=[attachment(ana.file)])) == expected


@pytest.mark.parametrize(("subject", "status"), [("Order", "ok"), ("[EXT] Fwd: Order", "pending")])
def test_a_forms_file_is_its_writers_and_a_forwards_is_not_the_customers(returns, subject, status):
    mail = returns.receives_a_file(b"x", FORM, "12/2026.txt", subject=subject, Reply_To=MEI)
    assert (
        reply(returns.sender(), mail, to=[MEI], attachments=[attachment(mail.file)]).status
        == status
    )


def test_a_bad_name_or_too_much_gets_a_clear_refusal_and_no_ticket(returns):
    agent, ana, secret = returns.sender(), returns.receives(), returns.folder / "secret.txt"
    secret.write_text("Not for customers")
    (returns.documents / "link.txt").symlink_to(secret)
    (returns.documents / "folder").mkdir()
    (returns.documents / "two\nlines.txt").write_text("x")
    (returns.documents / "invoice\u202efdp.exe").write_text("x")
    (returns.documents / ".hidden").write_text("x")
    os.mkfifo(returns.documents / "pipe")
    over, half, other = (returns.file(bytes(n)) for n in (20_000_001, 10_000_001, 10_000_001))
    said = {
        ("../secret.txt",): "has ..",
        (str(secret),): "a slash",
        ("link.txt",): "a link out of the folder",
        ("two\nlines.txt",): "a line break",
        ("invoice\u202efdp.exe",): "control character",
        ("folder",): "no plain file",
        ("pipe",): "no plain file",
        (".hidden",): "no such document",
        (over.name,): "20 MB",
        (half.name, other.name): "20,000,002 bytes, and the limit is 20 MB",
    }
    for names, words in said.items():
        refused = reply(agent, ana, attachments=list(map(document, names))).json
        assert (refused["code"], refused["field"]) == ("ATTACHMENT_REFUSED", "attachments")
        assert words in refused["message"], refused
    carried = {"filename": "a.txt", "contentBase64": "YQ=="}
    for given in ([carried], [document() | carried], [document()] * 21, "a.txt"):
        assert code(reply(agent, ana, attachments=given)) == "INVALID_ARGUMENTS"
    assert left(agent) == 1000
    listed = {each["id"] for each in agent.call("list_documents").json}
    assert not listed & {"link.txt", "folder", "two\nlines.txt", ".hidden", "pipe", over.name}
    path = returns.receives_a_file(b"x", ana.address, "../../x.txt")
    assert "has .." in reply(agent, path, attachments=[attachment(path.file)]).json["message"]


def test_a_file_is_found_however_its_name_was_saved(returns):
    name = "❤️ Größen 10.00\u202fAM.txt"
    (returns.documents / unicodedata.normalize("NFD", f" {name}")).write_bytes(b"")
    (returns.documents / "current.pdf").symlink_to(FORM_NAME)
    both = [document(name), document("current.pdf"), document("current.pdf")]
    sent = reply(returns.sender(), returns.receives(), attachments=both).json["attachments"]
    assert [(each["filename"], each["bytes"]) for each in sent] == [
        ("❤️ Größen 10.00 AM.txt", 0),
        ("current.pdf", len(FORM_BYTES)),
    ]


def test_the_same_mail_made_six_times_at_once_goes_once_and_leaves_no_file(returns):
    agent, ana, before = returns.sender(), returns.receives(), stored_parts(returns)
    large = [document(returns.file((words := os.urandom(1_000_000).hex()).encode()).name)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda _: reply(agent, ana, attachments=large), range(6)))
    assert len({each.hap["ticket_id"] for each in results if each.status == "ok"}) == 1
    assert left(agent) == 999
    sent = next(each.json for each in results if each.status == "ok")
    asked = {"id": sent["id"], "attachment": sent["attachments"][0]["id"], "offset": 899_000}
    assert agent.call("get_attachment", **asked).json["text"][:1000] == words[899_000:900_000]
    eventually(lambda: stored_parts(returns) == before)


def test_a_threads_key_attaches_nothing_of_another_thread_or_customer(returns):
    mei, ben = returns.receives_a_file(b"Mei's", MEI), returns.receives_a_file(b"Ben's", stranger())
    note = letter("Desk", COMPANY, To=TEAM, **following(mei))
    note.add_attachment("Her credit rating", filename="internal.txt")
    internal = f"{returns.deliver(note, 'sent').id}/2"
    agent = returns.woken(returns.sender(rules={"one_thread": True}), mei)
    assert agent.call("list_documents").json
    own = reply(agent, mei, attachments=[attachment(mei.file), document()])
    assert list(returns.went(own)[1]) == ["scan.txt", FORM_NAME]
    ids = ben.file, internal, f"{internal}0", "nothing/2"
    refused = [reply(agent, mei, attachments=[attachment(id)]).json for id in ids]
    assert (
        len({json.dumps(each).replace(id, "") for each, id in zip(refused, ids, strict=True)}) == 1
    )
    assert refused[0]["code"] == code(reply(agent, mei, attachments=[label("48077")]))
    assert refused[0]["code"] == "OUTSIDE_THREAD"

    opened = returns.sender(rules={"one_thread": True, "thread_key_connectors": ["labels"]})
    agent = returns.woken(opened, mei)
    assert reply(agent, mei, attachments=[label("48077")]).status == "ok"
    assert code(reply(agent, mei, attachments=[label("47950")])) == "OUTSIDE_THREAD"


@pytest.mark.parametrize(("rule", "status"), [("ask", "pending"), ("refuse", "refused")])
def test_another_customers_document_or_detail_in_a_file_is_a_leak(returns, rule, status):
    agent, mei = returns.sender(rules={"other_customers": rule}), returns.receives(MEI)
    ben = returns.receives(body=f"Please refund to {IBAN}. It is order 7734019.")
    assert agent.call("get_message", id=ben.id).status == "ok"
    (returns.documents / "Order 7734019.txt").write_text("Thank you.")
    holding = returns.file(f"Refund: {IBAN}".encode(), ""), returns.file(pdf(IBAN), ".pdf")
    for named in (
        label("47950"),
        document("Order 7734019.txt"),
        *(document(f.name) for f in holding),
    ):
        result = reply(agent, mei, attachments=[named])
        assert (result.status, code(result)) == (status, "OTHER_CUSTOMER"), named
    assert reply(agent, mei, attachments=[label("48077"), document()]).status == "ok"
    long = returns.file(b" " * 1_200_000)
    assert reply(agent, mei, attachments=[document(long.name)]).status == "ok"
    assert reply(agent, ben, attachments=[document(holding[1].name)]).status == "ok"
    if rule == "ask":  # the mark outlasts an edit of the text
        edit = result.json["proposal_id"], "--as", agent.owner, "--yes", "--set", "body=Hello"
        (marked,) = returns.json("approvals", "approve", *edit)["other_customers"]
        assert (marked["argument"], marked["owner"]) == ("attachments", ben.address)


def test_explain_and_replay_judge_attachments_as_the_gate_does(returns):
    agent, mei = returns.sender(connectors=["email", "labels"]), returns.receives(MEI)
    asked = mail(to=[MEI], in_reply_to=mei.id, attachments=[label("47950")])
    explained = returns.json("explain", "--agent", agent.name, "send_message", json.dumps(asked))
    assert explained["decision"] == "review" and "does not belong" in json.dumps(explained)
    assert reply(agent, mei, attachments=[label("48077")]).status == "ok"
    assert reply(agent, mei, attachments=[document()]).status == "ok"
    assert reply(agent, mei, attachments=[document("none.pdf")]).status == "refused"
    assert reply(agent, mei, attachments=[document(connector="archive")]).status == "refused"

    scope = {"allowed_attachment_sources": ["email:document", "archive:document"]}
    terms = {"profile": "hap-gateway/email@1.1", "scope": scope, "unrestricted_scope": True}
    (returns.folder / "draft.json").write_text(json.dumps(mandate_file([agent.name], **terms)))
    report = returns.json("replay", "draft.json", "--as", agent.owner)
    found = [each for value in report.values() if isinstance(value, list) for each in value]
    changes = [(each["was"], each["would"]) for each in found if "call_id" in each]
    assert sorted(changes, key=str) == [("allow", "refuse"), ("refuse", None)]
