"""Where stored data lie and how to read them, without ever showing a credential."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import IO, TYPE_CHECKING, Any, Literal

from daskmix.core.errors import DataError

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

COMPRESSIONS = {"gz": "gzip", "zst": "zstd"} | {
    name: name for name in ("gzip", "bz2", "xz", "zstd", "lz4", "zip")
}
"""The suffixes of packed files, with fsspec's name for each."""


@dataclass(frozen=True, repr=False)
class Location:
    r"""Stored data and the options for reading them. Give it wherever a path is accepted.

    Parameters
    ----------
    path : str, path, list of them, or Zarr array, group or store
        A file, folder, glob or URL. Nothing is read until the data are used.
    format : {"zarr", "parquet", "delta", "csv", "netcdf", "hdf5", "npy", "image"}, optional
        Needed only where the name does not tell.
    storage_options : dict, optional
        Passed to fsspec, for a URL. They are sent to Dask's workers, but never enter a model,
        an error or a log.
    group : str, optional
        The group or array inside a Zarr, NetCDF or HDF5 file.
    missing_chunks : {"error", "fill"}
        Whether a chunk that is absent from a Zarr store is an error or holds the fill value.
    delimiter, decimal, thousands : str, optional
        For text: the marks between cells, before a fraction and between groups of digits.
        ``delimiter=r"\s+"`` means columns that are aligned with runs of spaces.
    header : bool, optional
        For text: whether a row names the columns.
    skip_rows : int, optional
        For text: the number of lines above the table.
    encoding : str
        For text: the character encoding.
    na_values : list of str
        For text: further spellings of a missing value.
    date_format : str, optional
        For text: how dates are written, as for ``strptime``.
    categorical : list of str
        Columns of numbers that are codes for categories. In such a column of a text file, only
        an empty cell and ``na_values`` are missing.

    Notes
    -----
    A ``key=value`` folder above the given path is a column only when it is asked for by name. A
    key's type is that of the whole table. A folder or glob within a Delta table gives its current
    rows there, and naming a file of an earlier version is an error. Types may differ among Parquet
    files where Arrow can unify them. Parquet keeps the order only of categories that are text.

    Examples
    --------
    >>> data = dm.open("visits.csv", decimal=",", na_values=["-999"])  # doctest: +SKIP
    >>> dm.GaussianMixture(3).fit(data)  # doctest: +SKIP
    """

    path: Any
    _: KW_ONLY
    format: str | None = None
    storage_options: Mapping[str, Any] | None = None
    group: str | None = None
    missing_chunks: Literal["error", "fill"] = "error"
    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    encoding: str = "utf-8-sig"
    na_values: Sequence[str] = ()
    date_format: str | None = None
    categorical: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.missing_chunks not in ("error", "fill"):
            raise ValueError(f"missing_chunks must be 'error' or 'fill': {self.missing_chunks!r}")
        for name in ("na_values", "categorical"):
            given = getattr(self, name)
            listed = [given] if isinstance(given, str | int | float) else given
            object.__setattr__(self, name, tuple(map(str, listed)))

    def __repr__(self) -> str:
        return f"dm.open({self.shown!r})"

    @property
    def is_path(self) -> bool:
        return isinstance(self._paths[0], str | os.PathLike)

    @property
    def urls(self) -> list[str]:
        """The paths, of which the local ones are absolute."""
        return [_absolute(path) for path in self._paths]

    @property
    def _paths(self) -> Sequence[Any]:
        return self.path if isinstance(self.path, list | tuple) and self.path else [self.path]

    @property
    def is_local(self) -> bool:
        return "://" not in os.fspath(self._paths[0]).removeprefix("file://")

    @property
    def is_web(self) -> bool:
        return os.fspath(self._paths[0]).startswith(("http://", "https://"))

    @property
    def shown(self) -> str:
        """A name that is safe to print."""
        return redact(self.urls[0]) if self.is_path else f"the {type(self.path).__name__}"

    def filesystem(self) -> tuple["AbstractFileSystem", list[str]]:
        """An fsspec file system that remembers no listing, and the paths within it."""
        from fsspec.core import url_to_fs

        urls, options = self.urls, {}
        if urls[0].startswith("s3://"):
            require("s3fs", "s3", "s3:// paths")
            options["use_listings_cache"] = False
        if self.is_web and all("?" in url and " " not in url for url in urls):
            options["encoded"] = True  # a signature holds only for the address as it is spelled
        options |= self.storage_options or {}
        found = [url_to_fs(url, **options) for url in urls]
        return found[0][0], [path for _, path in found]

    @contextmanager
    def explained(self, action: str = "cannot read") -> Iterator[None]:
        """Turn a library's error into one that names the input and holds no secret."""
        try:
            yield
        except (DataError, ImportError, MemoryError):
            raise
        except Exception as error:
            text = redact(str(error)) or type(error).__name__
            for secret in _texts(self.storage_options):
                text = text.replace(secret, "***")
            cause = error if self.is_path and self.is_local else None
            raise DataError(f"{action} {self.shown}: {text}") from cause


