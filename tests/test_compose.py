"""The compose file, as far as it can be tested without a Docker engine."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest

from bench.faults.postgres import Server, programs
from tests.conftest import ROOT, free_port, program
from tests.mailboxes.conftest import reads, send
from tests.processes import clean_environment, eventually
from tests.stack import Agent, mandate_file


@pytest.fixture(scope="module")
def services():
    command = [program("docker-compose"), "config", "--format", "json"]
    ran = subprocess.run(command, cwd=ROOT, env=clean_environment(), capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return json.loads(ran.stdout)["services"]


def test_only_the_gateway_is_published_and_each_program_has_only_its_own_secrets(services):
    published = [(n, p["host_ip"]) for n, s in services.items() for p in s.get("ports", ())]
    assert published == [("gateway", "127.0.0.1")]
    assert all("healthcheck" in service for service in services.values())
    gateway, simulator, added = (
        {v["source"] for v in services[n]["volumes"]} for n in ("gateway", "simulator", "mailboxes")
    )
    assert gateway & simulator == simulator & added == {"issuers"}
    assert gateway & added == {"issuers", "mailboxes-list"}
    assert services["gateway"]["environment"]["HAP_MAILBOXES_HOST"] == "mailboxes"
    uid = services["postgres"]["environment"]["PROGRAM_UID"]
    assert f"\nUSER {uid}\n" in (ROOT / "Dockerfile").read_text()


class Host:
    """Stands in for Docker: volumes become folders, and service addresses become loopback."""

    def __init__(self, services, folder):
        self.services, self.folder = services, folder
        self.checkout, self.volumes = folder / "checkout", folder / "volumes"
        self.volumes.mkdir()
        self.postgres = Server(self.volumes / "postgres-data")
        self.ports = {"8400": free_port(), "8401": free_port(), "5432": self.postgres.port}
        for name in ("deploy", "profiles"):  # as a clone under umask 077 has them
            shutil.copytree(ROOT / name, self.checkout / name)
            subprocess.run(["chmod", "-R", "go=", self.checkout / name], check=True)
        for name in ("postgres", "gateway", "simulator"):
            (self.volumes / "secrets" / name).mkdir(parents=True)

    def source(self, volume):
        if volume["type"] == "bind":
            return self.checkout / Path(volume["source"]).relative_to(ROOT)
        owner, is_secret, _ = volume["source"].partition("-secrets")
        return self.volumes / (f"secrets/{owner}" if is_secret else volume["source"])

    def local(self, service, text):
        mounts = {v["target"]: self.source(v) for v in self.services[service]["volumes"]}
        for path in mounts.values():
            path.exists() or path.name == "postgres-data" or path.mkdir()
        mounts["/secrets/$role"] = self.volumes / "secrets/$role"
        text = re.sub("|".join(map(re.escape, mounts)), lambda m: str(mounts[m[0]]), text)
        text = re.sub(r"\b(840[01]|5432)\b", lambda m: str(self.ports[m[0]]), text)
        text = re.sub(r"(?<=[@/])(postgres|simulator)(?=:\d)", "127.0.0.1", text)
        return text.replace("0.0.0.0", "127.0.0.1").replace("$$", "$")

    def place(self, name):
        service = self.services[name]
        own = {key: self.local(name, value) for key, value in service["environment"].items()}
        own |= {key: "127.0.0.1" for key in ("HAP_MAILBOXES_HOST", "PGHOST") if key in own}
        if "PROGRAM_UID" in own and os.geteuid():
            own["PROGRAM_UID"] = os.getuid()
        folder = self.local(name, service.get("working_dir", "/"))
        return {"env": clean_environment(**own), "cwd": folder}

    def exec(self, name, *argv, **options):
        """As `docker compose exec` does."""
        ran = subprocess.run(argv, capture_output=True, text=True, **self.place(name), **options)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    def run_entrypoint(self, name, *arguments):
        shell, script = self.services[name]["entrypoint"][:2]
        text = self.local(name, Path(self.local(name, script)).read_text())
        if name == "setup":
            sql = self.checkout / "deploy/init.sql"
            sql.write_text(self.local(name, (ROOT / "deploy/init.sql").read_text()))
        return self.exec(name, shell, "-c", text, script, *arguments)

    def start_postgres(self):
        """As its image does, but for making the database, as if it were cut off in that."""
        said = self.run_entrypoint("postgres", "true")
        data = self.volumes / "postgres-data"
        if not (data / "PG_VERSION").exists():
            self.make_cluster()
            (data / "pg_hba.conf").write_text(
                "host all postgres all trust\nhost all all all scram-sha-256\n"
            )
        self.postgres.start()
        return said

    def make_cluster(self):
        self.postgres._run("initdb", "-U", "postgres", "-A", "reject", "-E", "UTF8", "-N")

    def start(self, name, log):
        service = self.services[name]
        command = [self.local(name, word) for word in service["command"]]
        process = subprocess.Popen(command, stdout=log, stderr=log, **self.place(name))
        probe = [self.local(name, word) for word in service["healthcheck"]["test"][1:]]

        def healthy():
            assert process.poll() is None
            return not subprocess.run(
                probe, env=clean_environment(), capture_output=True
            ).returncode

        try:
            eventually(healthy, 90)
        except AssertionError:
            process.kill()
            raise
        return process


@pytest.fixture
def host(services):
    if not (programs() and program("psql")):
        pytest.skip("Postgres's own programs are not installed")
    with tempfile.TemporaryDirectory() as folder:  # which, unlike tmp_path, Postgres can enter
        Path(folder).chmod(0o755)
        made = Host(services, Path(folder))
        yield made
        made.postgres.stop("immediate")


def test_a_checkout_on_windows_has_scripts_that_a_container_can_run(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    as_on_windows = [program("git"), "-c", "core.autocrlf=true", "-c", "core.eol=crlf"]
    names = [str(path.relative_to(ROOT)) for path in (ROOT / "deploy").iterdir()]
    checkout = ["checkout-index", f"--prefix={tmp_path}/", *names]
    subprocess.run([*as_on_windows, *checkout], cwd=ROOT, check=True)
    assert [name for name in names if b"\r" in (tmp_path / name).read_bytes()] == []


def test_each_folder_that_a_command_writes_to_can_be_written(services):
    gateway = services["gateway"]
    writable = {v["target"]: v["type"] for v in gateway["volumes"] if not v.get("read_only")}
    assert {gateway["working_dir"], gateway["environment"]["HAP_PROFILES_DIR"]} <= set(writable)
    owned = re.search(r"install -d -o hap (.*)", (ROOT / "Dockerfile").read_text())[1].split()
    assert {target for target, kind in writable.items() if kind == "volume"} <= set(owned)


def test_an_interrupted_first_start_begins_again_and_a_later_one_keeps_all(host):
    host.run_entrypoint("postgres", "true")
    secrets = {path: path.read_text() for path in host.volumes.glob("secrets/*/*")}
    host.make_cluster()  # with no database, and no way in for another container

    assert "was interrupted" in host.start_postgres()
    host.run_entrypoint("setup")
    url = host.place("gateway")["env"]["DATABASE_URL"]
    host.exec("gateway", "psql", url, "-c", "CREATE TABLE kept AS SELECT 'still here'")
    host.postgres.stop("fast")

    assert host.start_postgres() == ""
    host.run_entrypoint("setup")
    assert host.exec("gateway", "psql", url, "-tAc", "TABLE kept") == "still here\n"
    assert len(secrets) == 7 and secrets == {path: path.read_text() for path in secrets}

    if os.geteuid():
        pytest.skip("only root can act as the gateway's user")
    profiles, as_gateway = host.checkout / "profiles", {"user": 10001, "group": 10001}
    copy = ["cp", profiles / "email.manifest.json", profiles / "new.json"]
    subprocess.run(copy, extra_groups=[], check=True, **as_gateway)
    host.run_entrypoint("setup")
    assert (profiles / "new.json").owner() == profiles.owner() == "root"


def test_the_services_own_commands_environment_and_sql_work(host):
    host.start_postgres()
    host.run_entrypoint("setup")
    log = host.folder / "log"

    with ExitStack() as running:
        output = running.enter_context(log.open("w"))
        running.callback(lambda: print(log.read_text()))
        for name in ("simulator", "mailboxes", "gateway"):
            process = host.start(name, output)
            running.callback(process.wait)
            running.callback(process.terminate)
        key = re.search(r"hap_[\w-]{43}", log.read_text())[0]
        agent = Agent("helpdesk", key, f"http://127.0.0.1:{host.ports['8400']}/mcp")
        message = agent.call("list_messages").json[-1]
        assert agent.send(to=message["from"]["email"], in_reply_to=message["id"]).status == "ok"

        host.exec("gateway", "hap-gateway", "mailbox", "add", "billing")
        file = host.folder / "billing.json"
        file.write_text(json.dumps(mandate_file(["helpdesk"], name="b", connectors=["billing"])))
        host.exec("gateway", "hap-gateway", "mandate", "apply", file, "--as", "admin", "--yes")
        eventually(lambda: reads(agent, "billing"))
        assert send(agent, "billing").status == "ok"
        record = host.exec("mailboxes", "email-mcp", "export", "--mailbox", "billing")
        assert len(json.loads(record)["sent"]) == 1

        host.exec("gateway", "hap-gateway", "backup", "create", "monday.backup")
        assert (host.volumes / "backups/monday.backup").stat().st_size
        url, header = "--url=${EMAIL_MCP_URL}", "--header=Authorization: Bearer ${EMAIL_MCP_TOKEN}"
        host.exec("gateway", "hap-gateway", "connector", "add", "b", "--profile=email", url, header)
        assert "send_message" in (host.checkout / "profiles/b.manifest.json").read_text()

    with psycopg.connect(host.postgres.url, dbname="hap", autocommit=True) as admin:
        for role, table in (
            ("gateway", "simulator.reference_replies"),
            ("simulator", "gateway.signing_keys"),
        ):
            admin.execute("RESET ROLE")
            assert admin.execute(f"SELECT * FROM {table}").fetchone()
            admin.execute(f"SET ROLE {role}")
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                admin.execute(f"SELECT * FROM {table}")
