"""Installed outside the checkout, the demo runs, and so does the README's trial.

Each install gets an environment of its own, which borrows only the libraries of this one.
"""

import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.conftest import ROOT, free_port, program
from tests.processes import clean_environment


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


def test_the_readmes_trial_runs_when_installed_from_git(tmp_path):
    home = installed(from_git, tmp_path)
    for folder in ("profiles", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    typed = re.search(
        r"^\.venv/bin/hap-gateway trial run.*?[^\\]$", (ROOT / "README.md").read_text(), re.M | re.S
    )[0]
    in_make = run("make", "-n", "-o", ".venv/.run", "trial", "ARGS=", cwd=ROOT)
    assert " ".join(typed.split()) in " ".join(in_make.split())
    said = run(*shlex.split(typed.replace("\\\n", "").replace(".venv", str(home))), cwd=tmp_path)
    assert "10 of 10 cases passed" in said
    assert "Save verdicts.json" in (tmp_path / "trial/report.html").read_text()
    shutil.rmtree(home)


def test_the_demo_runs_when_installed_from_a_wheel(tmp_path):
    home = installed(from_a_wheel, tmp_path)
    dead_proxy = {"http_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": "", "NO_PROXY": ""}
    said = run(home / "bin/hap-gateway", "demo", cwd=tmp_path, **dead_proxy)
    refusals = "NOT_A_REPLY", "OTHER_CUSTOMER", "CUMULATIVE_LIMIT"
    for shown in (*refusals, "not sent twice", "pending", "verified"):
        assert shown in said
    shutil.rmtree(home)
