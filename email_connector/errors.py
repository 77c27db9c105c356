"""The ways in which the connector says no."""


class SetupError(Exception):
    """Something that the operator must mend. The message names the cause and the way out."""


class Refused(Exception):
    """The call did nothing, and never will. The message goes to the caller."""


class TryLater(Refused):
    """A refusal whose cause may pass, such as a server that is down."""


class Uncertain(Exception):
    """The change may have happened. It must be settled, never repeated."""
