"""The guide to keeping customers apart, followed as a reader would."""

import re
import shlex

from tests.conftest import ROOT


def test_the_mandates_and_commands_that_keep_customers_apart_work(new_stack):
    stack, guide = new_stack(), (ROOT / "docs/guides/customers.md").read_text()
    stack.start_simulator()
    stack.start_gateway("--example")
    for name, text in re.findall(r"`([\w-]+\.json)`[^`]*```json\n(.*?)```", guide, re.S):
        (stack.folder / name).write_text(text)
    lines = re.findall(r"^hap-gateway (.*)$", guide, re.M)
    runs = [stack.run(*shlex.split(line), input="yes\n") for line in lines]
    assert [ran.returncode for ran in runs] == [0] * 4, runs
    assert "has the rule one_thread" in runs[1].stdout and "own details" in runs[3].stdout
