"""Which addresses a wake-up may go to. Nothing here connects to any."""

import pytest

from gateway.errors import Refusal
from gateway.waking.destinations import checked_url, host_problem, origin_of


@pytest.mark.parametrize(
    "url",
    [
        "http://127.0.0.1:8500/wake",
        "http://localhost:8500/wake?token=1",
        "http://[::1]:8500/",
        "http://10.1.2.3/",
        "http://100.101.1.2/",
        "http://agent:8500/",
        "https://203.0.113.9/",
        "https://user:password@agent.example/Wake",
    ],
)
def test_https_goes_anywhere_and_http_to_this_machine_or_a_private_network(url):
    assert checked_url(f" {url}#part\n") == url
    assert "password" not in origin_of(url) and origin_of(url).count("/") == 2


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        *(
            (url, "no web address")
            for url in (
                *("", "agent.example/wake", "localhost:8500", "http:agent", "ftp://agent/"),
                *("http://a b/", "http://agent/a b", "http://agent:99999/", "http://a\\@b/"),
                *("http://agent/\0", "http://agent/\udcff", "http://agent/" + "x" * 2000),
            )
        ),
        ("http://127.0.0.1:0/", "port"),
        ("http://203.0.113.9/", "needs https"),
        ("http://[2001:db8::1]/", "needs https"),
        *(
            (f"https://{host}/", "link-local")
            for host in (
                *("169.254.169.254", "2852039166", "0xa9.254.169.254", "[::ffff:169.254.169.254]"),
                *("[64:ff9b::a9fe:a9fe]", "[fe80::1]", "[fd00:ec2::254]", "100.100.100.200"),
                *("Metadata.Google.Internal.", "0.0.0.0", "[::]", "224.0.0.1"),
            )
        ),
    ],
    ids=lambda value: ascii(value[:40]),
)
def test_any_other_address_is_refused_with_its_cause(url, cause):
    with pytest.raises(Refusal, match=cause) as refused:
        checked_url(url)
    assert refused.value.field == "url"


def test_what_a_name_resolves_to_is_held_to_the_same_rules():
    assert host_problem("fe80::1%eth0", is_encrypted=True)
    assert host_problem("203.0.113.9", is_encrypted=False)
    assert host_problem("172.18.0.3", is_encrypted=False) is None
