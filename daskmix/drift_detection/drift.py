"""The function ``drift``, which compares new rows with a model."""

import math
import warnings
from collections.abc import Mapping

import pandas as pd

from daskmix.core.arrays import Columns, Data, Seed
from daskmix.core.errors import DataError
from daskmix.core.options import check_choice, check_number
from daskmix.drift_detection.comparison import DriftComparison
from daskmix.drift_detection.completeness import categorical_columns
from daskmix.drift_detection.periods import periods_of
from daskmix.drift_detection.refits import refit_periods
from daskmix.drift_detection.result import Drift
from daskmix.engine.threads import single_threaded_blas
from daskmix.model.arguments import seed_from
from daskmix.model.fitted import FittedMixture
from daskmix.model.inputs import Estimator, ModelLike, fitted_mixture

THRESHOLDS = {
    "shares": 0.01,
    "gate": 0.02,
    "parameters": 0.05,
    "fit": 0.02,
    "predictions": 0.02,
    "missing": 0.05,
    "levels": 0.001,
}
_ROWS_TO_MATCH = 2048


def drift(
    model: ModelLike,
    X: Data,
    *,
    by: Columns = None,
    freq: str | None = None,
    reference: Data = None,
    thresholds: Mapping[str, float] | None = None,
    alpha: float = 0.02,
    refit: str = "drifted",
    covariates: Columns = None,
    sample_weight: Columns = None,
    weighting: str = "auto",
    random_state: Seed = 0,
    **inputs: Columns,
) -> Drift:
    """Compare new rows with a model: shares, parameters, fit, missing values and levels.

    The verdict takes one pass, for any number of periods. A check raises an alarm if a change is
    both beyond chance and above its threshold.

    Parameters
    ----------
    model : fitted estimator, or the path of a model file
    X : path, URL, array or table
        It cannot be a CuPy array.
    by : name in X, or array of shape (rows,), optional
        Divides the rows into periods: one for each value, or for each ``freq`` of dates. Rows
        with no value form the period ``(none)``. There may be 2,000 periods.
    freq : str, optional
        ``"hour"``, ``"day"``, ``"week"``, ``"month"``, ``"quarter"``, ``"year"``, or a pandas
        period such as ``"W-MON"``. Periods are in UTC.
    reference : path, URL, array or table, optional
        Rows to compare with, in place of what the model remembers of its training rows. It must
        hold any covariates and weights by name, and costs one more pass. Without it, the baseline
        of ``"predictions"`` is simulated from the model, the bands of probability are not tested,
        and the training rows are taken to have been weighted as the new ones are. A model from
        version 0.1.0 or from given parameters holds no counts of missing values, so ``"missing"``
        then sees only a rise in skipped rows or an empty column.
    thresholds : dict, optional
        The least change that matters, for any of these checks. 0 reports every significant change,
        and ``math.inf`` turns a check's alarm off.

        - ``"shares"`` (0.01): a group's share of the rows, corrected for overlap and for the
          covariates. Under 2% it is scaled up, so that a change by half reaches the default.
        - ``"gate"`` (0.02): roughly, the correlation of a covariate with the error in a share.
        - ``"parameters"`` (0.05): in standard deviations.
        - ``"fit"`` (0.02): the log-likelihood, in nats per row.
        - ``"predictions"`` (0.02): a label's share, in all and by its probability (under 0.7, to
          0.95, and above).
        - ``"missing"`` (0.05): a fraction of the rows, scaled up where under 10% had a value.
        - ``"levels"`` (0.001): the fraction of the rows with a level that the fit did not see.
    alpha : float, default=0.02
        The chance of any alarm on unchanged data, over all checks and periods together. Half of it
        goes to the shares.
    refit : {"drifted", "all", "none"}, default="drifted"
        The periods to fit again, from the model, in further passes that they share. Refits take up
        to 50 iterations. A period with no more rows than parameters is left out.
    covariates, sample_weight, **inputs : optional
        As for ``score``; ``inputs`` are the family's per-row inputs.
    weighting : {"auto", "frequency", "sampling"}, default="auto"
        Whether a weight counts that many independent rows, or is one row's importance.
        ``"auto"`` takes whole numbers as frequencies.
    random_state : int, random generator or None, default=0

    Returns
    -------
    Drift

    Notes
    -----
    A model with clusters is compared by cluster, so rows that move between the components of one
    cluster change no share and no label. A cluster's parameters are its features' means and
    variances and its levels' shares; for regressions, they are its components' mean parameters.

    A component's parameters are tested if it has 20 rows in the period, the baseline and the
    sample, and rests on no floor. Above 64 features, variances are compared but not covariances.
    Factor analysers are compared by each feature's mean, common variance and total variance.

    A wild value widens the errors in every period, unless the model has noise or winsorising. A
    gate that is wrong for some covariates raises an alarm when the rows move there. Checks other
    than ``"levels"`` take an unseen level as a missing value. A period with no usable row gets only
    ``"missing"`` and ``"levels"``. A column that was over 90% empty in the fit can raise a false
    alarm in a short period.
    """
    fitted, seed = fitted_mixture(model), seed_from(random_state)
    limits = _thresholds(thresholds, fitted)
    check_number("alpha", alpha, least=1e-100, below=1)
    check_choice("refit", refit, ["drifted", "all", "none"])
    check_choice("weighting", weighting, ["auto", "frequency", "sampling"])
    if reference is None and not fitted.report.converged:
        warnings.warn(
            "the model did not converge, so even its own rows may seem to have drifted; "
            "fit it further, or give its rows as the reference",
            UserWarning,
            stacklevel=2,
        )
    comparison = DriftComparison.of(fitted, weighting, seed)
    with (
        single_threaded_blas(),
        periods_of(fitted, X, by, freq, covariates, sample_weight, inputs) as periods,
    ):
        known = None
        if reference is not None:
            weights = sample_weight if isinstance(sample_weight, str) else None
            columns = {name: each for name, each in inputs.items() if isinstance(each, str)}
            with periods_of(fitted, reference, sample_weight=weights, inputs=columns) as whole:
                known = comparison.read(whole)
            if known.usable is None:
                raise DataError("the model can use none of the reference's rows; give other rows")
        data = comparison.read(periods)
        details = comparison.details(data, known, fitted.grouping.labels, limits)
        details["drifted"] = (details["p_value"] < alpha) & (
            details["size"] > details["check"].map(limits)
        )
        flags = dict(zip(data.periods, details.groupby("period")["drifted"].any(), strict=True))
        starts = {
            key: sums.expectation
            for key, sums in data.sums.items()
            if (refit == "all" or (refit == "drifted" and flags[key]))
            and sums.rows / comparison.unit(sums) > fitted.model.n_parameters
        }
        models = {}
        if data.usable is not None:
            sample = data.usable.rows.take(slice(_ROWS_TO_MATCH))
            models = refit_periods(fitted, periods, starts, sample)
        names = {key: periods.calendar.name(key) for key in data.periods}
    details.insert(6, "refitted", comparison.refitted_values(details, data, models))
    table = _by_period(details, limits)
    rows = {key: sums.rows for key, sums in data.sums.items()}
    table.insert(0, "rows", [rows.get(key, 0.0) for key in data.periods])
    table.index = pd.Index(list(names.values()), name="period")
    details["period"] = table.index[details["period"]]
    named = {names[key]: _like(model, each) for key, each in models.items()}
    return Drift(table, details, named, alpha, limits, periods.engine.passes)


