import pytest

from gateway.errors import Refusal
from gateway.identity.users import valid_name


@pytest.mark.parametrize("name", ["Ana Müller", "राम", "สมศักดิ์", "山田", "o'brien@example.com"])
def test_a_name_may_be_in_any_script(name):
    assert valid_name(name) == name


@pytest.mark.parametrize("name", ["", "\u0301a", "ana\ufe0f", "ana\u034f", "a\nb", "a,b", "a" * 65])
def test_a_name_that_could_mislead_is_refused(name):
    with pytest.raises(Refusal, match="cannot be a name"):
        valid_name(name)
