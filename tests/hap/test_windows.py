from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal
from itertools import accumulate, count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.authority.keys import open_storage
from gateway.authority.tickets import read_bucket
from gateway.hap.windows import DAY, Totals, Window
from gateway.settings import Settings


def counts_toward(window, then, now):
    if window is Window.MONTHLY:
        return len({datetime.fromtimestamp(t, UTC).strftime("%Y-%m") for t in (then, now)}) == 1
    return now - then <= {Window.DAILY: 24, Window.WEEKLY: 168}[window] * 3600


@given(st.integers(10**9, 2**32), st.integers(0, 40 * DAY), st.sampled_from(Window))
def test_a_window_holds_the_last_day_or_week_or_this_month_in_utc(now, age, window):
    start = window.start(now)
    assert (now - age >= start) == counts_toward(window, now - age, now)
    assert counts_toward(window, start, now) and not counts_toward(window, start - 1, now)


@pytest.fixture(scope="module")
def timed(tmp_path_factory):
    clock = [0]
    folder = tmp_path_factory.mktemp("windows")
    with closing(open_storage(Settings(data_dir=folder, database_url=""), lambda: clock[0])) as db:
        yield db, clock, count()


GAPS = st.sampled_from([0, 1, DAY - 1, DAY, 6 * DAY, 7 * DAY, 20 * DAY])


@settings(max_examples=20)
@given(st.lists(st.tuples(GAPS, st.integers(0, 999)), min_size=3, max_size=10))
def test_running_totals_equal_a_recount_of_each_window(timed, steps):
    database, clock, numbers = timed
    name, history = f"user{next(numbers)}", []
    for offset, (_, cents) in zip(accumulate(gap for gap, _ in steps), steps, strict=True):
        now = clock[0] = 1_801_436_400 + offset
        with database.write() as tx:
            bucket = read_bucket(tx, name, "profile", "bound")
            for window, used in bucket.usage.items():
                inside = [amount for then, amount in history if counts_toward(window, then, now)]
                assert (used.count, used.sum("amount")) == (len(inside), sum(inside))
            history.append((now, Decimal(cents) / 100))
            bucket.add(Totals(1, {"amount": history[-1][1]}))
