"""`check` and `init`. Neither may need a database, so the one that is named does not exist."""

import json

import pytest
from jsonschema import Draft202012Validator

from gateway.catalog.catalog import SHIPPED
from gateway.catalog.documents import json_schema
from gateway.catalog.manifests import Manifest
from gateway.diagnostics.check import check_files
from gateway.diagnostics.init import SCHEMAS
from gateway.mandates.file_format import MandateFile
from tests.catalog.documents import GONE, changed, payments_profile, saved, shipped
from tests.conftest import ROOT, free_port
from tests.processes import Process, clean_environment
from tests.stack import mandate_file

MANIFEST, PROFILE = shipped("email.manifest.json"), shipped("email.profile.json")
DENIED = {"permission": "deny"}
SEND = "tools.send_message"


@pytest.fixture
def run(tmp_path):
    nowhere = f"postgresql://nobody@127.0.0.1:{free_port()}/none"

    def run(*argv, **more):
        environment = clean_environment(
            HAP_DATA_DIR=tmp_path / "data", DATABASE_URL=nowhere, **more
        )
        return Process(["hap-gateway", *argv], environment, cwd=tmp_path).wait()

    yield run
    assert not (tmp_path / "data").exists()


def warnings(folder, *documents):
    paths = [saved(folder / f"{number}.json", each) for number, each in enumerate(documents)]
    return {(f.file.stem, f.path, f.code) for f in check_files(paths, None).findings}


def test_the_shipped_files_pass_strictly(run):
    ran = run(
        "check", "--strict", "--json", *SHIPPED.glob("*.json"), ROOT / "examples/hosted-email"
    )
    report = json.loads(ran.stdout)
    assert (ran.returncode, report["problems"]) == (0, [])
    assert report["skipped"] == [str(SHIPPED / "example.package.json")]


def test_the_crm_example_passes_strictly_with_the_profile_that_it_names(shared):
    checked = check_files([ROOT / "examples/crm", shared / "data/hap/profiles/customers"], None)
    assert (len(checked.kinds), checked.findings) == (3, [])


def test_init_writes_files_that_pass_and_fit_their_schemas_and_overwrites_none(run, tmp_path):
    assert run("init", "my rules").returncode == 0
    folder = tmp_path / "my rules"
    ran = run("check", "--strict", HAP_PROFILES_DIR=folder)
    assert ran.stdout == "No problems in 1 mandate, 1 manifest, 1 profile.\n"
    for path in folder.glob("*.json"):
        document = json.loads(path.read_bytes())
        validator = Draft202012Validator(json.loads((folder / document["$schema"]).read_bytes()))
        validator.validate(document)
        assert not validator.is_valid(document | {"misspelt": 1})

    (folder / "email.profile.json").unlink()
    assert "nothing was written" in run("init", folder).stderr
    assert not (folder / "email.profile.json").exists()


@pytest.mark.parametrize(("kind", "model"), [("manifest", Manifest), ("mandate", MandateFile)])
def test_a_shipped_schema_is_that_of_the_model_which_reads_the_file(kind, model):
    assert json.loads(SCHEMAS[kind].read_bytes()) == json_schema(model)


def test_every_problem_of_every_file_is_reported_at_once(run, tmp_path):
    manifest = changed(MANIFEST | {"prefx": ""}, "tools.get_message.category", "reed")
    saved(tmp_path / "a.json", changed(manifest, f"{SEND}.staticExecution.action_type", "snd"))
    saved(tmp_path / "b.json", mandate_file(["a"], {"read_daly_max": 1}, aprovers=[]))
    (tmp_path / "c.json").write_text('{\n"id": "x",,\n}')
    saved(tmp_path / "d.json", {"hello": 1})

    ran = run("check", "a.json", "b.json", "c.json", "d.json", "e.json")

    expected = [
        ("a.json: error: tools.get_message.category:", "Did you mean 'read'?"),
        ("a.json: error: prefx:", "Did you mean 'prefix'?"),
        (f"a.json: error: {SEND}.staticExecution.action_type:", "Did you mean 'send'?"),
        ("b.json: error: aprovers:", "Did you mean 'approvers'?"),
        ("b.json: error: bounds.read_daly_max:", "Did you mean 'read_daily_max'?"),
        ("c.json: error:", "line 2, column 11"),
        ("d.json: error:", "is no profile"),
        ("e.json: error:", "No such file"),
        ("8 errors", ""),
    ]
    lines = ran.stderr.splitlines()
    assert (ran.returncode, len(lines)) == (1, len(expected))
    for start, said in expected:
        assert any(line.startswith(start) and said in line for line in lines), (start, lines)


def test_a_warning_fails_only_a_strict_check(run, tmp_path):
    saved(tmp_path / "rules/mail.json", MANIFEST)
    lax, strict = run("check", "rules"), run("check", "rules", "--strict")
    assert (lax.returncode, strict.returncode) == (0, 1)
    assert "End it in .manifest.json. [misnamed]" in lax.stderr


