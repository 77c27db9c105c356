"""A program that was written against a release keeps working."""

import subprocess
import sys


def test_no_released_name_is_gone_or_takes_other_arguments(shared):
    ran = subprocess.run(
        [sys.executable, shared / "released/surface"], capture_output=True, text=True
    )
    assert (ran.returncode, ran.stdout) == (0, "0 breaks\n"), ran.stderr
