"""Fitting batch by batch."""


class Streaming:
    pass
