"""`mailbox`, `check` and `email-mcp --mailbox`, with no server running."""

import json
import re
import shlex
from contextlib import closing

import pytest

from email_connector import added
from email_connector.errors import SetupError
from email_connector.live.account import Account
from email_connector.live.failures import SignInRefused
from gateway.admin.mailbox_settings import KNOWN, Changes
from gateway.admin.mailboxes import add_mailbox, edit_mailbox
from gateway.catalog.catalog import SHIPPED, LiveCatalog, load_catalog
from gateway.catalog.mailboxes import publish_mailboxes
from gateway.errors import Refusal
from gateway.upstream.mailbox_processes import SecretsFile
from tests.audit.books import export_of
from tests.conftest import ROOT
from tests.mailboxes.conftest import Company
from tests.stack import mandate_file

CATALOG = load_catalog(None)
IMAP, SMTP = "imaps://b@example.com@mail.example.com", "smtps://b@example.com@mail.example.com"
LIVE = {"EMAIL_FROM": "b@example.com", "EMAIL_IMAP_URL": IMAP, "EMAIL_SMTP_URL": SMTP}
PASSWORD = {"EMAIL_PASSWORD": "BILLING_PASSWORD"}
ELSEWHERE = {"EMAIL_SMTP_URL": "smtps://x@elsewhere.example"}


@pytest.fixture
def company(new_company):
    return new_company()


def change(company, how, values=(), variables=(), by=None):
    with company.database.write() as tx:
        how(tx, CATALOG, "billing", Changes(dict(values), dict(variables)), by)
    publish_mailboxes(company.database, company.settings.mailboxes_file)


def settings_of_billing(company, **variables):
    """What its `email-mcp` would run with."""
    given = company.env | variables
    return added.find("billing", given).environment(given, with_secrets=True)


@pytest.mark.parametrize(
    ("name", "changes", "says"),
    [
        ("email", Changes(), "has the id email"),
        ("BILLING", Changes(), "already"),
        ("a__b", Changes(), "cannot start a tool's name"),
        ("../up", Changes(), "cannot start a tool's name"),
        ("x", Changes({"EMAIL_FROM": "a@a.example, b@a.example"}), "not one address"),
        ("x", Changes({"EMAIL_IMAP_URL": "imaps://me:sesame@host.example"}), "holds a password"),
        ("x", Changes({"EMAIL_IMAP_URL": "imaps://me@a.example:1/sesame@host"}), "not an IMAP"),
        ("x", Changes({"EMAIL_IMAP_URL": "https://me@host.example"}), "not an IMAP"),
        ("x", Changes(LIVE | {"EMAIL_SMTP_URL": ""}), "--smtp"),
        ("x", Changes(LIVE | {"EMAIL_FROM": ""}), "--from"),
        ("x", Changes(LIVE | {"EMAIL_IMAP_URL": ""}), "--imap"),
        ("x", Changes(LIVE), "--password-env"),
        ("x", Changes(LIVE, {"EMAIL_PASSWORD": "sesame"}), "Never give the secret itself"),
        ("x", Changes(LIVE, {"EMAIL_PASSWORD": "HAP_DATA_KEY"}), "the gateway's own"),
        ("x", Changes({"EMAIL_PASSWORD": "sesame"}), "--secret EMAIL_PASSWORD=VARIABLE"),
        ("x", Changes({"EMAIL_PASS": "sesame"}), "looks like a secret"),
        ("x", Changes({"EMAIL_PASWORD": "sesame"}), "looks like a secret"),
        ("x", Changes({"EMAIL_MODE": "live"}), "Leave EMAIL_MODE out"),
        ("x", Changes({"LD_PRELOAD": "sesame"}), "such as EMAIL_SENT_FOLDER"),
        ("x", Changes(port=8500), "billing has the port 8500"),
    ],
)
def test_an_unsound_mailbox_is_refused_without_repeating_a_password(
    with_billing, name, changes, says
):
    with pytest.raises(Refusal) as refused, with_billing.database.write() as tx:
        add_mailbox(tx, CATALOG, name, changes)
    assert says in refused.value.message and "sesame" not in refused.value.message


@pytest.fixture(scope="module")
def with_billing(tmp_path_factory):
    with closing(Company(tmp_path_factory.mktemp("commands"))) as made:
        made.json("mailbox", "add", "billing", "--port", 8500)
        yield made


def test_every_setting_of_the_connector_is_known_to_the_gateway():
    source = "".join(file.read_text() for file in (ROOT / "email_connector").rglob("*.py"))
    own = {"EMAIL_MODE", "EMAIL_MCP_TOKEN", "EMAIL_MAILBOX_NAME", "EMAIL_MAILBOX_INSTANCE"}
    assert set(re.findall(r'"(EMAIL_[A-Z_]+)"', source)) - own == set(KNOWN)


