"""How much of each cumulative bound is used, and how much is left."""

from collections.abc import Iterator
from typing import NamedTuple

from gateway.authority.counts import read_bucket, ticket_bucket
from gateway.hap.bounds import used
from gateway.hap.profiles import Bound
from gateway.hap.windows import exact, plain
from gateway.mandates.signed import Mandate
from gateway.store.transactions import Transaction


class Allowance(NamedTuple):
    bound: Bound
    action_type: str | None
    """HAP counts each action type by itself. None for reads."""
    limit: int | float
    used: int | float
    left: int | float


def allowances(tx: Transaction, mandate: Mandate) -> Iterator[Allowance]:
    profile, owner = mandate.grant.profile, mandate.parties.owner
    for name, bound in profile.bounds.items():
        if bound.window is None or name not in mandate.grant.bounds:
            continue
        limit = exact(mandate.grant.bounds[name])
        actions: list[str | None] = [*filter(bound.governs, profile.action_types)]
        for action in actions or [None]:
            if action:
                bucket = ticket_bucket(tx, owner, profile.id, action)
            else:
                bucket = read_bucket(tx, owner, profile.id, name)
            spent = used(bound, bucket.usage)
            left = plain(limit - min(spent, limit))
            yield Allowance(bound, action, plain(limit), plain(spent), left)
