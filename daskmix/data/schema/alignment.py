"""Refusing labelled inputs whose labels and positions disagree."""

import itertools
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from daskmix.core.arrays import Data
from daskmix.core.errors import DataError
from daskmix.data.schema.columns import is_a

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd


@dataclass
class _Labels:
    """The index of a table, or that of one dimension of a cube."""

    name: str
    owner: Data
    index: "pd.Index"
    """None for a Dask frame."""
    dim: Hashable = None

    @cached_property
    def is_lazy(self) -> bool:
        return is_a(self.owner, "dask.dataframe", "DataFrame", "Series")

    @cached_property
    def digest(self) -> tuple[int, int, int]:
        """The number of labels, the sum of their hashes, and that sum weighted by position."""
        if self.is_lazy:
            from dask import base, delayed

            parts = base.compute(*map(delayed(_part_digest), self.owner.index.to_delayed()))
        else:
            parts = (_part_digest(self.index),)
        rows = total = weighted = 0
        for own_rows, own_total, own_weighted in parts:
            weighted += own_weighted + rows * own_total
            rows, total = rows + own_rows, total + own_total
        return rows, total % 2**64, weighted % 2**64


def require_one_order(given: Mapping[Any, Data], related: bool = False) -> None:
    """Raise if two inputs hold the same labels in different orders.

    They could be meant to match by label or by position. Members of dicts and lists count too.
    Dask frames with a common source are compared only if ``related``, since counting their rows
    shows more cheaply that they have one index.
    """
    present = [value for value in given.values() if value is not None]
    if len(present) == 1 and is_a(present[0], "xarray", "DataArray", "Dataset"):
        return  # A cube agrees with itself.
    distinct: list[_Labels] = []
    for role, value in given.items():
        if value is None or isinstance(value, np.ndarray):
            continue
        for labels in _labels_in(str(role), value):
            comparable = [other for other in distinct if _may_pair(labels, other)]
            if any(_is_aligned(labels, other, related) for other in comparable):
                continue
            for other in comparable:
                if _differs_in_order(labels, other):
                    raise _reordered_error(labels, other.name)
            distinct.append(labels)


def _labels_in(name: str, value: Data) -> Iterator[_Labels]:
    if is_a(value, "pandas", "DataFrame", "Series"):
        yield _Labels(name, value, value.index)
    elif is_a(value, "dask.dataframe", "DataFrame", "Series"):
        yield _Labels(name, value, None)
    elif is_a(value, "xarray", "DataArray", "Dataset"):
        indexes = value.xindexes
        for dim in value.sizes:
            if is_a(indexes.get(dim), "xarray.indexes", "PandasIndex"):
                yield _Labels(name, value, indexes[dim].to_pandas_index(), dim)
    elif isinstance(value, Mapping):
        for key, member in value.items():
            if not isinstance(member, np.ndarray):
                yield from _labels_in(f"{name} {key!r}", member)
    elif isinstance(value, list | tuple):
        # A list of names and arrays is short. A list of values is not worth going through.
        members = itertools.takewhile(lambda v: isinstance(v, str) or getattr(v, "ndim", 0), value)
        for at, member in enumerate(members):
            if not isinstance(member, str | np.ndarray):
                yield from _labels_in(f"{name}[{at}]", member)


def _may_pair(labels: _Labels, other: _Labels) -> bool:
    """Cubes that share a dimension are matched by the names of their dimensions."""
    if labels.dim is None or other.dim is None or labels.dim == other.dim:
        return True
    return set(labels.owner.sizes).isdisjoint(other.owner.sizes)


def _is_aligned(labels: _Labels, other: _Labels, related: bool) -> bool:
    if labels.is_lazy and other.is_lazy:
        return not related and are_related(labels.owner, other.owner)
    return not (labels.is_lazy or other.is_lazy) and bool(labels.index.equals(other.index))


def _differs_in_order(labels: _Labels, other: _Labels) -> bool:
    if labels.is_lazy or other.is_lazy:
        return labels.digest[:2] == other.digest[:2] and labels.digest != other.digest
    return _is_reordered(labels.index, other.index)


def _reordered_error(labels: _Labels, first: str) -> DataError:
    what, by_label, by_position = "index labels", ".reindex(index) or .loc[index]", ".to_numpy()"
    if labels.is_lazy:
        by_label, by_position = "assign or join", ".to_dask_array(lengths=True)"
    elif labels.dim is not None:
        what, by_label = f"index labels (its {labels.dim!r} coordinates)", ".reindex_like or .sel"
    return DataError(
        f"{labels.name} has the same {what} as {first}, but in another order. To match the rows by "
        f"label, first align it to {first} with {by_label}; to match them by position, give its "
        f"values with {by_position}"
    )


def are_related(frame: "dd.DataFrame", other: "dd.DataFrame") -> bool:
    """Whether two Dask frames are computed from a common source."""
    mine, theirs = (
        {step.__dask_keys__()[0] for step in each.expr.walk() if not step.dependencies()}
        for each in (frame, other)
    )
    return not mine.isdisjoint(theirs)


def _is_reordered(index: "pd.Index", other: "pd.Index") -> bool:
    """Whether two pandas indexes hold the same labels, each as often, in different orders."""
    if len(index) != len(other) or index.nlevels != other.nlevels:
        return False
    codes, _ = index.append(other).factorize(use_na_sentinel=False)
    mine, theirs = codes[: len(index)], codes[len(index) :]
    return not np.array_equal(mine, theirs) and np.array_equal(np.sort(mine), np.sort(theirs))


def _part_digest(index: "pd.Index") -> tuple[int, int, int]:
    from pandas.util import hash_pandas_object

    if index.dtype.kind in "mM" and hasattr(index, "as_unit"):
        index = index.as_unit("us")  # Equal times must hash alike.
    hashes = hash_pandas_object(index).to_numpy()
    return len(index), int(hashes.sum()), int(hashes @ np.arange(len(index), dtype=np.uint64))
