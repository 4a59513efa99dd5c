"""The errors that daskmix raises."""


class DataError(ValueError):
    """Bad input. The message says what is wrong, where, and what to try."""


class NoRows(DataError):
    """Input with no rows at all, which in a stream is no fault."""
