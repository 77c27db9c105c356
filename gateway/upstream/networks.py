"""Where a host is, for requests to an address that someone other than the operator has given."""

from enum import Enum, auto
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

_PRIVATE = [
    ip_network(each)
    for each in (
        *("127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"),
        *("::1/128", "fc00::/7"),
    )
]
# The clouds' metadata services that are not link-local, and "this network".
_FORBIDDEN = [
    ip_network(each)
    for each in (
        *("0.0.0.0/8", "100.100.100.200/32", "168.63.129.16/32", "192.0.0.0/24"),
        *("fd00:ec2::/32", "fd20:ce::254/128"),
    )
]
_METADATA_NAMES = ("metadata", "metadata.google.internal", "metadata.goog", "instance-data")
_HOLDING_IPV4 = ip_network("::ffff:0:0/96"), ip_network("64:ff9b::/96")
# 6to4 and Teredo carry a packet to an IPv4 address, which may be a private one.
_TUNNELS = ip_network("2002::/16"), ip_network("2001::/32")


class Reach(Enum):
    NAME = auto()
    """It is not known until the name is resolved."""
    PUBLIC = auto()
    PRIVATE = auto()
    """This machine, or one of its private networks."""
    RESERVED = auto()
    """Link-local, a cloud's metadata service, or no host at all."""
    UNCLEAR = auto()
    """Such as a tunnel, or a range that is kept for tests."""


def reach_of(host: str) -> Reach:
    try:
        address = ip_address(host.strip("[]"))
    except ValueError:
        return Reach.RESERVED if host.rstrip(".") in _METADATA_NAMES else Reach.NAME
    if isinstance(address, IPv6Address) and any(address in each for each in _HOLDING_IPV4):
        address = IPv4Address(address.packed[-4:])
    is_special = address.is_link_local or address.is_multicast or address.is_reserved
    if (is_special and not address.is_loopback) or any(address in each for each in _FORBIDDEN):
        return Reach.RESERVED
    if any(address in each for each in _PRIVATE):
        return Reach.PRIVATE
    is_site_local = isinstance(address, IPv6Address) and address.is_site_local
    is_public = address.is_global and not any(address in each for each in _TUNNELS)
    return Reach.PUBLIC if is_public and not is_site_local else Reach.UNCLEAR
