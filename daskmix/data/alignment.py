"""Refusing labelled inputs whose labels and positions disagree."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from daskmix.core.errors import DataError
from daskmix.data.columns import is_a


def require_one_order(given: Mapping[Any, Any]) -> None:
    """Raise if two of the named inputs, or the members of their dicts and lists, hold the same
    labels in different orders. Such inputs could be meant to match by label or by position."""
    seen: list[tuple[str, Any]] = []
    for role, value in given.items():
        for name, index in _indexes(str(role), value):
            if any(index is other or index.equals(other) for _, other in seen):
                continue
            for first, other in seen:
                if is_reordered(index, other):
                    raise reordered_error(name, first)
            seen.append((name, index))


def _indexes(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if is_a(value, "pandas", "DataFrame", "Series"):
        yield name, value.index
    elif is_a(value, "xarray", "DataArray", "Dataset"):
        return
    elif isinstance(value, Mapping):
        for key, member in value.items():
            yield from _indexes(f"{name} {key!r}", member)
    elif isinstance(value, list | tuple) and value and not np.isscalar(value[-1]):
        for at, member in enumerate(value):
            if hasattr(member, "ndim"):
                yield from _indexes(f"{name}[{at}]", member)


def is_reordered(index: Any, other: Any) -> bool:
    """Whether two pandas indexes hold the same labels, each as often, in different orders."""
    if len(index) != len(other) or index.nlevels != other.nlevels or index.equals(other):
        return False
    codes, _ = index.append(other).factorize(use_na_sentinel=False)
    mine, theirs = codes[: len(index)], codes[len(index) :]
    return not np.array_equal(mine, theirs) and np.array_equal(np.sort(mine), np.sort(theirs))


def reordered_error(name: str, first: str) -> DataError:
    return DataError(
        f"{name} has the same index labels as {first}, but in another order. To match the rows by "
        f"label, align it first with .reindex(index) or .loc[index], using the index of {first}; "
        "to match them by position, give its values with .to_numpy()"
    )
