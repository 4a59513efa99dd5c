"""The summary of the data that a fit begins with: its encoding, its totals and a sample."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.data_summary import DataSummary
from daskmix.core.errors import DataError, no_usable_rows
from daskmix.core.protocols import Assignment, Family
from daskmix.core.queries import Run, drive
from daskmix.core.row_inputs import INIT_LABELS
from daskmix.core.tile import Tile
from daskmix.data.block import Level
from daskmix.data.encoding.covariates import Basis
from daskmix.data.encoding.encoder import Encoding
from daskmix.data.encoding.first_pass import FirstPass
from daskmix.data.encoding.preparation import Preparation, Prepared, Products, prepare_summary
from daskmix.data.encoding.skipped_rows import loss_caution, skipping_causes
from daskmix.data.encoding.validation import Validator
from daskmix.data.source import Source
from daskmix.engine.passes import SourceEngine
from daskmix.engine.tiling import TileEngine
from daskmix.families.missing import fill_with_means
from daskmix.fitting.sizes import check_memory
from daskmix.kernels import kernels_for
from daskmix.kernels.eigen import eigh
from daskmix.model.fit_result import support_of
from daskmix.search.initialisation import sample_size


@dataclass(frozen=True)
class DataSummarizer:
    """Makes the first passes of a fit."""

    family: Family
    components: int
    terms: tuple[Basis | str, ...]
    """The covariates as the user listed them, if any is a basis."""
    preparation: Preparation | None
    previous: Encoding | None
    """In a warm start, the encoding to keep, but for any new levels."""
    names: tuple[str, ...] = ()
    """The components' names, if they have any."""
    keeps_components: bool = False
    """Whether a component stays even if it is made of clipped values."""

    def __call__(
        self, source: Source, engine: SourceEngine, rng: np.random.Generator
    ) -> tuple[Encoding, DataSummary]:
        self.check(source)
        size = sample_size(self.components, len(source.schema.features))
        preparation = self.preparation
        validator = Validator(source.schema, support_of(self.family, source.schema.features))
        first_pass = FirstPass(validator, int(rng.integers(2**62)), size / source.rows)
        findings = engine.fold(first_pass)
        if not findings.rows:
            raise no_usable_rows(source.rows, skipping_causes(findings.missing, source.schema))
        if caution := loss_caution(findings.lost, findings.weight, findings.missing, source.schema):
            warnings.warn(caution, UserWarning, stacklevel=7)  # before the long wait
        if findings.sampled < min(size // 8, findings.rows):  # most of the rows were skipped
            findings = engine.fold(replace(first_pass, share=size / findings.rows))
        if max(findings.rows, findings.weight) < self.components:
            raise DataError(
                f"n_components={self.components} is more than the rows that can be used "
                f"(n_samples = {findings.rows}); fit fewer components, or give more rows"
            )
        noisy = bool(self.family.background)
        known = partial(label_numbering, components=self.components, noisy=noisy, names=self.names)
        encoding, data_summary = first_pass.conclude(
            findings, rng, self.terms, self.previous, known
        )
        prepared = self.previous.prepared if self.previous else None
        if self.previous is None and preparation is not None:
            engine.encode = encoding
            prepared = drive(preparation.settle(data_summary), engine)
        if prepared is not None:
            encoding = replace(encoding, prepared=prepared)
            data_summary = prepare_summary(data_summary, prepared)
            if self.keeps_components:
                data_summary = replace(data_summary, clipped=None)
        levels = {
            n: len(own) or 1 for n, own in zip(encoding.features, encoding.levels, strict=True)
        }
        check_memory(self.family, self.components, levels, source.rows)
        if wants := self.family.wants:
            engine.encode = encoding.with_labels(INIT_LABELS, None)
            whole = len(data_summary.sample) == data_summary.rows
            quickest = TileEngine(data_summary.sample) if whole else engine
            data_summary = drive(with_totals(data_summary, wants), quickest)
        return encoding, data_summary

    def check(self, source: Source, starts: int = 0) -> None:
        """Refuse what the numbers of rows and columns rule out, for a fit with so many starts."""
        features, preparation = source.schema.features, self.preparation
        if preparation is not None:
            preparation.check_features(len(features))
        if preparation is None or preparation.principal_components is None:
            self.family.check_features(len(features))
        else:  # a share of the variance keeps one or more
            features = features[: max(int(preparation.principal_components), 1)]
        check_memory(self.family, self.components, dict.fromkeys(features, 1), source.rows, starts)


def label_numbering(
    seen: tuple[Level, ...], components: int, noisy: bool, names: tuple[str, ...]
) -> tuple[Any, ...]:
    """The known label of each component: its number, its name, or text in sorted order."""
    labels: tuple[Level | None, ...] = tuple(range(components + noisy))
    if any(isinstance(label, str) for label in seen):
        own = names or [each for each in seen if not (noisy and each == "noise")]
        labels = (*own, *[None] * components)[:components] + (("noise",) if noisy else ())
    if stray := [label for label in seen if label not in labels]:
        raise DataError(
            f"known_labels holds {stray[0]!r}, but the components are {list(labels)}; "
            "use those, with -1 or a missing value for unknown, or fit more components"
        )
    return labels


def with_totals(data_summary: DataSummary, wants: Collection[str]) -> Run[DataSummary]:
    """Add the totals over all rows that a family ``wants``. Each costs a pass."""
    weights = data_summary.sample.frequencies
    whole = Assignment(weights[None], weights.sum(keepdims=True))
    x = fill_with_means(data_summary.sample, whole, data_summary)
    anchor = x @ weights / weights.sum()
    if "variances" in wants or "covariance" in wants:
        (totals,) = yield [Products(Prepared(centre=anchor), "covariance" in wants)]
        data_summary = replace(data_summary, moments=_moments(anchor, *totals))
    if "volume" in wants and 1 < len(x) < x.shape[1] and not data_summary.redundant.any():
        centred = x - anchor[:, None]
        axes = eigh((centred * weights) @ centred.T)[1].T.copy()
        (box,) = yield [_Extent(anchor, axes)]
        if box is not None and (box.high > box.low).all():
            data_summary = replace(data_summary, log_volume=float(np.log(box.high - box.low).sum()))
    return data_summary


def _moments(
    anchor: Floats, counts: Floats, sums: Floats, products: Floats
) -> tuple[Floats, Floats]:
    """Means and covariances. Missing values add nothing to the scatter or to its divisor."""
    if counts.ndim == 1:
        shift = sums / counts
        return anchor + shift, (products - sums * shift) / np.maximum(counts - 1, 1)
    shift, root = sums.diagonal() / counts.diagonal(), np.sqrt(np.maximum(counts.diagonal() - 1, 1))
    scatter = products - sums * shift - (sums * shift).T + counts * np.outer(shift, shift)
    return anchor + shift, scatter / np.outer(root, root)


@dataclass
class _Box:
    low: Floats
    high: Floats

    def __add__(self, other: "_Box") -> "_Box":
        return _Box(np.minimum(self.low, other.low), np.maximum(self.high, other.high))


@dataclass(frozen=True)
class _Extent:
    """A query for the box around the rows on the given axes. Missing values count as central."""

    centre: Floats
    axes: Floats
    width = 1

    def __call__(self, tile: Tile) -> _Box:
        kernels = kernels_for(tile.x)
        xp = kernels.namespace(tile.x)
        centred = tile.x - xp.asarray(self.centre[:, None])
        scores = xp.asarray(self.axes) @ (xp.nan_to_num(centred) if tile.gaps else centred)
        return _Box(kernels.to_host(scores.min(axis=1)), kernels.to_host(scores.max(axis=1)))
