"""Telling when a mail to one correspondent holds the details of another.

`remembered` gives the keys to store for what an agent reads, `found_in` the keys to look up for
what it writes, and `foreign` judges what the look-up found. Start reading at keys.py.
"""

from gateway.policy.details.go_betweens import go_betweens
from gateway.policy.details.keys import found_in, remembered
from gateway.policy.details.ownership import MOST_HOLDERS, NO_CUSTOMER, Company, foreign
from gateway.policy.details.values import Foreign, Found, Holders, Kind, Role

__all__ = [
    "MOST_HOLDERS",
    "NO_CUSTOMER",
    "Company",
    "Foreign",
    "Found",
    "Holders",
    "Kind",
    "Role",
    "foreign",
    "found_in",
    "go_betweens",
    "remembered",
]
