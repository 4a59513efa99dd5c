"""Locks on paths, between processes and threads. The system frees those of a killed process."""

import errno
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import locket

LOCK_SUFFIX = ".daskmix-lock"
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_owners: set[tuple[int, Path]] = set()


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
