"""Fitting a model again to rows in memory, as the bootstrap tests and ``stability`` do."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from daskmix.core.data_summary import DataSummary
from daskmix.core.errors import DataError
from daskmix.core.options import check_number
from daskmix.core.protocols import Family, Part
from daskmix.core.queries import T, drive
from daskmix.core.tile import Tile
from daskmix.em.accelerated import AcceleratedEM
from daskmix.em.loop import converge
from daskmix.em.state import EMState, evaluate
from daskmix.em.subsample import Subsample
from daskmix.engine.progress import Progress
from daskmix.engine.threads import single_threaded_blas
from daskmix.engine.tiling import TileEngine
from daskmix.fitting.data_summary import with_totals
from daskmix.fitting.training import sample_of
from daskmix.mixture.grouping import Grouping
from daskmix.mixture.model import Model
from daskmix.model.fitted import FittedMixture
from daskmix.search.moves import Moves
from daskmix.search.race import race
from daskmix.search.starts import varied_starts

MOST_ROWS = 1_000_000
_MOST_FOR_RARE = 20_000  # the most rows that a rare component can call for
_TOL, _MOST_STEPS = 0.01, 200
_PROPOSALS, _FRESH_STARTS = 3, 1


def as_plain_mixture(model: FittedMixture) -> tuple[FittedMixture, Grouping]:
    """The components in use and their groups. A variational fit becomes a plain mixture."""
    fitted, grouping = model.for_display()
    if not fitted.family.variational:
        return fitted, grouping
    parts = tuple(part.without_posterior() for part in fitted.parts)
    pairs = zip(parts, fitted.model.terms, strict=True)
    plain = Model(tuple(part.restore(own.state()) for part, own in pairs))
    return replace(fitted, parts=parts, model=plain), grouping


def sample_size_for(fitted: FittedMixture, given: int | None, usual: int) -> int:
    """The size that the user gave, or else one at which the smallest component can be fitted."""
    check_number("sample_size", given, least=10, below=MOST_ROWS + 1, whole=True, or_one_of=[None])
    own, features = fitted.components.n_components, len(fitted.encoding.features)
    rare = (20 + 4 * features) / max(fitted.weights[:own].min(), 1e-9)
    return int(given or min(max(usual, 20 * own * features, min(rare, _MOST_FOR_RARE)), MOST_ROWS))


def has_fixed_parameters(fitted: FittedMixture) -> bool:
    return any(part.without_fixed() != part for part in fitted.parts)


@dataclass(frozen=True)
class Resampler:
    """Prepares tiles for fits like a model's own."""

    fitted: FittedMixture
    progress: str | bool

    def check(self, tile: Tile, total: float) -> None:
        """Refuse a sample on which the model could not be fitted."""
        if len(tile) < (least := max(2 * self.fitted.model.n_components, 4)):
            raise DataError(
                f"resampling needs {least} rows or more, but the sample has {len(tile)} of "
                f"{total:,.6g}; give more rows, or scale up any weights, which are frequencies"
            )
        if (empty := np.isnan(tile.x).all(axis=1)).any():
            raise DataError(
                f"column {self.fitted.encoding.features[empty.argmax()]!r} has no values in a "
                f"sample of {len(tile):,} rows; raise sample_size, or fit without the column"
            )

    def subset(self, tile: Tile, parts: tuple[Part, ...] | None = None) -> Subsample:
        """Treat the tile as all the data of a fit, by default of the model's gate and family."""
        encoding, parts = self.fitted.encoding, parts or self.fitted.parts
        sizes = np.array([len(levels) for levels in encoding.levels])
        low, high = (np.nan_to_num(end.reduce(tile.x, axis=1)) for end in (np.fmin, np.fmax))
        low, high = np.where(sizes > 0, 0, low), np.where(sizes > 0, sizes - 1, high)
        data_summary = DataSummary(
            tile,
            len(tile),
            len(tile),
            low,
            high,
            names=encoding.features,
            levels=encoding.levels,
            labels=encoding.label_levels,
        )
        wants = cast(Family, parts[1]).foreground().wants
        return sample_of(parts, drive(with_totals(data_summary, wants), TileEngine(tile)))

    def repeat(
        self,
        sample: Subsample,
        trial: Callable[[int, np.random.Generator], T],
        times: int,
        rng: np.random.Generator,
    ) -> list[T]:
        """Run numbered trials with independent seeds, on all cores if the sample is large."""
        with Progress(self.progress, len(sample.tile)) as shown, single_threaded_blas():

            def shown_trial(numbered: tuple[int, np.random.Generator]) -> T:
                shown.announce("refitting resamples", numbered[0] / times)
                return trial(*numbered)

            return sample.map(shown_trial, [*enumerate(rng.spawn(times))])


def refit(model: Model, rows: Subsample) -> EMState:
    """The maximum that the model's parameters lead to on these rows."""
    model = Model(model.terms)
    model = model.smoothed(model.posterior(rows.tile).assignment.counts)
    solver = AcceleratedEM(rows.drive(evaluate(model)))
    rows.drive(converge(solver, _TOL, _MOST_STEPS))
    return solver.state


def likelihood_ratio_statistic(model: Model, rows: Subsample, rng: np.random.Generator) -> float:
    """Twice the log-likelihood that one more component gains, less the degeneracy penalty."""
    moves = Moves(rows, model, rng)
    own = model.n_components - rows.family.background
    starts = varied_starts(rows, own + 1, _FRESH_STARTS, rng)
    starts += map(moves.with_component, moves.splits[:_PROPOSALS])
    # The models nest only if both have these rows' floors and prior, and the same noise.
    smaller, *starts = (
        _with_noise_of(model, each) for each in (rows.model_from(moves.responsibilities), *starts)
    )
    best = race(starts, rows, _MOST_STEPS)[0].state
    gain = _adjusted_log_likelihood(best) - _adjusted_log_likelihood(refit(smaller, rows))
    return max(2 * gain, 0.0)


def _with_noise_of(model: Model, other: Model) -> Model:
    components = model.components.with_foreground(other.components.foreground())
    return other if components is other.components else Model((other.gate, components))


def _adjusted_log_likelihood(state: EMState) -> float:
    return state.expectation.log_likelihood - state.model.unearned(state.expectation.counts, 1.0)