def test_a_mailbox_inherits_nothing_of_the_first(company):
    change(company, add_mailbox, {"EMAIL_LATER": "one"})
    firsts = LIVE | {"EMAIL_MODE": "live", "EMAIL_PASSWORD": "x", "DATABASE_URL": "first.db"}
    found = settings_of_billing(company, **firsts)
    assert (found["EMAIL_MODE"], found["EMAIL_LATER"]) == ("simulation", "one")
    assert not any(found.get(name) for name in firsts.keys() - {"EMAIL_MODE"})


def test_a_secret_that_is_named_in_the_console_waits_for_the_operators_consent(company):
    change(company, add_mailbox, LIVE, PASSWORD, by=company.user("admin"))
    for consent in ("", IMAP, f"{IMAP} smtps://b@other.example"):
        with pytest.raises(SetupError, match="BILLING_PASSWORD_FOR="):
            settings_of_billing(company, BILLING_PASSWORD="sesame", BILLING_PASSWORD_FOR=consent)
    lines = f"\ufeffBILLING_PASSWORD='se $ame'\r\nBILLING_PASSWORD_FOR='{IMAP} {SMTP}'\r\n"
    company.settings.mailbox_secrets_file.write_text(lines, "utf-8")
    assert settings_of_billing(company)["EMAIL_PASSWORD"] == "se $ame"


def test_the_console_cannot_point_an_operators_password_at_another_server(company):
    admin = company.user("admin")
    change(company, add_mailbox, LIVE, PASSWORD)
    change(company, edit_mailbox, {"EMAIL_SENT_FOLDER": "Out"}, by=admin)
    assert settings_of_billing(company, BILLING_PASSWORD="sesame")["EMAIL_PASSWORD"] == "sesame"
    change(company, edit_mailbox, ELSEWHERE, by=admin)
    change(company, edit_mailbox, {"EMAIL_SENT_FOLDER": "Sent"})
    with pytest.raises(SetupError, match="were chosen in the console"):
        settings_of_billing(company, BILLING_PASSWORD="sesame")


def test_a_variable_named_in_the_console_during_the_trial_needs_consent_once_live(company):
    change(company, add_mailbox, (), {"EMAIL_SMTP_PASSWORD": "OTHERS"}, by=company.user("admin"))
    change(company, edit_mailbox, LIVE, PASSWORD)
    with pytest.raises(SetupError, match="OTHERS_FOR="):
        settings_of_billing(company, BILLING_PASSWORD="x", OTHERS="y")


def test_an_oauth_sign_in_is_not_shown_to_servers_that_were_changed_since(company):
    def sign_in():
        return Account.read(settings_of_billing(company)).smtp_credentials

    google = {"EMAIL_IMAP_URL": "imaps://b@imap.gmail.com", "EMAIL_OAUTH_CLIENT_ID": "desk"}
    change(company, add_mailbox, LIVE | google)
    sign_in().keep({"access_token": "a", "refresh_token": "r"})
    shown = []
    sign_in().sign_in("EMAIL_SMTP_URL", shown.append)
    change(company, edit_mailbox, ELSEWHERE, by=company.user("admin"))
    with pytest.raises(SignInRefused, match="email-mcp login --mailbox billing"):
        sign_in().sign_in("EMAIL_SMTP_URL", shown.append)
    assert shown == ["a"]


def test_the_console_sets_no_file_and_a_member_sets_nothing(company):
    admin, member = company.user("admin"), company.user("member")
    for values, variables, by, says in [
        ({"EMAIL_CA_FILE": "/etc/passwd"}, {}, admin, "cannot be set in the console"),
        (LIVE, {"EMAIL_PASSWORD": "EMAIL_PASSWORD"}, admin, "belongs to the mailbox email"),
        (LIVE, {"EMAIL_PASSWORD": "DATABASE_URL"}, admin, "the gateway's own"),
        ({}, {}, member, "Only an admin"),
    ]:
        with pytest.raises(Refusal, match=says):
            change(company, add_mailbox, values, variables, by)


def test_a_mailbox_that_has_been_live_keeps_its_address_under_a_mandate(company):
    change(company, add_mailbox, {"EMAIL_FROM": "trial@example.com"})
    company.agent(connectors=["billing"])
    change(company, edit_mailbox, LIVE, PASSWORD)
    change(company, edit_mailbox, {"EMAIL_FROM": "Accounts <B@example.com>"})
    assert company.json("mailbox", "edit", "billing", "--simulated")["mode"] == "simulation"
    with pytest.raises(Refusal, match="Another address is another mailbox"):
        change(company, edit_mailbox, {"EMAIL_FROM": "board@example.com"})


