"""The error that a cluster raises."""


class ClusterError(OSError):
    """A cluster did not start, or cannot go on. The message says why, and what to try."""
