"""The one picture of the groups: the simplest view in which they can be told apart."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import linalg, spatial

from daskmix.core.arrays import Floats, Integers
from daskmix.plot.canvas import INK, PLAIN, label_axes, shorten
from daskmix.plot.extent import Extent, Scale, extent_of, scale_of
from daskmix.plot.features import Feature
from daskmix.plot.projections import indicators, jitter_rounded, jitter_ties
from daskmix.reporting.grouped_rows import GroupedRows
from daskmix.reporting.sections import Picture, picture
from daskmix.reporting.wording import format_share

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DOTS, _FEWEST_DOTS = 3000, 60  # in all, and of a group
_PAIRED, _MAPPED, _MOST_LEVELS = 8, 400, 8  # features to try in pairs, and to lay out on a map
_NEIGHBOURS = 9
_WORTH_A_MAP = 0.08  # the gain in accuracy that makes up for axes without units
_LOG_REMARK = " On a log scale, equal steps multiply the amount."


class Key(NamedTuple):
    """How a group is shown."""

    group: int
    tag: str
    colour: str


class _Axis(NamedTuple):
    name: str
    positions: Floats
    """(rows,) of the sample."""
    scale: Scale
    extent: Extent

    @property
    def relative(self) -> Floats:
        return (self.positions - self.extent.low) / self.extent.span


def picture_of_groups(
    rows: GroupedRows,
    keys: Sequence[Key],
    features: Sequence[Feature],
    levels: Sequence[tuple[Feature, int]],
    size: tuple[float, float],
    seed: int,
) -> Picture:
    """``features`` are in order of interest, and ``levels`` are those that the sentences name."""
    view = _View(rows, keys, np.random.default_rng(seed))
    numeric = [each for each in features if not each.levels and np.isfinite(rows.x[each.at]).any()]
    if not numeric and levels:
        text = "The share of each group's rows that have each value. Darker is commoner."
        return picture(text, view.draw_levels, levels[:_MOST_LEVELS], size=size)
    chosen = sorted(numeric[:_PAIRED], key=lambda each: (each.modelled, each.at))
    axes = [view.axis(each) for each in chosen]
    plain: Sequence[_Axis] = max(combinations(axes, 2), key=view.accuracy, default=axes)
    if len(features) > len(plain):
        mapped = view.discriminants(features[:_MAPPED])
        if not plain or view.accuracy(mapped) > view.accuracy(plain) + _WORTH_A_MAP:
            text = (
                "Each dot is a row of a sample. The map combines the columns so that similar rows "
                "lie together and the groups apart. Its axes have no units."
            )
            return picture(text, view.draw_dots, mapped, size=size)
    remark = _LOG_REMARK if any(each.scale.logarithmic for each in plain) else ""
    if len(plain) == 1:
        text = f"Each dot is a row of a sample, and each bar is a group's typical value.{remark}"
        return picture(text, view.draw_strips, plain[0], size=size)
    text = "Each dot is a row of a sample"
    text += f", in two of the {len(features):,} columns." if len(features) > 2 else "."
    return picture(text + remark, view.draw_dots, plain, size=size)


@dataclass(frozen=True)
class _View:
    rows: GroupedRows
    keys: Sequence[Key]
    rng: np.random.Generator

    @cached_property
    def _dots(self) -> Integers:
        """The rows to draw, in random order: in proportion to weight, but some of every group."""
        rows, chosen = self.rows, []
        for key in self.keys:
            own = np.flatnonzero(rows.groups == key.group)
            count = max(int(_DOTS * rows.sizes[key.group] / rows.sizes.sum()), _FEWEST_DOTS)
            waits = self.rng.exponential(size=len(own)) / rows.weights[own]
            chosen.append(own[np.argsort(waits)[:count]])
        return self.rng.permutation(np.concatenate(chosen))

    def _extent(self, positions: Floats) -> Extent:
        # Every group must be in view, however small.
        weights = self.rows.weights / self.rows.sizes[self.rows.groups]
        return extent_of(positions, weights, self.rows.groups, None)

    def axis(self, feature: Feature) -> _Axis:
        values = self.rows.x[feature.at]
        scale = scale_of(values, self.rows.weights)
        step = self._extent(values).step
        if scale.positive or not scale.logarithmic or step <= scale.linear_width:
            values = jitter_rounded(values, step, self.rng)
        positions = scale.positions(values)
        return _Axis(scale.label(feature.label), positions, scale, self._extent(positions))

    def accuracy(self, axes: Sequence[_Axis]) -> float:
        """How often a dot's neighbours in the picture are of its own group, by the mean group."""
        dots = self._dots
        points = np.nan_to_num([each.relative[dots] for each in axes], nan=-1).T
        groups, count = self.rows.groups[dots], min(_NEIGHBOURS, len(points) - 1)
        if count < 1:
            return 0.0
        nearest = spatial.KDTree(points).query(points, [*range(2, count + 2)])[1]
        same = (groups[nearest] == groups[:, None]).mean(axis=1) * (points != -1).all(axis=1)
        sizes = np.bincount(groups)
        return float(np.mean(np.bincount(groups, same)[sizes > 0] / sizes[sizes > 0]))

    def _tamed(self, values: Floats) -> Floats:
        """The values on their scale, from 0 to 1, with the most extreme ones pulled in."""
        positions = scale_of(values, self.rows.weights).positions(values)
        if np.isnan(positions).all():
            return positions
        low, high = np.nanquantile(positions, [0.002, 0.998])
        return (positions.clip(low, high) - low) / (high - low or 1.0)

    def discriminants(self, features: Sequence[Feature]) -> list[_Axis]:
        """Fisher's two best discriminants. For two groups, the second is a principal axis."""
        rows = self.rows
        x = np.vstack(
            [
                indicators(rows.x[each.at]) if each.levels else self._tamed(rows.x[each.at])
                for each in features
            ]
        )[:_MAPPED]
        weights = rows.importance / rows.importance.sum()
        members, seen = (rows.groups[:, None] == np.unique(rows.groups)) * 1.0, ~np.isnan(x)
        means = (np.where(seen, x, 0) * weights) @ members / ((seen * weights) @ members + 1e-300)
        centres = means @ members.T
        x, centre = np.where(seen, x, centres), centres @ weights
        spreads = np.sqrt((x - centre[:, None]) ** 2 @ weights)[:, None] + 1e-9
        within, between = (
            (each / spreads * weights) @ (each / spreads).T
            for each in (x - centres, centres - centre[:, None])
        )
        ridge = 0.05 * np.eye(len(x))
        directions = linalg.eigh(between + 1e-4 * within @ within, within + ridge)[1][:, ::-1]
        scores = np.resize(directions[:, :2].T @ (x / spreads), (2, x.shape[1]))
        scores = jitter_ties(scores, [3 * np.ptp(each) or 1.0 for each in scores], 0)
        return [_Axis("", each, Scale(), self._extent(each)) for each in scores]

    def _scatter(self, ax: "Axes", x: Floats, y: Floats) -> None:
        colours = {key.group: key.colour for key in self.keys}
        own = [colours[group] for group in self.rows.groups[self._dots]]
        area = np.clip(600 / np.sqrt(len(own)), 9, 30)
        ax.scatter(
            x[self._dots], y[self._dots], area, own, alpha=0.6, linewidths=0, rasterized=True
        )

    def draw_dots(self, ax: "Axes", axes: Sequence[_Axis]) -> None:
        for name, axis in zip("xy", axes, strict=True):
            axis.scale.apply(ax, name, axis.extent.pad(0.05))
        self._scatter(ax, *(each.scale.values(each.positions) for each in axes))
        label_axes(ax, axes[0].name, axes[1].name)
        if not axes[0].name:
            ax.set_axis_off()
        points, taken = np.array([each.relative for each in axes]).T, np.empty((0, 3))
        inside = ((points >= 0) & (points <= 1)).all(axis=1)
        for key in reversed(self.keys):  # small groups have the least choice
            rows = np.flatnonzero(inside & (self.rows.groups == key.group))[:300]
            if not len(rows):
                continue
            half = 0.02 + 0.009 * len(key.tag)
            others = points[self._dots][(inside & (self.rows.groups != key.group))[self._dots]]
            at = _place_for_tag(points[rows], others, taken, half)
            taken = np.vstack([taken, [*points[rows[at]], half]])
            box = {"boxstyle": "round,pad=0.25", "fc": "#ffffffe0", "ec": key.colour, "lw": 1.6}
            x, y = (float(each.scale.values(each.positions[rows[at]])) for each in axes)
            size = 10 if len(self.keys) <= 12 else 8
            ax.text(
                x, y, key.tag, ha="center", va="center", size=size, color=INK, bbox=box, **PLAIN
            )

    def draw_strips(self, ax: "Axes", axis: _Axis) -> None:
        rows, lines = self.rows, np.zeros(len(self.rows.sizes))
        lines[[key.group for key in self.keys]] = range(len(self.keys))
        values = axis.scale.values(axis.positions)
        axis.scale.apply(ax, "x", axis.extent.pad(0.05))
        self._scatter(ax, values, lines[rows.groups] + self.rng.uniform(-0.3, 0.3, len(values)))
        for line, key in enumerate(self.keys):
            if (own := (rows.groups == key.group) & ~np.isnan(values)).any():
                median = np.quantile(
                    values[own], 0.5, weights=rows.weights[own], method="inverted_cdf"
                )
                ax.vlines(median, line - 0.4, line + 0.4, INK)
        self._list_groups(ax)
        label_axes(ax, axis.name, "")

    def draw_levels(self, ax: "Axes", levels: Sequence[tuple[Feature, int]]) -> None:
        from matplotlib.colors import to_rgba

        rows, size = self.rows, 10 if len(self.keys) <= 12 else 7
        for line, key in enumerate(self.keys):
            for at, (feature, level) in enumerate(levels):
                values = rows.x[feature.at]
                if (own := (rows.groups == key.group) & ~np.isnan(values)).any():
                    share = np.average(values[own] == level, weights=rows.weights[own])
                    ax.bar(
                        at, 0.92, 0.94, line - 0.46, color=to_rgba(key.colour, 0.04 + 0.76 * share)
                    )
                    ax.text(at, line, format_share(share), ha="center", va="center", size=size)
        names = [f"{shorten(each.name, 18)}: {shorten(each.levels[at], 14)}" for each, at in levels]
        ax.set_xticks(
            range(len(names)), names, rotation=35, ha="right", rotation_mode="anchor", **PLAIN
        )
        self._list_groups(ax)
        ax.spines[:].set_visible(False)

    def _list_groups(self, ax: "Axes") -> None:
        ax.set_yticks(range(len(self.keys)), [key.tag for key in self.keys], **PLAIN)
        ax.set_ylim(len(self.keys) - 0.5, -0.5)
        ax.tick_params(axis="y", length=0, labelsize=10 if len(self.keys) <= 12 else 8)


def _place_for_tag(own: Floats, others: Floats, taken: Floats, half: float) -> int:
    """The group's point that is most among its own, and clear of the tags that are ``taken``.

    Points are in fractions of the axes. A tag is its middle and half its width.
    """
    kernels = (
        np.exp(-spatial.distance.cdist(own, e, "sqeuclidean") / 0.004) for e in (own, others)
    )
    crowds = [each.sum(axis=1) / max(each.shape[1], 1) for each in kernels]
    offsets = np.abs(own[:, None] - taken[:, :2])
    hidden = ((offsets[..., 0] < half + taken[:, 2]) & (offsets[..., 1] < 0.055)).any(axis=1)
    cut = np.abs(own[:, 0] - 0.5) > 0.55 - half
    return int(np.argmax(crowds[0] ** 2 / (crowds[0] + crowds[1]) - 2 * hidden - cut))