def test_a_limit_that_no_tool_feeds_is_a_warning_until_a_manifest_accepts_it(tmp_path):
    unread = MANIFEST
    for tool in ("list_messages", "get_message", "get_thread"):
        unread = changed(unread, f"tools.{tool}.read.countBound", GONE)
    code = "unfed:read_daily_max"

    assert warnings(tmp_path, unread) == {("0", "tools", code)}
    assert warnings(tmp_path, unread, PROFILE) == {
        ("1", "boundsSchema.fields.read_daily_max", code)
    }
    assert warnings(tmp_path, unread | {"acceptWarnings": {code: "Reads are free."}}) == set()


@pytest.mark.parametrize(
    ("document", "codes"),
    [
        (changed(MANIFEST, f"{SEND}.executionMapping.cc", GONE), {"unmapped:cc"}),
        (
            changed(
                MANIFEST,
                f"{SEND}.executionMapping.cc",
                {"field": "allowed_domains", "transform": "join_domains"},
            ),
            {"partly-mapped:cc"},
        ),
        (
            changed(
                MANIFEST,
                f"{SEND}.executionMapping",
                {"to": {"field": "recipient_count", "transform": "length"}},
            ),
            {
                f"{kind}:allowed_{what}"
                for kind in ("unfed", "missing")
                for what in ("domains", "recipients")
            },
        ),
        (payments_profile() | {"ownerSignature": {"required": True}}, {"unsignable"}),
        (
            mandate_file(
                ["a"],
                commitment_mode="review_above_cap",
                above_cap_caps={"recipient_max": 3},
                above_cap_approvers="ana",
            ),
            {"idle-cap"},
        ),
    ],
)
def test_what_is_valid_and_wrong_is_a_warning(tmp_path, document, codes):
    assert {code for _, _, code in warnings(tmp_path, document)} == codes


def test_a_mandate_that_a_wider_one_makes_pointless_is_a_warning(tmp_path):
    wide, careful = mandate_file(["a"]), mandate_file(["a"], name="b", commitment_mode="review")
    assert warnings(tmp_path, careful, wide) == {("0", "", "pointless")}
    assert warnings(tmp_path, wide, wide | {"name": "copy"}) == {("1", "", "pointless")}
    assert warnings(tmp_path, wide, careful | {"name": "support"}) == set()


def test_a_fault_elsewhere_is_reported_only_if_the_checked_file_causes_it(tmp_path):
    saved(tmp_path / "live/broken.manifest.json", {"tools": 1})
    mandate = saved(tmp_path / "m.json", mandate_file(["a"]))
    assert check_files([mandate], tmp_path / "live").findings == []

    newest = shipped("email-1.1.profile.json")
    renamed = json.loads(json.dumps(newest).replace('"file"', '"put_away"'))
    found = check_files([saved(tmp_path / "p.json", renamed)], tmp_path / "live").findings
    assert {f.file for f in found if f.severity == "error"} == {SHIPPED / "email.manifest.json"}


def test_connect_holds_a_manifest_against_the_connectors_own_tools(run, new_stack, tmp_path):
    stack = new_stack()
    connector = {name: stack.env[name] for name in ("EMAIL_MCP_URL", "EMAIL_MCP_TOKEN")}
    assert "mcp: The connector cannot be reached" in run("check", "--connect", **connector).stderr
    stack.start_simulator()
    assert run("check", "--connect", "--strict", **connector).returncode == 0

    manifest = changed(MANIFEST, f"{SEND}.acceptWarnings", GONE)
    manifest = changed(manifest, f"{SEND}.executionMapping.subjct", "_subject")
    manifest = changed(manifest, "tools.get_message.pin", "sha256:0")
    manifest = changed(manifest, "tools.list_mail", MANIFEST["tools"]["list_messages"])
    ran = run("check", saved(tmp_path / "a.json", manifest), "--connect", "--json", **connector)

    found = {each["code"]: each["message"] for each in json.loads(ran.stdout)["problems"]}
    assert set(found) == {
        "unbound:in_reply_to",
        "no-such-argument:subjct",
        "withheld",
        "no-such-tool",
    }
    assert "Did you mean 'subject'?" in found["no-such-argument:subjct"]


@pytest.mark.parametrize(
    ("name", "prefix"), [("orders.find", None), ("f" * 59, None), ("find", "shop.")]
)
def test_a_name_that_models_cannot_use_is_a_warning_until_it_is_changed(tmp_path, name, prefix):
    read = {"category": "read", "boundField": "read_access", "requiredValue": "unlimited"}
    manifest = {"id": "shop", "profile": "email", "mcp": {"url": "http://127.0.0.1:1/mcp"}}
    given = manifest | {"prefix": prefix, "tools": {name: read, "no.one": read | DENIED}}
    assert warnings(tmp_path, given) == {("0", f"tools.{name}", "tool-name")}

    renamed = {name: read | {"exposedAs": "f" * 58}}
    assert warnings(tmp_path, manifest | {"tools": renamed}) == set()
    twice = manifest | {"tools": renamed | {"f" * 58: read}}
    assert warnings(tmp_path, twice) == {("0", f"tools.{'f' * 58}", "INVALID_FILE")}
