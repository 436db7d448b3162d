"""The failures that the command line reports in one line."""


class InputError(ValueError):
    """A file or an option cannot be used; the message names it and says why."""


class TrainingDiverged(RuntimeError):
    """A loss, gradient or weight stopped being finite."""


class Notice(UserWarning):
    """The results are valid, but may not be all that was wanted."""
