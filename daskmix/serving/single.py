"""The short way for one complete row. On so little, each call of NumPy costs more than its work."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from daskmix.core.arrays import LARGEST_VALUE
from daskmix.core.tile import Tile
from daskmix.data.encoding.covariates import Categories, Numeric
from daskmix.data.encoding.encoder import Covariate
from daskmix.gates.logistic import LogisticTerm
from daskmix.mixture.model import Model
from daskmix.model.fitted import FittedMixture
from daskmix.serving.rows import seconds_of

_MOST_COMPONENTS, _MOST_FEATURES = 64, 128  # beyond these, loops in Python lose to arrays
_LEAST_LOG = -700.0  # as in predict_proba, a smaller probability is zero


def has_short_way(fitted: FittedMixture) -> bool:
    model = fitted.model
    small = model.n_components <= _MOST_COMPONENTS
    small &= len(fitted.encoding.schema.features) <= _MOST_FEATURES
    small &= "inputs" not in fitted.encoding.schema.selectors
    return small and (not fitted.gated or type(model.gate) is LogisticTerm)


class SingleRow:
    """Gives a row's probabilities and log density, or None to leave it to the general way.

    That way deals with gaps, and says what is wrong with a bad row.
    """

    def __init__(self, fitted: FittedMixture) -> None:
        encoding, gate = fitted.encoding, fitted.model.gate
        names, coded = encoding.schema.features, {each.name: each for each in encoding.coded}
        self._features = [(n, _places(coded[n]) if n in coded else _number) for n in names]
        self._supports = [
            (allows, [names.index(name) for name in columns] or slice(None))
            for allows, _, columns in encoding.validator.supports
        ]
        self._prepared, self._components = encoding.prepared, fitted.model.components
        self._effects: list[tuple[str, Callable[[Any], list[float]]]] = []
        if not fitted.gated:
            logs: Any = Model((gate,)).log_joint(encoding.placeholder()).by_component
            self._intercepts = logs.tolist()
            return
        kinds = dict(zip(encoding.schema.covariates, encoding.schema.kinds, strict=True))
        coefficients = gate.state()["coefficients"]
        self._intercepts = coefficients[:, 0].tolist()
        for each, place in encoding.design:
            read = seconds_of if kinds[each.name] == "datetime" else _number
            self._effects.append((each.name, _effect(each, coefficients[:, place], read)))

    def __call__(self, row: Mapping[str, Any]) -> tuple[list[float], float] | None:
        try:
            x = np.array([read(row[name]) for name, read in self._features], np.float64)[:, None]
            effects = [effect(row[name]) for name, effect in self._effects]
        except (KeyError, TypeError, ValueError, OverflowError):
            return None
        for allows, places in self._supports:
            if not allows(x[places]).all():
                return None
        priors = self._intercepts
        if effects:
            priors = list(map(sum, zip(priors, *effects, strict=True)))
            log_norm = _normalized(priors)[1]
            priors = [each - log_norm for each in priors]  # first, or huge odds swamp the rest
        tile = Tile(x) if self._prepared is None else self._prepared(Tile(x))
        by_both, by_component, by_row, _ = self._components.log_density(tile)
        pieces = [each.ravel().tolist() for each in (by_both, by_component) if each is not None]
        shares, density = _normalized(list(map(sum, zip(priors, *pieces, strict=True))))
        density += 0.0 if by_row is None else by_row.item()
        return (shares, density) if math.isfinite(density) else None


def _number(value: Any) -> float:
    if not -LARGEST_VALUE < value < LARGEST_VALUE:  # anything but a number raises TypeError
        raise ValueError
    return float(value)


def _places(column: Categories) -> Callable[[Any], int]:
    return {level: place for place, level in enumerate(column.levels)}.__getitem__


def _effect(
    covariate: Covariate, slopes: Any, read: Callable[[Any], float]
) -> Callable[[Any], list[float]]:
    """From a value to what it adds to the (K,) log odds, given the (K, columns) slopes."""
    if isinstance(covariate, Categories):
        table = [[0.0] * len(slopes), *slopes.T.tolist()]
        return dict(zip(covariate.levels, table, strict=True)).__getitem__
    if not isinstance(covariate, Numeric):
        return lambda value: (slopes @ covariate.encode(np.array([read(value)]))).ravel().tolist()
    own = (slopes[:, 0] / covariate.scale).tolist()

    def linear(value: Any) -> list[float]:
        offset = read(value) - covariate.centre
        return [slope * offset for slope in own]

    return linear


def _normalized(logs: list[float]) -> tuple[list[float], float]:
    """The shares that the logarithms stand for, and the logarithm of their total."""
    top = max(logs)
    heights = [math.exp(each - top) if each - top > _LEAST_LOG else 0.0 for each in logs]
    total = sum(heights) or math.nan
    return [each / total for each in heights], top + math.log(total)
