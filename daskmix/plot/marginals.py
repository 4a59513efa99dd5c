"""The distribution that a model gives one feature, over the rows that were seen."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from daskmix.core.arrays import Floats
from daskmix.core.marginals import Curve
from daskmix.core.protocols import Components
from daskmix.core.tile import Tile
from daskmix.families.differences import log_densities_of
from daskmix.mixture.simulation import gate_weights
from daskmix.plot.bins import points_of
from daskmix.plot.features import Feature, features_of
from daskmix.plot.plot_data import PlotData

_KERNELS, _DRAWS = 500, 100_000
_CELLS, _MOST_COUNTS = 2000, 100_000


@dataclass(frozen=True)
class MixtureMarginal:
    """The mixture of the components' marginal distributions of one feature."""

    weights: Floats
    """(K,)"""
    cdfs: Callable[[Floats], Floats]
    """From (n,) values in the user's units to (K, n) probabilities."""
    discrete: bool

    def masses(self, edges: Floats) -> Floats:
        """(K, n - 1) each component's share of all the rows, between neighbouring edges."""
        return self.weights[:, None] * np.maximum(np.diff(self.cdfs(edges)), 0)

    def quantiles(self, levels: Floats, landmarks: Floats) -> Floats:
        """The mixture's quantiles. ``landmarks`` are values among which most of them lie."""
        low, high = landmarks.min(), landmarks.max()
        steps = (high - low or 1.0) * 2.0 ** np.arange(-10, 90)
        knots = np.unique(np.concatenate([low - steps, landmarks, high + steps]))
        above = np.searchsorted(self.weights @ self.cdfs(knots), levels).clip(1, len(knots) - 1)
        lower, upper = knots[above - 1], knots[above]
        for _ in range(24 if self.discrete else 12):
            middle = (lower + upper) / 2
            below = self.weights @ self.cdfs(middle) < levels
            lower, upper = np.where(below, middle, lower), np.where(below, upper, middle)
        return np.floor(upper) if self.discrete else (lower + upper) / 2


def term_of(data: PlotData, feature: Feature) -> tuple[Components, list[int]]:
    """The term that models a feature, and the features that it reads."""
    term = data.fitted.components
    for own, features, modelled in term.column_groups():
        if feature.at in modelled:
            return own, features
    return term, list(range(len(data.sample.x)))


def mean_weights(data: PlotData) -> Floats:
    """(K,) the gate's weights, averaged over the sample."""
    totals = gate_weights(data.fitted.model, data.sample).sum(axis=1)
    return totals / totals.sum()


