"""The errors that daskmix raises."""


class DataError(ValueError):
    """Bad input. The message says what is wrong, where, and what to try."""


class NoRows(DataError):
    """Input with no rows at all, which is no fault in a stream."""


def no_usable_rows(rows: int, causes: str = "") -> DataError:
    return DataError(
        f"none of the {rows:,} rows can be used: each has no features, lacks a covariate, or has "
        f"a weight that is zero or missing{causes and f'. Of the columns, {causes}'}"
    )


class ClusterError(OSError):
    """A cluster did not start, or cannot go on. The message says why, and what to try."""
