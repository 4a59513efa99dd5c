"""Whether a model describes its rows, and whether one more component would do better."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from daskmix.core.arrays import Columns, Data, Floats, Seed
from daskmix.core.options import check_number
from daskmix.core.queries import Engine, Run, drive, together
from daskmix.data.schema.names import quote
from daskmix.diagnostics.bootstrap import (
    Resampler,
    as_plain_mixture,
    has_fixed_parameters,
    likelihood_ratio_statistic,
    refit,
    sample_size_for,
)
from daskmix.diagnostics.distances import MOST_LEVELS, FeatureKinds, sum_for_distances
from daskmix.em.state import evaluate
from daskmix.em.subsample import Subsample
from daskmix.engine.threads import single_threaded_blas
from daskmix.gates.constant import Constant
from daskmix.mixture.model import Model
from daskmix.mixture.simulation import Simulator
from daskmix.model.arguments import seed_from
from daskmix.model.fitted import FittedMixture
from daskmix.model.inputs import ModelLike, fitted_mixture
from daskmix.model.plain_text import (
    PrintableResult,
    format_count,
    format_rows,
    table_lines,
    with_notes,
)
from daskmix.row_sampling import unweighted_sample

_USUAL_SAMPLE = 2000
_EDGES_IN_ALL, _FEWEST_EDGES, _MOST_EDGES = 2**19, 2**11, 2**16
_TIE = 1e-6  # statistics this close differ by rounding and convergence alone
_FEWEST_TO_STOP = 10  # fewer would leave a large p-value too rough
_LAYOUTS = {"rows": ",.0f", "distance": ".3g", "single_distance": ".3g"}


@dataclass(frozen=True)
class LikelihoodRatio:
    """The bootstrap test of ``n_components`` against one more."""

    n_components: int
    statistic: float
    """Twice the log-likelihood that the further component gains on the sample."""
    p_value: float
    null_statistics: Floats
    """The statistic on each bootstrap replicate, up to any early stop."""


@dataclass(frozen=True, repr=False)
class GoodnessOfFit(PrintableResult):
    """The distances and tests that ``goodness_of_fit`` returns. Print it for a summary.

    Attributes
    ----------
    table : DataFrame
        For each feature: the ``rows`` that have it; the model's ``distance`` and one component's
        ``single_distance`` over all of those; and the refitted model's ``sample_distance`` on the
        sample, which allows for rounding, with its ``p_value``.
    p_value : float
        The p-value for all the features together. It is NaN without a bootstrap.
    likelihood_ratio : LikelihoodRatio or None
        The test of ``n_components`` against one more, with its ``statistic``, its ``p_value``
        and the bootstrap's ``null_statistics``.
    n_samples : float
        The total weight of the rows.
    sample_size, n_bootstrap : int
        The rows in the sample, and the number of refits.
    notes : list of str
        Cautions about the results.
    """

    table: pd.DataFrame
    p_value: float
    likelihood_ratio: LikelihoodRatio | None
    n_samples: float
    sample_size: int
    n_bootstrap: int
    notes: list[str]

    def __str__(self) -> str:
        layouts = _LAYOUTS | ({"p_value": ".3g"} if self.n_bootstrap else {})
        lines = [
            f"Kolmogorov-Smirnov distances over {format_rows(self.n_samples)} rows",
            "",
            *table_lines(self.table, layouts, "table"),
        ]
        if self.n_bootstrap:
            lines += [
                "",
                f"Bootstrap: {format_count(self.n_bootstrap, 'refit')} at a uniform sample of "
                f"{self.sample_size:,} rows. A small p-value speaks against the model.",
                f"All features together: p = {self.p_value:.3g}",
            ]
        if test := self.likelihood_ratio:
            lines.append(
                f"{format_count(test.n_components, 'component')} against {test.n_components + 1}: "
                f"likelihood ratio statistic {test.statistic:,.2f}, p = {test.p_value:.3g}"
            )
        return with_notes(lines, self.notes)


def goodness_of_fit(
    model: ModelLike,
    X: Data,
    *,
    covariates: Columns = None,
    sample_weight: Columns = None,
    n_bootstrap: int = 199,
    sample_size: int | None = None,
    likelihood_ratio: bool = True,
    random_state: Seed = 0,
    **inputs: Columns,
) -> GoodnessOfFit:
    """Measure how far each feature is from the model, and test the model and its size.

    Distances cover all the rows, in two passes. The tests refit the model to a uniform sample and
    to rows drawn from that fit, so their p-values allow for fitted parameters.

    Parameters
    ----------
    model : fitted estimator
    X : path, URL, array or table
    covariates, sample_weight, **inputs : optional
        As for ``score``; ``inputs`` are the family's per-row inputs. Weights must be frequencies.
    n_bootstrap : int, default=199
        The least p-value is ``1 / (n_bootstrap + 1)``. With 0, there are only distances.
    sample_size : int, optional
        The rows that the tests use, at most 1,000,000. By default 2,000, or more for many or
        rare components.
    likelihood_ratio : bool, default=True
        Whether to test K components against K + 1 too, which takes most of the time. That
        test stops early once its p-value is sure to exceed 0.05. A model with clusters or with
        ``fixed`` parameters gets no such test.
    random_state : int, random generator or None, default=0

    Returns
    -------
    GoodnessOfFit

    Notes
    -----
    A number or a count gets the Kolmogorov-Smirnov distance, with any gate's weights averaged over
    the rows. For a regression, which takes a third pass, the response's conditional CDF is compared
    with the uniform; that detects a wrong error distribution better than a missing line. A category
    gets the largest error in a cell's proportion, in its two-way tables with the other categories
    (up to 512 levels in all). A constant feature gets none. Distances are evaluated at the values
    of up to 65,536 sampled rows (2,048 for very wide data), so they are slightly low on larger
    data. With a preparation, the features are the prepared ones.

    The model is refitted, so on new data the p-values test its form and not its parameters;
    ``drift`` tests those. Values must be missing completely at random, and winsorising counts
    against the model. Refits run in the calling process and ignore ``known_labels``. A
    ``BayesianGaussianMixture`` is refitted as the plain mixture of its components in use.
    """
    (fitted, _), seed = as_plain_mixture(fitted_mixture(model)), seed_from(random_state)
    check_number("n_bootstrap", n_bootstrap, whole=True, below=10**6)
    size, encoding = sample_size_for(fitted, sample_size, _USUAL_SAMPLE), fitted.encoding
    names, resampler = encoding.features, Resampler(fitted, fitted.arguments.progress)
    given = [j for j, name in enumerate(names) if name in encoding.schema.unmodelled]
    modelled = [j for j in range(len(names)) if j not in given]
    edges = min(max(_EDGES_IN_ALL // len(names), _FEWEST_EDGES), _MOST_EDGES)
    with (
        fitted.passes_over(X, covariates, sample_weight, inputs, cached=True) as (engine, source),
        single_threaded_blas(),
    ):
        drawn, total = unweighted_sample(engine, source.rows, max(size, edges), seed)
        tile = drawn.take(slice(size))
        resampler.check(tile if n_bootstrap else drawn, total)
        pool = resampler.subset(drawn, (Constant(), fitted.family.foreground()))
        sizes = {j: len(encoding.levels[j]) for j in modelled if not pool.data_summary.constant[j]}
        columns = FeatureKinds.of(fitted.model.components, sizes)
        found = _over_all_rows(fitted.model, columns, pool, engine)
    found |= {"sample_distance": np.nan, "p_value": np.nan}
    sample = resampler.subset(tile)
    simulator = Simulator(fitted.model, sample.data_summary, given)
    notes, overall, test = _notes(fitted, columns, simulator), np.nan, None
    if n_bootstrap:
        rng, grow = np.random.default_rng(seed), likelihood_ratio
        if grow and (fitted.tree or has_fixed_parameters(fitted)):
            reason = "as the model has fixed parameters"
            if fitted.tree:
                reason = "as that need not be one more cluster; stability tests the clusters"
            notes.append(f"there is no test of one more component, {reason}.")
            grow = False
        distances, ratios = _bootstrap(
            resampler, sample, columns, simulator, grow, n_bootstrap, rng
        )
        found |= {"sample_distance": distances[0], "p_value": _p_values(distances)}
        if columns.tested:
            scores = (distances - distances.mean(axis=0)) / (distances.std(axis=0) + _TIE)
            overall = float(_p_values(scores.max(axis=1)))
        if grow:
            count = fitted.components.n_components
            p_value = _sequential_p_value(ratios, n_bootstrap)
            test = LikelihoodRatio(count, float(ratios[0]), p_value, ratios[1:])
    table = pd.DataFrame(found, columns.tested).reindex(modelled)
    table.index = pd.Index([names[j] for j in modelled], name="feature")
    return GoodnessOfFit(table, overall, test, total, len(sample.tile), n_bootstrap, notes)


def _over_all_rows(
    model: Model, columns: FeatureKinds, pool: Subsample, engine: Engine
) -> dict[str, Floats | float]:
    """The model's distances, and those of one component after an EM step on all the rows."""
    single = refit(pool.model_from(np.ones((1, len(pool.tile)))), pool).model
    if columns.responses:  # their ranks depend on the parameters, so the step cannot share a pass
        single = drive(evaluate(single), engine).next_model
    runs: list[Run[Any]] = [sum_for_distances(model, columns, pool.tile, single), evaluate(single)]
    (own, pooled), state = drive(together(runs), engine)
    return {
        "rows": own.rows,
        "distance": own.distances(model.components),
        "single_distance": pooled.distances(state.next_model.components),
    }


