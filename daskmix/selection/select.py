"""Choosing the number of components and the covariance structure."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Generic, TypeVar

import pandas as pd

from daskmix.core.arrays import Columns, Data
from daskmix.core.options import check_choice, check_number
from daskmix.core.row_inputs import KNOWN_LABELS
from daskmix.data.source import Roles
from daskmix.fitting.specification import warn_unconverged
from daskmix.model.arguments import Arguments
from daskmix.model.fitted import FittedMixture
from daskmix.model.inputs import Estimator
from daskmix.model.summary import identifiability_caution, size_caution
from daskmix.selection.candidates import candidate_arguments, check_sweep, sizes_from, types_from
from daskmix.selection.comparison import TIE, CandidateFit
from daskmix.selection.criteria import CRITERIA, HELD_OUT
from daskmix.selection.sweep import Sweep, SweepResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

EXPLOIT = "exploits a floor, rounding or a handful of rows"
_MOST_FOLDS = 20

Best = TypeVar("Best", bound=Estimator | FittedMixture)


@dataclass(frozen=True, repr=False, eq=False)
class Selection(Generic[Best]):
    """The chosen model and the table of candidates that ``select`` returns.

    Attributes
    ----------
    best : Mixture
        The chosen candidate, fitted to all the rows. Its ``n_passes_`` counts the whole sweep.
    table : pandas.DataFrame
        One row for each candidate: ``n_components``, ``covariance_type``, the criterion under its
        own name, ``log_likelihood`` (except for ``"cv"`` and ``"holdout"``), ``n_parameters``,
        ``full_data``, ``converged``, ``chosen`` and ``status``, which is "ok" or why the criterion
        is NaN. The criterion is exact on all the rows, at the parameters that the candidate
        reached. ``full_data`` says whether those were fitted to all the rows or to the sample, and
        ``converged`` whether the candidate ran until ``tol`` was met. ``min_weight`` or
        ``merge_within`` may leave a candidate fewer components.
    criterion : str
        The name of the criterion.
    """

    best: Best
    table: pd.DataFrame
    criterion: str

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the criterion against the number of components, with a line for each structure."""
        from daskmix import plot

        return plot.criterion(self, ax=ax)

    def ranking(self) -> pd.DataFrame:
        """Return the table with the chosen candidate first, and then from better to worse."""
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
    **fit_args: Columns,
) -> Selection[Best]:
    """Fit every combination of a number of components and a structure, and choose among them.

    Candidates are screened on a sample, usually of up to 16,384 rows. They then share passes over
    all the rows, in which those that could still win are fitted to the end.

    Parameters
    ----------
    estimator : GaussianMixture or Mixture
        It gives every other setting, and is not changed. ``select`` finds its own starts, so it
        refuses ``init_labels``, the ``*_init`` arguments, ``warm_start`` and ``fixed``. With
        several sizes it also refuses ``component_names``, and ``known_labels`` with ``noise``.
        A named ``init_params`` replaces the search for every candidate.
    X : path, URL, array or table
        As for ``fit``.
    n_components : int or iterable of int
        Up to 1,000 sizes. The smallest must have a component for each of the known labels.
    covariance_type : str, iterable of str or "all", optional
        ``"all"`` is mclust's 14 structures, or E and V for one feature. By default, the
        estimator's own. It applies to Gaussian and Student t components, also among mixed columns.
    criterion : {"bic", "aic", "icl", "cv", "holdout"}, default="bic"
        Lower is better for the first three. The last two are the mean log-likelihood of rows that
        were held out, and higher is better.
    folds : int, default=5
        From 2 to 20. ``"cv"`` holds out each fold in turn, and ``"holdout"`` only the first.
        A row's fold comes from a hash of the seed and its number. A weighted row goes into one
        fold whole, so use an information criterion for a table of counts.
    **fit_args
        ``features``, ``feature_dims``, ``covariates``, ``sample_weight`` or a per-row input.

    Returns
    -------
    Selection

    Notes
    -----
    Candidates are ranked without the likelihood that a component gains from rounding or from a
    chance handful of rows. A fit with over a quarter of the rows in singular components wins only
    if all are such. On a few dozen rows, mclust often prefers such a fit and reports a better BIC.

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
    roles = Roles.from_keywords({name: value for name, value in fit_args.items() if name != "y"})
    arguments = estimator.get_arguments()
    found = choose(arguments, X, roles, n_components, covariance_type, criterion, folds)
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
    """Do the work of ``select``, given an estimator's arguments in place of the estimator."""
    check_choice("criterion", criterion, CRITERIA)
    check_number("folds", folds, least=2, below=_MOST_FOLDS + 1, whole=True)
    sizes = sizes_from(n_components)
    check_sweep(arguments, sizes, roles)
    types = types_from(arguments, covariance_type)
    result = Sweep(arguments, sizes, types, criterion, int(folds)).run(X, roles)
    best = replace(
        result.fitted, arguments=candidate_arguments(arguments, *result.grid[result.chosen])
    )
    _warn(best, known=roles.has(KNOWN_LABELS))
    return Selection(best, _table(result, criterion), criterion)


def _warn(fitted: FittedMixture, known: bool) -> None:
    excess = size_caution(fitted.model, fitted.report.n_samples)
    for message in filter(None, [excess, None if known else identifiability_caution(fitted)]):
        warnings.warn(message, UserWarning, stacklevel=4)
    if fitted.unconverged:
        message = f"the chosen fit did not converge in {fitted.report.n_iter} iterations"
        warn_unconverged(f"{message}; raise max_iter or tol", 4)


def _table(result: SweepResult, criterion: str) -> pd.DataFrame:
    best, held_out, rows = result.candidate_fits[result.chosen], criterion in HELD_OUT, []
    for (size, name), each in zip(result.grid, result.candidate_fits, strict=True):
        fits, value, status = each.fits, math.nan, "ok"
        if not fits:
            status = f"failed: {each.error}"
        elif each.loss < best.loss - 2 * TIE or _rests_on_a_floor(each, best):
            status = EXPLOIT
        elif held_out:
            value = -each.loss / sum(fit.score[1] for fit in fits if fit.score is not None)
        else:
            value = 2 * each.loss
        rows.append(
            {
                "n_components": size,
                "covariance_type": name,
                criterion: value,
                "log_likelihood": fits[0].state.expectation.log_likelihood if fits else math.nan,
                "n_parameters": fits[0].state.model.n_parameters if fits else None,
                "full_data": bool(fits) and all(fit.on_all_rows for fit in fits),
                "converged": bool(fits) and all(fit.converged for fit in fits),
                "chosen": each is best,
                "status": status,
            }
        )
    table = pd.DataFrame(rows).astype({"n_parameters": "Int64"})
    return table.drop(columns="log_likelihood") if held_out else table


def _rests_on_a_floor(each: CandidateFit, best: CandidateFit) -> bool:
    """A floor that every fit needs, or that holds a true point mass, is no exploit."""
    floored = any(fit.state.model.degenerate.any() for fit in each.fits)
    return floored and each.penalty > best.penalty + 1
