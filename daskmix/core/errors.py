"""The errors that daskmix raises."""


class DataError(ValueError):
    """Bad input. The message says what is wrong, where, and what to try."""
