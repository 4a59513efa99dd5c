"""The order in which a mixture's components join into clusters."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from daskmix.core.arrays import Integers
from daskmix.core.options import check_number


@dataclass(frozen=True)
class MergeTree:
    """All K - 1 merges of K components, and where the tree is cut. Noise is not in it.

    Every field is a JSON value.
    """

    merges: tuple[tuple[int, int], ...]
    """The two nodes of each merge, in order. As in SciPy's linkage matrices, nodes 0 to K - 1 are
    the components, and merge i makes node K + i."""
    heights: tuple[float, ...]
    """How far apart the two nodes of each merge are."""
    n_clusters: int
    """How many clusters there are: the first K - ``n_clusters`` merges are made."""
    names: tuple[str, ...] | None = None
    """Of the clusters, if they have been named."""

    def __post_init__(self) -> None:
        count = self.n_components
        nodes = sorted(node for pair in self.merges for node in pair)
        in_order = all(
            len(pair) == 2 and max(pair) < count + i for i, pair in enumerate(self.merges)
        )
        if nodes != [*range(2 * count - 2)] or not in_order:
            raise ValueError("the merges must join each component and each earlier merge once")
        if len(self.heights) != len(self.merges) or not all(map(math.isfinite, self.heights)):
            raise ValueError("each merge must have a finite height")
        check_number("n_clusters", self.n_clusters, least=1, whole=True)
        if self.n_clusters > count:
            raise ValueError(
                f"n_clusters is {self.n_clusters}, but the mixture has only {count} components; "
                "ask for fewer clusters, or fit more components"
            )

    @property
    def n_components(self) -> int:
        return len(self.merges) + 1

    @property
    def clusters(self) -> Integers:
        """(K,) each component's cluster. Clusters are numbered by their first components."""
        count = self.n_components
        first = np.arange(count)  # of each component's cluster
        of_node = [*range(count)]
        for pair in self.merges[: count - self.n_clusters]:
            kept, joined = sorted(of_node[int(node)] for node in pair)
            first[first == joined] = kept
            of_node.append(kept)
        return np.unique(first, return_inverse=True)[1].astype(np.int64)

    def cut(self, n_clusters: int) -> Self:
        """The same tree with another number of clusters, which have no names yet."""
        names = self.names if n_clusters == self.n_clusters else None
        return replace(self, n_clusters=n_clusters, names=names)
