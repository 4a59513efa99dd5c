"""A plot of two features: a sample, the density's contours, and each component's outline."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from daskmix.core.arrays import Columns, Data, Floats, Seed
from daskmix.core.options import check_number
from daskmix.core.protocols import Components
from daskmix.model.fitted import FittedMixture
from daskmix.model.inputs import ModelLike, fitted_mixture
from daskmix.plot.canvas import GREY, INK, Colour, axes_for, colours_for, label_axes, legend
from daskmix.plot.extent import Extent, Scale
from daskmix.plot.features import Feature, feature_named, features_of, rank_features
from daskmix.plot.marginals import draws_of, marginal_of, mean_weights, term_of
from daskmix.plot.plot_data import SAMPLE_ROWS, PlotData, gather_data
from daskmix.plot.projections import DOTS, draw_dots, jitter_rounded

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.patches import Polygon

LEVELS = (0.5, 0.8, 0.95, 0.99)
_CELLS = 300


def contours(
    model: ModelLike,
    X: Data,
    features: Sequence[str | int] | None = None,
    *,
    scale: str = "auto",
    levels: Sequence[float] = LEVELS,
    ellipses: float | None = 0.95,
    n_samples: int = DOTS,
    random_state: Seed = 0,
    covariates: Columns = None,
    sample_weight: Columns = None,
    ax: "Axes | None" = None,
    **inputs: Columns,
) -> "Axes":
    """A uniform sample in two features, with the density's contours and each component's ellipse.

    Clusters, and components that are not elliptical, get their own contour. Against a predictor, a
    regression's components are lines with bands, averaged over the other predictors.

    Parameters
    ----------
    model : fitted estimator, or the path of a model file
    X : path, URL, array or table
    features : pair of names or positions, optional
        By default, the two numeric features in which the components differ most.
    scale : {"auto", "linear", "log"}, default="auto"
        That of both axes. ``"auto"`` gives skewed amounts a logarithmic axis,
        which is linear near zero if there are zeros or negative values.
    levels : list of float, default=(0.5, 0.8, 0.95, 0.99)
        The shares of the mixture, without any noise, that the contours enclose.
    ellipses : float or None, default=0.95
        The share of each component or cluster that its ellipse, contour or band encloses.
    n_samples : int, default=5000
    random_state : int or random generator, default=0
    covariates, sample_weight, **inputs : optional
        As for ``score``. ``inputs`` are the per-row inputs that the family declares.
    ax : matplotlib Axes, optional
    """
    fitted = fitted_mixture(model)
    pair = _choose_pair(fitted, features)
    check_number("n_samples", n_samples, least=2, whole=True)
    check_number("ellipses", ellipses, least=1e-6, below=1, or_one_of=[None])
    for level in np.ravel(levels).tolist():
        check_number("each of levels", level, least=1e-6, below=1)
    size = max(n_samples, SAMPLE_ROWS)
    data = gather_data(
        fitted, X, covariates, sample_weight, inputs, random_state, size=size, scale=scale
    )
    return draw_contours(axes_for(ax), data, pair, levels, ellipses, n_samples, scale)


def default_pair(fitted: FittedMixture) -> list[Feature]:
    """Two numeric features, or as many as there are. A response comes after its predictor."""
    numeric = [each for each in rank_features(fitted) if not each.levels]
    predictors = [each for each in features_of(fitted) if not (each.modelled or each.levels)]
    if len(numeric) > 1:
        given = fitted.encoding.schema.predictors
        return sorted(numeric[:2], key=lambda each: (each.name not in given, each.at))
    return predictors[:1] + numeric


def _choose_pair(fitted: FittedMixture, names: Sequence[str | int] | None) -> list[Feature]:
    if names is None:
        if len(pair := default_pair(fitted)) < 2:
            raise ValueError(
                f"contours need two numeric features, and the model has {len(pair)}; "
                "use dm.plot.histogram"
            )
        return pair
    pair = [feature_named(fitted, name) for name in np.ravel(np.array(names, object))]
    if len(pair) != 2 or pair[0] == pair[1]:
        raise ValueError(f"features must name two different features, not {names!r}")
    if coded := [each.name for each in pair if each.levels]:
        raise ValueError(f"{coded[0]!r} is categorical, so it has no contours; use dm.plot.pca")
    return pair


def draw_contours(
    ax: "Axes",
    data: PlotData,
    pair: Sequence[Feature],
    levels: Sequence[float] = LEVELS,
    share: float | None = 0.95,
    dots: int = DOTS,
    choice: str = "auto",
) -> "Axes":
    from matplotlib.lines import Line2D

    rng, values = np.random.default_rng(data.seed), [data.values(each) for each in pair]
    scales, grouping = [data.scale(each, choice) for each in pair], data.grouping
    extents = [data.extent(s.positions(own)) for s, own in zip(scales, values, strict=True)]
    colours = colours_for(grouping.n_groups)
    for name, scale, extent in zip("xy", scales, extents, strict=True):
        scale.apply(ax, name, extent.pad(0.08))
    x, y = (jitter_rounded(own, data.extent(own).step, rng)[:dots] for own in values)
    keys = draw_dots(ax, data, x, y)
    lines = _draw_regressions(ax, data, pair, share, colours)
    if not lines and all(each.modelled for each in pair):
        grids, masses, shapes = _masses(data, pair, extents, scales)
        weights = mean_weights(data)[: len(masses)]
        mixed = np.tensordot(weights / weights.sum(), masses, 1)
        _enclose(ax, grids, mixed, np.ravel(levels), colors=[INK], linewidths=0.6, alpha=0.6)
        if np.size(levels):
            percents = ", ".join(f"{100 * level:g}" for level in np.sort(np.ravel(levels)))
            keys.append((Line2D([], [], color=INK, linewidth=0.6), f"{percents}%\nof the mixture"))
        if share:
            outlined = replace(grouping, weights=mean_weights(data)).mean(masses)
            for members, own, colour in zip(grouping.members, outlined, colours, strict=False):
                if shapes is None or len(members) > 1:
                    _enclose(ax, grids, own, [share], colors=[colour], linewidths=1.8)
                else:
                    ax.add_artist(shapes.ellipse(members[0], share, colour))
            keys.append((Line2D([], [], color=GREY, linewidth=1.8), f"{100 * share:g}% of each"))
    label_axes(ax, scales[0].label(pair[0].label), scales[1].label(pair[1].label))
    legend(ax, keys)
    return ax


class _Elliptical(NamedTuple):
    """Normal or t components in a plane, in the user's units."""

    means: Floats
    """(K, 2)"""
    scatters: Floats
    """(K, 2, 2)"""
    df: Floats | None

    def masses(self, x: Floats, y: Floats) -> Floats:
        """The (K, len(x), len(y)) probabilities of the cells about a grid."""
        widths = np.gradient(x), np.gradient(y)
        sides = np.transpose([*map(np.interp, self.means.T, (x, y), widths)])  # at each mean
        # In units of cells. A component narrower than a cell would slip between the grid's points.
        scatters = self.scatters / (sides[:, :, None] * sides[:, None, :]) + np.eye(2) / 12
        narrowest = np.linalg.eigvalsh(scatters)[:, :1, None]
        scatters += np.eye(2) * np.maximum(0.25 - narrowest, 0)
        (a, b), (_, c) = np.linalg.inv(scatters).transpose(1, 2, 0)[..., None, None]
        u = ((x - self.means[:, :1]) / sides[:, :1])[:, :, None]
        v = ((y - self.means[:, 1:]) / sides[:, 1:])[:, None, :]
        squares, heights = a * u * u + 2 * b * u * v + c * v * v, np.sqrt(a * c - b * b) / 2 / np.pi
        heights = heights * np.outer(*widths) / sides.prod(axis=1)[:, None, None]
        if self.df is None:
            return heights * np.exp(-squares / 2)
        df = self.df[:, None, None]
        return heights * (1 + squares / df) ** (-df / 2 - 1)

    def ellipse(self, k: int, share: float, colour: Colour) -> "Polygon":
        from matplotlib.patches import Polygon

        square = -2 * np.log1p(-share)
        if self.df is not None:
            square = self.df[k] * np.expm1(square / self.df[k])
        spreads = np.sqrt(self.scatters[k].diagonal())
        # This form loses no digits where the two features' units are far apart.
        lag = np.arccos(np.clip(self.scatters[k, 0, 1] / spreads.prod(), -1, 1))
        turns = np.linspace(0, 2 * np.pi, 600)[:, None] + [0, lag]
        outline = self.means[k] + np.sqrt(square) * spreads * np.cos(turns)
        return Polygon(outline, fill=False, edgecolor=colour, linewidth=1.8, zorder=3)


