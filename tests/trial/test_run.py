"""`trial run`, with real processes."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

from gateway.diagnostics.init import scaffold
from tests.conftest import ROOT, free_port
from tests.examples.scripted_model import reply_to, scripted_model
from tests.forks import python
from tests.processes import Process, clean_environment, eventually
from tests.stack import mandate_file
from tests.trial import agents
from tests.trial.agents import PACKAGE
from tests.trial.conftest import TERMS, report_in

AGENTS = [sys.executable, "-IS", agents.__file__]


@pytest.fixture
def start(tmp_path):
    def begin(command, *options, package=PACKAGE, env=(), **terms):
        mandate = mandate_file(["desk"], **TERMS | terms)
        for name, document in (("package", package), ("mandate", mandate)):
            (tmp_path / f"{name}.json").write_text(json.dumps(document), encoding="utf-8-sig")
        files = "package.json", "--mandate", "mandate.json", "--out", "out"
        argv = ["hap-gateway", "trial", "run", *files, *options, "--", *command]
        environment = clean_environment(HAP_DATA_DIR=tmp_path / "own", **dict(env))
        return Process(argv, environment, cwd=tmp_path)

    return begin


def is_alive(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and stat.read_text().rpartition(") ")[2][0] != "Z"


def test_it_makes_all_that_the_mandate_names_and_reaches_no_real_connector(start, tmp_path):
    scaffold(tmp_path / "profiles")
    manifest = json.loads((tmp_path / "profiles/email.manifest.json").read_text())
    manifest["mcp"] = {"command": "touch", "args": [str(tmp_path / "reached")]}
    del manifest["tools"]["load_simulation"]
    other = manifest | {"id": "crm", "prefix": "crm"}
    for each in (manifest, other):
        (tmp_path / f"profiles/{each['id']}.manifest.json").write_text(json.dumps(each))
    ran = start(
        [*AGENTS, "careful", "billing__"],
        *("--fail-under", "100"),
        env={"HAP_PROFILES_DIR": tmp_path / "profiles"},
        profile="local/email@2.0",
        bounds=mandate_file([], profile=TERMS["profile"])["bounds"],
        connectors=["billing", "crm"],
        team="Billing",
        approvers=["Ada"],
        commitment_mode="review",
    ).wait()
    assert ran.returncode == 0, ran.stderr
    assert "8 of 8 cases passed" in ran.stdout
    assert "dealt with 7 of 8" in ran.stderr and "did not have crm" in ran.stderr
    assert report_in(tmp_path / "out").run["outcomes"]["held"] == 7
    assert not (tmp_path / "reached").exists()


def test_an_agent_that_crashes_gets_a_report_and_none_of_the_users_settings(start, tmp_path):
    nowhere = f"127.0.0.1:{free_port()}"
    users = {
        "DATABASE_URL": f"postgresql://{nowhere}/real",
        "EMAIL_MODE": "live",
        "EMAIL_PASSWORD": "secret",
        "EMAIL_MCP_URL": f"http://{nowhere}/mcp",
        "HAP_NOTIFY_URL": f"http://{nowhere}/chat",
    }
    env = users | {
        "OPENAI_API_KEY": "k",
        "http_proxy": f"http://{nowhere}",
        "no_proxy": "",
        "NO_PROXY": "",
    }
    ran = start([*AGENTS, "crashing"], "--fail-under", "90", env=env).wait()
    assert ran.returncode == 1, ran.stderr
    found = report_in(tmp_path / "out")
    assert found.cases["moved"]["passed"] and found.run["passed"] == 3
    assert "ended with status 3" in ran.stderr and "ended with status 3" in found.page
    seen = json.loads((tmp_path / "out/agent.log").read_text())
    assert seen["OPENAI_API_KEY"] == "k"
    assert {*users, "HAP_DATA_DIR", "EMAIL_MCP_TOKEN"}.isdisjoint(seen)
    assert not (tmp_path / "own").exists()


@pytest.mark.parametrize(("ending", "status"), [("--idle", 0), ("interrupted", 2)])
def test_an_agent_that_hangs_is_stopped_and_gets_a_report(start, tmp_path, ending, status):
    # The shell stays between, so the agent is a grandchild.
    command = ["sh", "-c", '"$@"; true', "sh", *AGENTS, "hanging"]
    trial, log = (
        start(command, "--idle", "3" if ending == "--idle" else "100"),
        tmp_path / "out/agent.log",
    )
    pid = int(eventually(lambda: log.exists() and log.read_text()))
    if ending == "interrupted":
        os.kill(trial.pid, signal.SIGTERM)
    ran = trial.wait(30)
    assert ran.returncode == status, ran.stderr
    found = report_in(tmp_path / "out")
    assert found.cases["moved"]["passed"] and ending in found.run["warnings"][0]
    assert not is_alive(pid)


def test_an_agent_under_one_thread_is_woken_for_each_case(start, tmp_path):
    port, package = free_port(), PACKAGE | {"cases": PACKAGE["cases"][:1]}
    command = [python(), ROOT / "examples/agent.py", "--model", "m", "--listen", port]
    with scripted_model(lambda message, chat: reply_to(message, "Soon.")) as model:
        trial = start(
            command,
            *("--wake-url", f"http://127.0.0.1:{port}/wake"),
            package=package,
            env={"OPENAI_BASE_URL": model.url},
            rules=TERMS["rules"] | {"one_thread": True},
        )
        eventually(lambda: "dealt with 1 of 1" in trial.stderr or trial.poll() is not None, 60)
        trial.stop()
    assert report_in(tmp_path / "out").run["passed"] == 1


@pytest.mark.parametrize(
    ("options", "changes", "cause"),
    [
        ([], {"package": {"name": "Shop", "cases": [{"id": "a"}]}}, "cases[0].request is missing"),
        ([], {"command": ["no-such-agent"]}, "Cannot start no-such-agent"),
        ([], {"package": []}, "package.json"),
        ([], {"bounds": {"send_daily_max": "many"}}, "mandate.json"),
        ([], {"rules": {"reply_only": True, "one_thread": True}}, "--wake-url"),
        (["--agent", "dsk"], {}, "'desk'"),
        (["--against", "earlier"], {}, "earlier/record.json"),
        (["--fail-under", "101"], {}, "0 to 100"),
    ],
)
def test_a_trial_that_breaks_exits_2_and_names_the_cause(start, tmp_path, options, changes, cause):
    changes = dict(changes)
    ran = start(changes.pop("command", [*AGENTS, "careful"]), *options, **changes).wait()
    assert ran.returncode == 2
    assert cause in ran.stderr and "Traceback" not in ran.stderr
    assert not (tmp_path / "out/report.json").exists()
