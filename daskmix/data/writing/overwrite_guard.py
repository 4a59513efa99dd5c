"""Deciding whether a path may be written: no output replaces an input, or becomes part of one."""

import io
import json
import os
import pickle
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from glob import has_magic
from pathlib import Path
from types import FunctionType

import numpy as np

from daskmix.core.arrays import FilePath
from daskmix.core.atomic import destination, replacing
from daskmix.core.errors import DataError
from daskmix.data.files.location import Location, redact
from daskmix.data.files.store_marks import read_mark
from daskmix.data.schema.columns import is_a

_SCAN = re.compile(r"SCAN \[(.+)\]")
"""How the plan of a Polars query names its files. Of many, it gives only the first."""


def checked_target(target: FilePath, inputs: Iterable[object], *, replaced: bool = True) -> Path:
    """The resolved path of an output, which must be local and apart from all the inputs.

    The inputs may be paths, patterns, ``dm.open(...)``, or arrays and tables that read from files.
    ``replaced`` is False for a folder that is only added to, and so may hold inputs.
    """
    if "://" in os.fspath(target):
        raise DataError(f"cannot write {redact(str(target))}: write a local path, then copy it")
    path = destination(target) if replaced else Path(target).expanduser().resolve()
    overwrites = replaced and path.exists()
    for each in inputs:
        names = list(local_names(each))
        places = _places(target, path) if names else ()
        for name in names:
            within = any(_lies_within(place, name) for place in places)
            if within or _reaches(path, name, overwrites):
                raise DataError(
                    f"{target} would overwrite the data in {name}, or become part of it; "
                    "choose another path, so as not to overwrite the input"
                )
        if overwrites and any(file.is_relative_to(path) for file in __files_mentioned(each)):
            raise DataError(f"{target} would overwrite the input's own files; choose another path")
    return path


def _places(target: FilePath, path: Path) -> set[Path]:
    """Where a target leads, and where it lies: a link in an input's folder is part of the input."""
    spelled = Path(target).expanduser().absolute()
    return {path} if spelled.name == ".." else {path, spelled.parent.resolve() / spelled.name}


def local_names(X: object) -> Iterator[str]:
    """The files, folders and patterns on this machine that an input names."""
    location = X if isinstance(X, Location) else Location(X)
    data = location.path
    if location.is_path:
        from fsspec.core import split_protocol, url_to_fs

        for url in location.urls:
            url = url.rpartition("::")[2] if "://" in url else url  # as in zip://a.csv::b.zip
            if split_protocol(url)[0] in (None, "file", "local"):
                yield url_to_fs(url, protocol="file")[1]
    elif is_a(data, "xarray", "DataArray", "Dataset"):
        parts = [data, *getattr(data, "data_vars", {}).values()]
        for source in {part.encoding.get("source") for part in parts} - {None}:
            yield from local_names(source)
    elif is_a(data, "zarr", "Array", "Group"):
        yield from local_names(data.store)
    elif is_a(data, "zarr.storage", "LocalStore"):
        yield str(data.root)
    elif is_a(data, "zarr.storage", "ZipStore"):
        yield str(data.path)
    elif is_a(data, "h5py", "Dataset", "Group"):
        yield data.file.filename
    elif is_a(data, "pyarrow.dataset", "FileSystemDataset"):
        yield from data.files
    elif is_a(data, "deltalake", "DeltaTable"):
        yield from local_names(data.table_uri)
    elif is_a(data, "netCDF4", "Variable"):
        yield data.group().filepath()
    elif is_a(data, "polars", "LazyFrame"):
        for scanned in _SCAN.findall(data.explain(optimized=False)):
            yield from local_names([each for each in scanned.split(", ") if each[:3] != "..."])
    elif isinstance(data, np.memmap) and data.filename:
        yield os.fspath(data.filename)
    elif isinstance(data, Mapping):
        for column in data.values():
            if not isinstance(column, list | tuple | str):
                yield from local_names(column)


