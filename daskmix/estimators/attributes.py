"""Arrays that show a fitted model's values, and explain why they cannot be edited."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import numpy as np

from daskmix.families import BUILT_IN
from daskmix.families.registry import family_class

_Value = TypeVar("_Value")
REMEDY = (
    "to get a model with other parameters use from_parameters, as in "
    "dm.GaussianMixture.from_parameters(weights=..., means=..., covariances=...), and fit it with "
    "warm_start=True to go on from them"
)


def _write_guard(name: str) -> Callable[..., Any]:
    def method(self: "FittedArray", *args: object, **kwargs: object) -> object:
        _require_writable(self)
        return getattr(np.asarray(self), name)(*args, **kwargs)

    return method


def _require_writable(array: object) -> None:
    if isinstance(array, FittedArray) and not array.flags.writeable:
        raise ValueError(f"a fitted attribute is read-only; edit a .copy() of it, or {REMEDY}")


def _plain(value: object) -> object:
    return np.asarray(value) if isinstance(value, FittedArray) else value


class FittedArray(np.ndarray[Any, Any]):
    """It differs from a read-only array only in its error. Results and copies are plain arrays."""

    __setitem__, fill, sort, put = map(_write_guard, ["__setitem__", "fill", "sort", "put"])

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        for target in inputs[:1] if method == "at" else kwargs.get("out", ()):
            _require_writable(target)
        if "out" in kwargs:
            kwargs["out"] = tuple(map(_plain, kwargs["out"]))
        kwargs = {name: _plain(value) for name, value in kwargs.items()}
        return getattr(ufunc, method)(*map(_plain, inputs), **kwargs)

    def copy(self, order: Any = "C") -> Any:
        return np.array(self, order=order)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.copy().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def read_only(value: _Value) -> _Value:
    """A copy of an array that refuses edits. Any other value is returned as it is."""
    if not isinstance(value, np.ndarray):
        return value
    array = np.array(value)
    array.flags.writeable = False
    return cast(_Value, array.view(FittedArray))


@cache
def usual_attributes() -> frozenset[str]:
    """The names, less the underscore, that a fit may set. None can be assigned even before one."""
    return frozenset(
        {
            *(name for family in BUILT_IN for name in family_class(family).names),
            *("log_likelihood", "n_samples", "n_skipped", "n_iter", "n_passes", "converged"),
            *("tol", "resumed_from_pass", "n_components", "n_features_in", "feature_names_in"),
            *("gate_coefficients", "preparation", "precisions", "precisions_cholesky"),
            *("noise_weight", "hypervolume", "noise_gate_coefficients"),
            *("mean_precision", "degrees_of_freedom", "n_clusters"),
            *("anomaly_threshold", "anomaly_rate"),
        }
    )
