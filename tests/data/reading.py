"""Reading a whole source back, to compare it with what went in."""

from types import SimpleNamespace

import dask
import dask.array as da
import numpy as np

from daskmix.data.block import Coded
from daskmix.data.reading.sources import open_source
from daskmix.data.source import Roles


def blocks(source):
    return [p.load(*dask.get(dict(source.graph), list(p.needs))) for p in source.partitions]


def _joined(parts):
    if parts[0] is None:
        return None
    if isinstance(parts[0], Coded):
        return [None if code < 0 else part.levels[code] for part in parts for code in part.codes]
    return np.concatenate(parts)


def contents(source):
    found = blocks(source)
    assert [len(block) for block in found] == [p.rows for p in source.partitions]
    return SimpleNamespace(
        source=source,
        schema=source.schema,
        x=np.concatenate([block.features for block in found]),
        covariates=[_joined(parts) for parts in zip(*(b.covariates for b in found), strict=True)],
        weights=_joined([block.weights for block in found]),
        labels=_joined([block.inputs.get("init_labels") for block in found]),
    )


def roles_of(init_labels=None, known_labels=None, **others):
    return Roles(inputs={"init_labels": init_labels, "known_labels": known_labels}, **others)


def read(X, fitted=None, **roles):
    return contents(open_source(X, roles_of(**roles), fitted))


def lazily(source, values):
    """Values chunked as a model's results for a lazy source are."""
    return da.from_array(
        values, chunks=(tuple(p.rows for p in source.partitions), *values.shape[1:])
    )


def shrink_partitions(monkeypatch, size=256):
    """Make small data take the paths that large data do."""
    for module in (
        "reading.partitions",
        "writing.whole_chunks",
        "formats.tables.segments",
        "formats.tables.parquet",
    ):
        monkeypatch.setattr(f"daskmix.data.{module}.PARTITION_BYTES", size)
    monkeypatch.setattr("daskmix.data.schema.boxes._SLAB_BYTES", 2 * size)
