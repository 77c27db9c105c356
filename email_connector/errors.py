"""The ways in which the connector says no."""


class SetupError(Exception):
    """Something that the operator must mend. The message names the cause and the way out."""


class Refused(Exception):
    """The call did nothing, and never will. The message goes to the caller."""


class TryLater(Refused):
    """A refusal whose cause may pass, such as a server that is down."""


class TextExpired(TryLater):
    """A read needs the text of these messages, which only the mail server still has."""

    def __init__(self, ids: list[str]) -> None:
        super().__init__("Older mail is still being fetched from its server. Make the call again.")
        self.ids = ids


class Uncertain(Exception):
    """The change may have happened. It must be settled, never repeated."""
