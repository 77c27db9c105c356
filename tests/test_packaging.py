"""Installed outside the checkout, the demo runs.

Each install gets an environment of its own, which borrows only the libraries of this one.
"""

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


@pytest.mark.parametrize("source", [from_a_wheel, from_git])
def test_the_demo_runs_when_installed(source, tmp_path):
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    [packages] = home.glob("lib/*/site-packages")
    # A path in a .pth file is not searched for further ones, so the checkout stays out of reach.
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    install = ["-m", "pip", "install", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    run(home / "bin/python", *install, source(tmp_path), cwd=tmp_path)

    found = run(home / "bin/python", "-c", "import gateway; print(gateway.__file__)", cwd=tmp_path)
    assert found.startswith(str(packages))
    dead_proxy = {"http_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": "", "NO_PROXY": ""}
    said = run(home / "bin/hap-gateway", "demo", cwd=tmp_path, **dead_proxy)
    refusals = "NOT_A_REPLY", "OTHER_CUSTOMER", "CUMULATIVE_LIMIT"
    for shown in (*refusals, "not sent twice", "pending", "verified"):
        assert shown in said
    shutil.rmtree(home)
