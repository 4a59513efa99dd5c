"""The report is tested on the fixtures of the plots."""

from tests.plot.conftest import awkward, passes

__all__ = ["awkward", "passes"]
