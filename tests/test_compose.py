"""The compose file, as far as it can be tested without a Docker engine."""

import json
import os
import re
import subprocess
import uuid
from contextlib import ExitStack

import psycopg
import pytest
from sqlalchemy import make_url

from tests.conftest import ROOT, free_port, program
from tests.mailboxes.conftest import reads, send
from tests.processes import Process, clean_environment, eventually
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

    def __init__(self, services, folder, postgres_url):
        self.services, self.folder, self.url = services, folder, make_url(postgres_url)
        self.ports = {"8400": free_port(), "8401": free_port()}
        self.roles = {role: f"{role}_{uuid.uuid4().hex[:8]}" for role in ("gateway", "simulator")}

    def local(self, service, text):
        mounts = {v["target"]: self.folder / v["source"] for v in self.services[service]["volumes"]}
        for path in mounts.values():
            path.exists() or path.mkdir()
        text = re.sub("|".join(map(re.escape, mounts)), lambda m: str(mounts[m[0]]), text)
        text = re.sub(r"\b840[01]\b", lambda m: str(self.ports[m[0]]), text).replace("$$", "$")
        text = text.replace("@postgres:5432/hap", f"@127.0.0.1:{self.url.port}/{self.url.database}")
        # Roles belong to the whole Postgres server, which other tests share.
        named = r"(?<=://)\w+(?=@)|(?<=ROLE )\w+|(?<=SCHEMA )\w+|(?<=AUTHORIZATION )\w+"
        text = re.sub(named, lambda m: self.roles.get(m[0], m[0]), text)
        return text.replace("//simulator:", "//127.0.0.1:").replace("0.0.0.0", "127.0.0.1")

    def environment(self, name):
        given = self.services[name]["environment"]
        own = {key: self.local(name, value) for key, value in given.items()}
        return clean_environment(**own | {"HAP_MAILBOXES_HOST": "127.0.0.1"})

    def exec(self, name, *argv):
        """As `docker compose exec` does."""
        ran = Process(argv, self.environment(name)).wait()
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    def start(self, name, log):
        service = self.services[name]
        command = [self.local(name, word) for word in service["command"]]
        process = subprocess.Popen(command, env=self.environment(name), stdout=log, stderr=log)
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


def test_the_services_own_commands_environment_and_sql_work(services, postgres_url, tmp_path):
    host, log = Host(services, tmp_path, postgres_url), tmp_path / "log"
    assert services["postgres"]["entrypoint"][:2] == ["sh", "/deploy/secrets.sh"]
    secrets = host.local("postgres", "/secrets/gateway").removesuffix("gateway-secrets")
    script = (
        (ROOT / "deploy/secrets.sh")
        .read_text()
        .replace("/secrets/$role", f"{secrets}$role-secrets")
    )
    first_start = ["sh", "-c", host.local("postgres", script), "secrets.sh", "true"]
    made = []
    for _ in range(2):
        subprocess.run(first_start, env=clean_environment(PROGRAM_UID=os.getuid()), check=True)
        made.append({path: path.read_text() for path in tmp_path.glob("*-secrets/*")})
    assert made[0] == made[1] and len(made[0]) == 7
    sql = host.local("postgres", (ROOT / "deploy/init.sql").read_text())
    psql = [program("psql"), "-v", "ON_ERROR_STOP=1", postgres_url]
    subprocess.run(psql, input=sql, text=True, check=True)

    with ExitStack() as running:
        admin = running.enter_context(psycopg.connect(postgres_url, autocommit=True))
        roles = ", ".join(host.roles.values())
        running.callback(admin.execute, f"RESET ROLE; DROP OWNED BY {roles}; DROP ROLE {roles}")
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
        file = tmp_path / "billing.json"
        file.write_text(json.dumps(mandate_file(["helpdesk"], name="b", connectors=["billing"])))
        host.exec("gateway", "hap-gateway", "mandate", "apply", file, "--as", "admin", "--yes")
        eventually(lambda: reads(agent, "billing"))
        assert send(agent, "billing").status == "ok"
        record = host.exec("mailboxes", "email-mcp", "export", "--mailbox", "billing")
        assert len(json.loads(record)["sent"]) == 1

        gateway, simulator = host.roles.values()
        for role, table in (
            (gateway, f"{simulator}.reference_replies"),
            (simulator, f"{gateway}.signing_keys"),
        ):
            admin.execute("RESET ROLE")
            assert admin.execute(f"SELECT * FROM {table}").fetchone()
            admin.execute(f"SET ROLE {role}")
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                admin.execute(f"SELECT * FROM {table}")
