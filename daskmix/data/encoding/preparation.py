"""Winsorising, standardising and reducing the features, tile by tile."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskmix.core.arrays import Array, Floats
from daskmix.core.data_summary import DataSummary
from daskmix.core.errors import DataError
from daskmix.core.options import check_number
from daskmix.core.queries import Run
from daskmix.core.tile import Tile
from daskmix.kernels import kernels_for
from daskmix.kernels.eigen import eigh

MOST_FEATURES_TO_REDUCE = 4096


@dataclass(frozen=True)
class Prepared:
    """A fitted preparation: ``axes @ ((clip(x, *limits) - centre) / scale)``."""

    limits: Floats | None = None
    """(2, d)"""
    centre: Floats | None = None
    scale: Floats | None = None
    axes: Floats | None = None
    """(r, d) orthonormal principal axes."""
    variances: Floats | None = None
    """(r + 1,) along each axis, and then the average along those left out."""

    def __call__(self, tile: Tile) -> Tile:
        xp, x = kernels_for(tile.x).namespace(tile.x), tile.x
        if self.limits is not None:
            x = xp.clip(x, *xp.asarray(self.limits[:, :, None]))
        if self.centre is not None:
            x = x - xp.asarray(self.centre[:, None])
        if self.scale is not None:
            x /= xp.asarray(self.scale[:, None])
        if self.axes is None:
            return replace(tile, x=x)
        return replace(tile, x=self._scores(x, tile.gaps), gaps=False)

    def _scores(self, x: Array, incomplete: bool) -> Array:
        """A row with missing values gets its expected scores, as in probabilistic PCA."""
        assert self.axes is not None and self.variances is not None
        xp = kernels_for(x).namespace(x)
        axes = xp.asarray(self.axes)
        if not incomplete:
            return axes @ x
        seen = ~xp.isnan(x)
        scores, count = axes @ xp.where(seen, x, 0.0), len(self.axes)
        prior = xp.asarray(np.diag(self.variances[-1] / self.variances[:-1] + 1e-12))
        rows, step = xp.nonzero(~seen.all(axis=0))[0], max(2**21 // self.axes.size, 1)
        for first in range(0, len(rows), step):
            some = rows[first : first + step]
            overlaps = (axes * seen.T[some, None, :]).reshape(-1, x.shape[0]) @ axes.T
            systems = overlaps.reshape(-1, count, count) + prior
            scores[:, some] = xp.linalg.solve(systems, scores.T[some, :, None])[:, :, 0].T
        return scores

    def restore(self, values: Array) -> Array:
        """Bring (rows, prepared features) values, such as ``means_``, to the input's own units."""
        xp = kernels_for(values).namespace(values)
        if self.axes is not None:
            values = values @ xp.asarray(self.axes)
        if self.scale is not None:
            values = values * xp.asarray(self.scale)
        return values if self.centre is None else values + xp.asarray(self.centre)

    def follows(self, preparation: "Preparation") -> bool:
        """Whether these are the steps that the preparation asks for."""
        kept = preparation.principal_components
        steps = self.limits is not None, self.scale is not None, self.axes is not None
        if steps != (preparation.winsorize is not None, preparation.standardize, kept is not None):
            return False
        return self.axes is None or kept is None or kept < 1 or kept == len(self.axes)

    def names(self, features: Sequence[str]) -> tuple[str, ...]:
        if self.axes is None:
            return tuple(features)
        return tuple(f"pc{i + 1}" for i in range(len(self.axes)))

    @property
    def units(self) -> str:
        """What the prepared features are, in words."""
        applied = {"winsorised": self.limits, "standardised": self.scale}
        steps = [step for step, values in applied.items() if values is not None]
        columns = f"the {' and '.join(steps)} columns" if steps else "the columns"
        if self.axes is not None:
            return f"scores on {len(self.axes)} principal components of {columns}"
        return columns if self.scale is not None else f"{columns}, in their own units"

    def state(self) -> dict[str, Floats | None]:
        return dict(vars(self))

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Prepared":
        return cls(**{name: None if v is None else np.array(v, float) for name, v in state.items()})