def _elliptical(term: Components, at: list[int], pair: Sequence[Feature]) -> _Elliptical | None:
    if (found := term.ellipses(at)) is None:
        return None
    means, scatters, df = found
    centres, scales = np.array([(each.centre, each.scale) for each in pair]).T
    return _Elliptical(means * scales + centres, scatters * np.outer(scales, scales), df)


def _masses(
    data: PlotData, pair: Sequence[Feature], extents: Sequence[Extent], scales: Sequence[Scale]
) -> tuple[list[Floats], Floats, _Elliptical | None]:
    """The middles of a grid's cells, each component's mass in those, and any closed form."""
    from scipy.ndimage import gaussian_filter

    count, marginals = (
        data.fitted.components.n_components,
        [marginal_of(data, each) for each in pair],
    )
    cells = min(_CELLS, int(np.sqrt(4e6 / count)))
    edges = []
    for extent, marginal, scale in zip(extents, marginals, scales, strict=True):
        low, high = replace(extent, step=max(extent.step, marginal.discrete)).pad(0.3)
        if scale.logarithmic:
            own = scale.values(np.linspace(*extent.pad(0.3), cells + 1))
            edges.append(np.unique(np.round(own) - 0.5) if marginal.discrete else own)
        elif marginal.discrete:
            stride = np.ceil((high - low) / cells)
            edges.append(np.arange(np.floor(low) - 0.5, high + stride, stride))
        else:
            edges.append(np.linspace(low, high, cells + 1))
    grids = [(each[1:] + each[:-1]) / 2 for each in edges]
    (first, at), (second, other) = (term_of(data, each) for each in pair)
    together = first is second
    if together and (shapes := _elliptical(first, [at.index(each.at) for each in pair], pair)):
        return grids, shapes.masses(*grids), shapes
    linked = pair[0].at in other or pair[1].at in at
    if (together and first.has_independent_features()) or not linked:
        x, y = (
            np.diff(marginal.cdfs(own))[:count]
            for marginal, own in zip(marginals, edges, strict=True)
        )
        return grids, x[:, :, None] * y[:, None, :], None
    masses, widths = [], [0 if marginal.discrete else cells / 80 for marginal in marginals]
    for k in range(count):
        draws = draws_of(data, k)
        x, y = (each.own(draws[each.at]) for each in pair)
        masses.append(gaussian_filter(np.histogram2d(x, y, edges)[0] / len(x), widths))
    return grids, np.array(masses), None