def test_the_guides_commands_work_and_are_in_a_log_without_addresses(company):
    pages = (ROOT / "docs" / part / "mailboxes.md" for part in ("guides", "reference"))
    guide = "".join(page.read_text("utf-8") for page in pages).replace("\\\n", "")
    company.user("admin")
    (company.folder / "invoices.json").write_text(re.search(r"```json\n(.*?)```", guide, re.S)[1])
    for line in re.findall(r"^hap-gateway ((?:mailbox|agent|mandate) .*)$", guide, re.M):
        assert (ran := company.run(*shlex.split(line), input="yes\n")).returncode == 0, ran.stderr
    log = export_of(company)
    kinds = [entry["kind"] for entry in log if entry["kind"].startswith("mailbox")]
    assert kinds == ["mailbox_added", "mailbox_changed", "mailbox_removed"]
    assert "example.com" not in json.dumps(log)
    assert company.json("audit", "verify", "audit.jsonl")["valid"]


def test_a_backup_has_the_mailboxes(with_billing, new_company):
    file = with_billing.json("backup", "create", with_billing.folder / "saved")["file"]
    other = new_company(
        HAP_DATA_KEY=(with_billing.settings.data_dir / "data.key").read_text().strip()
    )
    other.env["HAP_DATA_DIR"] = str(other.folder / "empty")
    assert "--record billing.record.json" in other.run("backup", "restore", file).stdout
    empty = {"mode": "simulation", "exported_at": "2026-01-01T00:00:00Z", "sent": [], "changes": []}
    (other.folder / "first.json").write_text(json.dumps(empty | {"refusals": []}))
    assert other.json("backup", "resume", "--record", "first.json")["without_record"] == ["billing"]
    [before], [after] = (each.json("mailbox", "list") for each in (with_billing, other))
    assert (after["instance"], after["port"]) == (before["instance"], 8500)


def test_a_mailbox_is_mapped_by_the_operators_manifest_and_no_file_takes_its_name(with_billing):
    manifest = json.loads((SHIPPED / "email.manifest.json").read_bytes())
    manifest["tools"]["send_message"]["permission"] = "ask"
    (with_billing.profiles / "email.manifest.json").write_text(json.dumps(manifest))
    catalog = LiveCatalog(with_billing.profiles)
    catalog.follow_mailboxes(with_billing.database, "127.0.0.1")
    rival = with_billing.profiles / "rival.manifest.json"
    rival.write_text(json.dumps(manifest | {"id": "rival", "prefix": "billing__"}))

    assert not catalog.reload() and "as the mailbox billing does" in catalog.problem
    assert catalog.current.manifests["billing"].tools["send_message"].permission == "ask"
    assert "as the mailbox billing does" in with_billing.run("check", rival).stderr


@pytest.mark.parametrize(
    ("prefix", "said"), [("billing__", "as the mailbox billing does"), ("", "has too")]
)
def test_renaming_does_not_let_two_tools_be_signed_under_one_name(with_billing, prefix, said):
    manifest = json.loads((SHIPPED / "email.manifest.json").read_bytes())
    for name, rule in manifest["tools"].items():
        rule["exposedAs"] = f"other_{name}"
    rival = with_billing.profiles / "rival.manifest.json"
    rival.write_text(json.dumps(manifest | {"id": "rival", "prefix": prefix}))

    checked = with_billing.run("check", rival)
    assert checked.returncode == 1 and said in checked.stderr


def test_check_holds_each_mandate_against_the_connectors_that_it_covers(with_billing):
    def warnings(*mandates, options=()):
        files = [with_billing.folder / f"{n}.json" for n, _ in enumerate(mandates)]
        for file, terms in zip(files, mandates, strict=True):
            file.write_text(json.dumps(mandate_file(["bot"], name=file.stem, **terms)))
        ran = with_billing.run("check", "--strict", "--json", *options, *files)
        codes = [each["code"] for each in json.loads(ran.stdout)["problems"]]
        assert ran.returncode == bool(codes)
        return codes

    first, billing = {"connectors": ["email"]}, {"connectors": ["billing"]}
    assert warnings() == []
    assert warnings({}) == ["all-connectors"]
    assert warnings(first, billing) == []
    assert warnings({"connectors": ["email", "billing"]}, billing) == ["pointless"]
    assert warnings({"connectors": ["returns"]})
    assert warnings({"connectors": ["returns"]}, options=["--mailbox", "returns"]) == []


def test_a_broken_line_of_the_secrets_file_is_named_once_without_its_value(company, caplog):
    change(company, add_mailbox, LIVE, PASSWORD)
    file = company.settings.mailbox_secrets_file
    file.write_text("OTHER=1\n\nBILLING_PASSWORD='it's sesame\n", "utf-8")
    secrets = SecretsFile(file)
    assert secrets.values() == secrets.values() == {"OTHER": "1"}
    with pytest.raises(SetupError) as refused:
        settings_of_billing(company)
    [logged] = caplog.messages
    for said in (logged, str(refused.value)):
        assert f"Line 3 of {file}" in said and "sesame" not in said

    file.write_text(r"BILLING_PASSWORD='it\'s \\ sesame'", "utf-8")
    password = settings_of_billing(company)["EMAIL_PASSWORD"]
    assert secrets.values()["BILLING_PASSWORD"] == password == r"it's \ sesame"
