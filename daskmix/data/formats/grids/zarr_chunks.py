"""Reading a Zarr array chunk by chunk, in the calling thread, with damage named.

Zarr's own reader passes every chunk through one event loop, which limits how far reading scales
with threads, and it fills an absent chunk in silence. Layouts that are not decoded here go to it.
"""

import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numcodecs
import numpy as np
import zarr
from zarr.abc.store import ByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.buffer import default_buffer_prototype
from zarr.core.sync import collect_aiterator, sync
from zarr.storage import LocalStore

from daskmix.core.errors import DataError
from daskmix.data.files.location import Location, redact
from daskmix.data.formats.grids.zarr_versions import Place, Versions, inner_store
from daskmix.data.schema.names import quote
from daskmix.data.schema.table import Box

_ABSENT = 2**64 - 1
_COMPRESSORS = ("zstd", "blosc", "gzip")
Decoder = Callable[[bytes], bytes | memoryview | np.ndarray]


class ChunkReader:
    """Slices of a Zarr array. ``missing`` are the values that are decoded as NaN."""

    def __init__(
        self, array: zarr.Array, location: Location, missing: Sequence[np.generic | float] = ()
    ) -> None:
        meta = array.metadata
        self.shape, self.chunks = array.shape, array.chunks
        self._text = array.dtype.kind in "OTU"
        self.dtype = np.dtype("O" if self._text else array.dtype)
        self._stored = array.shards or array.chunks
        self._fill = np.zeros((), self.dtype) if array.fill_value is None else array.fill_value
        harmless = self.dtype.kind in "fcmM" and bool(np.isnan(self._fill))
        harmless |= any(np.any(self._fill == value) for value in missing)
        harmless |= self._text and not self._fill
        self.strict = location.missing_chunks == "error" and not harmless
        self._name = redact(str(array.store_path)).removeprefix("file://")
        self._location = Location(self._name, storage_options=location.storage_options)
        self._prefix = f"{array.path}/" if array.path else ""
        self._store: Any = inner_store(array.store)
        if type(self._store) is LocalStore:
            self._store = str(Path(self._store.root).absolute())
        first = meta.encode_chunk_key((0, 0))
        self._key = first[:-3], first[-2]
        self._decoders, self._index = _pipeline(meta.to_dict(), self.dtype, self.chunks)
        self._array = array if self._decoders is None else None
        if self._array is not None and isinstance(self._store, str):
            self._array = zarr.open_array(
                LocalStore(self._store, read_only=True), path=array.path, mode="r"
            )

    def require_whole(self, versions: Versions) -> None:
        """Raise if chunks are absent that would be read as ordinary values."""
        if not self.strict:
            return
        if versions.stamps:
            lost = [place for place, stamp in versions.chunks.items() if stamp.version is None]
            absent = list(map(self._key_of, lost))
        elif self._store.supports_listing:
            with self._location.explained():
                keys = collect_aiterator(self._store.list_prefix(self._prefix))
            present = {key.lstrip("/").removeprefix(self._prefix) for key in keys}
            # Some servers list nothing. Absence then shows when a chunk is read.
            absent = [k for k in map(self._key_of, versions.places) if present and k not in present]
        else:
            return
        if absent:
            raise self._absent(absent)

    def __getitem__(self, index: Box) -> np.ndarray:
        box = [range(*side.indices(size)) for side, size in zip(index, self.shape, strict=True)]
        shape = tuple(map(len, box))
        tables: dict[str, np.ndarray] = {}
        whole = None
        for place, inside, outside in overlaps(box, self.chunks):
            values = self._chunk(place, inside, tables)
            if values.shape == shape:
                return values
            if whole is None:
                whole = np.empty(shape, self.dtype)
            whole[outside] = values
        return np.empty(shape, self.dtype) if whole is None else whole

    def _chunk(self, place: tuple[int, ...], inside: Box, tables: dict[str, np.ndarray]) -> Any:
        counts = [outer // inner for outer, inner in zip(self._stored, self.chunks, strict=True)]
        key = self._key_of([at // count for at, count in zip(place, counts, strict=True)])
        damaged = f"chunk {key!r} is corrupt, truncated or unreadable; restore or rewrite"
        with self._location.explained(damaged):
            if self._array is not None:
                starts = [at * step for at, step in zip(place, self.chunks, strict=True)]
                sides = zip(starts, inside, strict=True)
                box = tuple(slice(at + side.start, at + side.stop) for at, side in sides)
                values = np.asarray(self._array[box])
                if self._text:  # Zarr's text marks a missing value only by the empty string.
                    return np.where(values == "", np.array(None), values.astype("O"))
                return values
            if self._index is None:
                data: Any = self._fetch(key)
            else:
                within = tuple(at % count for at, count in zip(place, counts, strict=True))
                data = self._from_shard(key, within, counts, tables)
            if data is None:
                # A shard that exists says in its index which chunks hold only the fill value.
                if self.strict and key not in tables:
                    raise self._absent([key])
                return np.full(self.chunks, self._fill, self.dtype)[inside]
            for decode in self._decoders or ():
                data = decode(data)
            return data[inside]

    def _from_shard(
        self, key: str, within: tuple[int, ...], counts: list[int], tables: dict[str, np.ndarray]
    ) -> bytes | None:
        at_end, checked = self._index or (True, True)
        if key not in tables:
            size = 16 * math.prod(counts) + (4 if checked else 0)
            data = self._fetch(key, -size if at_end else 0, size)
            if data is None:
                return None
            table = _verify_checksum(data) if checked else data
            tables[key] = np.frombuffer(table, "<u8").reshape(*counts, 2)
        offset, size = tables[key][within].tolist()
        return None if offset == _ABSENT else self._fetch(key, offset, size)

    def _fetch(self, key: str, offset: int = 0, size: int = -1) -> bytes | None:
        """Bytes of a stored object, counted from its end if ``offset`` is negative."""
        key = self._prefix + key
        if isinstance(self._store, str):
            try:
                with Path(self._store, key).open("rb") as file:
                    file.seek(offset, os.SEEK_END if offset < 0 else os.SEEK_SET)
                    return file.read(size)
            except FileNotFoundError:
                return None
        span: ByteRequest | None = None
        if offset < 0:
            span = SuffixByteRequest(size)
        elif size >= 0:
            span = RangeByteRequest(offset, offset + size)
        found = sync(self._store.get(key, default_buffer_prototype(), span))
        data = None if found is None else found.to_bytes()
        # A simple web server ignores the range, and sends the whole object.
        return data[offset:][:size] if data and 0 <= size < len(data) else data

    def _key_of(self, place: Sequence[int]) -> str:
        start, separator = self._key
        return start + separator.join(map(str, place)) if place else start[:1] or "0"

    def _absent(self, keys: Sequence[str]) -> DataError:
        return DataError(
            f"{self._name} is missing {len(keys):,} chunk(s), which would be read as {self._fill}: "
            f"{quote(keys, 8)}. Restore them or, if they were left out because they hold only "
            "that value, pass dm.open(path, missing_chunks='fill') or --missing-chunks fill"
        )


def overlaps(box: Sequence[range], chunks: Sequence[int]) -> Iterator[tuple[Place, Box, Box]]:
    """Each chunk that meets the box: its place, and the overlap within the chunk and the box."""
    axes = []
    for side, step in zip(box, chunks, strict=True):
        axis = []
        for at in range(side.start // step, -(-side.stop // step)):
            low, high = max(side.start, at * step), min(side.stop, (at + 1) * step)
            inside = slice(low - at * step, high - at * step)
            axis.append((at, inside, slice(low - side.start, high - side.start)))
        axes.append(axis)
    for meeting in itertools.product(*axes):
        yield tuple(zip(*meeting, strict=True)) or ((), (), ())  # type: ignore[misc]


def _pipeline(
    meta: dict[str, Any], dtype: np.dtype, chunks: tuple[int, ...]
) -> tuple[list[Decoder] | None, tuple[bool, bool] | None]:
    """The steps from stored bytes to a chunk, if known; and where a shard keeps its index."""
    if dtype.kind not in "biufmM":
        return None, None
    if meta["zarr_format"] == 2:
        configs = filter(None, [meta["compressor"], *reversed(meta["filters"] or ())])
        steps = [_decoder(dict(config)) for config in configs]
        return [*steps, partial(_as_chunk, dtype, chunks, meta["order"])], None
    codecs, index = meta["codecs"], None
    if [codec["name"] for codec in codecs] == ["sharding_indexed"]:
        shard = codecs[0]["configuration"]
        layout, *rest = shard["index_codecs"]
        names = [codec["name"] for codec in rest]
        if _byte_order(layout) != "<" or names not in ([], ["crc32c"]):
            return None, None
        codecs, index = shard["codecs"], (shard["index_location"] == "end", bool(names))
    layout, *rest = codecs
    if layout["name"] != "bytes" or {codec["name"] for codec in rest} - {"crc32c", *_COMPRESSORS}:
        return None, None
    steps = [
        _verify_checksum if codec["name"] == "crc32c" else _decoder({"id": codec["name"]})
        for codec in reversed(rest)
    ]
    return [*steps, partial(_as_chunk, dtype.newbyteorder(_byte_order(layout)), chunks, "C")], index


def _decoder(config: dict[str, Any]) -> Decoder:
    return _unblosc if config["id"] == "blosc" else numcodecs.get_codec(config).decode


def _unblosc(data: bytes) -> bytes:
    # Blosc trusts the length in its header, and would read past the end of a truncated chunk.
    if len(data) < 16 or int.from_bytes(data[12:16], "little") > len(data):
        raise ValueError("it is shorter than its header says")
    return numcodecs.Blosc().decode(data)


def _byte_order(codec: dict[str, Any]) -> Literal["<", ">"]:
    return ">" if codec.get("configuration", {}).get("endian") == "big" else "<"


def _as_chunk(
    dtype: np.dtype, shape: tuple[int, ...], order: Literal["C", "F"], data: bytes
) -> np.ndarray:
    return np.frombuffer(data, dtype).reshape(shape, order=order)


def _verify_checksum(data: bytes) -> memoryview:
    """The bytes before a CRC-32C, which must match them."""
    from google_crc32c import value

    # The checksum of any bytes followed by their own checksum is this constant.
    if value(bytes(data)) != 0x48674BC7:
        raise ValueError("its checksum does not match")
    return memoryview(data)[:-4]
