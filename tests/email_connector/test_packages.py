import copy
import hashlib
import json

import jsonschema
import pytest

from email_connector import packages
from email_connector.errors import Refused
from email_connector.tools import TOOLS
from tests.conftest import ROOT
from tests.email_connector.harness import EXAMPLE


def changed(path, value):
    document = place = copy.deepcopy(EXAMPLE)
    *parents, last = (int(step) if step.isdigit() else step for step in path.split("."))
    for step in parents:
        place = place[step]
    place[last] = value
    return document


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("name", " ", "`name` is required"),
        ("cases", [], "`cases` must be a non-empty array"),
        ("cases.1", "text", "cases[1] must be an object"),
        ("cases.1.id", "order-status", 'cases[1].id "order-status" appears twice'),
        ("cases.2.request", None, "cases[2].request is required"),
        ("cases.2.request.from", "a@b.example", "cases[2].request.from is required to be an obj"),
        ("cases.2.request.from.email", "a", "cases[2].request.from.email must be a valid email"),
        ("cases.0.reply.body", "", "cases[0].reply.body is required"),
        ("cases.0.notes", 5, "cases[0].notes must be a string"),
        ("email", None, "`email` must be a valid email address"),
        ("stock", 10**400, "holds a number that is too large"),
    ],
)
def test_a_wrong_package_is_refused_by_its_field(path, value, message):
    with pytest.raises(Refused) as refusal:
        packages.parse(changed(path, value))
    assert str(refusal.value).startswith(f"Package (inline): {message}")


def test_the_package_in_the_manual_is_valid():
    manual = (ROOT / "docs/reference/simulator.md").read_text("utf-8")
    shown = manual.partition("```json")[2].partition("```")[0]
    assert [case.id for case in packages.parse(json.loads(shown)).cases] == ["order-status"]


def test_blank_notes_are_no_notes():
    assert packages.parse(changed("cases.0.notes", "")).cases[0].notes is None


def test_the_company_address_is_made_from_the_name():
    assert packages.company("Müller & Co.", None).email == "office@m-ller-co.com"
    assert packages.company("株式会社", None).email == "office@company.com"


def test_the_hash_is_of_the_json_that_javascript_writes():
    least = {"cases": EXAMPLE["cases"][:1], "name": "N"}
    extra = {"10": 120.0, "9": 1e21, "\uffff": True, "🙂": None, "01": "é"}
    written = '{"9":1e+21,"10":120,"01":"é","🙂":null,"\uffff":true}'
    start = json.dumps(least, sort_keys=True, separators=(",", ":"))[:-1]
    expected = hashlib.sha256(f'{start},"z":{written}}}'.encode()).hexdigest()
    assert packages.parse(least | {"z": extra}).sha256 == expected


@pytest.mark.parametrize(
    ("name", "digest"),
    [
        ("example", "9de706659bd9079e05e723cbfdf732efc4d356d248f81cc5836994812788855a"),
        ("erp", "d232e11a1204c5ced6c63e3ee57e2ad2217ae6393d4c64fea390a361e212eb59"),
    ],
)
def test_published_packages_fit_the_schema_and_hash_as_elsewhere(shared, name, digest):
    document = json.loads((shared / f"data/email/package.{name}.json").read_text("utf-8"))
    (tool,) = [tool for tool in TOOLS if tool["name"] == "load_simulation"]
    jsonschema.validate({"package": document}, tool["inputSchema"])
    assert packages.parse(document).sha256 == digest
