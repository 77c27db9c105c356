"""Where agents are woken, and for which messages. No message's id, address or text is here."""

from sqlalchemy import Boolean, Column, Double, ForeignKey, Index, Integer, LargeBinary, Table, Text

from gateway.store.tables.base import metadata

wake_addresses = Table(
    "wake_addresses",
    metadata,
    Column("agent_id", ForeignKey("agents.id"), primary_key=True),
    # The URL and the secret that signs.
    Column("sealed", LargeBinary, nullable=False),
    Column("set_at", Double, nullable=False),
    # A user's id. None for an operator at a terminal.
    Column("set_by", Text),
    # True once that user has lost the right to set it. Nothing is posted there any more.
    Column("is_suspended", Boolean, nullable=False),
)

# One row for each message that was open work for an agent with an address.
wake_ups = Table(
    "wake_ups",
    metadata,
    Column("agent_id", Text, primary_key=True),
    # A keyed digest of the message and of the very mailbox that it is in.
    Column("digest", Text, primary_key=True),
    Column("connector", Text, nullable=False),
    # A keyed digest of the message as a call names it, and the thread as a call records it.
    Column("message", Text, nullable=False, index=True),
    Column("thread", Text),
    Column("arrived_at", Double, nullable=False),
    # None while the message is open, and in no one's hands.
    Column("closed_at", Double),
    # The same for each try. None until the first, and again when the message is announced anew.
    Column("webhook_id", Text),
    # When to try next, or when to take over a try that has not ended. None once it is delivered.
    Column("due_at", Double),
    Column("is_sending", Boolean, nullable=False),
    Column("failures", Integer, nullable=False),
    # Why the last try failed, in the gateway's words.
    Column("problem", Text),
    # Of the last key that went out.
    Column("key_expires_at", Double),
    Index(None, "agent_id", "closed_at"),
    Index(None, "thread"),
)

# The connectors that answer, but do not list their open messages.
wake_outages = Table(
    "wake_outages",
    metadata,
    Column("agent_id", Text, primary_key=True),
    Column("connector", Text, primary_key=True),
)
