"""The short-lived key that a wake-up brings. It is its agent's, and reaches only one thread.

A key is its own record, encrypted with the data key, so any replica reads it without a query.
It holds only while its agent has the series that it names: see `agents.confirm`.
"""

import base64

from cryptography.exceptions import InvalidTag

from gateway.identity.agents import Caller, ThreadKey
from gateway.store.vault import Vault

PREFIX = "hap-thread_"
"""No standing key or token starts like this."""
_PLACE = "thread key"
_LONGEST = 8000


def key_text(vault: Vault, agent_id: str, key: ThreadKey) -> str:
    """What the agent presents as its bearer."""
    reach = key.connector, key.target, key.message_id, key.thread_id
    sealed = vault.encrypt(
        [agent_id, *reach, key.expires_at, key.series, key.correspondent], _PLACE
    )
    return PREFIX + base64.urlsafe_b64encode(sealed).decode().rstrip("=")


def holder_of(vault: Vault, secret: str) -> Caller | None:
    """None unless this gateway made it. Whether it has ended is for `confirm` to say."""
    if not secret.startswith(PREFIX) or len(secret) > _LONGEST:
        return None
    try:
        sealed = base64.urlsafe_b64decode(f"{secret.removeprefix(PREFIX)}==")
        agent_id, *key = vault.decrypt(sealed, _PLACE)
    except (InvalidTag, ValueError):
        return None
    return Caller(agent_id, thread_key=ThreadKey(*key))
