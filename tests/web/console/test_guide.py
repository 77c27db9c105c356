import re
import shlex

from tests.conftest import ROOT


def test_the_commands_in_the_guide_work(office):
    blocks = re.findall(
        r"```sh\n(.*?)```", (ROOT / "docs/guides/colleagues.md").read_text(), re.DOTALL
    )
    commands = [shlex.split(line) for block in blocks for line in block.splitlines()]
    assert commands
    for _, *argv in commands:
        ran = office.run(*argv)
        assert ran.returncode == 0, ran.stderr
    for name in ("dana", "omar"):  # the guide leaves them, and other tests share the office
        office.json("user", "remove", name)
