"""The fitted attributes of an estimator."""

from typing import TYPE_CHECKING, Any

import numpy as np

from daskmix.core.arrays import Flags, Floats
from daskmix.estimators.assembly import checked_names
from daskmix.estimators.fitted import Fitted
from daskmix.estimators.summary import describe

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


class Results:
    """Arrays are copies: changing one does not change the model."""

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

    def __getattr__(self, name: str) -> Any:
        """The report's figures, and the family's own parameters, such as ``rates_``."""
        if name == "_fitted" or (name.endswith("_") and not name.startswith("_")):
            fitted, key = Results._fitted.fget(self), name[:-1]  # type: ignore[attr-defined]
            if key in _REPORTED:
                return getattr(fitted.report, key)
            if key == "feature_names_in" and fitted.encoding.schema.named:
                return np.array(fitted.encoding.schema.features, object)
            if key == "preparation" and fitted.encoding.prepared:
                return fitted.encoding.prepared
            if key == "gate_coefficients" and fitted.gated:
                return fitted.variables()[key][1]
            if key in (attributes := fitted.components.attributes()):
                return attributes[key].copy()
            if key in (noise := fitted.noise_variables()):
                return noise[key][1]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @property
    def params_(self) -> "xarray.Dataset":
        """Every parameter, with a leading ``component`` dimension."""
        import xarray

        fitted = self._fitted
        variables = {
            name: (("component", *dims), values.copy())
            for name, (dims, values) in fitted.variables().items()
        } | fitted.noise_variables()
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
        return self._fitted.weights[: self.n_components_].copy()

    @property
    def history_(self) -> Floats:
        """The log-likelihood after each iteration."""
        return np.array(self._fitted.report.history)

    @property
    def lower_bound_(self) -> float:
        """The mean log-likelihood, under scikit-learn's name for it."""
        return self._fitted.report.log_likelihood / self._fitted.report.n_samples

    @property
    def degenerate_(self) -> Flags:
        """(K,) whether each component rests on a floor."""
        return self._fitted.model.degenerate[: self.n_components_].copy()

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
