"""The model file: versioned JSON with a checksum, which holds numbers and names but no code.

It holds no rows either. Those that a stream keeps go in a file beside it.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from glob import has_magic
from pathlib import Path
from typing import Any

import numpy as np

from daskmix import __version__
from daskmix.checkpoints.tags import class_tagged, stored_name, tag_of
from daskmix.core.arrays import Data, FilePath
from daskmix.core.atomic import destination, replacing
from daskmix.core.errors import DataError
from daskmix.core.json_values import JsonEncoder
from daskmix.core.protocols import Family, Gate, Part, Term
from daskmix.core.row_inputs import KNOWN_LABELS, merge_inputs
from daskmix.data.encoding.covariates import Categories
from daskmix.data.encoding.encoder import Encoding
from daskmix.data.encoding.preparation import Preparation
from daskmix.data.writing.overwrite_guard import checked_target, local_names
from daskmix.mixture.anomalies import AnomalyThreshold
from daskmix.mixture.merge_tree import MergeTree
from daskmix.mixture.model import Model
from daskmix.model import file_checks
from daskmix.model.arguments import ARGUMENT_CLASSES, Arguments, checked_names
from daskmix.model.fit_result import FitResult, Report, support_of, templates
from daskmix.model.private_rows import rows_beside, writing_rows
from daskmix.model.stream_file import pack_rows, stream_state, with_stream

FORMAT, VERSION = "daskmix model", 2
_ARGUMENT_BASES: dict[str, type] = {"gate": Gate, "preparation": Preparation}


class _Refused(DataError):
    """The file may be undamaged, but this version of daskmix cannot use it."""


def model_content(fitted: FitResult, rows: bytes | None) -> dict[str, object]:
    """What a file holds of the model, as JSON values. Of the ``rows``, it holds only a digest."""
    content = {
        "estimator": fitted.arguments.estimator,
        "arguments": fitted.arguments.stored_values(),
        "parts": fitted.parts,
        "terms": [term.state() for term in fitted.model.terms],
        "encoding": fitted.encoding.state(),
        "report": vars(fitted.report),
    }
    if fitted.stream is not None:  # a reader that knows no streams still finds the whole model
        content["stream"] = stream_state(fitted, fitted.stream, rows)
    elif fitted.encoding.known is not None:
        content["known_labels"] = fitted.encoding.known.levels
    if fitted.tree is not None:
        content["tree"] = vars(fitted.tree)
    if fitted.threshold is not None:
        content["threshold"] = vars(fitted.threshold)
    return {name: _ModelEncoder()(each) for name, each in content.items()}


def write_model(path: FilePath, fitted: FitResult, keep_rows: bool) -> None:
    """Replace the model file, unless that would damage the data that the model was fitted to."""
    if fitted.input_paths:  # a stream may have read thousands, so only likely ones are examined
        target = str(destination(path))
        near = [name for name in fitted.input_paths if target.startswith(name) or has_magic(name)]
        checked_target(path, near)
    rows = pack_rows(fitted.stream) if keep_rows else None
    content = model_content(fitted, rows)
    head = {
        "format": FORMAT,
        # A reader of version 1 would ignore the tree, and so give other labels.
        "version": VERSION if "tree" in content else 1,
        "written_by": __version__,
        "sha256": _digest(content),
    }
    with writing_rows(path, rows), replacing(path) as draft:
        draft.write_text(json.dumps(head | {"model": content}) + "\n", encoding="utf-8")


def read_model(path: FilePath, families: Iterable[type[Family]]) -> FitResult:
    """The model in a file. Any ``families`` of the user's own come before those installed."""
    try:
        with Path(path).expanduser().open("rb") as file:
            if not file.read(256).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
                raise _Refused(f"{path} is not a daskmix model file: it does not hold JSON")
            file.seek(0)
            document, nbytes = json.load(file), file.tell()
        if document.get("format") != FORMAT:
            raise _Refused(f"{path} is JSON, but not a daskmix model file")
        if document["version"] not in range(1, VERSION + 1):
            raise _Refused(
                f"{path} has format version {document['version']!r}, and this daskmix reads "
                f"versions up to {VERSION}; upgrade daskmix"
            )
        if _digest(document["model"]) != document["sha256"]:
            raise ValueError("its checksum does not match its contents")
        with np.errstate(all="ignore"):
            return _rebuild_model(document["model"], families, path, nbytes)
    except _Refused:
        raise
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise DataError(
            f"the model file {path} is damaged ({cause}); restore it, or fit again"
        ) from error


def input_paths_of(X: Data) -> frozenset[str]:
    """The resolved paths that an input is known to come from."""
    if type(X) is np.ndarray:  # a stream asks with every batch
        return frozenset()
    return frozenset(map(os.path.realpath, local_names(X)))


