"""Refusing labelled inputs whose labels and positions disagree."""

import itertools
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np

from daskmix.core.errors import DataError
from daskmix.data.columns import is_a


def require_one_order(given: Mapping[Any, Any], related: bool = False) -> None:
    """Raise if two of the named inputs, or of the members of their dicts and lists, hold the same
    labels in different orders. Such inputs could be meant to match by label or by position.

    Dask frames with a common source are compared only if ``related``, since counting their rows
    shows more cheaply that they have one index.
    """
    found = [each for role, value in given.items() for each in _labelled(str(role), value)]
    digest = cache(lambda at: _digest(found[at][1]))
    distinct: list[int] = []
    for at, (name, value) in enumerate(found):
        if any(_is_aligned(value, found[other][1], related) for other in distinct):
            continue
        for other in distinct:
            first, earlier = found[other]
            if _is_lazy(value) or _is_lazy(earlier):
                reordered = digest(at)[:2] == digest(other)[:2] and digest(at) != digest(other)
            else:
                reordered = _is_reordered(_index(value), _index(earlier))
            if reordered:
                raise _reordered_error(name, first, value)
        distinct.append(at)


def _reordered_error(name: str, first: str, value: Any) -> DataError:
    by_label, by_position = ".reindex(index) or .loc[index]", ".to_numpy()"
    if _is_lazy(value):
        by_label, by_position = "assign or join", ".to_dask_array(lengths=True)"
    elif is_a(value, "xarray", "DataArray"):
        by_label = ".sel or .reindex"
    return DataError(
        f"{name} has the same index labels as {first}, but in another order. To match the rows by "
        f"label, first align it to the index of {first} with {by_label}; to match them by "
        f"position, give its values with {by_position}"
    )


def _is_lazy(value: Any) -> bool:
    return is_a(value, "dask.dataframe", "DataFrame", "Series")


def _index(value: Any) -> Any:
    """The labels of the rows, or None."""
    if is_a(value, "xarray", "DataArray"):
        return value.indexes.get(value.dims[0]) if value.ndim else None
    if is_a(value, "xarray", "Dataset"):
        spanned = {each.dims[0] for each in value.data_vars.values() if each.ndim}
        return value.indexes.get(spanned.pop()) if len(spanned) == 1 else None
    return value.index if is_a(value, "pandas", "DataFrame", "Series") or _is_lazy(value) else None


def _labelled(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if _index(value) is not None:
        yield name, value
    elif isinstance(value, Mapping):
        for key, member in value.items():
            yield from _labelled(f"{name} {key!r}", member)
    elif isinstance(value, list | tuple):
        # A list of names and arrays is short. A list of values is not worth going through.
        members = itertools.takewhile(lambda v: isinstance(v, str) or getattr(v, "ndim", 0), value)
        for at, member in enumerate(members):
            if not isinstance(member, str):
                yield from _labelled(f"{name}[{at}]", member)


def _is_aligned(value: Any, other: Any, related: bool) -> bool:
    """Whether the two need no comparing."""
    if _is_lazy(value) or _is_lazy(other):
        return not related and _is_lazy(value) and _is_lazy(other) and are_related(value, other)
    cubes = [each for each in (value, other) if is_a(each, "xarray", "DataArray", "Dataset")]
    if len(cubes) == 2 and next(iter(value.sizes)) != next(iter(other.sizes)):
        return bool(set(value.sizes) & set(other.sizes))  # They are matched by dimension.
    return bool(_index(value).equals(_index(other)))


def are_related(frame: Any, other: Any) -> bool:
    """Whether two Dask frames are computed from a common source."""
    mine, theirs = (
        {step.__dask_keys__()[0] for step in each.expr.walk() if not step.dependencies()}
        for each in (frame, other)
    )
    return not mine.isdisjoint(theirs)


def _is_reordered(index: Any, other: Any) -> bool:
    """Whether two pandas indexes hold the same labels, each as often, in different orders."""
    if len(index) != len(other) or index.nlevels != other.nlevels:
        return False
    codes, _ = index.append(other).factorize(use_na_sentinel=False)
    mine, theirs = codes[: len(index)], codes[len(index) :]
    return not np.array_equal(mine, theirs) and np.array_equal(np.sort(mine), np.sort(theirs))


def _digest(value: Any) -> tuple[int, int, int]:
    """The number of labels, the sum of their hashes, and that sum weighted by their positions."""
    if _is_lazy(value):
        import dask

        parts = dask.compute(*map(dask.delayed(_part_digest), value.index.to_delayed()))
    else:
        parts = (_part_digest(_index(value)),)
    rows = total = weighted = 0
    for own_rows, own_total, own_weighted in parts:
        weighted += own_weighted + rows * own_total
        rows, total = rows + own_rows, total + own_total
    return rows, total % 2**64, weighted % 2**64


def _part_digest(index: Any) -> tuple[int, int, int]:
    from pandas.util import hash_pandas_object

    if index.dtype.kind in "mM" and hasattr(index, "as_unit"):
        index = index.as_unit("us")  # Equal times must hash alike.
    hashes = hash_pandas_object(index).to_numpy()
    return len(index), int(hashes.sum()), int(hashes @ np.arange(len(index), dtype=np.uint64))