open = Location


@dataclass(frozen=True, repr=False)
class File:
    """One of the files at a location."""

    system: "AbstractFileSystem"
    path: str
    location: Location
    folders: tuple[str, ...] = ()
    """The folders between the location and the file."""

    def __post_init__(self) -> None:
        # Every task carries its file, which must not carry the list of all the others.
        url = self.path if self.location.is_local else self.system.unstrip_protocol(self.path)
        object.__setattr__(self, "location", replace(self.location, path=url))

    @property
    def shown(self) -> str:
        return self.location.shown

    @property
    def name(self) -> str:
        """The path without the query of a web address."""
        return self.path.partition("?")[0] if self.location.is_web else self.path

    @property
    def compression(self) -> str | None:
        """fsspec's name for how the whole file is packed."""
        return COMPRESSIONS.get(self.name.rpartition(".")[2].lower())

    def explained(self, action: str = "cannot read") -> AbstractContextManager[None]:
        return self.location.explained(action)

    def open_binary(self) -> IO[bytes]:
        """A seekable stream for Arrow, which reads local files without Python's help."""
        if self.location.is_local:
            import pyarrow as pa

            return pa.OSFile(self.path)
        return self.system.open(self.path, "rb")

    def open_unpacked(self) -> IO[bytes]:
        if self.compression != "zip":
            return self.system.open(self.path, "rb", compression=self.compression)
        import zipfile

        archive = zipfile.ZipFile(self.path if self.location.is_local else self.open_binary())
        members = [
            name
            for name in archive.namelist()
            if not (name.endswith("/") or name.rpartition("/")[2].startswith("."))
        ]
        with archive:  # An open member keeps the file open.
            if len(members) != 1:
                raise DataError(
                    f"{self.shown} holds {len(members)} files ({', '.join(members[:5])}), where "
                    "one is needed; unpack it, and give the folder or one file"
                )
            return archive.open(members[0])


def _absolute(path: str | os.PathLike[str]) -> str:
    text = os.fspath(path).removeprefix("file://")
    if text.startswith("/") and not text.endswith("/") and "//" not in text and "/." not in text:
        return text  # as for each file of a folder, where making a Path would add up
    return text if "://" in text else str(Path(text).expanduser().absolute())


def redact(text: str) -> str:
    """Text without the user, password and query of any URL in it."""
    text = re.sub(r"(?<=://)[^/\s:]*(:\S*)?@", "", text)
    return re.sub(r"(\w://[^\s?]*)\?[^\s'\"]*=[^\s'\"]*", r"\1", text)


def _texts(options: object) -> Iterator[str]:
    if isinstance(options, str) and len(options) > 3:
        yield options
    elif isinstance(options, Mapping):
        for value in options.values():
            yield from _texts(value)


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module that comes with an extra, or say which extra to install."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{purpose} need the {module} package: pip install 'daskmix[{extra}]'"
        ) from error
