"""The variational Gaussian estimator, with scikit-learn's arguments."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import TYPE_CHECKING, Any, NoReturn, cast

import numpy as np

from daskmix.bayes.training import VariationalTraining, prior_caution
from daskmix.core.arrays import Flags, Floats
from daskmix.core.options import check_choice, check_number
from daskmix.data.preparation import Preparation
from daskmix.data.source import Roles, Source
from daskmix.engine.blas import single_threaded_blas
from daskmix.engine.tiling import TileEngine
from daskmix.estimators.attributes import read_only
from daskmix.estimators.general import CACHE_BYTES, Mixture
from daskmix.families.gaussian.prior import ConjugatePrior
from daskmix.families.gaussian.variational import VariationalGaussian, VariationalTerm, in_use
from daskmix.fitting.training import Training
from daskmix.gates.variational import VariationalWeights, WeightsTerm
from daskmix.model.inputs import occupied
from daskmix.model.summary import describe

if TYPE_CHECKING:
    import xarray

_WEIGHT_PRIORS = ("dirichlet_process", "dirichlet_distribution")
_NOTED_INFLATION = 2


class BayesianGaussianMixture(Mixture):
    """``dm.BayesianGaussianMixture`` without scikit-learn's base classes."""

    gate = min_weight = merge_within = None
    noise, fixed = False, ()

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        weight_concentration_prior_type: str = "dirichlet_process",
        weight_concentration_prior: float | None = None,
        mean_precision_prior: float | None = None,
        mean_prior: Any = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: Any = None,
        reg_covar: float | str = "auto",
        component_names: Any = None,
        preparation: Preparation | None = None,
        init_params: str = "auto",
        n_init: int | str = "auto",
        warm_start: bool = False,
        algorithm: str = "auto",
        tol: float = 1e-3,
        max_iter: int = 1000,
        random_state: Any = 0,
        checkpoint: Any = None,
        cache_bytes: int = CACHE_BYTES,
        progress: str | bool = "auto",
        device: str = "cpu",
        verbose: int = 0,
        verbose_interval: int = 10,
    ) -> None:
        self._keep(locals())

    @property
    def partial_fit(self) -> NoReturn:  # type: ignore[override]
        """Absent, so that ``hasattr`` tells scikit-learn the truth."""
        raise AttributeError

    @classmethod
    def from_parameters(cls, *_: Any, **__: Any) -> NoReturn:
        """Refused: parameters alone make no posterior."""
        raise TypeError(
            "a BayesianGaussianMixture is a posterior, which needs data; "
            "use dm.GaussianMixture.from_parameters"
        )

    def __getattr__(self, name: str) -> Any:
        if name == "partial_fit":
            raise AttributeError(
                "BayesianGaussianMixture has no partial_fit; fit it again with warm_start=True, "
                "or use GaussianMixture"
            )
        return super().__getattr__(name)

    @property
    def active_(self) -> Flags:
        return read_only(in_use(self._weights.counts))

    @property
    def n_active_(self) -> int:
        return int(self.active_.sum())

    @property
    def weight_concentration_prior_(self) -> float:
        return self._weights.prior.concentration

    @property
    def weight_concentration_(self) -> Floats | tuple[Floats, Floats]:
        """The Dirichlet's parameters, or both parameters of the beta of each component's stick."""
        term = self._weights
        own = read_only(term.own)
        return (own, read_only(term.rest)) if term.prior.process else own

    @property
    def lower_bound_(self) -> float:
        report = self._fitted.report
        return report.log_likelihood - self._fitted.model.penalty(np.array(report.counts))

    @property
    def lower_bounds_(self) -> Floats:
        return self.history_

    def credible_intervals(self, level: float = 0.95, *, widen: bool = True) -> "xarray.Dataset":
        """Equal-tailed intervals for the weights, means and covariances of the components in use.

        Parameters
        ----------
        level : float, default=0.95
        widen : bool, default=True
            The variational posterior takes each row's component as known, and so is too narrow
            where components overlap. By default the intervals are widened to make up for that,
            which is limited to 1,000 parameters.

        Returns
        -------
        xarray.Dataset
            Shaped like ``params_``, with a last dimension ``bound`` of "lower" and "upper".
        """
        from daskmix.inference.credible import credible_intervals

        check_number("level", level, least=1e-9, below=1)
        used = np.flatnonzero(self.active_)
        with single_threaded_blas():
            found = credible_intervals(
                occupied(self)[0].model, level, TileEngine if widen else None
            )
        params = self.params_.isel(component=used).expand_dims(bound=["lower", "upper"], axis=-1)
        return params.copy(data=found).assign_attrs(level=level)

    def summary(self) -> str:
        """The fit and the components in use, as text to print."""
        kind = "process" if self._weights.prior.process else "distribution"
        _, body = describe(*occupied(self)).split("\n", 1)
        lines = [
            f"Bayesian Gaussian mixture with {self.n_active_:,} of {self.n_components_:,} "
            f"components in use, {self._gaussians.family.covariance_type} covariances",
            f"Weights: Dirichlet {kind}, concentration {self.weight_concentration_prior_:.4g}",
            f"Lower bound: {self.lower_bound_:,.3f}",
            body,
        ]
        if note := prior_caution(self._fitted, _NOTED_INFLATION):
            lines.append(f"\nNote: {note}")
        if self.n_active_ == self.n_components_ > 1:
            lines.append("\nNote: every component is in use, so the data may support more.")
        return "\n".join(lines)

    @property
    def _weights(self) -> WeightsTerm:
        return cast(WeightsTerm, self._fitted.model.gate)

    @property
    def _gaussians(self) -> VariationalTerm:
        return cast(VariationalTerm, self._fitted.components)

    def _uncertainty(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError(
            "BayesianGaussianMixture has no standard_errors or confidence_intervals; "
            "use its credible_intervals, or dm.sample_posterior"
        )

    @contextmanager
    def _training(self, X: Any, roles: Roles) -> Iterator[tuple[Training, Source]]:
        if roles.covariates is not None:
            raise ValueError(
                "BayesianGaussianMixture takes no covariates, as a gate has no conjugate prior; "
                "use GaussianMixture"
            )
        check_number("n_components", self.n_components, least=1, whole=True)
        kind, concentration = self.weight_concentration_prior_type, self.weight_concentration_prior
        check_choice("weight_concentration_prior_type", kind, _WEIGHT_PRIORS)
        _check_positive("weight_concentration_prior", concentration)
        gate = VariationalWeights(
            kind == "dirichlet_process",
            float(concentration or 1 / self.n_components),
            int(self.n_components),
        )
        with super()._training(X, roles) as (usual, source):
            given = {field.name: getattr(usual, field.name) for field in fields(usual)}
            given["parts"] = gate, usual.parts[1]
            yield VariationalTraining(**given), source

    def _family(self) -> VariationalGaussian:
        strength, dof = self.mean_precision_prior, self.degrees_of_freedom_prior
        _check_positive("mean_precision_prior", strength)
        _check_positive("degrees_of_freedom_prior", dof)
        belief = ConjugatePrior(strength or 1.0, self.mean_prior, dof, self.covariance_prior)
        try:
            return VariationalGaussian(
                self.covariance_type, self.reg_covar, belief=belief, n_components=self.n_components
            )
        except ValueError as error:
            message = str(error).replace("the prior's scale", "covariance_prior")
            raise ValueError(message.replace("the prior's mean", "mean_prior")) from None


def _check_positive(name: str, value: Any) -> None:
    check_number(name, value, least=1e-100, or_one_of=[None])
