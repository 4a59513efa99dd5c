"""The file beside a model file that holds a stream's rows, which only its owner can read.

Its name has a digest of its contents, and the model file has the same digest. New rows therefore
never displace the old before the model file is replaced, and a save may die at any point.
"""

import glob
import hashlib
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from daskmix.core.arrays import FilePath
from daskmix.core.atomic import clear_drafts, destination, exclusive, lock_file_of, replacing

ROWS_SUFFIX = ".private-rows"
_TAG = 12  # digits of the digest
_ROWS_NAME = re.compile(rf"(?s)(.+)\.([0-9a-f]{{{_TAG}}}){re.escape(ROWS_SUFFIX)}")
_REFERENCE = re.compile(rb'"rows_sha256"\s*:\s*"([0-9a-f]{%d})' % _TAG)


def digest_of(rows: bytes) -> str:
    return hashlib.sha256(rows).hexdigest()


@contextmanager
def writing_rows(path: FilePath, rows: bytes | None) -> Iterator[None]:
    """Write any rows, let the caller replace the model file, and remove the unused rows."""
    model = destination(path)
    with exclusive(model):
        earlier = _tag_in(model)
        try:
            if rows is not None:
                with replacing(_rows_file(model, digest_of(rows)[:_TAG])) as draft:
                    draft.touch(0o600)
                    draft.write_bytes(rows)
            yield
        finally:
            with suppress(OSError):
                clear_drafts(model.parent, f"{glob.escape(model.name)}.*{ROWS_SUFFIX}")
                _remove_unused(model, earlier)


def _rows_file(model: Path, tag: str) -> Path:
    return model.with_name(f"{model.name}.{tag}{ROWS_SUFFIX}")


def _tag_in(file: Path) -> str | None:
    """The rows that a file refers to, if it is a model file. It may have any name."""
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as stream:
                if b'"daskmix model"' in (head := stream.read(4096)):
                    found = _REFERENCE.search(head + stream.read())
                    return found[1].decode() if found else None
    return None


def _remove_unused(model: Path, earlier: str | None) -> None:
    """Remove rows that were this model's, unless a copy of it in the folder still needs them."""
    unused, current = {}, _tag_in(model)
    for file in model.parent.glob(f"*{ROWS_SUFFIX}"):
        if found := _ROWS_NAME.fullmatch(file.name):
            owner, tag = model.parent / found[1], found[2]
            if owner == model:
                ours = tag != current
            elif re.fullmatch(rf"\.[0-9a-f]{{8}}\.{re.escape(model.name)}", owner.name):
                ours = True  # a draft with no folder of its own, from a save that was killed
            else:  # the model was renamed or copied. The owner may be half-way through a save.
                ours = tag == earlier and not lock_file_of(owner).exists()
            if ours:
                unused[file] = tag
    if not unused:
        return
    needed = set()
    for file in model.parent.iterdir():
        if (wanted := _tag_in(file)) is not None and wanted in unused.values():
            own = _rows_file(file, wanted)
            needed |= {own} if own.exists() else {f for f, tag in unused.items() if tag == wanted}
    for file in unused.keys() - needed:
        file.unlink(missing_ok=True)


def rows_beside(path: FilePath, digest: str) -> bytes | None:
    """The rows with this digest, under any name, or None if they are absent or unreadable."""
    if not re.fullmatch("[0-9a-f]{64}", digest):
        raise ValueError("rows_sha256 is not a digest")
    for file in Path(path).expanduser().resolve().parent.glob(f"*.{digest[:_TAG]}{ROWS_SUFFIX}"):
        with suppress(OSError):
            if file.is_file() and digest_of(rows := file.read_bytes()) == digest:
                return rows
            warnings.warn(f"{file} is damaged, so its rows are not used", stacklevel=2)
    return None
