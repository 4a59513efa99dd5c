"""Finding the columns that the user names, and those that a model was fitted on."""

import os
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches
from typing import Any

from daskmix.core.arrays import Columns
from daskmix.core.errors import DataError
from daskmix.data.schema.table import Table, unnamed
from daskmix.data.source import Schema


def as_list(names: Columns) -> list[Any] | None:
    """One name or many, as a list."""
    if names is None:
        return None
    if hasattr(names, "tolist"):
        names = names.tolist()
    return [names] if isinstance(names, str | int | os.PathLike) else list(names)


def quote(names: Iterable[object], limit: int = 12) -> str:
    """The first few names in quotes, for a message."""
    names = list(names)
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(repr, names[:limit])) + more


def suggestion(name: object, known: Collection[str]) -> str:
    """A question that offers the known names nearest to a misspelt one, or empty text."""
    folded = {each.casefold().strip(): each for each in known}
    near = [folded[each] for each in get_close_matches(str(name).casefold(), folded, n=3)]
    return f"did you mean {' or '.join(map(repr, near))}?" if near else ""


def unknown_name_error(name: object, known: Collection[str], what: str = "column") -> DataError:
    near = suggestion(name, known)
    advice = f"{near} It has" if near else "it has"
    return DataError(f"the input has no {what} {name!r}; {advice} {quote(known) or 'none'}")


def find_columns(table: Table, names: Iterable[object]) -> list[str]:
    """The columns that names stand for. Columns without names are also found by position."""
    found: list[str] = []
    for name in names:
        text = str(name)
        if (group := table.groups.get(text, table.vectors.get(text))) is not None:
            found += group
        elif text in table.kinds:
            found.append(text)
        elif not table.named and f"x{text}" in table.kinds:
            found.append(f"x{text}")
        else:
            groups = {**table.groups, **table.vectors}
            grouped = {label for labels in groups.values() for label in labels}
            raise unknown_name_error(name, [*groups, *(n for n in table.kinds if n not in grouped)])
    return found


def choose_features(
    table: Table, names: Sequence[object] | None, taken: Collection[str], any_kind: bool = False
) -> list[str]:
    """The named features or, by default, the numeric columns that have no other role.

    With ``any_kind``, categorical columns count too.
    """
    if names is not None:
        features = find_columns(table, names)
        if len(set(features)) < len(features):
            twice = next(name for name in features if features.count(name) > 1)
            raise DataError(f"the feature {twice!r} is given twice; give each once")
        if not features:
            raise DataError("features is empty; name at least one column, or leave it out")
        return features
    if table.vet is not None and not any_kind:
        for name, kind in table.kinds.items():
            if kind == "categorical" and name not in taken and name not in table.numbered:
                table.vet(name)
    defaults = table.defaults
    if defaults is None or (any_kind and not table.groups):
        kinds = ("numeric", "categorical") if any_kind else ("numeric",)
        defaults = [name for name, kind in table.kinds.items() if kind in kinds]
    features = [name for name in defaults if name not in taken]
    if not features:
        raise DataError(
            f"the input has no numeric column left to use as a feature among {quote(table.kinds)}; "
            "convert text to numbers, or name the columns with features="
        )
    for vector, elements in table.vectors.items():
        own = set(elements)
        if not own.isdisjoint(features) and (others := [n for n in features if n not in own]):
            raise DataError(
                f"column {vector!r} holds vectors of {len(own):,} numbers, and there are other "
                f"columns, such as {others[0]!r}; say which to use, as in features=[{vector!r}]"
            )
    return features


def has_column(table: Table, name: str | None, fitted: Schema) -> bool:
    """Whether a column is present. Positions only mean the same in input of the same width."""
    return name in table.kinds and (
        table.named or len(table.kinds) == fitted.selectors.get("width")
    )


def match_features(
    table: Table, names: Sequence[object] | None, taken: Collection[str], fitted: Schema
) -> list[str]:
    """The columns that correspond to a model's features, in its order."""
    by_name = fitted.named and table.named
    by_name &= table.labelled or fitted.features[0] in table.kinds
    if names is None and by_name:
        for vector in fitted.selectors.get("vectors", ()):
            elements = table.vectors.get(vector, ())
            width = sum(name.startswith(f"{vector}[") for name in fitted.features)
            if width and elements and len(elements) != width:
                raise DataError(
                    f"column {vector!r} holds vectors of {len(elements):,} numbers, but the model "
                    f"was fitted on vectors of {width:,}; give it the same kind of vectors"
                )
        if missing := [name for name in fitted.features if name not in table.kinds]:
            raise DataError(
                f"the model was fitted on other features: the input lacks {quote(missing)}, and "
                f"has {quote(table.kinds)}; rename its columns, or pass a plain array"
            )
        return list(fitted.features)
    positions = fitted.selectors.get("positions", ())
    if names is None and positions and all(has_column(table, name, fitted) for name in positions):
        names = positions
    features = choose_features(table, names, taken, bool(fitted.coded))
    if (width := len(features)) != len(fitted.features):
        advice = " Reshape your data with X.reshape(1, -1) if it is one row." if width == 1 else ""
        raise DataError(
            f"X has {width} features, but daskmix is expecting {len(fitted.features)} features "
            f"as input: {quote(fitted.features)}.{advice}"
        )
    reordered = table.named and set(features) == set(fitted.features)
    return list(fitted.features) if reordered else features


def column_names(given: Iterable[Any]) -> tuple[tuple[str, ...], bool]:
    """A name for each column, and whether they are the table's own."""
    labels = list(given)
    if not labels:
        raise DataError("the input has 0 feature(s): it has no columns")
    if labels == list(range(len(labels))):
        return unnamed(len(labels)), False
    if set(labels) == set(range(len(labels))):  # positions, in another order
        in_order = unnamed(len(labels))
        return tuple(in_order[int(label)] for label in labels), True
    names = tuple(map(str, labels))
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise DataError(f"two columns are named {twice!r}; rename or drop one")
    return names, True
