"""Choosing the number of components and the covariance structure."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import pandas as pd

from daskmix.core.arrays import Data
from daskmix.core.options import check_choice, check_number
from daskmix.core.row_inputs import KNOWN_LABELS
from daskmix.data.source import Roles
from daskmix.fitting.specification import warn_unconverged
from daskmix.model.arguments import Arguments
from daskmix.model.fitted import FittedMixture
from daskmix.model.inputs import Estimator
from daskmix.model.summary import identifiability_caution, size_caution
from daskmix.selection.candidates import check_sweep, configured, roles_from, sizes_from, types_from
from daskmix.selection.comparison import TIE, CandidateFit
from daskmix.selection.criteria import CRITERIA, HELD_OUT
from daskmix.selection.sweep import Sweep, Swept

if TYPE_CHECKING:
    from matplotlib.axes import Axes

EXPLOIT = "exploits a floor, rounding or a handful of rows"
_MOST_FOLDS = 20

Best = TypeVar("Best", bound=Estimator | FittedMixture)


@dataclass(frozen=True, repr=False, eq=False)
class Selection(Generic[Best]):
    """What ``select`` found.

    Attributes
    ----------
    best : Mixture
        The chosen candidate, fitted to all the rows. Its ``n_passes_`` counts the whole sweep.
    table : pandas.DataFrame
        One row for each candidate: ``n_components``, ``covariance_type``, the criterion under its
        own name, ``log_likelihood``, ``n_parameters``, ``full_data``, ``converged``, ``chosen``
        and ``status``, which is "ok" or why the criterion is NaN.
    criterion : str
    """

    best: Best
    table: pd.DataFrame
    criterion: str

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the criterion against the number of components, with a line for each structure."""
        from daskmix import plot

        return plot.criterion(self, ax=ax)

    def ranking(self) -> pd.DataFrame:
        """The table with the chosen candidate first, and then from better to worse."""
        ascending = [False, self.criterion not in HELD_OUT]
        return self.table.sort_values(["chosen", self.criterion], ascending=ascending)

    def __repr__(self) -> str:
        first = self.ranking().head().to_string(index=False)
        return f"Selection by {self.criterion} among {len(self.table)}; the best are\n{first}"


def select(
    estimator: Best,
    X: Data,
    *,
    n_components: int | Iterable[int],
    covariance_type: str | Iterable[str] | None = None,
    criterion: str = "bic",
    folds: int = 5,
    **fit_args: Any,
) -> Selection[Best]:
    """Fit every combination of a number of components and a structure, and choose among them.

    Candidates are screened on a sample, and then share passes over all the rows, in which those
    that could win are fitted to the end.

    Parameters
    ----------
    estimator : GaussianMixture or Mixture
        Gives every other setting. It is not changed.
    X : path, URL, array or table
        As for ``fit``.
    n_components : int or iterable of int
    covariance_type : str, iterable of str or "all", optional
        ``"all"`` is mclust's 14 structures, or E and V for one feature. By default, the
        estimator's own.
    criterion : {"bic", "aic", "icl", "cv", "holdout"}, default="bic"
        Lower is better for the first three. The last two are the mean log-likelihood of rows that
        were held out, and higher is better.
    folds : int, default=5
        From 2 to 20. ``"cv"`` holds out each fold in turn, and ``"holdout"`` only the first.
    **fit_args
        ``features``, ``feature_dims``, ``covariates``, ``sample_weight`` or a per-row input.

    Returns
    -------
    Selection

    Examples
    --------
    >>> import numpy as np, daskmix as dm
    >>> x = np.random.default_rng(0).normal([[0.0], [8.0]], size=(2, 500)).ravel()
    >>> dm.select(dm.GaussianMixture(), x, n_components=range(1, 6)).best.n_components_
    2
    """
    if not isinstance(estimator, Estimator):
        raise ValueError(
            f"select needs a dm.GaussianMixture or a dm.Mixture, not {type(estimator).__name__}"
        )
    candidates = n_components, covariance_type
    found = choose(
        estimator.get_arguments(), X, roles_from(fit_args), *candidates, criterion, folds
    )
    return Selection(estimator.copy_with(found.best), found.table, criterion)


def choose(
    arguments: Arguments,
    X: Data,
    roles: Roles,
    n_components: int | Iterable[int],
    covariance_type: str | Iterable[str] | None,
    criterion: str,
    folds: int,
) -> Selection[FittedMixture]:
    """``select``, from an estimator's arguments to the best fit."""
    check_choice("criterion", criterion, CRITERIA)
    check_number("folds", folds, least=2, below=_MOST_FOLDS + 1, whole=True)
    sizes = sizes_from(n_components)
    check_sweep(arguments, sizes, roles)
    types = types_from(arguments, covariance_type)
    swept = Sweep(arguments, sizes, types, criterion, int(folds)).run(X, roles)
    best = replace(swept.fitted, arguments=configured(arguments, *swept.grid[swept.chosen]))
    _warn(best, known=roles.has(KNOWN_LABELS))
    return Selection(best, _table(swept, criterion), criterion)


def _warn(fitted: FittedMixture, known: bool) -> None:
    excess = size_caution(fitted.model, fitted.report.n_samples)
    for doubt in filter(None, [excess, None if known else identifiability_caution(fitted)]):
        warnings.warn(doubt, UserWarning, stacklevel=4)
    if fitted.unconverged:
        message = f"the chosen fit did not converge in {fitted.report.n_iter} iterations"
        warn_unconverged(f"{message}; raise max_iter or tol", 4)


def _table(swept: Swept, criterion: str) -> pd.DataFrame:
    best, held_out, rows = swept.candidate_fits[swept.chosen], criterion in HELD_OUT, []
    for (size, name), each in zip(swept.grid, swept.candidate_fits, strict=True):
        fits, value, status = each.fits, math.nan, "ok"
        if not fits:
            status = f"failed: {each.error}"
        elif each.loss < best.loss - 2 * TIE or _rests_on_a_floor(each, best):
            status = EXPLOIT
        elif held_out:
            value = -each.loss / sum(
                split_fit.score[1] for split_fit in fits if split_fit.score is not None
            )
        else:
            value = 2 * each.loss
        rows.append(
            {
                "n_components": size,
                "covariance_type": name,
                criterion: value,
                "log_likelihood": fits[0].state.expectation.log_likelihood if fits else math.nan,
                "n_parameters": fits[0].state.model.n_parameters if fits else None,
                "full_data": bool(fits) and all(split_fit.on_all_rows for split_fit in fits),
                "converged": bool(fits) and all(split_fit.converged for split_fit in fits),
                "chosen": each is best,
                "status": status,
            }
        )
    table = pd.DataFrame(rows).astype({"n_parameters": "Int64"})
    return table.drop(columns="log_likelihood") if held_out else table


def _rests_on_a_floor(each: CandidateFit, best: CandidateFit) -> bool:
    """A floor that every fit needs, or that holds a true point mass, is no exploit."""
    floored = any(split_fit.state.model.degenerate.any() for split_fit in each.fits)
    return floored and each.unearned > best.unearned + 1