def _bootstrap(
    resampler: Resampler,
    sample: Subsample,
    columns: FeatureKinds,
    simulator: Simulator,
    grow: bool,
    times: int,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """(1 + times, features) distances, and the likelihood ratios until enough reach the first.

    In both, the sample's values come first, and then each replicate's.
    """

    def measure(start: Model, rows: Subsample) -> tuple[Model, Floats]:
        null = refit(start, rows).model
        (found,) = rows.drive(sum_for_distances(null, columns, rows.tile))
        return null, found.distances(null.components, simulator.rounded)

    with single_threaded_blas():
        truth, observed = measure(resampler.fitted.model, sample)
        gain = likelihood_ratio_statistic(truth, sample, rng) if grow else np.nan
    simulate = replace(simulator, model=truth)
    ratios, enough = np.full(times, np.nan), _enough(times)
    reached: list[int] = []

    def replicate(number: int, rng: np.random.Generator) -> Floats:
        rows = resampler.subset(simulate(rng))
        null, distances = measure(truth, rows)
        # Only earlier replicates count, so the result does not depend on which thread is first.
        if grow and not (len(reached) >= enough and sorted(reached)[enough - 1] < number):
            ratios[number] = likelihood_ratio_statistic(null, rows, rng)
            if ratios[number] >= gain - _TIE:
                reached.append(number)
        return distances

    distances = np.array([observed, *resampler.repeat(sample, replicate, times, rng)])
    stop = sorted(reached)[enough - 1] + 1 if len(reached) >= enough else times
    return distances, np.append(gain, ratios[:stop])


def _enough(times: int) -> int:
    """How many replicates must reach a statistic before its p-value is sure to exceed 0.05."""
    return max((times + 1) // 20, _FEWEST_TO_STOP)


def _sequential_p_value(ratios: Floats, times: int) -> float:
    """Besag and Clifford's p-value, which allows for an early stop."""
    reached = int((ratios[1:] >= ratios[0] - _TIE).sum())
    return reached / (len(ratios) - 1) if reached == _enough(times) else float(_p_values(ratios))


def _p_values(statistics: Floats) -> Floats:
    """The fraction of all the statistics that are as large as the first."""
    return (statistics >= statistics[0] - _TIE).mean(axis=0)


def _notes(fitted: FittedMixture, columns: FeatureKinds, simulator: Simulator) -> list[str]:
    names, notes = fitted.encoding.features, []
    left_out = set(range(len(names))) - {*columns.tested, *simulator.given}
    remarks = {
        "the distance of {} is the largest error in a share in a two-way table.": columns.coded,
        f"there is no distance for {{}}: constant, or past {MOST_LEVELS} levels in all.": left_out,
        "the values of {} are rounded, which only the p-values allow for.": simulator.rounded,
    }
    for remark, chosen in remarks.items():
        if chosen:
            notes.append(remark.format(quote(names[j] for j in sorted(chosen))))
    if (prepared := fitted.encoding.prepared) and prepared.limits is not None:
        notes.append("winsorising piles values on its limits, which adds to the distances.")
    if inputs := fitted.encoding.schema.selectors.get("inputs"):
        notes.append(f"distances are at the default {quote(inputs)}; only p-values allow for that.")
    return notes
