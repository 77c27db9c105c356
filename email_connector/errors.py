"""The ways in which the connector says no."""


class SetupError(Exception):
    """Something that the operator must mend. The message names the cause and the way out."""


class Refused(Exception):
    """The call did nothing, and never will. The message goes to the caller."""


class Uncertain(Exception):
    """The change may have happened. It must be settled, never repeated."""
