"""A guide's lines in a real shell."""

import subprocess


def shell(stack, script, **more):
    """What the script printed. Each of its commands must succeed."""
    ran = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        cwd=stack.folder,
        env=stack.env | more,
        input="",
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout
