from contextlib import closing

import pytest

from tests.stack import Stack


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    """A running stack for a whole module. Each test has its own agents, and its own messages."""
    with closing(Stack(tmp_path_factory.mktemp("office"))) as stack:
        yield stack.start()
