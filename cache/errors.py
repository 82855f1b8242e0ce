"""The error that readers and writers raise."""


class DataError(Exception):
    """A file that is missing, damaged or at odds with the rest. The message names the file and the cause."""
