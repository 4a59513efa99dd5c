"""Keeping numba's machine code on disk only for as long as every kernel's source is unchanged."""

import hashlib
from pathlib import Path
from typing import Any


def _source_digest() -> str:
    root, digest = Path(__file__).parent, hashlib.sha256()
    for path in sorted(root.rglob("*.py")):
        digest.update(path.relative_to(root).as_posix().encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()


_SOURCE_DIGEST = _source_digest()


def key_on_all_kernels(dispatcher: Any) -> None:
    """numba watches only a kernel's own file, but kernels inline code from the others.

    It has no public way to change that, so ``pyproject.toml`` bounds its version.
    """
    index = dispatcher._cache._cache_file
    index._source_stamp = (index._source_stamp, _SOURCE_DIGEST)
