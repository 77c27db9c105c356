"""How long the gateway and its database wait for each other. Each is longer than the one before."""

CONNECT_SECONDS = 5
"""For each host."""
IDLE_SECONDS = 10
"""A replica that freezes, or is cut off, while it holds locks loses them after this long."""
LOCK_WAIT_SECONDS = 13
ANSWER_SECONDS = 15
"""After this long a silence, the gateway gives a connection up."""
UPGRADE_SECONDS = 3600
"""The same for a migration or a restore, whose statements may go through every row."""

SILENCE = "Postgres did not answer in time"
