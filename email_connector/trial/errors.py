"""The one error of `import` and `report`."""


class TrialError(Exception):
    """Something that the person can mend. The message names the cause and the way out."""
