"""Setting aside the components that the data have no use for.

Two components that share one cluster make the likelihood a flat, curved ridge. Climbing it takes
hundreds of passes, and gains only what any component gains by fitting noise. A spare component has
another maximum on an outlying row, which is about as high and is reached at once.
"""

import math
from typing import NamedTuple

import numpy as np

from daskmix.em.subsample import Subsample
from daskmix.mixture.model import Model
from daskmix.search import tuning
from daskmix.search.moves import Moves
from daskmix.search.race import race
from daskmix.search.rare_rows import coreset


class SetAside(NamedTuple):
    model: Model
    allowance: float
    """What the spare components could be expected to gain elsewhere, by fitting noise."""


def set_spares_aside(model: Model, sample: Subsample, rng: np.random.Generator) -> SetAside | None:
    """Move each idle component to one of the worst rows of a stratified sample, if any is idle."""
    count, size = model.n_components, model.n_parameters / model.n_components
    while (moves := Moves(few := coreset(sample, model, rng), model, rng)).has_idle_component():
        if model.n_components - sample.family.background == 1 or sample.clock.expired:
            break
        smaller = moves.without_component(moves.merges[0])
        model = race([smaller], sample, tuning.RARE_STEPS)[0].state.model
    if not (spares := count - model.n_components):
        return None
    worst = np.unique(moves.log_densities, return_index=True)[1][:spares]
    if len(worst) < spares:
        return None
    responsibilities = np.vstack([np.zeros((spares, len(few.tile))), moves.responsibilities])
    responsibilities[:, worst] = 0
    responsibilities[np.arange(spares), worst] = few.tile.frequencies[worst]
    found = race([few.model_from(responsibilities)], sample, tuning.RARE_STEPS)
    summary = sample.data_summary
    allowance = spares * (size + math.log(summary.rows)) * summary.unit
    return SetAside(found[0].state.model, allowance) if found else None
