"""The one error that is the user's to fix."""


class InputError(ValueError):
    """A file or setting that cannot be used. The message is one line and names the cause."""
