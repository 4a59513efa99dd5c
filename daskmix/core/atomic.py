"""Changing files safely: locks between processes and threads, and replacement in one step.

Readers see the old file or folder or the new one, and never a part. The new one is drafted in a
private, hidden folder beside it. The writer holds a lock on that folder, which the system frees if
the process is killed. So the next writer can tell an abandoned draft from a live one.
"""

import errno
import glob
import os
import secrets
import shutil
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import locket

_DRAFT = ".daskmix-draft"
_TOKEN_BYTES = 4
LOCK_SUFFIX = ".daskmix-lock"
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_owners: set[tuple[int, Path]] = set()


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


@contextmanager
def lock(file: Path, *, wait: bool = True) -> Iterator[bool]:
    """Hold a lock file, which exists only meanwhile. Gives False on a file system without locks.

    Unless it is to ``wait``, it raises ``BlockingIOError`` if the lock is taken.
    """
    while True:
        with ExitStack() as stack:
            opened = os.open(file, os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0), 0o600)
            stack.callback(os.close, opened)
            with suppress(OSError):  # whoever may write in the folder may have to wait here
                file.chmod(file.parent.stat().st_mode & 0o666 | 0o600)
            try:
                stack.enter_context(locket.lock_file(str(file), timeout=None if wait else 0))
                locked = True
            except locket.LockError as error:
                raise BlockingIOError(f"{file} is locked") from error
            except OSError as error:
                if error.errno not in _NO_LOCKS:
                    raise
                locked = False
            # A holder removes its file, and the lock on a removed file guards nothing.
            if _is_at(opened, file):
                stack.callback(_unlink, file)
                yield locked
                return


def _is_at(opened: int, file: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(opened), file.stat())
    except FileNotFoundError:
        return False


def _unlink(file: Path) -> None:
    with suppress(OSError):
        file.unlink()


def lock_file_of(path: Path) -> Path:
    return path.with_name(f".{path.name}{LOCK_SUFFIX}")


@contextmanager
def exclusive(path: Path, on_wait: Callable[[], None] | None = None) -> Iterator[None]:
    """Wait until no other process or thread is changing a resolved path. Calls may nest."""
    if (owner := (threading.get_ident(), path)) in _owners:
        yield
        return
    with ExitStack() as stack:
        try:
            stack.enter_context(lock(lock_file_of(path), wait=False))
        except BlockingIOError:
            if on_wait is not None:
                on_wait()
            stack.enter_context(lock(lock_file_of(path)))
        _owners.add(owner)
        try:
            yield
        finally:
            _owners.remove(owner)
