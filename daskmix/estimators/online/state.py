"""What a stream carries from one batch to the next, beside the model."""

from dataclasses import dataclass
from typing import NamedTuple

from daskmix.estimators.online.reservoir import Reservoir
from daskmix.fitting.stepwise import Totals
from daskmix.fitting.watching import Watch


class Origin(NamedTuple):
    """What was settled when the stream began."""

    seed: int
    spline_dfs: list[int]
    """Of each spline among the covariates. The first rows may be too few for all its knots."""
    inherited: bool
    """Whether it began from a fit, whose preparation it keeps."""


class Marks(NamedTuple):
    """How many rows had been used at the latest of each event."""

    now: int
    refreshed: int
    searched: int
    changed: int
    """The last alarm, or 0."""


@dataclass(frozen=True)
class Stream:
    origin: Origin
    half_life: float | None
    totals: Totals
    reservoir: Reservoir
    watch: Watch
    marks: Marks
    constant_columns: int
    """How many had one value at the last search."""
