"""Reading what a source of attachments answers."""

import base64
import json

import pytest

from gateway.catalog.manifests import DocumentKind
from gateway.errors import Code, Refusal
from gateway.gate.sources import document_in
from gateway.store.calls.call import Reference
from gateway.upstream.replies import OVERSIZE, UNREACHABLE, Answered, MaybeRun, NotRun

KIND = DocumentKind.model_validate({"tool": "get", "ownerPaths": ["customer", "others"]})
ABOUT = {"filename": "a.txt", "contentBase64": base64.b64encode(b"Label").decode()}


def text(**about):
    return {"type": "text", "text": json.dumps(ABOUT | about)}


def read(reply):
    return document_in(reply, Reference("erp", "label", "1"), KIND, 100)


@pytest.mark.parametrize(
    "result",
    [
        {"content": [text()]},
        {"content": [text(contentBase64="TGFi\r\nZWw=\r\n", contentType="\ud800")]},
        {"content": [], "structuredContent": ABOUT},
        {"content": [text(contentBase64=None), {"resource": {"blob": ABOUT["contentBase64"]}}]},
    ],
)
def test_a_document_is_read_from_each_form_of_result(result):
    file, content, words, _ = read(Answered(result))
    assert (file.content_type, content, words) == ("application/octet-stream", b"Label", "Label")
    assert file.owners == ()


def test_its_owners_are_those_who_can_be_read():
    named = text(customer="Ana <ANA@ruiz.example>", others=[{"email": "b@b.example"}, 7, "no one"])
    assert read(Answered({"content": [named]})).file.owners == ("ana@ruiz.example", "b@b.example")


@pytest.mark.parametrize(
    ("reply", "code", "said"),
    [
        (Answered({"content": [text(filename=name)]}), Code.ATTACHMENT_REFUSED, said)
        for name, said in {
            "../a": "could be a path",
            "a\nb": "a line break",
            "a\u202efdp.exe": "control character",
            "what=?.txt": "has =?",
            "a" * 256: "over 255",
            " ": "no name",
        }.items()
    ]
    + [
        (Answered({"content": [text(contentBase64="ä")]}), Code.ATTACHMENT_REFUSED, "no base64"),
        (MaybeRun(OVERSIZE), Code.ATTACHMENT_REFUSED, "HAP_MAX_RESULT_BYTES"),
        (NotRun(UNREACHABLE), Code.CONNECTOR_UNAVAILABLE, "Try again later"),
    ],
    ids=range(9),
)
def test_what_cannot_be_attached_is_refused_with_its_cause(reply, code, said):
    with pytest.raises(Refusal) as refused:
        read(reply)
    assert refused.value.code is code and said in refused.value.message
