"""The statistics that a model's parameters imply, for a model that kept none."""

from collections.abc import Sequence

from daskmix.core.arrays import Floats
from daskmix.core.statistics import Statistics
from daskmix.mixture.model import Model

_ROUNDS = 12


def implied_statistics(
    model: Model, counts: Floats, drawn: Sequence[Statistics]
) -> list[Statistics]:
    """Statistics of components with (K,) ``counts`` rows, whose M-step gives the model back.

    ``drawn`` are the statistics of rows simulated from the model, used where no formula is known.
    """
    found = []
    for term, like in zip(model.terms, drawn, strict=True):
        statistics = target = term.expected_statistics(counts, like)
        for _ in range(_ROUNDS):  # takes out the ridges and priors that an M-step adds again
            reached = term.update(statistics).expected_statistics(counts, like)
            statistics = statistics + (target + reached * -1)
        found.append(statistics)
    return found