def _thresholds(given: Mapping[str, float] | None, fitted: FittedMixture) -> dict[str, float]:
    if not isinstance(given, Mapping | None):
        raise ValueError(f"thresholds must be a dict such as {{'shares': 0.02}}, not {given!r}")
    for check, limit in (given or {}).items():
        check_choice("a key of thresholds", check, THRESHOLDS)
        if limit != math.inf:
            check_number(f"the threshold for {check}", limit)
    limits = {check: float(limit) for check, limit in {**THRESHOLDS, **(given or {})}.items()}
    if not fitted.gated or len(fitted.grouping.labels) == 1:
        del limits["gate"]
    if not categorical_columns(fitted.encoding):
        del limits["levels"]
    return limits


def _by_period(details: pd.DataFrame, limits: Mapping[str, float]) -> pd.DataFrame:
    sizes = details["size"].where(details["p_value"].notna())
    found = details.assign(size=sizes).groupby(["period", "check"])[["size", "drifted"]].max()
    table, flags = (found[name].unstack().reindex(columns=[*limits]) for name in found)
    flags = flags.eq(True)  # a period with no rows to use lacks the model's checks
    alarms = [", ".join(flags.columns[row]) for row in flags.to_numpy(bool)]
    return table.assign(drifted=flags.any(axis=1), alarms=alarms).rename_axis(columns=None)


def _like(model: ModelLike, refit: FittedMixture) -> Estimator | FittedMixture:
    """A period's fit in the form that the model was given in. A file stands for an estimator."""
    if isinstance(model, FittedMixture):
        return refit
    if isinstance(model, Estimator):
        return model.copy_with(refit)
    from daskmix.estimators.mixtures import estimator_of

    return estimator_of(refit)
