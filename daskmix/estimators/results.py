"""The fitted attributes of an estimator."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from daskmix.core.arrays import Flags, Floats
from daskmix.estimators.attributes import REMEDY, read_only
from daskmix.families import BUILT_IN
from daskmix.families.registry import family_class
from daskmix.fitting.specification import checked_names
from daskmix.model.fitted import Fitted
from daskmix.model.summary import describe

if TYPE_CHECKING:
    import xarray

_REPORTED = (
    "log_likelihood",
    "n_samples",
    "n_skipped",
    "n_iter",
    "n_passes",
    "converged",
    "resumed_from_pass",
)


# Of a model from parameters, these describe only the random rows that stand in for data.
_OF_THE_DATA = {"log_likelihood", "n_samples", "n_skipped"}
_PARAMETERS = {
    *("precisions", "precisions_cholesky", "gate_coefficients", "noise_weight", "hypervolume"),
    *("noise_gate_coefficients", "feature_names_in", "preparation"),
    *("mean_precision", "degrees_of_freedom"),
}


class Results:
    """They are read-only: the model does not read them back, so an edit would change nothing."""

    fitted_: Fitted
    component_names: Any

    def __sklearn_is_fitted__(self) -> bool:
        return "fitted_" in vars(self)

    @property
    def _fitted(self) -> Fitted:
        if not self.__sklearn_is_fitted__():
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"this {type(self).__name__} is not fitted yet; call fit first")
        return self.fitted_

    @property
    def _labels(self) -> list[Any]:
        """The name or number of each component, and of any noise."""
        if self.component_names is None:
            return self._fitted.labels(())
        return self._fitted.labels(checked_names(self.component_names, self.n_components_))

    def _attributes(self, fitted: Fitted) -> Iterator[tuple[str, Any]]:
        """The report's figures, and the family's own parameters, with the cheapest first."""
        absent = _OF_THE_DATA if fitted.specified else ()
        yield from ((key, getattr(fitted.report, key)) for key in _REPORTED if key not in absent)
        if fitted.encoding.schema.named:
            yield "feature_names_in", np.array(fitted.encoding.schema.features, object)
        if prepared := fitted.encoding.prepared:
            arrays = {name: read_only(each) for name, each in prepared.state().items()}
            yield "preparation", replace(prepared, **arrays)
        yield from fitted.components.attributes().items()
        if fitted.gated:
            yield "gate_coefficients", fitted.gate_coefficients[: self.n_components_]
        yield from ((key, values) for key, (_, values) in fitted.noise_variables().items())

    def __getattr__(self, name: str) -> Any:
        if name == "_fitted" or (name.endswith("_") and not name.startswith("_")):
            fitted = Results._fitted.fget(self)  # type: ignore[attr-defined]
            for key, value in self._attributes(fitted):
                if key == name[:-1]:
                    return read_only(value)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name.endswith("_") and name != "fitted_" and self._is_result(name):
            raise AttributeError(f"{name} comes from the fit, and cannot be assigned; {REMEDY}")
        super().__setattr__(name, value)

    def _is_result(self, name: str) -> bool:
        """A subclass is free to keep attributes of its own."""
        if (declared := getattr(type(self), name, None)) is not None:
            return isinstance(declared, property) and declared.fset is None
        own = getattr(vars(self).get("family"), "names", ())
        usual = (each for family in BUILT_IN for each in family_class(family).names)
        return (
            name[:-1] in {*_REPORTED, *_PARAMETERS, *own, *usual} or name in self._attribute_names()
        )

    def _attribute_names(self) -> list[str]:
        fitted = vars(self).get("fitted_")
        return [f"{key}_" for key, _ in self._attributes(fitted)] if fitted else []

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._attribute_names()})

    @property
    def params_(self) -> "xarray.Dataset":
        """Every parameter, with a leading ``component`` dimension."""
        import xarray

        fitted = self._fitted
        variables = {
            name: (("component", *dims), read_only(values))
            for name, (dims, values) in fitted.variables().items()
        }
        for name, (dims, values) in fitted.noise_variables().items():
            variables[name] = dims, read_only(np.asarray(values))
        labels = {
            "component": self._labels[: self.n_components_],
            **fitted.components.coordinates(fitted.encoding.features, fitted.encoding.levels),
            "covariate": fitted.encoding.design_columns,
        }
        used = {dim for dims, _ in variables.values() for dim in dims}
        units = {"units": fitted.encoding.prepared.units} if fitted.encoding.prepared else {}
        return xarray.Dataset(variables, {dim: labels[dim] for dim in labels if dim in used}, units)

    @property
    def weights_(self) -> Floats:
        """(K,) the weights. With a gate, their average over the rows."""
        return read_only(self._fitted.weights[: self.n_components_])

    @property
    def history_(self) -> Floats:
        """The log-likelihood after each iteration."""
        return read_only(np.array(self._fitted.report.history))

    @property
    def lower_bound_(self) -> float:
        """The mean log-likelihood, under scikit-learn's name for it."""
        return float(self.log_likelihood_ / self.n_samples_)

    @property
    def lower_bounds_(self) -> Floats:
        """``lower_bound_`` after each iteration."""
        return read_only(self.history_ / self._fitted.report.n_samples)

    @property
    def degenerate_(self) -> Flags:
        """(K,) whether each component rests on a floor."""
        return read_only(self._fitted.model.degenerate[: self.n_components_])

    @property
    def n_components_(self) -> int:
        """How many components remain after dropping and merging. Noise is not counted."""
        return self._fitted.components.n_components

    @property
    def n_parameters_(self) -> int:
        return self._fitted.model.n_parameters

    @property
    def n_features_in_(self) -> int:
        return len(self._fitted.encoding.schema.features)

    def summary(self) -> str:
        """The fit and its components, as text to print."""
        return describe(self._fitted, self._labels)
