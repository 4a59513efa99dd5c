"""The files that a location names, and the table formats that they belong to."""

import glob
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from daskmix.core.errors import DataError
from daskmix.data.files.location import File, Location
from daskmix.data.schema.names import suggestion

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

DELTA_LOG = "_delta_log"
_PATTERN = re.compile(r"[*?\[]")
_HADOOP_MARKER = "_$folder$"
_UNREAD_TABLES = {
    "Iceberg": ("metadata", r"[^/]*\.metadata\.json(\.gz)?"),
    "Hudi": (".hoodie", r".*"),
    "Paimon": ("snapshot", r"snapshot-\d+"),
}
"""Formats whose folders also hold rows that were deleted: where their log lies, and its files."""


@dataclass(frozen=True)
class Listing:
    """What was found at a location."""

    system: "AbstractFileSystem"
    files: list[File]
    """In the order given, and within a folder or pattern in natural order. None is hidden."""
    named: list[str]
    """The paths of the files that were given one by one."""
    folders: list[str]
    """The folders that were searched."""
    found: list[str]
    """All the paths within them, hidden or not."""


def list_files(system: "AbstractFileSystem", paths: Sequence[str], location: Location) -> Listing:
    listing = Listing(system, [], [], [], [])
    found: list[tuple[str, str]] = []
    for path in map(_without_steps_up, paths) if location.is_local else paths:
        if _is_file(system, path, location):
            listing.named.append(path)
            found.append((_parent(path, location), path))
        else:
            root, names = _search(listing, path, location)
            found += [(root, name) for name in names]
    # The folders in which several paths differ lie within the location, as a pattern's do.
    roots = [root.split("/") for root in {root for root, _ in found}]
    shared = len([*takewhile(lambda level: len(set(level)) == 1, zip(*roots, strict=False))])
    listing.files.extend(
        File(system, name, location, tuple(_parent(name, location).split("/")[shared:]))
        for _, name in found
    )
    return listing


def _without_steps_up(path: str) -> str:
    """A local path without ``..``, resolved only as far as that needs."""
    before, step, after = f"{path}/".rpartition("/../")
    return str(Path(before + step).resolve() / after) if step else path


def _parent(path: str, location: Location) -> str:
    return (path.partition("?")[0] if location.is_web else path).rpartition("/")[0]


def _is_file(system: "AbstractFileSystem", path: str, location: Location) -> bool:
    if location.is_local:
        return bool(system.isfile(path))
    if path.endswith("/") or not system.isfile(path):
        return False
    # An object store has no folders, and some writers leave an empty object to stand for one.
    if location.is_web or system.size(path):
        return True
    return not any(name.startswith(f"{path}/") for name in system.find(f"{path}/"))


def _search(listing: Listing, path: str, location: Location) -> tuple[str, list[str]]:
    """The folder from which a path is searched, and the visible files that it holds or matches."""
    system, root = listing.system, path.rstrip("/")
    pattern = _PATTERN.search(path.partition("?")[0] if location.is_web else path)
    if system.isdir(path) or (not pattern and system.exists(path)):
        folders, found = [root], []
    elif pattern:
        root = path[: pattern.start()].rpartition("/")[0]
        matches = _glob(system, path, location)
        folders = [name.rstrip("/") for name, is_folder in matches.items() if is_folder]
        found = [name for name, is_folder in matches.items() if not is_folder]
    else:
        parent, _, name = root.rpartition("/")
        listable = not location.is_web and system.isdir(parent)
        nearby = system.ls(parent, detail=False) if listable else []
        near = suggestion(name, [each.rpartition("/")[2] for each in nearby])
        missing = File(system, path, location).shown
        advice = "check the address, and that it has not expired" if location.is_web else near
        raise DataError(f"{missing} does not exist; {advice or 'check the path'}")
    for folder in folders:
        found += _walk(folder) if location.is_local else system.find(f"{folder}/")
    listing.folders.extend(folders)
    listing.found.extend(found)
    markers = {above for name in found for above in _folders_above(name)}
    visible = [
        name
        for name in sorted(set(found) - markers, key=_natural)
        if not name.endswith(("/", _HADOOP_MARKER)) and not _is_hidden(name.removeprefix(root))
    ]
    if not visible and not any(f"/{DELTA_LOG}/" in name for name in found):
        raise DataError(
            f"{File(system, path, location).shown} holds or matches no files; check the path"
        )
    return root, visible


