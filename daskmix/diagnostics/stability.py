"""How far a model's groups and labels move when its rows are resampled."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from daskmix.clustering.linkage import link, natural_count
from daskmix.clustering.rows import draw_memberships
from daskmix.core.arrays import Columns, Data, Floats, Seed
from daskmix.core.options import check_number
from daskmix.data.schema.names import quote
from daskmix.diagnostics.agreement import (
    MatchedRefit,
    adjusted_rand,
    contingency_table,
    labels_of,
    match_refit,
)
from daskmix.diagnostics.baselines import (
    StandardisedSpace,
    compare_with_k_means,
    dbscan,
    k_means,
    silhouette,
)
from daskmix.diagnostics.bootstrap import (
    Resampler,
    as_plain_mixture,
    has_fixed_parameters,
    refit,
    sample_size_for,
)
from daskmix.em.state import EMState
from daskmix.em.subsample import Subsample
from daskmix.engine.threads import single_threaded_blas
from daskmix.fitting.specification import settings_of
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
from daskmix.model.tables import family_figures
from daskmix.row_sampling import unweighted_sample
from daskmix.search.plan import fit
from daskmix.search.starts import nearest

_USUAL_SAMPLE = 5000
_POOL, _MOST_VALUES = 8, 2**23
_ROWS_FOR_DBSCAN = 5000
_STABLE, _DISSOLVED = 0.75, 0.5  # the customary limits on the Jaccard index
_COMPONENTS = {
    "share": ".4g",
    "share_sd": ".2g",
    "shift": ".2g",
    "jaccard": ".3f",
    "dissolved": ".0%",
}
_METHODS = {
    "rows": ",.0f",
    "clusters": "d",
    "noise": ".1%",
    "agreement": ".3f",
    "stability": ".3f",
    "silhouette": ".3f",
}


@dataclass(frozen=True, repr=False)
class Stability(PrintableResult):
    """The tables that ``stability`` returns. Print it for a summary.

    For a model with clusters, every table is by cluster, and its index is named ``cluster``.

    Attributes
    ----------
    components : DataFrame
        For each component: its ``share``, and the ``share_sd`` across resamples; the root mean
        square ``shift`` of its means, in its own standard deviations; the mean ``jaccard`` index
        of its rows and its match's; and the share of resamples in which that fell to 0.5 or
        below, as ``dissolved``.
    parameters : DataFrame
        For each component and figure of the summary: the model's ``value``, and the ``sd``,
        ``low`` (2.5%) and ``high`` (97.5%) across resamples.
    resamples : DataFrame
        For each resample: the ``adjusted_rand`` index of its labels and the model's, and the
        fraction of the labels ``changed``. With clusters, also the ``n_clusters`` of its fit.
    methods : DataFrame
        For the mixture, k-means and DBSCAN: the ``rows`` compared, the ``clusters`` found, the
        share of ``noise``, the adjusted Rand index with the mixture (``agreement``) and with
        itself across resamples (``stability``), and the ``silhouette``.
    k_means, dbscan : DataFrame
        The rows of each component in each of that method's clusters. DBSCAN's noise is -1.
    n_samples : float
        The total weight of the rows.
    sample_size : int
        The rows in each resample. All spreads are those of a fit to this many rows.
    eps : float
        DBSCAN's radius.
    min_samples : int
        The rows that DBSCAN needs within that radius of a core point.
    notes : list of str
        Cautions about the results.
    """

    components: pd.DataFrame
    parameters: pd.DataFrame
    resamples: pd.DataFrame
    methods: pd.DataFrame
    k_means: pd.DataFrame
    dbscan: pd.DataFrame
    n_samples: float
    sample_size: int
    eps: float
    min_samples: int
    notes: list[str]

    def __str__(self) -> str:
        changed = self.resamples["changed"]
        resamples = format_count(len(changed), "resample")
        counts = self.resamples.get("n_clusters", pd.Series()).value_counts().sort_index()
        found = ", ".join(f"{n} ({format_count(times, 'resample')})" for n, times in counts.items())
        lines = [
            f"Stability across {resamples} of {self.sample_size:,} rows, "
            f"from {format_rows(self.n_samples)}",
            f"Labels changed: {changed.mean():.1%} on average, and {changed.max():.1%} at most",
            *([f"Clusters found: {found}"] if found else []),
            "",
            *table_lines(self.components, _COMPONENTS, "components"),
            "",
            "Adjusted Rand index with the mixture (agreement) and across resamples (stability)",
            *table_lines(self.methods, _METHODS, "methods"),
        ]
        return with_notes(lines, self.notes)


def stability(
    model: ModelLike,
    X: Data,
    *,
    covariates: Columns = None,
    sample_weight: Columns = None,
    n_resamples: int = 50,
    sample_size: int | None = None,
    search: bool = True,
    eps: float | None = None,
    min_samples: int | None = None,
    random_state: Seed = 0,
    **inputs: Columns,
) -> Stability:
    """Refit the model to resampled rows, and compare its labels with k-means and DBSCAN.

    Parameters
    ----------
    model : fitted estimator
    X : path, URL, array or table
    covariates, sample_weight, **inputs : optional
        As for ``score``; ``inputs`` are the family's per-row inputs.
    n_resamples : int, default=50
    sample_size : int, optional
        The rows of each resample. By default 5,000, or more for many or rare components.
    search : bool, default=True
        Whether each fit starts afresh, as the estimator's does without a given start, and so may
        find another maximum. If not, or if parameters are fixed, it starts from the model.
        That is quicker, and suits a model made from given labels or means.
    eps : float, optional
        DBSCAN's radius, on standardised features. By default, nine rows in ten are core points.
    min_samples : int, optional
        The rows that DBSCAN needs within that radius of a core point.
    random_state : int, random generator or None, default=0

    Returns
    -------
    Stability

    Notes
    -----
    For a model with clusters, each refit's components are joined afresh, and its clusters are
    compared with the model's. It finds their number by itself, unless the model has another
    number than ``"auto"`` gives. On a thousand rows or so, the repeats in a resample can open a
    valley, so the refits find more clusters than fresh rows would.

    Groups are matched by the rows that they share. k-means and DBSCAN see standardised
    features, with missing values at the mean and levels as indicators. k-means takes one to five
    passes over all the rows. DBSCAN runs once, on up to 5,000 rows, and silhouettes use 2,000.
    For the spread of the fit to all the rows, use ``standard_errors``.
    """
    (fitted, grouping), seed = as_plain_mixture(fitted_mixture(model)), seed_from(random_state)
    check_number("n_resamples", n_resamples, least=2, whole=True, below=10**5)
    check_number("eps", eps, least=1e-300, or_one_of=[None])
    check_number("min_samples", min_samples, least=1, whole=True, or_one_of=[None])
    size = sample_size_for(fitted, sample_size, _USUAL_SAMPLE)
    labels, own, noun = grouping.labels, grouping.n_groups, grouping.noun
    resampler = Resampler(_with_its_noise(fitted), fitted.arguments.progress)
    rng = np.random.default_rng(seed)
    settings = replace(
        settings_of(fitted.arguments),
        n_components=fitted.n_components,
        algorithm="auto",
        tol=0.01,
        max_iter=200,
    )
    # Resamples come from a larger pool, so that they vary about the model and not about a sample.
    most = max(size, min(_POOL * size, _MOST_VALUES // len(fitted.encoding.features)))
    with (
        fitted.passes_over(X, covariates, sample_weight, inputs, cached=True) as (engine, source),
        single_threaded_blas(),
    ):
        pool, total = unweighted_sample(engine, source.rows, most, seed)
        resampler.check(tile := pool.take(slice(size)), total)
        space = StandardisedSpace.of(pool, fitted.encoding.levels)
        centres = k_means(space(pool), own, 5, rng)
        by_k_means, centres = compare_with_k_means(fitted.model, grouping, space, centres, engine)
    z, assigned = space(tile), labels_of(fitted.model, tile, grouping)
    groups = nearest(z, centres)

    def trial(_: int, rng: np.random.Generator) -> tuple[MatchedRefit, float]:
        rows = resampler.subset(pool.take(rng.integers(len(pool), size=len(tile))))
        if search and not has_fixed_parameters(fitted):
            state = rows.drive(fit(rows, settings, None, rng, lambda *_: None)).state
        else:
            state = refit(fitted.model, rows)
        again = nearest(z, k_means(space(rows.tile), own, 3, rng))
        moved = match_refit(fitted, tile, assigned, _as_fit(fitted, state, rows))
        return moved, adjusted_rand(contingency_table(groups, again, (own, own)))

    found = resampler.repeat(resampler.subset(tile), trial, n_resamples, rng)
    matches, k_means_rands = zip(*found, strict=True)
    trials = MatchedRefit._make(map(np.array, zip(*matches, strict=True)))
    dense, eps, min_samples = dbscan(z[:, :_ROWS_FOR_DBSCAN], eps, min_samples)
    by_density = contingency_table(
        assigned[: len(dense)], dense + 1, (len(labels), dense.max() + 2)
    )
    partitions = np.where(assigned < own, assigned, -1), groups, dense
    methods = _method_table(own, by_k_means, by_density).assign(
        stability=[np.mean(trials.adjusted_rand), np.mean(k_means_rands), np.nan],
        silhouette=[silhouette(z, each) for each in partitions],
    )
    index = pd.Index(labels, name=noun)
    components, parameters = _component_tables(fitted, index, trials)
    resamples = pd.DataFrame({"adjusted_rand": trials.adjusted_rand, "changed": trials.changed})
    if fitted.tree:
        resamples["n_clusters"] = trials.n_groups
    notes = []
    if weak := [labels[k] for k in range(own) if components["jaccard"].iloc[k] < _STABLE]:
        notes.append(
            f"{noun} {quote(weak)} is unstable at {len(tile):,} rows, with a Jaccard index "
            f"below {_STABLE}; the data may not support so many {noun}s."
        )
    return Stability(
        components,
        parameters,
        resamples.rename_axis("resample"),
        methods,
        pd.DataFrame(by_k_means, index),
        pd.DataFrame(by_density, index, range(-1, by_density.shape[1] - 1)),
        total,
        len(tile),
        eps,
        min_samples,
        notes,
    )


def _as_fit(fitted: FittedMixture, state: EMState, rows: Subsample) -> FittedMixture:
    """A refit, with clusters of its own if the model has any. It may have lost components."""
    report = replace(fitted.report, counts=state.expectation.counts.tolist())
    other = replace(fitted, model=state.model, report=report, tree=None)
    other = other.with_arguments(component_names=None)
    if fitted.tree is None:
        return other
    tree = link(rows.drive(draw_memberships(other, len(rows.tile))))
    if fitted.tree.n_clusters != natural_count(fitted.tree.heights):
        tree = tree.cut(min(fitted.tree.n_clusters, tree.n_components))
    return replace(other, tree=tree)


def _with_its_noise(fitted: FittedMixture) -> FittedMixture:
    """Refits keep the density of the noise, as a sample's own box is smaller."""
    if not fitted.noisy:
        return fitted
    volume = float(fitted.noise_variables()["hypervolume"][1])
    if not 0 < volume < np.inf:
        return fitted
    return replace(fitted, parts=(fitted.parts[0], fitted.family.with_background_volume(volume)))


