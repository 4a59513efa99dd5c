"""The order in which components join, and where to stop."""

from collections.abc import Sequence

import numpy as np

from daskmix.clustering.rows import Memberships
from daskmix.clustering.valleys import valley_ratio
from daskmix.core.arrays import Floats
from daskmix.mixture.merge_tree import MergeTree
from daskmix.search.moves import log_add

CUT = 0.6
"""Two groups are one cluster unless the density between them falls below this part of a peak."""
FLAT = 0.8
"""Above this ratio, a valley is no more than noise, and overlap decides which pair joins first."""
_CROSSING = 0.15
"""Regressions meet wherever they cross, so they are one cluster only with this much overlap."""
_FEW_ROWS = 30
"""Few rows cannot show a valley, so groups need an overlap of this over the number of rows."""
_SMALL = 0.01  # of the rows
_CONCERNED = 0.01  # the least probability of being in a pair, for a row to count


def link(rows: Memberships) -> MergeTree:
    """Join the two groups with the shallowest valley between them, until one is left.

    A merge's height is the depth of the deepest valley that has been crossed, from 0 to 1.
    """
    groups, merges, heights = _Groups(rows), [], [0.0]
    while len(groups.nodes) > 1:
        first, second = groups.closest()
        merges.append((groups.nodes[first], groups.nodes[second]))
        heights.append(max(1 - groups.ratio(first, second), heights[-1]))
        groups.join(first, second)
    return MergeTree(tuple(merges), tuple(heights[1:]), natural_count(heights))


def natural_count(heights: Sequence[float]) -> int:
    """How many clusters there are if no deep valley is crossed."""
    return 1 + sum(height > 1 - CUT for height in heights)


def linkage_matrix(tree: MergeTree) -> Floats:
    """(K - 1, 4) SciPy's form of a tree: both nodes, the height, and the components below."""
    sizes = [1] * tree.n_components
    for first, second in tree.merges:
        sizes.append(sizes[first] + sizes[second])
    return np.c_[np.reshape(tree.merges, (-1, 2)), tree.heights, sizes[tree.n_components :]]


class _Groups:
    """The groups that remain. Each is kept in the place of its first component."""

    def __init__(self, rows: Memberships) -> None:
        self._rows, self._logs = rows, rows.logs.copy()
        self._probabilities = np.exp(self._logs)
        self.nodes = {k: k for k in range(len(self._logs))}
        self._next_node = len(self.nodes)
        weighted = self._probabilities * rows.weights
        self._sizes = weighted.sum(axis=1) + 1e-300
        self._largest = self._sizes.copy()  # of each group's components
        # The small second term finds the nearest of groups so far apart that they share nothing.
        shared = weighted @ (self._probabilities + 1e-12 / (1 - self._logs)).T
        self._shared = (shared + shared.T) / 2
        self._ratios = np.full(shared.shape, np.nan)

    def closest(self) -> tuple[int, int]:
        """The pair with most overlap that has no valley, or else that with the shallowest one."""
        first, second = np.array([*self.nodes])[np.array(np.triu_indices(len(self.nodes), 1))]
        overlaps = self._shared[first, second] / np.minimum(self._sizes[first], self._sizes[second])
        order = np.argsort(-overlaps, kind="stable")
        first, second = first[order], second[order]
        for at in np.flatnonzero(~(self._ratios[first, second] < FLAT)):
            if self.ratio(first[at], second[at]) >= FLAT:
                break
        else:
            at = self._ratios[first, second].argmax()
        return int(first[at]), int(second[at])

    def ratio(self, first: int, second: int) -> float:
        if np.isnan(self._ratios[first, second]):
            rows, both = self._rows, self._probabilities[first] + self._probabilities[second]
            at = np.flatnonzero(both > _CONCERNED)
            log_odds = self._logs[first, at] - self._logs[second, at]
            ratio = valley_ratio(log_odds, both[at] * rows.weights[at], rows.unit, rows.doubt)
            self._ratios[first, second] = min(ratio, self._contact(first, second))
        return float(self._ratios[first, second])

    def _contact(self, first: int, second: int) -> float:
        """What stands in for the ratio where no valley can be seen: ``CUT`` at the least overlap.

        The overlap is taken against one component, so that a long chain of them holds together.
        Small groups are always in contact.
        """
        rows, pair = self._rows, [first, second]
        total = rows.weights.sum()
        unit = rows.unit or rows.weights @ rows.weights / total
        least = max(_FEW_ROWS * unit / total, _CROSSING * rows.conditional)
        overlap = self._shared[first, second] / self._largest[pair].min()
        return (
            CUT * overlap / least + (rows.doubt * unit + _SMALL * total) / self._sizes[pair].min()
        )

    def join(self, first: int, second: int) -> None:
        self._logs[first] = log_add(self._logs[first], self._logs[second])
        for totals in (self._probabilities, self._sizes, self._shared, self._shared.T):
            totals[first] += totals[second]
        self._largest[first] = self._largest[[first, second]].max()
        self._ratios[first] = self._ratios[:, first] = np.nan
        del self.nodes[second]
        self.nodes[first], self._next_node = self._next_node, self._next_node + 1
