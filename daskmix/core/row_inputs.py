"""Values that come with each row, and that are neither features, covariates nor weights."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

import numpy as np

from daskmix.core.arrays import Flags, Floats
from daskmix.core.options import check_choice

SUPPORTS: dict[str, tuple[Callable[[Floats], Flags], str]] = {
    "real": (np.isfinite, "finite"),
    "nonnegative": (lambda values: values >= 0, "zero or more"),
    "positive": (lambda values: values > 0, "above zero"),
    "count": (lambda values: (values >= 0) & (values == np.floor(values)), "a count: 0, 1, 2, ..."),
}
"""For each support, its test and the same in words."""
_SHAPES = ("scalar", "vector", "matrix")
COLUMN_KEYWORDS = ("features", "feature_dims", "covariates", "sample_weight")
"""The keywords of ``fit`` that choose columns, and need no declaration."""
# A stream's file has weights and coded beside the inputs.
_RESERVED = (*COLUMN_KEYWORDS, "unseen", "weights", "coded")


@dataclass(frozen=True)
class RowInput:
    """A per-row input, which a family or a gate lists in its ``row_inputs``.

    Users give it by a keyword of this name, and a term reads it with ``tile.input``.

    Parameters
    ----------
    name : str
        The keyword.
    shape : {"scalar", "vector", "matrix"}, default="scalar"
        What a row has: one value, one for each feature, or one for each pair of features.
        A tile holds (rows,), (d, rows) or (d, d, rows).
    labels : bool, default=False
        Whether each row has a label, and not a number. A tile holds its position among
        ``data_summary.labels[name]``, or -1 where it is missing.
    default : float, default=0
        The value in rows that have none, such as random ones. The term's ``draw`` and
        ``marginals`` describe such rows.
    support : {"real", "nonnegative", "positive", "count"}, default="real"
        Any other number is an error. Of a matrix, only the diagonal is tested.
    missing : {"skip", "default", "error"}, default="skip"
        Whether a missing number skips its row, counts as ``default``, or is an error. One that
        belongs to a missing feature always counts as ``default``.
    column : str or tuple of str, optional
        Where to find the values if the keyword is not given.
    required : bool, default=True
        Whether every fit needs it. If not, ``tile.has`` tells whether it was given.
    predicts : bool, default=True
        Whether the density depends on it, so that prediction needs it if the fit had it.
    features : tuple of str, optional
        The features that a vector or a matrix runs along, if not all that are numeric and
        modelled. A dict of families sets it.
    """

    name: str
    shape: Literal["scalar", "vector", "matrix"] = "scalar"
    _: KW_ONLY
    labels: bool = False
    default: float = 0.0
    support: Literal["real", "nonnegative", "positive", "count"] = "real"
    missing: Literal["skip", "default", "error"] = "skip"
    column: str | tuple[str, ...] | None = None
    required: bool = True
    predicts: bool = True
    features: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.column, str | None):
            object.__setattr__(self, "column", tuple(self.column or ()))
        if not self.name.isidentifier() or self.name in _RESERVED:
            raise ValueError(f"{self.name!r} cannot be a keyword of fit; choose another name")
        check_choice("shape", self.shape, _SHAPES[:1] if self.labels else _SHAPES)
        check_choice("support", self.support, list(SUPPORTS))
        check_choice("missing", self.missing, ["skip", "default", "error"])

    @property
    def ndim(self) -> int:
        """How many of its axes run along the features."""
        return _SHAPES.index(self.shape)


INIT_LABELS = RowInput("init_labels", labels=True, required=False, predicts=False)
"""The partition that a fit starts from."""
KNOWN_LABELS = RowInput("known_labels", labels=True, required=False, predicts=False)
"""The components that rows are known to belong to."""
COMPONENT_LABELS = {each.name: each for each in (INIT_LABELS, KNOWN_LABELS)}
"""The inputs of every mixture. Stored checksums and streams have them in this order."""


def merge_inputs(inputs: Iterable[RowInput]) -> tuple[RowInput, ...]:
    """The inputs of several parts. Those with one name are one, along all of their features."""
    found = dict(COMPONENT_LABELS)
    for each in inputs:
        first = found.setdefault(each.name, each)
        if replace(each, features=first.features) != first:
            raise ValueError(f"two different inputs are named {each.name!r}; rename one")
        features = tuple(dict.fromkeys(first.features + each.features))
        found[each.name] = replace(each, features=features)
    return tuple(each for name, each in found.items() if name not in COMPONENT_LABELS)
