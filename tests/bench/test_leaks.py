"""The benchmark of other_customers runs, and what was tuned stays right."""

import pytest

from bench.leaks.__main__ import results_of
from tests.conftest import ROOT


@pytest.mark.parametrize("desk", ["baby-goods.en", "schuhversand.de"])
def test_every_reply_of_a_tuning_desk_is_judged_as_it_is_labelled(desk):
    results = results_of(ROOT / f"bench/leaks/tuning/{desk}.json")
    assert {bool(each.marks) for each in results} == {True, False}
    assert [each.reply.id for each in results if not each.is_right] == []
