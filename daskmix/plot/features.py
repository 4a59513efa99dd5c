"""The features that a model sees, in the units that the user knows."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.errors import DataError
from daskmix.data.block import Level
from daskmix.data.schema.names import quote, suggestion
from daskmix.model.fitted import FittedMixture
from daskmix.plot.canvas import shorten


@dataclass(frozen=True)
class Feature:
    """Row ``at`` of a tile. Pictures undo any standardising, and no other preparation."""

    name: str
    at: int
    levels: tuple[Level, ...]
    modelled: bool
    """False for a predictor, of which the model has no distribution."""
    centre: float
    scale: float
    winsorised: bool

    @property
    def label(self) -> str:
        return shorten(self.name, 36) + (" (winsorised)" if self.winsorised else "")

    def own(self, values: Floats) -> Floats:
        """From the model's units to the user's."""
        return values * self.scale + self.centre

    def prepared(self, values: Floats) -> Floats:
        return (values - self.centre) / self.scale


def features_of(fitted: FittedMixture) -> list[Feature]:
    encoding, prepared = fitted.encoding, fitted.encoding.prepared
    count, winsorised = len(encoding.features), False
    centres, scales = np.zeros(count), np.ones(count)
    if prepared is not None and prepared.axes is None:
        winsorised = prepared.limits is not None
        if prepared.centre is not None and prepared.scale is not None:
            centres, scales = prepared.centre, prepared.scale
    unmodelled = encoding.schema.unmodelled
    return [
        Feature(name, at, levels, name not in unmodelled, centres[at], scales[at], winsorised)
        for at, (name, levels) in enumerate(zip(encoding.features, encoding.levels, strict=True))
    ]


def feature_named(fitted: FittedMixture, name: str | int) -> Feature:
    """The feature with a name or, failing that, a position."""
    features, names = features_of(fitted), fitted.encoding.features
    if str(name) in names:
        return features[names.index(str(name))]
    if isinstance(name, Integral) and -len(names) <= int(name) < len(names):
        return features[int(name)]
    reduced = name in fitted.encoding.schema.features
    advice = "it was reduced to principal components." if reduced else suggestion(name, names)
    raise DataError(
        f"the model has no feature {name!r}; {advice + ' It' if advice else 'it'} "
        f"has {quote(names)}"
    )


def modelled_feature(fitted: FittedMixture, name: str | int | None) -> Feature:
    """A feature that has a distribution: by default, the first."""
    feature = feature_named(fitted, fitted.encoding.features[0] if name is None else name)
    if not feature.modelled:
        raise ValueError(
            f"{feature.name!r} is a predictor, of which the model has no distribution; choose the "
            "response, or draw the two together with dm.plot.contours"
        )
    return feature


def rank_features(fitted: FittedMixture) -> list[Feature]:
    """The modelled features, led by those in which the groups differ most."""
    grouping = fitted.grouping
    means, spreads = grouping.moments(*fitted.components.marginals())
    weights = grouping.shares[: len(means)] / grouping.shares[: len(means)].sum()
    within = np.maximum(weights @ spreads**2, 1e-300)
    logs = np.log(np.maximum(spreads, 1e-150))
    contrast = weights @ (means - weights @ means) ** 2 / within
    contrast += weights @ (logs - weights @ logs) ** 2
    features = features_of(fitted)
    return [features[at] for at in np.argsort(-contrast, kind="stable") if features[at].modelled]
