"""A mail four times as long is about four times the work. Calls are counted, and no time."""

import cProfile

import pytest

from gateway.policy.details import found_in, go_betweens, remembered


def calls_for(text):
    with cProfile.Profile() as profile:
        for is_ours in (True, False):
            remembered([text], is_ours=is_ours, writer="ana@post.test", mailbox="hi@ashcombe.test")
        found_in(text)
        list(go_betweens([text]))
    return sum(each.callcount for each in profile.getstats())


@pytest.mark.parametrize(
    "line",
    [
        "Ashcombe: {}\n",
        "> Call 07700 90{}.\n",
        "Kind regards\nTom\n{} Elm Street, Leeds LS6 2AB\n\n",
        "Please copy pike{}@post.test. ",
        'You wrote: "the order {} will be with you by Monday at the latest".\n',
    ],
)
def test_the_work_grows_no_faster_than_the_mail(line):
    small, large = ("".join(line.format(1000 + n) for n in range(count)) for count in (400, 1600))
    calls_for(small)  # It fills the caches.
    assert calls_for(large) < 6 * calls_for(small)  # Quadratic work nears 16.
