"""Replacing a file or a folder so that readers see the old one or the new one, and never a part.

The new one is drafted in a private, hidden folder beside it. The writer holds a lock on that
folder, so the next writer can tell the draft of a killed process from that of a live one.
"""

import glob
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from daskmix.core.locks import LOCK_SUFFIX, lock

_DRAFT = ".daskmix-draft"
_TOKEN_BYTES = 4


def destination(path: str | os.PathLike[str]) -> Path:
    """The place that writing to ``path`` changes, behind any links."""
    target = Path(os.path.realpath(Path(path).expanduser()))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {target.parent} does not exist")
    if os.path.lexists(target) and not (target.is_file() or target.is_dir()):
        raise OSError(f"cannot write {path}: it is not a regular file; choose another path")
    return target


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a path to make a file or folder at, which replaces ``path`` if nothing fails.

    It gets the permissions of what it replaces.
    """
    target = destination(path)
    clear_drafts(target.parent, glob.escape(target.name))
    folder = target.with_name(f".{target.name}.{secrets.token_hex(_TOKEN_BYTES)}{_DRAFT}")
    with lock(_lock_file(folder)):
        try:
            folder.mkdir(0o700)
            (draft := folder / "new" / target.name).parent.mkdir()
            yield draft
            if draft.is_file():
                with draft.open("rb+") as file:
                    os.fsync(file.fileno())
            if target.exists():
                _copy_permissions(target, draft)
            if draft.is_dir() and target.is_dir():  # no system call replaces a full folder
                (folder / "old").mkdir()
                target.rename(folder / "old" / target.name)
            draft.replace(target)
        finally:
            _clear(folder)


def clear_drafts(parent: Path, pattern: str) -> None:
    """Remove what killed writers left of the outputs whose names match a glob pattern."""
    for found in list(parent.glob(f".{pattern}.{'[0-9a-f]' * 2 * _TOKEN_BYTES}{_DRAFT}*")):
        folder = found.with_name(found.name.removesuffix(LOCK_SUFFIX))
        with suppress(OSError), lock(_lock_file(folder), wait=False) as abandoned:
            if abandoned:
                _clear(folder)


def _lock_file(folder: Path) -> Path:
    return folder.with_name(folder.name + LOCK_SUFFIX)


def _clear(folder: Path) -> None:
    """An old output goes back if the writer stopped before the new one took its place."""
    if any(folder.glob("new/*")):
        for old in folder.glob("old/*"):
            if not (target := folder.with_name(old.name)).exists():
                old.rename(target)
    shutil.rmtree(folder, ignore_errors=True)


def _copy_permissions(old: Path, new: Path) -> None:
    """Within a folder, an entry that is new takes after an old one of its kind."""
    if new.is_dir() and old.is_dir():
        any_file = next((each for each in old.rglob("*") if each.is_file()), None)
        for entry in new.rglob("*"):
            earlier = old / entry.relative_to(new)
            if not earlier.exists() or earlier.is_dir() != entry.is_dir():
                earlier = old if entry.is_dir() else any_file or entry
            _copy_access(earlier, entry)
    _copy_access(old, new)


def _copy_access(old: Path, new: Path) -> None:
    """The owner, the group, the mode and any access control list, as far as this user may."""
    before, after = old.stat(), new.stat()
    mode = stat.S_IMODE(before.st_mode)
    if before.st_uid != after.st_uid:
        with suppress(OSError):
            os.chown(new, before.st_uid, -1)
    if before.st_gid != after.st_gid:
        try:
            os.chown(new, -1, before.st_gid)
        except OSError:  # another group gets no more than everyone had
            mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    if hasattr(os, "getxattr"):
        for name in ("system.posix_acl_access", "system.posix_acl_default"):
            with suppress(OSError):
                os.removexattr(new, name)  # as inherited from the folder
            with suppress(OSError):
                os.setxattr(new, name, os.getxattr(old, name))
    if mode != stat.S_IMODE(new.stat().st_mode):
        new.chmod(mode)