def _enclose(
    ax: "Axes", grids: list[Floats], masses: Floats, shares: ArrayLike, **style: Any
) -> None:
    """Draw the contours of the densest regions that hold the given shares, if the grid does."""
    x, y = (
        np.gradient(axis.get_transform().transform(own))
        for axis, own in zip((ax.xaxis, ax.yaxis), grids, strict=True)
    )
    densities = masses / np.outer(x / x.mean(), y / y.mean())  # cells of counts may be uneven
    order = np.argsort(-densities, axis=None)
    ordered = densities.ravel()[order]
    places = np.searchsorted(np.cumsum(masses.ravel()[order]), shares)
    places = places[places < len(ordered) - 1]
    if len(heights := np.unique((ordered[places] + ordered[places + 1]) / 2)):
        ax.contour(*grids, densities.T, heights, **style)


def _draw_regressions(
    ax: "Axes", data: PlotData, pair: Sequence[Feature], share: float | None, colours: list[Colour]
) -> bool:
    """If one feature is a response and the other its predictor, draw the lines and say so."""
    from scipy.special import ndtri

    for upright, (predictor, response) in ((True, pair), (False, pair[::-1])):
        term, at = term_of(data, response)
        conditional = term.response_distribution()
        if conditional is None or at[0] != response.at or predictor.at not in at:
            continue
        ends, heights = np.array(ax.get_xlim() if upright else ax.get_ylim()), []
        if ax.get_xscale() != "linear" or ax.get_yscale() != "linear":  # the lines then bend
            warp = (ax.xaxis if upright else ax.yaxis).get_transform()
            start, stop = warp.transform(ends)
            ends = warp.inverted().transform(np.linspace(start, stop, 60))
        x = data.sample.x[at]
        responsibilities = data.fitted.model.posterior(data.sample).assignment[0] + 1e-300
        for end in predictor.prepared(ends):
            x[at.index(predictor.at)] = end
            heights.append(response.own(np.average(conditional.means(x), 1, responsibilities)))
        reach = ndtri((1 + (share or 0)) / 2) * conditional.spreads * response.scale
        fill = ax.fill_between if upright else ax.fill_betweenx
        for line, half, group in zip(
            np.transpose(heights), reach, data.grouping.of_component, strict=False
        ):
            colour = colours[group]
            ax.plot(*((ends, line) if upright else (line, ends)), color=colour, linewidth=1.8)
            fill(ends, line - half, line + half, color=colour, alpha=0.12, linewidth=0, zorder=0)
        return True
    return False
