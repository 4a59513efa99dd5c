"""The Gaussian estimator, with scikit-learn's arguments."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from daskmix.core.arrays import Floats, shaped
from daskmix.core.protocols import Assignment, Gate
from daskmix.data.preparation import Preparation
from daskmix.estimators.general import CACHE_BYTES, Mixture
from daskmix.families.gaussian.family import Gaussian, GaussianTerm
from daskmix.families.gaussian.prior import ConjugatePrior
from daskmix.fitting.starts import named_start, nearest
from daskmix.fitting.subset import Subset
from daskmix.gates.constant import Constant
from daskmix.mixture.model import Model

_FIRST_NOISE = 0.1
_ROWS_FOR_SHAPES = 256  # if all is given, the rows lend only the shapes of the terms


class GaussianMixture(Mixture):
    """``dm.GaussianMixture`` without scikit-learn's base classes."""

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        reg_covar: float | str = "auto",
        min_eigenvalue: float | None = None,
        prior: ConjugatePrior | str | None = None,
        min_separation: float | None = None,
        dtype: str = "float64",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        gate: Gate | None = None,
        noise: bool | float = False,
        fixed: Any = (),
        component_names: Any = None,
        preparation: Preparation | None = None,
        min_weight: float | None = None,
        merge_within: float | None = None,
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

    @classmethod
    def from_parameters(  # type: ignore[override]
        cls,
        weights: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        *,
        features: Sequence[str] | str | None = None,
        **arguments: Any,
    ) -> Self:
        """Make a model with the given parameters, ready to use as if it had been fitted.

        Parameters
        ----------
        weights : array of shape (K,)
        means : array of shape (K, d)
        covariances : array shaped like ``covariances_``, or of shape (K, d, d)
        features : list of str, optional
            The columns' names. Without them, columns are matched by position.
        **arguments
            Of the constructor, such as ``covariance_type`` or ``warm_start``.

        Examples
        --------
        >>> import daskmix as dm
        >>> model = dm.GaussianMixture.from_parameters([0.3, 0.7], [[0], [8]], [[[1]], [[4]]])
        >>> model.predict([[0.5], [7.0]])
        array([0, 1])
        """
        model = cls(**{"n_components": np.size(weights), **arguments})
        return model._specify(weights, {"means": means, "covariances": covariances}, features, {})

    def _family(self) -> Gaussian:
        return Gaussian(**{field.name: getattr(self, field.name) for field in fields(Gaussian)})

    def _given_start(self, sample: Subset, rng: np.random.Generator) -> Model | None:
        if not (spelled := self._spelled_parameters()):
            return None
        rows = _ROWS_FOR_SHAPES if len(spelled) == 3 else max(4096, 50 * self.n_components)
        few = sample.first(rows)
        if (family := sample.family).background:
            dense = replace(few.tile, weights=few.clustered)
            model = self._spelled_out(
                replace(few, tile=dense, parts=(Constant(), family.foreground())), rng
            )
            shares = np.append(model.gate.mixing_weights() * (1 - _FIRST_NOISE), _FIRST_NOISE)
            gate = sample.parts[0].start(few.tile, Assignment(None, shares), sample.profile)
            return Model((gate, family.with_background(model.components, sample.profile)))
        return self._spelled_out(few, rng)

    def _spelled_parameters(self) -> set[str]:
        given = {
            "weights": self.weights_init,
            "means": self.means_init,
            "covariances": self.precisions_init,
        }
        return {name for name, values in given.items() if values is not None}

    def _spelled_out(self, few: Subset, rng: np.random.Generator) -> Model:
        components = self.n_components
        if self.means_init is None:
            name = "kmeans" if self.init_params == "auto" else self.init_params
            model = named_start(name, few, components, rng)
            means = cast(GaussianTerm, model.components).means
        else:
            means = shaped("means_init", self.means_init, (components, len(few.tile.x)))
            filled = np.where(np.isnan(few.tile.x), means.mean(axis=0)[:, None], few.tile.x)
            # A share of every row keeps a mean that no row is nearest to from starting empty.
            shares = np.arange(components)[:, None] == nearest(filled, means)
            shares = shares + (shares.sum(axis=1, keepdims=True) <= len(filled)) / components
            model = few.model_from(shares * (few.tile.frequencies / shares.sum(axis=0)), rounds=0)
        gate, term = model.terms[0], replace(cast(GaussianTerm, model.components), means=means)
        if self.weights_init is not None:
            weights = shaped("weights_init", self.weights_init, (components,))
            if weights.min() < 0 or abs(weights.sum() - 1) > 1e-6:
                raise ValueError(
                    f"weights_init must be shares that sum to 1, not {weights.tolist()}"
                )
            gate = few.parts[0].start(few.tile, Assignment(None, weights), few.profile)
        if self.precisions_init is not None:
            shape = term.attributes()["precisions"].shape
            covariances = _inverted(shaped("precisions_init", self.precisions_init, shape), term)
            floored = np.zeros(components, bool)
            term = term.family.term(means, covariances, term.floors, term.prior, floored)
        return Model((gate, term, *model.terms[2:]))


def _inverted(precisions: Floats, like: GaussianTerm) -> Floats:
    """The covariances, in the term's own layout, of precisions in scikit-learn's."""
    if like.covariances.ndim == 2:
        variances = precisions.diagonal(0, 1, 2) if precisions.ndim == 3 else precisions
        if variances.min() > 0:
            return np.ones_like(like.covariances) / variances.reshape(len(variances), -1)
    elif np.allclose(precisions, precisions.mT, atol=1e-8 * np.abs(precisions).max()):
        try:
            factors = np.linalg.inv(np.linalg.cholesky(precisions))
            return np.zeros_like(like.covariances) + factors.mT @ factors
        except np.linalg.LinAlgError:
            pass
    raise ValueError("precisions_init must be symmetric and positive definite")