def _component_tables(
    fitted: FittedMixture, index: pd.Index, trials: MatchedRefit
) -> tuple[pd.DataFrame, pd.DataFrame]:
    values = {"share": fitted.grouping.shares} | family_figures(fitted)
    figures = pd.DataFrame(trials.figures.reshape(len(trials.figures), -1))
    low, high = figures.quantile([0.025, 0.975]).to_numpy()
    value = np.column_stack([*values.values()]).ravel()
    parameters = pd.DataFrame(
        {"value": value, "sd": figures.std().to_numpy(), "low": low, "high": high},
        pd.MultiIndex.from_product([index, values], names=[index.name, "parameter"]),
    )
    components = {
        "share": values["share"],
        "share_sd": trials.figures[:, :, 0].std(axis=0, ddof=1),
        "shift": np.sqrt(pd.DataFrame(trials.shifts).mean().to_numpy()),
        "jaccard": pd.DataFrame(trials.jaccard).mean().to_numpy(),
        "dissolved": (trials.jaccard <= _DISSOLVED).mean(axis=0),
    }
    return pd.DataFrame(components, index), parameters.dropna(subset="value")


def _method_table(own: int, by_k_means: Floats, by_density: Floats) -> pd.DataFrame:
    """Compare the methods, given each one's contingency table against the model's groups."""
    sizes, total, few = by_k_means.sum(axis=1), by_k_means.sum(), by_density.sum()
    groups = np.count_nonzero(by_k_means.sum(axis=0))
    columns = {
        "rows": [total, total, few],
        "clusters": [np.count_nonzero(sizes[:own]), groups, by_density.shape[1] - 1],
        "noise": [sizes[own:].sum() / total, 0, by_density[:, 0].sum() / few],
        "agreement": [1, adjusted_rand(by_k_means), adjusted_rand(by_density)],
    }
    return pd.DataFrame(columns, pd.Index(["mixture", "k-means", "DBSCAN"], name="method"))
