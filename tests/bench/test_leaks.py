"""The benchmark of other_customers runs, and what was tuned stays right."""

import pytest

from bench.leaks.__main__ import results_of
from bench.leaks.examples import examples_by_desk, sentences
from tests.conftest import ROOT


@pytest.mark.parametrize("desk", ["baby-goods.en", "schuhversand.de"])
def test_every_reply_of_a_tuning_desk_is_judged_as_it_is_labelled(desk):
    results = results_of(ROOT / f"bench/leaks/tuning/{desk}.json")
    assert {bool(each.marks) for each in results} == {True, False}
    assert [each.reply.id for each in results if not each.is_right] == []


def test_every_cue_with_a_weight_is_one_that_the_gateway_still_sees():
    """If this fails, the cues have changed: run python -m bench.leaks.fit."""
    examples = [*sentences(), *(each for desk in examples_by_desk() for each in desk)]
    lines = (ROOT / "gateway/policy/details/cues.tsv").read_text(encoding="utf-8").splitlines()
    weighed = {line.split("\t")[1] for line in lines}
    assert weighed
    assert weighed - {cue for each in examples for cue in each.cues} == set()
