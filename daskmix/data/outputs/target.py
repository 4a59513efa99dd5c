"""Deciding whether a path may be written, and putting a finished folder in its place."""

import fnmatch
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from daskmix.core.errors import DataError
from daskmix.data.formats import located
from daskmix.data.location import redacted


def checked_target(X: Any, target: str | os.PathLike[str]) -> Path:
    """The absolute path of an output, which must be local and apart from the input."""
    if "://" in os.fspath(target):
        raise DataError(f"cannot write {redacted(str(target))}: write a local path, then copy it")
    path = Path(target).expanduser().resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {target}: the folder {path.parent} does not exist")
    for name in _inputs(X):
        given = Path(name).resolve()
        if (
            path.is_relative_to(given)
            or given.is_relative_to(path)
            or (path.exists() and given.exists() and path.samefile(given))
            or any(
                len(each.parts) == len(given.parts) and fnmatch.fnmatchcase(str(each), str(given))
                for each in (path, *path.parents)
            )
        ):
            raise DataError(
                f"{target} would overwrite the input or become part of it; choose another path"
            )
    return path


def _inputs(X: Any) -> list[str]:
    location = located(X)
    if location.is_path:
        return location.urls if location.is_local else []
    held = location.path
    encoding = getattr(held, "encoding", None) if hasattr(held, "coords") else None
    store = getattr(held, "store", held) if type(held).__module__.startswith("zarr") else None
    names = [(encoding or {}).get("source"), getattr(store, "root", None)]
    names.append(getattr(held, "filename", None) if hasattr(held, "flush") else None)
    return [os.fspath(name) for name in names if name]


def _is_earlier(path: Path, purpose: str) -> bool:
    """Whether a folder is empty, or holds an output of the same purpose and nothing else."""
    entries = {entry.name for entry in path.iterdir()}
    try:
        mark = json.loads((path / "zarr.json").read_bytes())["attributes"]["daskmix"]
        return mark["purpose"] == purpose and entries <= {"zarr.json", "c", *mark["entries"]}
    except (OSError, ValueError, KeyError, TypeError):
        return not entries


@contextmanager
def replacing_store(path: Path, purpose: str) -> Iterator[Path]:
    """Give a hidden folder to fill, which takes the place of ``path`` if nothing fails."""

    def require_free() -> None:
        if path.exists() and not (path.is_dir() and _is_earlier(path, purpose)):
            raise DataError(
                f"{path} exists and is not just an earlier store of {purpose}; remove it yourself, "
                "or choose another path"
            )

    require_free()
    draft, old = (path.with_name(f".{secrets.token_hex(4)}.{path.name}.part") for _ in range(2))
    try:
        yield draft
        require_free()
        if path.exists():
            path.rename(old)
        draft.rename(path)
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
        for leftover in (draft, old):
            shutil.rmtree(leftover, ignore_errors=True)
