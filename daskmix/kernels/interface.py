"""What the kernels for each kind of array provide.

Arrays with a ``rows`` axis live wherever the data does. Parameters, and results without a
``rows`` axis, are NumPy arrays on the host.
"""

from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple, Protocol

import numpy as np

from daskmix.core.arrays import Array, Floats


class Conditionals(NamedTuple):
    """Gaussians given the observed values of each row. ``kernels.missing`` has the mathematics."""

    distances: Array
    """(K, rows) scaled, squared Mahalanobis distances of the observed values."""
    log_volumes: Array
    """(K, rows) how much leaving out the missing values adds to the log density at the mean."""
    cells: Array | None
    """(m,) flat positions of the missing values in x, or None if the features are independent."""
    fills: Callable[[], Array]
    """Gives the (K, m) conditional means; or, without ``cells``, the (K, d) centres."""
    moments: Callable[[Array, Array], Floats]
    """Gives the expected moments about the centres, from (K, rows) weights and responsibilities.

    The conditional covariances are weighted by the responsibilities."""


class Kernels(Protocol):
    """The modules ``cpu``, ``cuda`` and ``reference`` each have these members."""

    HAS_FLOAT32: bool
    """Whether ``squared_distances`` and ``moments`` can work in float32."""

    def namespace(self, array: Array) -> ModuleType:
        """The module whose functions work on ``array``."""

    def to_host(self, array: Array) -> np.ndarray:
        """The array as a NumPy array."""

    def feature_major(self, rows: Array) -> tuple[Array, bool]:
        """A (d, rows) float64 copy of (rows, d) values, and whether none is NaN or too large."""

    def squared_distances(
        self, x: Array, centres: Floats, precision_factors: Floats, scale: float
    ) -> Array:
        """(K, rows) values of ``scale * |W (x - centre)|^2``.

        Each W is a precision factor: (K, d, d) and lower triangular, or (K, d) for a diagonal.
        """

    def normalize(
        self, values: Array, offsets: Floats, weights: Array | None, cutoff: float, by_row: bool
    ) -> tuple[Array, Floats, float]:
        """Turn the (K, rows) log joint ``values + offsets`` into weighted responsibilities.

        They overwrite ``values``, and are zero unless the log joint exceeds the row's best plus
        ``cutoff``. Returns each row's log density (only if ``by_row``), the (K,) sums of the
        responsibilities, and the weighted sum of the log densities.
        """

    def most_likely(self, values: Array, offsets: Floats) -> Array:
        """(rows,) int64 positions of the first largest of the (K, rows) ``values + offsets``."""

    def moments(self, x: Array, weights: Array, anchors: Floats) -> Floats:
        """The values of ``Moments`` for (K, rows) weights and (K, 1, d) or (K, d, 1) anchors."""

    def add_lookup(self, values: Array, table: Floats, codes: Array) -> None:
        """Add to (K, rows) values the column of a (K, levels) table that each row's code names.

        Here and in ``group_sums``, ``codes`` is (rows,), or (c, rows) if each row has several.
        """

    def group_sums(self, weights: Array, basis: Array, codes: Array, levels: int) -> Floats:
        """(m, p, levels) sums, by code, of (m, rows) weights times a (p, rows) basis."""

    def log_factorials(self, x: Array) -> Array:
        """(rows,) sums of log(x!) over the features of (d, rows) counts."""

    def factor_distances(
        self, x: Array, means: Floats, loadings: Floats, precisions: Floats, gains: Floats
    ) -> tuple[Array, Array]:
        """(K, rows) squared distances of complete rows, and scores from (K, q, d) gains."""

    def stretch(self, ratios: Array, slopes: Floats) -> tuple[Array, Array]:
        """For Student's t: add 1 to the (K, rows) ratios in place.

        Returns their logarithms, and those times the (K,) slopes.
        """

    def damp(self, responsibilities: Array, stretches: Array, logs: Array) -> tuple[Array, Floats]:
        """For Student's t: responsibilities / stretches, and (K,) weighted sums of the logs."""

    def observed_distances(
        self, x: Array, centres: Floats, precision_factors: Floats, scale: float
    ) -> Array:
        """``squared_distances`` for (K, d) precision factors, over the values that are not NaN."""

    def observed_moments(self, x: Array, weights: Array, centres: Floats) -> Floats:
        """Diagonal ``moments`` about (K, d) centres, for which a NaN counts as the centre."""

    def condition_correlated(
        self, x: Array, centres: Floats, precision_factors: Floats, scale: float, summed: bool
    ) -> Conditionals:
        """``kernels.missing.condition`` for (K, d, d) precision factors."""
