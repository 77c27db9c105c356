"""Installed outside the checkout, the demo runs, and so does the README's trial.

Each install gets an environment of its own, which borrows only the libraries of this one.
"""

import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import packages_distributions, version

import pytest

from tests.conftest import ROOT, free_port, program
from tests.processes import clean_environment

README_TRIAL = re.search(
    r"^\.venv/bin/hap-gateway trial run.*?[^\\]$", (ROOT / "README.md").read_text(), re.M | re.S
)[0].replace("\\\n", "")


def run(*argv, cwd, **more):
    environment = clean_environment(EMAIL_MODE="live", **more)  # which the demo must not heed
    ran = subprocess.run(argv, cwd=cwd, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def from_a_wheel(folder):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", folder, cwd=ROOT)
    return next(folder.glob("*.whl"))


def from_git(_):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return program("git") and f"git+{ROOT.as_uri()}"


def installed(source, tmp_path):
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    [packages] = home.glob("lib/*/site-packages")
    # A path in a .pth file is not searched for further ones, so the checkout stays out of reach.
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    install = ["-m", "pip", "install", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    run(home / "bin/python", *install, source(tmp_path), cwd=tmp_path)

    found = run(home / "bin/python", "-c", "import gateway; print(gateway.__file__)", cwd=tmp_path)
    assert found.startswith(str(packages))
    return home


@pytest.mark.parametrize("source", [from_a_wheel, from_git])
def test_once_installed_both_programs_the_demo_and_the_readmes_trial_run(source, tmp_path):
    home = installed(source, tmp_path)
    for name in ("hap-gateway", "email-mcp"):
        said = run(home / "bin" / name, "--version", cwd=tmp_path)
        assert said == f"{name} {version('hap-gateway')}\n"

    dead_proxy = {"http_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": "", "NO_PROXY": ""}
    said = run(home / "bin/hap-gateway", "demo", cwd=tmp_path, **dead_proxy)
    refusals = "NOT_A_REPLY", "OTHER_CUSTOMER", "CUMULATIVE_LIMIT"
    for shown in (*refusals, "not sent twice", "pending", "verified"):
        assert shown in said

    for folder in ("profiles", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    said = run(*shlex.split(README_TRIAL.replace(".venv", str(home))), cwd=tmp_path)
    assert "10 of 10 cases passed" in said
    assert "Save verdicts.json" in (tmp_path / "trial/report.html").read_text()
    shutil.rmtree(home)


def test_make_trial_runs_the_readmes_command():
    in_make = run("make", "-n", "-o", ".venv/.run", "trial", "ARGS=", cwd=ROOT)
    assert " ".join(README_TRIAL.split()) in " ".join(in_make.replace("\\\n", "").split())


def test_all_that_the_source_imports_is_declared():
    def plain(name):
        return re.match(r"[\w.-]+", name)[0].lower().replace("_", "-")

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared, ours = set(map(plain, project["dependencies"])), ("gateway", "email_connector")
    lines = (
        line.strip()
        for package in ours
        for path in (ROOT / package).rglob("*.py")
        for line in path.read_text().splitlines()
    )
    imports = (
        re.match(r"import (\w+)[\w.]*($| as )|from (\w+)\S* import ", line) for line in lines
    )
    imported = {found[1] or found[3] for found in imports if found}
    makers = packages_distributions()
    outside = imported - {*ours, *sys.stdlib_module_names}
    assert "starlette" in outside
    assert [name for name in outside if not declared & set(map(plain, makers[name]))] == []