def _lies_within(path: Path, name: str) -> bool:
    """Whether the path is an input, lies within it, or matches its pattern."""
    given = Path(name).resolve()
    if given.exists() or not has_magic(name):
        return path.is_relative_to(given)
    from fsspec.utils import glob_translate

    pattern = re.compile(glob_translate(given.as_posix()))
    return any(pattern.match(each.as_posix()) for each in (path, *path.parents))


def _reaches(path: Path, name: str, overwrites: bool) -> bool:
    """Whether the input reaches the path, or what is replaced with it, by any link or spelling."""
    from fsspec.implementations.local import LocalFileSystem

    def identity(file: str | Path) -> tuple[int, int]:
        return (found := Path(file).stat()).st_dev, found.st_ino

    above = {identity(each) for each in (path, *path.parents) if each.exists()}
    waiting = [name] if os.path.lexists(name) else LocalFileSystem().glob(name)
    named, seen = set(waiting), set()
    while waiting:
        with suppress(OSError):  # the reader explains what cannot be read
            if (key := identity(file := waiting.pop())) in above:
                return True
            moved = file in named or os.path.islink(file)  # noqa: PTH114
            if overwrites and moved and Path(file).resolve().is_relative_to(path):
                return True
            if key not in seen and os.path.isdir(file):  # noqa: PTH112
                seen.add(key)
                inodes = {inode for _, inode in above}
                with os.scandir(file) as entries:  # a store's many chunks cost no call each
                    waiting += [
                        each.path
                        for each in entries
                        if each.is_symlink() or each.is_dir() or each.inode() in inodes
                    ]
    return False


def __files_mentioned(X: object) -> Iterator[Path]:
    """The files that a lazy array or table mentions. Dask and xarray keep no list of them."""
    data = X.path if isinstance(X, Location) else X
    mentioned: set[str] = set()

    class Finder(pickle.Pickler):
        def persistent_id(self, value: object) -> str | None:
            if isinstance(value, np.memmap) and value.filename:
                value = value.filename
            if isinstance(value, str | Path):
                mentioned.add(os.fspath(value))
            skip = isinstance(value, np.ndarray | bytes | type | FunctionType)
            return "" if skip or is_a(value, "pandas", "DataFrame", "Series", "Index") else None

    for part in data.values() if isinstance(data, dict) else [data]:
        if hasattr(part, "__dask_graph__"):
            with suppress(pickle.PicklingError, TypeError):
                Finder(io.BytesIO()).dump(part)
    return (Path(name).resolve() for name in mentioned if os.path.exists(name))  # noqa: PTH110


def _is_earlier(path: Path, purpose: str) -> bool:
    """Whether a folder is empty, or holds an output of the same purpose and nothing else."""
    entries = {entry.name for entry in path.iterdir()}
    try:
        mark = read_mark(json.loads((path / "zarr.json").read_bytes())["attributes"])
        return mark["purpose"] == purpose and entries <= {"zarr.json", "c", *mark["entries"]}
    except (OSError, ValueError, KeyError, TypeError):
        return not entries


def _check_store(path: Path, purpose: str) -> None:
    """A store may replace only an earlier one of the same purpose."""
    if not path.exists():
        return
    if not (path.is_dir() and _is_earlier(path, purpose)):
        raise DataError(
            f"{path} exists and is not just an earlier store of {purpose}; remove it yourself, "
            "or choose another path"
        )
    if not os.access(path, os.W_OK):
        raise PermissionError(f"{path} is read-only; make it writable, or choose another path")


@contextmanager
def replacing_store(path: Path, purpose: str) -> Iterator[Path]:
    """Give a hidden folder to fill, which takes the place of ``path`` if nothing fails."""
    with replacing(path) as draft:
        _check_store(path, purpose)
        yield draft
        _check_store(path, purpose)
