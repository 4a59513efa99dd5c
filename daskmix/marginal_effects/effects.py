"""``dm.effects``: a pass for the covariance and a sample, and another for the averages."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from daskmix.core.arrays import Columns, Data, Floats
from daskmix.core.derivatives import Range
from daskmix.core.options import check_choice, check_number
from daskmix.core.queries import Run, drive, together
from daskmix.core.tile import Tile
from daskmix.data.block import Level
from daskmix.engine.threads import single_threaded_blas
from daskmix.engine.tiling import TileEngine
from daskmix.marginal_effects.averages import Averages, Jacobians
from daskmix.marginal_effects.result import Effects
from daskmix.marginal_effects.sweeps import EncodingWithValues, Sweep, check_choices, sweeps_of
from daskmix.model.inputs import ModelLike, fitted_mixture
from daskmix.row_sampling import RowSample, UniformSample
from daskmix.uncertainty.delta_method import KINDS
from daskmix.uncertainty.gate_covariance import gate_covariance
from daskmix.uncertainty.standard_errors import caution_about, rows_of_the_fit

_MOST_ROWS, _MOST_VALUES = 2**17, 2**22  # in the sample, and in a batch of derivatives
_NO_ERROR = 1e-9  # in percentage points; only rounding is left, as with one cluster
_KEY = 0  # of the sample


def effects(
    model: ModelLike,
    X: Data,
    *,
    steps: Mapping[str, float] | None = None,
    references: Mapping[str, Level] | None = None,
    level: float = 0.95,
    kind: str = "observed",
    covariates: Columns = None,
    sample_weight: Columns = None,
    **inputs: Columns,
) -> Effects:
    """Each covariate's average effect on the shares, in percentage points, in one or two passes.

    One covariate is changed in every row while the others stay as they are, and the change in the
    weights is averaged over the rows. A clustered model's effects are by cluster.

    | Covariate | Its changes |
    |---|---|
    | Categories | Each level against the reference |
    | A number or time with two values | The higher against the lower |
    | Any other number or time | The average slope, times a step |
    | ``dm.Spline`` | The slope, and the 10th, 25th, 75th and 90th percentiles against the median |
    | ``dm.Periodic`` | Those percentiles against the median, within the cycle |

    All the terms of one column change together, except that a cycle which the values go round
    more than once is reported apart from the trend. A column that you computed from another, such
    as a product, is a covariate of its own, and stays as it is when the other changes.

    Parameters
    ----------
    model : fitted estimator, or the path of a model file
        It must have covariates.
    X : path, URL, array or table
        The rows of the fit. The intervals hold for no others.
    steps : dict, optional
        The step of a numeric covariate, in its own units, or in days for a time. The default is
        the largest power of ten, or unit of time, within 1.5 standard deviations as the quartiles
        estimate them, that moves the log odds by at most 3 on average. A step of 1 gives the
        marginal effect of Stata and statsmodels, times 100.
    references : dict, optional
        The reference level of a categorical covariate. The default is the first that occurs in a
        large sample of the rows.
    level : float, default=0.95
        The probability of each interval.
    kind : {"observed", "outer_product", "sandwich"}, default="observed"
        As for ``standard_errors``. Beyond their limit of 2,500 parameters, the intervals allow for
        the rows' unknown components but take the components' own parameters as known. They are
        then too narrow where groups overlap much, and a note says so.
    covariates, sample_weight, **inputs : optional
        As for ``standard_errors``.

    Returns
    -------
    Effects
    """
    fitted, grouping = fitted_mixture(model).for_display()
    if not fitted.gated:
        raise ValueError(
            "this model was fitted without covariates, so nothing affects its shares; fit it with "
            "covariates=[...], or describe it by other columns with dm.profile"
        )
    check_choice("kind", kind, KINDS)
    check_number("level", level, least=1e-9, below=1)
    steps, references = {} if steps is None else steps, {} if references is None else references
    check_choices(fitted.encoding, steps, references)
    coefficients, design = fitted.model.gate.design_coefficients(), fitted.encoding.placeholder()
    numeric = 0 if design.covariates is None else len(design.covariates)
    size = min(_MOST_ROWS, _MOST_VALUES // (numeric + len(fitted.encoding.covariates)))

    def averages(rows: int) -> Run[tuple[Tile, list[Sweep], list[Floats]]]:
        (drawn,) = yield [_CovariateSample(size, rows, _KEY)]
        if not len(drawn.tile):  # nearly all the rows are skipped
            (drawn,) = yield [_CovariateSample(size, size, _KEY)]
        sweeps = list(sweeps_of(fitted.encoding, coefficients, drawn.tile, steps, references))
        queries: list[Any] = [Averages(coefficients, sweeps)]
        (sums,) = TileEngine(drawn.tile).answer(queries) if rows <= size else (yield queries)
        return drawn.tile, sweeps, sums

    with (
        rows_of_the_fit(fitted, X, covariates, sample_weight, inputs) as (engine, encoding, rows),
        single_threaded_blas(),
    ):
        engine.encode = EncodingWithValues(encoding)
        runs: list[Run[Any]] = [averages(rows), gate_covariance(fitted, kind, grouping.joins)]
        (sample, sweeps, sums), covariance = drive(together(runs), engine)

    total, quantile = float(sums[0][:, 0].sum()), special.ndtri(0.5 + level / 2)
    changes: list[_Line] = []
    curves: list[_Line] = []
    moves: list[_Line] = []
    for sweep, own in zip(sweeps, sums, strict=True):
        found = _Findings(
            sweep,
            grouping.sum(own / total).T,
            Jacobians(coefficients, grouping, sweep, sample),
            covariance.variances,
        )
        changes += found.changes()
        curves += found.curve()
        if grouping.joins and covariance.step is not None:
            moves += replace(found, variances=covariance.squared_steps).changes()
    groups = pd.Index(grouping.labels, name=grouping.noun)
    table = _frame(changes, ["covariate", "change", "step", "reference", "value"], groups, "effect")
    table[["effect", "standard_error"]] *= 100
    estimates, errors = table["effect"], table["standard_error"]
    table["lower"], table["upper"] = estimates - quantile * errors, estimates + quantile * errors
    table["p_value"] = 2 * special.ndtr(-abs(estimates / errors))
    notes = [*covariance.notes]
    if errors.isna().any():
        notes.append(
            "an effect has no interval if the likelihood is flat along it; fit fewer components."
        )
    shortfall = covariance.shortfall
    if moves:  # what is left to gain within the clusters matters only if it would move an effect
        moved = 100 * np.ravel([line[2] for line in moves])
        shortfall = float((moved / errors).where(errors > _NO_ERROR, 0).max() ** 2 / 2)
    if caution := caution_about(fitted, covariance.log_likelihood, shortfall):
        warnings.warn(caution, UserWarning, stacklevel=2)
        notes.append(f"{caution}.")
    shares = _with_bands(_frame(curves, ["covariate", "value"], groups, "share"), quantile)
    overall = pd.DataFrame({"share": grouping.shares}, groups)
    categorical = [sweep.label for sweep in sweeps if sweep.design is None or len(sweep.values) < 3]
    return Effects(table, shares, categorical, overall, total, level, grouping.noisy, notes)


class _CovariateSample(UniformSample):
    def __call__(self, tile: Tile) -> RowSample:
        return super().__call__(replace(tile, x=tile.x[:0]))


_Line = tuple[tuple[object, ...], Floats, Floats]
"""The labels of one line of a table, and the (G,) estimates and standard errors."""


@dataclass(frozen=True)
class _Findings:
    sweep: Sweep
    means: Floats
    """(m + 1, G) the shares at each value, and lastly the slope."""
    jacobians: Jacobians
    variances: Callable[[Floats], Floats]

    def changes(self) -> Iterator[_Line]:
        sweep, means = self.sweep, self.means
        if slope := sweep.slope:
            (errors,) = self._errors([self.jacobians.of_slopes()])
            yield (sweep.label, slope.label, slope.step, None, None), means[-1], errors
        if len(sweep.compared) > 1:
            (first, *others), slopes = sweep.compared, self.jacobians.of_shares(sweep.compared)
            base, reference = next(slopes), sweep.values[first]
            for at, errors in zip(others, self._errors(s - base for s in slopes), strict=True):
                change = f"{_text(sweep.values[at])} vs {_text(reference)}"
                labels = sweep.label, change, np.nan, reference, sweep.values[at]
                yield labels, means[at] - means[first], errors

    def curve(self) -> Iterator[_Line]:
        values = self.sweep.values
        errors = self._errors(self.jacobians.of_shares(range(len(values))))
        return zip(
            ((self.sweep.label, value) for value in values), self.means, errors, strict=False
        )

    def _errors(self, jacobians: Iterable[Floats]) -> Iterator[Floats]:
        """The (G,) standard errors for each Jacobian. Many levels are taken in batches."""
        waiting = iter(jacobians)
        for first in waiting:
            batch = np.array([*chain([first], islice(waiting, _MOST_VALUES // first.size))])
            variances = self.variances(batch.reshape(-1, *first.shape[1:]))
            yield from np.sqrt(np.maximum(variances, 0)).reshape(len(batch), -1)


def _text(value: object) -> str:
    if isinstance(value, pd.Timestamp):
        return str(value.round("s")).removesuffix(" 00:00:00")
    return f"{value:,.10g}" if isinstance(value, float) else str(value)


def _frame(lines: Sequence[_Line], names: list[str], groups: pd.Index, figure: str) -> pd.DataFrame:
    """A row for each line and group."""
    labels = pd.DataFrame([line[0] for line in lines], columns=names, dtype=object)
    frame = labels.loc[labels.index.repeat(len(groups))].reset_index(drop=True)
    frame.insert(2, groups.name, [*groups] * len(lines))
    frame[figure], frame["standard_error"] = (np.ravel([ln[i] for ln in lines]) for i in (1, 2))
    return frame.astype({"step": float} if "step" in names else {})


def _with_bands(curves: pd.DataFrame, quantile: float) -> pd.DataFrame:
    """The intervals are symmetric in the log odds, so they stay between 0 and 1."""
    shares, own = curves["share"].to_numpy().clip(1e-300, 1 - 1e-16), Range.PROBABILITY
    steps = quantile * curves.pop("standard_error").to_numpy() / own.slopes(shares)
    return curves.assign(lower=own.move(shares, -steps), upper=own.move(shares, steps))