@dataclass(frozen=True)
class Preparation:
    """Steps applied to the features before the model sees them, in the order listed here.

    Parameters
    ----------
    winsorize : (float, float), optional
        Clip each column at these quantiles, such as ``(0.01, 0.99)``. The quantiles come from a
        sample, which is all the rows of small data. A column whose two quantiles are equal is left
        alone. Clipped values pile up at the limits, so the search rejects fits in which they may
        make up half of a component. If such a component forms all the same, it is dropped, unless
        ``component_names``, ``fixed`` or ``known_labels`` refers to the components.
    standardize : bool, default=False
        Give each column mean 0 and variance 1. With full, tied or diagonal covariances, this alone
        changes only the units.
    principal_components : int or float, optional
        Keep this many principal components of up to 4,096 features, or enough for this fraction of
        the variance. They are named ``pc1``, ``pc2``, ... With missing values, each covariance
        comes from the rows that have both columns, and scores are expected values given what was
        observed.

    Notes
    -----
    The last two steps take one more pass, with the rows' weights, and need a family of real
    numbers. Parameters, ``means_init``, the summary and all likelihoods and criteria are in
    prepared units, so compare models only under one preparation. ``params_.attrs["units"]`` says
    which. ``sample``, ``impute`` and ``gate_coefficients_`` are in the input's own units.
    """

    winsorize: tuple[float, float] | None = None
    standardize: bool = False
    principal_components: int | float | None = None

    def __post_init__(self) -> None:
        if self.winsorize is not None:
            low, high = self.winsorize if np.shape(self.winsorize) == (2,) else (1, 0)
            if not 0 <= low < 0.5 < high <= 1:
                raise ValueError(
                    f"winsorize must be two quantiles such as (0.01, 0.99), not {self.winsorize!r}"
                )
            object.__setattr__(self, "winsorize", (float(low), float(high)))
        kept = self.principal_components
        if not (isinstance(kept, float) and 0 < kept < 1):
            check_number("principal_components", kept, least=1, whole=True, or_one_of=[None])

    @property
    def moves_values(self) -> bool:
        return self.standardize or self.principal_components is not None

    def check_features(self, count: int) -> None:
        if (kept := self.principal_components) and not kept <= count <= MOST_FEATURES_TO_REDUCE:
            raise DataError(
                f"principal_components={kept} needs from that many to "
                f"{MOST_FEATURES_TO_REDUCE:,} features, and there are {count:,}"
            )

    def settle(self, data_summary: DataSummary) -> Run[Prepared]:
        """Quantiles come from the sample. Means and covariances take one pass over all rows."""
        sample, prepared = data_summary.sample, Prepared()
        if self.winsorize is not None:
            weights = np.broadcast_to(sample.frequencies, sample.x.shape)
            limits = np.nanquantile(
                sample.x, self.winsorize, 1, method="inverted_cdf", weights=weights
            )
            # A column that is nearly constant would become constant.
            clipped = (limits[0] < limits[1]) & (np.array(self.winsorize) % 1 > 0)[:, None]
            prepared = Prepared(np.where(clipped, limits, [[-1e100], [1e100]]))
        if not self.moves_values:
            return prepared
        anchor = np.nan_to_num(np.fmax.reduce(prepared(sample).x[:, :64], axis=1))
        query = Products(replace(prepared, centre=anchor), self.principal_components is not None)
        ((counts, sums, products),) = yield [query]
        counts = np.maximum(counts, 1e-300)
        shifts = sums / counts  # of each feature, where the other is seen too
        covariance = products / counts - shifts * shifts.T
        shift, variance = (
            each.diagonal() if query.pairs else each for each in (shifts, covariance)
        )
        scale = np.sqrt(np.where(variance > 0, variance, 1)) if self.standardize else None
        prepared = replace(prepared, centre=anchor + shift, scale=scale)
        if not query.pairs:
            return prepared
        scaled = covariance if scale is None else covariance / np.outer(scale, scale)
        return self._with_axes(prepared, scaled)

    def _with_axes(self, prepared: Prepared, covariance: Floats) -> Prepared:
        values, vectors = eigh(covariance)
        values, axes = np.maximum(values[::-1], 1e-15 * values[-1] + 1e-300), vectors.T[::-1]
        count: Any = self.principal_components
        if count < 1:
            count = int(np.searchsorted(np.cumsum(values) / values.sum(), count)) + 1
        axes = axes[:count]
        signs = np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])
        rest = values[count:].mean() if count < len(values) else values[-1]
        variances = np.append(values[:count], rest)
        return replace(prepared, axes=axes * signs[:, None], variances=variances)


@dataclass(frozen=True)
class Products:
    """A query for weighted counts, sums and products: of each feature, or of all ``pairs``."""

    prepared: Prepared
    pairs: bool
    width = 1

    def __call__(self, tile: Tile) -> Floats:
        kernels, x = kernels_for(tile.x), self.prepared(tile).x
        xp = kernels.namespace(x)
        weights = xp.ones(len(tile)) if tile.weights is None else tile.weights
        observed = ~xp.isnan(x)
        seen, x = xp.astype(observed, xp.float64), xp.where(observed, x, 0.0) if tile.gaps else x
        if not self.pairs:
            return kernels.to_host(xp.stack([seen @ weights, x @ weights, (x * x) @ weights]))
        weighted, present = x * weights, seen if tile.gaps else seen[:1]
        parts = (seen * weights) @ present.T, weighted @ present.T, weighted @ x.T
        return kernels.to_host(xp.stack(xp.broadcast_arrays(*parts)))


def prepare_summary(data_summary: DataSummary, prepared: Prepared) -> DataSummary:
    """The data summary of the prepared features."""
    sample, piles = prepared(data_summary.sample), None
    ends = prepared(Tile(np.column_stack([data_summary.low, data_summary.high]))).x.T
    if prepared.limits is not None:
        raw, (low, high) = data_summary.sample.x, prepared.limits[:, :, None]
        beyond = np.array([raw < low, raw > high])
        piles = beyond @ sample.frequencies / sample.frequencies.sum()
        data_summary = replace(data_summary, clipped=beyond[beyond.any(2)])
    if prepared.axes is not None:
        ends, piles = np.array([sample.x.min(axis=1), sample.x.max(axis=1)]), None
    names = prepared.names(data_summary.names)
    levels, (low, high) = ((),) * len(names), ends
    return replace(
        data_summary, sample=sample, low=low, high=high, piles=piles, names=names, levels=levels
    )
