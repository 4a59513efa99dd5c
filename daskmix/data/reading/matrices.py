"""A fast path that opens a plain matrix of numbers in memory, without describing a table."""

from functools import lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np

from daskmix.core.arrays import Data
from daskmix.data.block import Block
from daskmix.data.files.changes import stamps_behind
from daskmix.data.schema.boxes import PARTITION_BYTES
from daskmix.data.schema.columns import is_a
from daskmix.data.schema.table import unnamed
from daskmix.data.source import Partition, Roles, Schema, Source

if TYPE_CHECKING:
    import pandas as pd

_LAYOUTS = frozenset({"inputs", "ndim", "width"})
"""The selectors of a model whose input was more than a matrix of features."""


def open_plain(X: Data, roles: Roles, fitted: Schema | None) -> Source | None:
    """The source, or None unless ``X`` is such a matrix and its columns are all features."""
    bare = roles.features is roles.feature_dims is roles.covariates is roles.sample_weight is None
    if not bare or roles.inputs or roles.declared or roles.by_name or roles.categorical:
        return None
    if fitted and (fitted.coded or fitted.covariates or not _LAYOUTS.isdisjoint(fitted.selectors)):
        return None
    index = names = None
    if is_a(X, "pandas", "DataFrame") and X.size and _converts_freely(X):
        index, names = X.index, tuple(X.columns.tolist())
        if not all(type(name) is str for name in names) or len(set(names)) < len(names):
            return None
        if names != fitted.features if fitted else any(each.kind not in "iuf" for each in X.dtypes):
            return None
        X = X.to_numpy()
    elif fitted and fitted.named and type(X) is dict and _is_small_table(X, fitted.features):
        X = np.stack(list(X.values()), axis=1)
    elif isinstance(X, np.memmap):
        X = np.asarray(X)
    elif type(X) is not np.ndarray:
        return None
    if X.ndim == 1:
        X = X[:, None]
    if X.ndim != 2 or not X.size or X.dtype.kind not in "biuf" or not X.dtype.isnative:
        return None
    if fitted is None:
        fitted = Schema(names, True) if names else _unnamed_schema(X.shape[1])
    elif X.shape[1] != len(fitted.features):
        return None
    partitions = (Partition(0, X.shape[0], partial(Block, X)),)
    if index is None:
        return Source(fitted, partitions, True, stamps=stamps_behind(X))
    from daskmix.data.formats.tables.frames import on_index

    return Source(fitted, partitions, True, wrap_output=partial(on_index, index, ()))


def _is_small_table(columns: dict[str, np.ndarray], names: tuple[str, ...]) -> bool:
    """Whether a dict holds just these columns, as short arrays of one length and numeric type."""
    if tuple(columns) != names or any(type(each) is not np.ndarray for each in columns.values()):
        return False
    (shape, dtype), *others = {(each.shape, each.dtype) for each in columns.values()}
    small = len(shape) == 1 and 8 * shape[0] * len(names) <= PARTITION_BYTES
    return small and not others and dtype.kind in "iuf"


def _converts_freely(frame: "pd.DataFrame") -> bool:
    """Whether its matrix is small, or is a view of the frame's own memory."""
    if frame.size * 8 <= PARTITION_BYTES:
        return True
    top = frame.iloc[:2]
    return np.may_share_memory(top.to_numpy(), top.iloc[:, 0].to_numpy())


@lru_cache(maxsize=16)
def _unnamed_schema(width: int) -> Schema:
    return Schema(unnamed(width))
