import json
import random

import pytest

from gateway.catalog.catalog import load_catalog
from gateway.catalog.manifests import parse_manifest, profile_problems
from gateway.errors import Invalid, Refusal
from tests.catalog.documents import GONE, changed, damaged, saved, shipped

MANIFEST = shipped("email.manifest.json")


def refusal_of(folder):
    with pytest.raises(Refusal) as refusal:
        load_catalog(folder)
    return refusal.value.message


def test_every_published_profile_loads_unchanged(shared):
    folder = shared / "data/hap/profiles"
    published = {json.loads(path.read_bytes())["id"] for path in folder.rglob("*.json")}
    catalog = load_catalog(folder)

    assert len(published) == 6 and published <= catalog.profiles.keys()
    assert list(catalog.profile("charge@0.5").scope) == ["currency", "action_type"]
    with pytest.raises(Invalid, match=r"could mean .* Give the whole id"):
        catalog.profile("email@0.7")


@pytest.mark.parametrize("name", ["package.example.json", "package.erp.json"])
def test_a_published_package_loads_through_the_gateway(shared, stack, name):
    path = shared / "data/email" / name
    owner = stack.agent(bounds={"setup_daily_max": 1}).owner

    stack.json("call", "--as", owner, "load_simulation", "--arg", f"package=@{path}")

    requests = {case["request"]["body"] for case in json.loads(path.read_bytes())["cases"]}
    assert {message["body"] for message in stack.export()["inbox"]} == requests


def test_an_operators_file_replaces_the_shipped_one_and_hidden_files_are_left_alone(tmp_path):
    saved(tmp_path / "a/b/My.Manifest.JSON", MANIFEST | {"prefix": "mail_"})
    saved(tmp_path / ".git/old.manifest.json", [])
    assert load_catalog(tmp_path).manifests["email"].exposed("get_message") == "mail_get_message"


def test_two_files_cannot_share_an_id_or_a_tool_name(tmp_path):
    saved(tmp_path / "a.manifest.json", MANIFEST | {"id": "second"})
    assert "'send_message', which email has too" in refusal_of(tmp_path)
    saved(tmp_path / "b.manifest.json", MANIFEST | {"id": "second"})
    assert f"is also the id in {tmp_path}/a.manifest.json" in refusal_of(tmp_path)


@pytest.mark.parametrize(
    ("path", "value", "said"),
    [
        ("send_message.category", GONE, "is missing"),
        ("send_message.staticExecution.action_type", GONE, "every write needs one"),
        ("send_message.staticExecution.action_type", "snd", "Did you mean 'send'?"),
        ("send_message.staticExecution.recipient_count", True, "a string or a number"),
        ("send_message.executionMapping.cc", "action_type", "which is a constant"),
        ("send_message.executionMapping.cc", "allowed_domain", "Did you mean 'allowed_domains'?"),
        ("send_message.answers.tool", "send_message", "is no read tool"),
        ("send_message.acceptWarnings.x", " ", "must not be empty"),
        ("get_message.permission", "ask", "needs a ticket"),
        ("get_message.requiredValue", "unlimted", "Did you mean 'unlimited'?"),
        ("get_message.read.countBound", "recipient_max", "the profile has no"),
    ],
)
def test_a_fault_in_a_manifest_is_named_by_file_and_path(tmp_path, path, value, said):
    file = saved(tmp_path / "a.manifest.json", changed(MANIFEST, f"tools.{path}", value))
    message = refusal_of(tmp_path)
    assert message.startswith(f"{file}: tools.{path}: ") and said in message


def test_a_damaged_manifest_is_read_or_refused_and_never_crashes():
    profiles, refused = list(load_catalog(None).profiles.values()), 0
    for document in damaged(MANIFEST, random.Random(2), 400):
        try:
            refused += any(profile_problems(parse_manifest(document, profiles), profiles))
        except Invalid:
            refused += 1
    assert refused > 300
