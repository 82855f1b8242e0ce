"""The error that models raise for input they cannot take."""


class InputError(ValueError):
    """Arrays or settings that make no sense. The message is for the user; callers add the file's name."""
