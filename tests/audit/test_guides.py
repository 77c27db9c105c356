"""The commands of the guides to evidence, backups and upgrades, as a reader would type them."""

import re
import shlex

from tests.conftest import ROOT


def follow(stack, guide):
    """Gives what the last command printed."""
    newest_key = '"$(tail -1 "${HAP_DATA_DIR:-$HOME/.hap}/issuers.txt")"'
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / guide).read_text(), re.DOTALL)
    for line in "".join(blocks).splitlines():
        line = line.replace(newest_key, stack.settings.issuers_file.read_text().split()[-1])
        pipeline, _, file = line.partition(" > ")
        printed = ""
        for command in pipeline.split(" | "):
            status, printed, errors = stack.spawn(*shlex.split(command), input=printed).wait()
            assert status == 0, (line, printed, errors)
        if file:
            (stack.folder / file).write_text(printed)
    return printed


def test_the_guides_to_evidence_and_backups_can_be_followed(stack):
    agent = stack.agent()
    agent.send()
    assert "entry,time,kind" in follow(stack, "guides/audit.md")
    assert "signs from now on" in follow(stack, "reference/audit.md")
    assert "forwarded again" in follow(stack, "guides/backup.md")
    assert "It answers." in follow(stack, "guides/upgrading.md")
    assert agent.send().status == "ok"
