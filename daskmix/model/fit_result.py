"""What a fitted model is made of beside its parameters, and terms of the right shapes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daskmix.core.data_summary import DataSummary
from daskmix.core.protocols import Assignment, Family, Part, Term
from daskmix.data.encoding.encoder import Encoding
from daskmix.data.encoding.validation import Support
from daskmix.families.mixed import place_of


@dataclass(frozen=True)
class Report:
    """How the fit went. Every field is a JSON value."""

    log_likelihood: float
    counts: list[float]
    """The weight of the rows in each component."""
    n_samples: float
    n_skipped: int
    n_iter: int
    n_passes: int
    converged: bool
    history: list[float]
    resumed_from_pass: int = 0
    missing: list[float] | None = None
    """The ``missing_counts`` of the input, if they were kept."""


def support_of(family: Family, features: Sequence[str]) -> tuple[Support, ...]:
    """The values that each group of columns may take."""
    return tuple(
        Support(each.allows, each.support, tuple(features[place_of(n, features)] for n in names))
        for names, each in family.members
        if each.support is not None
    )


def templates(parts: tuple[Part, ...], encoding: Encoding, components: int) -> list[Term]:
    """Terms of the right shapes, fitted to nothing. Saved terms must match them."""
    tile, shares = encoding.placeholder(), np.ones((components, 1))
    data_summary = DataSummary(
        tile,
        1,
        1.0,
        tile.x[:, 0],
        tile.x[:, 0],
        names=encoding.features,
        levels=encoding.levels,
        labels=encoding.label_levels,
    )
    return [part.start(tile, Assignment(shares, shares[:, 0]), data_summary) for part in parts]
