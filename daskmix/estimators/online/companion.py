"""The file beside a model file that holds a stream's rows, which only its owner can read.

Its name has a digest of its contents, and the model file has the same digest. New rows therefore
never displace the old before the model file is replaced, and a save may die at any point.
"""

import hashlib
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from daskmix.core.atomic import replacing

_SUFFIX = ".private-rows"
_TAG = 12  # digits of the digest


def digest_of(rows: bytes) -> str:
    return hashlib.sha256(rows).hexdigest()


@contextmanager
def accompanied(path: str | os.PathLike[str], rows: bytes | None) -> Iterator[None]:
    """Write any rows, let the caller replace the model file, and remove the rows that it lacks."""
    model = Path(path).expanduser().resolve()
    try:
        if rows is not None:
            name = f"{model.name}.{digest_of(rows)[:_TAG]}{_SUFFIX}"
            with replacing(model.with_name(name)) as draft:
                draft.touch(0o600, exist_ok=False)
                draft.write_bytes(rows)
        yield
    finally:
        with suppress(OSError):
            _remove_stale(model)


def _remove_stale(model: Path) -> None:
    """Drafts count too, as a process that was killed leaves them."""
    own = rf"(\.\w{{8}}\.)?{re.escape(model.name)}\.(\w{{{_TAG}}}){re.escape(_SUFFIX)}"
    for file in list(model.parent.glob(f"*{_SUFFIX}")):
        if found := re.fullmatch(own, file.name):
            draft, tag = found.groups()
            if draft or not model.is_file() or tag.encode() not in model.read_bytes():
                file.unlink(missing_ok=True)


def rows_beside(path: str | os.PathLike[str], digest: str) -> bytes | None:
    """None if the model file came alone, or its rows are another user's. It may be renamed."""
    if not re.fullmatch("[0-9a-f]{64}", digest):
        raise ValueError("rows_sha256 is not a digest")
    for file in Path(path).expanduser().resolve().parent.glob(f"*.{digest[:_TAG]}{_SUFFIX}"):
        with suppress(OSError):
            if file.is_file() and digest_of(rows := file.read_bytes()) == digest:
                return rows
            warnings.warn(f"{file} is damaged, so its rows are not used", stacklevel=2)
    return None
