"""Choosing the number of components and the covariance structure."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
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
from daskmix.selection.candidates import check_sweep, sizes_from, types_from
from daskmix.selection.criteria import CRITERIA, HIGHER_IS_BETTER
from daskmix.selection.stability import STABLE
from daskmix.selection.sweep import Sweep

if TYPE_CHECKING:
    from matplotlib.axes import Axes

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
        own name, ``log_likelihood`` (for ``"bic"``, ``"aic"`` and ``"icl"``) or
        ``neighbour_agreement`` (for ``"stability"``), ``n_parameters``, ``full_data``,
        ``converged``, ``chosen`` and ``status``, which is "ok" or why the criterion is NaN. A
        likelihood is exact on all the rows, at the parameters that the candidate reached. If a
        smaller candidate reached more, the row has that fit, with its spare components empty.
        ``full_data`` says whether the parameters were fitted to all the rows or to the sample, and
        ``converged`` whether the candidate ran until ``tol`` was met. ``min_weight`` or
        ``merge_within`` may leave a candidate fewer components.
    criterion : str
        The name of the criterion.
    """

    best: Best
    table: pd.DataFrame
    criterion: str

    @property
    def edge(self) -> str | None:
        """``"upper"`` or ``"lower"`` if the winner is at that end of the range, and otherwise None.

        One size is no range. One component is no edge, and nor are two for ``"stability"``.
        """
        sizes = self.table.n_components
        chosen, fewest = sizes[self.table.chosen].item(), 1 + (self.criterion == "stability")
        if sizes.min() < chosen == sizes.max():
            return "upper"
        return "lower" if fewest < chosen == sizes.min() < sizes.max() else None

    @property
    def cautions(self) -> list[str]:
        """Why the choice may mislead. ``select`` also gives each of these as a warning."""
        winner, found = self.table[self.table.chosen].iloc[0], []
        at_edge = (
            f"the chosen number of components, {winner.n_components}, is at the edge of the range"
        )
        if self.edge == "upper":
            found.append(
                f"{at_edge}, so more may be better. Widen the range; or, to count clusters that "
                "may each need several components, use dm.MixtureClustering "
                "(daskmix fit --n-clusters auto)"
            )
        if self.edge == "lower":
            found.append(f"{at_edge}, so fewer may be better. Begin the range lower")
        if self.criterion == "stability" and winner.stability < STABLE:
            found.append(
                f"no number of components is stable: the best has {winner.stability:.2f}, which is "
                f"under {STABLE}. The rows may be one cluster, or their clusters may overlap"
            )
        return found

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the criterion against the number of components, with a line for each structure."""
        from daskmix import plot

        return plot.criterion(self, ax=ax)

    def ranking(self) -> pd.DataFrame:
        """Return the table with the chosen candidate first, and then from better to worse."""
        ascending = [False, self.criterion not in HIGHER_IS_BETTER]
        return self.table.sort_values(["chosen", self.criterion], ascending=ascending)

    def __repr__(self) -> str:
        first = self.ranking().head().to_string(index=False)
        title = f"Selection by {self.criterion} among {len(self.table)}; the best are"
        return "\n".join([title, first, *(f"Caution: {each}." for each in self.cautions)])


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

    Candidates are screened on a sample. They then share passes over all the rows, in which those
    that could still win are fitted to the end. The winner is never worse than a plain ``fit`` of
    its size and structure with the same ``random_state``. If it is at the edge of the range, a
    warning says so.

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
    criterion : {"bic", "aic", "icl", "cv", "holdout", "stability"}, default="bic"
        Lower is better for the first three, and higher for the others. ``"cv"`` and ``"holdout"``
        are the mean log-likelihood of rows that were held out. ``"stability"`` is from 0 to 1, and
        says how well the least reproducible component recurs in 8 short fits to parts of the
        sample. It chooses the largest size that reaches 0.9, or else the most stable, and never
        one component. Those fits make their own starts, and prune no component.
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
    if criterion == "stability" and sizes == [1]:
        raise ValueError("one component is always stable; give numbers such as range(2, 10)")
    check_sweep(arguments, sizes, roles)
    types = types_from(arguments, covariance_type)
    table, best = Sweep(arguments, sizes, types, criterion, int(folds)).run(X, roles)
    selection = Selection(best, table, criterion)
    _warn(best, selection.cautions, known=roles.has(KNOWN_LABELS))
    return selection


def _warn(fitted: FittedMixture, cautions: list[str], known: bool) -> None:
    excess = size_caution(fitted.model, fitted.report.n_samples)
    unidentified = None if known else identifiability_caution(fitted)
    for message in filter(None, [*cautions, excess, unidentified]):
        warnings.warn(message, UserWarning, stacklevel=4)
    if fitted.unconverged:
        message = f"the chosen fit did not converge in {fitted.report.n_iter} iterations"
        warn_unconverged(f"{message}; raise max_iter or tol", 4)