def file_digest(path: FilePath) -> str | None:
    """A digest of a file's bytes, or None if it cannot be read."""
    with suppress(OSError):
        if (file := Path(path).expanduser()).is_file():
            return hashlib.sha256(file.read_bytes()).hexdigest()
    return None


class _ModelEncoder(JsonEncoder):
    def convert(self, value: Any) -> object:
        if type(value) in (dict, tuple):  # most values are these, and the next test is slow
            return super().convert(value)
        if isinstance(value, Part | Preparation):
            kind: Any = type(value)
            options = {stored_name(kind, f.name): getattr(value, f.name) for f in fields(kind)}
            return {"part": tag_of(kind), "options": self(options)}
        if isinstance(value, np.random.Generator | np.random.RandomState):
            return None
        return super().convert(value)


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, allow_nan=False).encode()).hexdigest()


def _rebuild_model(
    content: Mapping[str, Any],
    families: Iterable[type[Family]],
    path: FilePath,
    nbytes: int,
) -> FitResult:
    given, features = list(families), content["encoding"]["schema"]["features"]
    gate, family = content["parts"]
    parts = _rebuild_options(gate, Gate, given), _rebuild_options(family, Family, given)
    report = Report(**content["report"])
    inputs = merge_inputs(each for part in parts for each in part.row_inputs)
    supports = support_of(parts[1], features)
    encoding = Encoding.restore(content["encoding"], supports, inputs)
    if "known_labels" in content:
        labels = Categories(KNOWN_LABELS.name, tuple(content["known_labels"]))
        file_checks.check_known_labels(labels, len(report.counts))
        encoding = encoding.with_labels(KNOWN_LABELS, labels)
    file_checks.check_report(report)
    file_checks.check_encoding(encoding)
    file_checks.check_parts(parts, encoding, len(report.counts), nbytes)
    likes = templates(parts, encoding, len(report.counts))
    terms = (_rebuild_term(*each) for each in zip(parts, content["terms"], likes, strict=True))
    values = {
        name: _rebuild_options(each, _ARGUMENT_BASES.get(name, Family), given)
        for name, each in content["arguments"].items()
    }
    arguments = _rebuild_arguments(content["estimator"], values, path)
    tree = _rebuild_tree(**content["tree"]) if "tree" in content else None
    threshold = AnomalyThreshold(**content["threshold"]) if "threshold" in content else None
    fitted = FitResult(
        parts, Model(tuple(terms)), encoding, report, arguments, tree=tree, threshold=threshold
    )
    file_checks.check_model(fitted)
    file_checks.check_arguments(fitted)
    if "stream" in content:
        digest = content["stream"]["rows_sha256"]
        rows = None if digest is None else rows_beside(path, digest)
        fitted = with_stream(fitted, content["stream"], rows)
    return fitted


def _rebuild_tree(merges: Any, heights: Any, n_clusters: int, names: Any) -> MergeTree:
    names = None if names is None else checked_names(names, n_clusters)
    return MergeTree(tuple(map(tuple, merges)), tuple(heights), n_clusters, names)


def _rebuild_options(value: Any, base: type, given: Sequence[type]) -> Any:
    """A stored value, in which every tagged object is an instance of ``base``."""
    if isinstance(value, list):
        return [_rebuild_options(item, base, given) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() != {"part", "options"}:
        return {name: _rebuild_options(item, base, given) for name, item in value.items()}
    if (kind := class_tagged(value["part"], base, given)) is None:
        raise _Refused(
            f"the model uses {value['part']!r}, which is not built in; "
            "install its package, or pass its class as dm.load(path, families=[...])"
        )
    names = {stored_name(kind, each.name): each.name for each in fields(kind)}
    options = _rebuild_options(value["options"], base, given)
    return kind(**{names.get(name, name): each for name, each in options.items()})


def _rebuild_arguments(estimator: str, values: dict[str, Any], path: FilePath) -> Arguments:
    try:
        if "fixed" in values:
            values["fixed"] = tuple(values["fixed"])
        return ARGUMENT_CLASSES[estimator](**values)
    except (KeyError, TypeError) as error:
        raise _Refused(
            f"the model file {path} describes no estimator of this daskmix ({error})"
        ) from error


def _rebuild_term(part: Part, saved: Mapping[str, object], template: Term) -> Term:
    state = {}
    for name, like in template.state().items():
        if name not in saved:  # ``restore`` knows which entries older files may lack
            continue
        state[name] = array = np.array(saved[name], like.dtype)
        if array.shape != like.shape or not np.isfinite(array).all():
            raise ValueError(f"{name} should be finite numbers of shape {like.shape}")
        if like.dtype.kind == "i" and (array != like).any():
            raise ValueError(f"{name} does not agree with the model's columns")
    return part.restore(state)
