import json
from itertools import count
from types import SimpleNamespace

import pytest

from email_connector.trial.commands import import_command, report_command
from tests.email_connector.trial.mail import write_mbox


@pytest.fixture
def run_import(tmp_path, capsys):
    """Imports a path, or a list of messages as an mbox."""
    numbers = count()

    def run(source, *options, company="shop.example"):
        if isinstance(source, list):
            source = write_mbox(tmp_path / f"{next(numbers)}.mbox", source)
        try:
            status = import_command(
                [str(source), *map(str, options), "--company", company, "--name", "Shop"]
            )
        except SystemExit as usage:
            status = usage.code
        out, err = capsys.readouterr()
        package = json.loads(out) if out else {}
        return SimpleNamespace(
            status=status, out=out, err=err, package=package, cases=package.get("cases")
        )

    return run


@pytest.fixture
def run_report(tmp_path, capsys):
    """Reports on exports, given as dicts or as a file's bytes, and named run1, run2 and so on."""

    def run(*exports, options=(), own=None):
        paths = [tmp_path / f"run{number}.json" for number in range(1, len(exports) + 1)]
        for path, export in zip(paths, exports, strict=True):
            path.write_bytes(export if isinstance(export, bytes) else json.dumps(export).encode())
        status = report_command([*map(str, paths), *options], lambda: own)
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run