def _glob(system: "AbstractFileSystem", pattern: str, location: Location) -> dict[str, bool]:
    """Whether each match is a folder. Unlike fsspec, the standard library follows links."""
    if location.is_local:
        names = glob.glob(pattern, recursive=True, include_hidden=True)  # noqa: PTH207
        return {name: Path(name).is_dir() for name in names}
    matches = system.glob(pattern, detail=True)
    return {name: details["type"] == "directory" for name, details in matches.items()}


def _walk(folder: str, above: frozenset[tuple[int, int]] = frozenset()) -> Iterator[str]:
    """Every file under a local folder, through links too."""
    status = Path(folder).stat()
    if (real := (status.st_dev, status.st_ino)) in above:
        raise DataError(f"{folder} is a link to a folder that holds it; remove the link")
    with os.scandir(folder) as entries:
        children = [(entry.path, entry.is_dir()) for entry in entries]
    for path, is_folder in children:
        yield from _walk(path, above | {real}) if is_folder else [path]


def _is_hidden(relative: str) -> bool:
    """Whether Hadoop and Spark would skip a file. A ``_key=value`` folder is not hidden."""
    *folders, name = relative.strip("/").split("/")
    return name.startswith((".", "_")) or any(
        folder.startswith(".") or (folder.startswith("_") and "=" not in folder)
        for folder in folders
    )


def _natural(name: str) -> list[int | str]:
    """An order in which part.2 comes before part.10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", name))]


def _folders_above(path: str) -> Iterator[str]:
    while (path := path.rpartition("/")[0]).strip("/"):
        yield path


def subfolders(system: "AbstractFileSystem", folder: str, prefix: str) -> list[str]:
    """The folders within one whose names have a prefix. None are found if it cannot be listed."""
    try:
        entries = system.ls(folder, detail=True)
    except OSError:
        return []
    paths = (each["name"].rstrip("/") for each in entries if each["type"] != "file")
    return [path for path in paths if posixpath.basename(path).startswith(prefix)]


def table_root(listing: Listing, location: Location) -> str | None:
    """The folder of the Delta table that Parquet files belong to. Other table formats are refused.

    The files of such a table include those of earlier versions, so a log that lies above the
    location counts as much as one within it.
    """
    logs = [*listing.found, *(() if location.is_web else _logs_above(listing, location))]
    marker = f"/{DELTA_LOG}/"
    if roots := {name.partition(marker)[0] for name in logs if marker in name}:
        holding = [r for r in roots if all(f.path.startswith(f"{r}/") for f in listing.files)]
        if not holding or len({_real(root, location) for root in roots}) > 1:
            raise DataError(
                f"{location.shown} holds the Delta table {posixpath.basename(max(roots))!r} among "
                "other data, or a link to a part of it; give the folder of one table"
            )
        return holding[0]
    for kind, (log, entry) in _UNREAD_TABLES.items():
        pattern = re.compile(rf"(.*)/{re.escape(log)}/{entry}")
        matches = filter(None, (pattern.fullmatch(name) for name in logs if log in name))
        for root in sorted({found[1] for found in matches}):
            within = f"{_real(root, location)}/"
            if any(_real(file.path, location).startswith(within) for file in listing.files):
                raise DataError(
                    f"{File(listing.system, root, location).shown} is an Apache {kind} table, "
                    "which daskmix cannot read: its files also hold rows that were replaced or "
                    f"deleted. Pass the Arrow table or Polars LazyFrame that a reader of {kind} "
                    "gives, or export it as plain Parquet"
                )
    return None


def _real(path: str, location: Location) -> str:
    return os.path.realpath(path) if location.is_local else path


def _logs_above(listing: Listing, location: Location) -> Iterator[str]:
    """Entries of the logs of table formats, in the folders that hold the files."""
    system, searched = listing.system, tuple(f"{folder}/" for folder in listing.folders)
    starts = {posixpath.dirname(file.path) for file in listing.files}
    local = location.is_local
    is_folder = os.path.isdir if local else system.isdir
    if local:
        starts |= {_real(folder, location) for folder in starts}
    elif starts:  # The files of a table share its folder, which spares a request for each.
        starts = {min(starts), max(starts)}
    for folder in {above for start in starts for above in _folders_above(f"{start}/")}:
        if f"{folder}/".startswith(searched):
            continue
        if is_folder(f"{folder}/{DELTA_LOG}"):
            yield f"{folder}/{DELTA_LOG}/"
        for log, _ in _UNREAD_TABLES.values():
            if not local or is_folder(f"{folder}/{log}"):
                with suppress(OSError):
                    yield from system.ls(f"{folder}/{log}", detail=False)