def draws_of(data: PlotData, component: int) -> Floats:
    """(d, n) random rows of a component, at the sample's predictors."""
    rng, sample = np.random.default_rng(data.seed), data.sample
    count = min(_DRAWS, 50 * _DRAWS // len(sample.x))
    given = np.full((count, len(sample.x)), np.nan)
    predictors = [each.at for each in features_of(data.fitted) if not each.modelled]
    rows = rng.choice(len(sample), count, p=sample.frequencies / sample.frequencies.sum())
    given[:, predictors] = sample.x[predictors][:, rows].T
    return data.fitted.model.components.draw_given(component, given, rng).T


def marginal_of(data: PlotData, feature: Feature) -> MixtureMarginal:
    """The family's distribution function, or else the integral of its density.

    Random rows stand in where a feature has no density of its own, as when it has predictors.
    """
    model, (term, places) = data.fitted.model, term_of(data, feature)
    if (known := model.components.marginal_distribution(feature.at)) is not None:
        return MixtureMarginal(
            mean_weights(data), lambda x: known.cdf(feature.prepared(x)), known.discrete
        )
    if response := term.response_distribution():
        # Given the predictors, which another group of columns may model, but not the response.
        x = np.full_like(data.sample.x, np.nan)
        x[places[1:]] = data.sample.x[places[1:]]
        responsibilities, counts = model.posterior(replace(data.sample, x=x, gaps=True)).assignment
        centres, widths = response.means(x[places]), response.spreads
        cdfs = _kernel_cdfs(feature, centres, responsibilities + 1e-300, widths)
        return MixtureMarginal(counts / counts.sum(), cdfs, False)
    centres = np.array([draws_of(data, k)[feature.at] for k in range(model.n_components)])
    discrete = bool((centres[: term.n_components] % 1 == 0).all())
    if integrals := _integrated_densities(data, feature, centres, discrete):
        return MixtureMarginal(
            mean_weights(data),
            lambda x: np.array([own(feature.prepared(x)) for own in integrals]),
            discrete,
        )
    widths = 0.07 * np.subtract(*np.quantile(centres, [0.75, 0.25], axis=1)) + 1e-100
    cdfs = _kernel_cdfs(feature, centres, np.ones_like(centres), widths)
    if discrete:
        ordered = np.sort(centres, axis=1)

        def cdfs(x: Floats) -> Floats:
            return np.array([own.searchsorted(x, "right") for own in ordered]) / ordered.shape[1]

    return MixtureMarginal(mean_weights(data), cdfs, discrete)


def _integrated_densities(
    data: PlotData, feature: Feature, draws: Floats, discrete: bool
) -> list[Curve] | None:
    """Each component's distribution function, or None. (K, n) draws show where its mass lies."""
    groups = zip(data.fitted.components.column_groups(), data.fitted.family.members, strict=True)
    (term, places, _), (_, family) = next(pair for pair in groups if feature.at in pair[0].modelled)
    if family.conditions or (discrete and np.ptp(draws, axis=1).max() > _MOST_COUNTS):
        return None

    def density(component: int, values: Floats) -> Floats:
        """A row whose other features are missing has the marginal density of this one."""
        inside = family.allows(values[None])[0] if family.support else np.ones(len(values), bool)
        x, found = np.full((len(places), inside.sum()), np.nan), np.zeros(len(values))
        x[places.index(feature.at)] = values[inside]
        with np.errstate(all="ignore"):
            logs = log_densities_of(term.take(np.array([component])), Tile(x, gaps=len(x) > 1))
            found[inside] = np.nan_to_num(np.exp(logs), posinf=0)
        return found

    curves = []
    for k, own in enumerate(draws):
        edges = np.arange(own.min() - 0.5, own.max() + 1) if discrete else _edges_around(own)
        middles, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
        if k < term.n_components:
            masses = density(k, middles) * widths
        else:  # the background is uniform
            masses = ((middles >= own.min()) & (middles <= own.max())) * widths
            masses /= masses.sum()
        if not abs(masses.sum() - 1) < 0.02:  # the density does not describe the random rows
            return None
        curves.append(_distribution_function(edges, masses, discrete))
    return curves


def _edges_around(draws: Floats) -> Floats:
    """The edges of cells that are narrow wherever there is mass, and reach beyond the draws."""
    low, high = draws.min(), draws.max()
    quantiles = np.quantile(draws, special.expit(np.linspace(-12, 12, 4 * _CELLS)))
    beyond = ((high - low) or 1.0) * np.geomspace(1e-6, 10, _CELLS // 2)
    even = np.linspace(low, high, _CELLS)
    return np.unique(np.concatenate([low - beyond, quantiles, even, high + beyond]))


def _distribution_function(edges: Floats, masses: Floats, discrete: bool) -> Curve:
    below = np.append(0, np.cumsum(masses)) / masses.sum()
    return lambda x: np.interp(np.floor(x) + 0.5 if discrete else x, edges, below)


def _kernel_cdfs(
    feature: Feature, centres: Floats, weights: Floats, widths: Floats
) -> Callable[[Floats], Floats]:
    """For each component, the distribution function of normals about its weighted centres."""
    kernels = [
        points_of(*pair).group_neighbours(_KERNELS) for pair in zip(centres, weights, strict=True)
    ]

    def cdfs(x: Floats) -> Floats:
        x = feature.prepared(x)[:, None]
        return np.array(
            [
                np.average(special.ndtr((x - own.places) / width), axis=1, weights=own.weights)
                for own, width in zip(kernels, widths, strict=True)
            ]
        )

    return cdfs
