"""The conjugate prior for Gaussian components (Fraley and Raftery 2007)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from daskmix.core.arrays import Floats
from daskmix.core.data_summary import DataSummary
from daskmix.core.options import check_number
from daskmix.families.gaussian.covariances import diagonals, in_layout, whitened_squares
from daskmix.families.gaussian.structures import Structure


class ConjugatePrior(NamedTuple):
    """A normal prior on each mean, given an inverse-Wishart prior on the covariance.

    A diagonal or spherical covariance has an inverse-gamma prior on each variance instead. What is
    left out takes mclust's default.

    Parameters
    ----------
    shrinkage : float, default=0.01
        How many rows the prior on each mean is worth.
    mean : float or array of shape (d,), optional
        By default, the mean of the data.
    dof : float, optional
        Degrees of freedom. By default, d + 2.
    scale : float, or array of shape (d,) or (d, d), optional
        By default, the covariance of the data over K^(2/d). For a diagonal or spherical
        covariance, the average variance takes the place of that matrix. The default costs one more
        pass. It is as wide as the data, so it blurs narrow clusters that lie far apart, and one
        wild outlier inflates it. Give a scale in those cases.
    """

    shrinkage: float = 0.01
    mean: ArrayLike | None = None
    dof: float | None = None
    scale: ArrayLike | None = None


def checked_prior(prior: object) -> ConjugatePrior:
    """The prior, with tuples for its arrays. A model file holds it as a list of its fields."""
    if isinstance(prior, str) and prior == "default":
        return ConjugatePrior()
    if not isinstance(prior, ConjugatePrior | list) or len(prior) != len(ConjugatePrior._fields):
        raise ValueError(f"prior must be None, 'default' or a dm.ConjugatePrior, not {prior!r}")
    shrinkage, mean, dof, scale = prior
    check_number("the prior's shrinkage", shrinkage)
    check_number("the prior's dof", dof, or_one_of=[None])
    mean, scale = _as_tuples("mean", mean, 1), _as_tuples("scale", scale, 2)
    if scale is not None and not _is_positive(np.array(scale)):
        raise ValueError("the prior's scale must be positive, or symmetric positive definite")
    return ConjugatePrior(shrinkage, mean, dof, scale)


def _is_positive(scale: Floats) -> bool:
    if scale.ndim < 2:
        return bool(scale.min() > 0)
    symmetric = scale.shape == scale.T.shape and np.allclose(scale, scale.T, atol=0)
    return bool(symmetric and np.linalg.eigvalsh(scale)[0] > 0)


def _as_tuples(name: str, values: ArrayLike | None, most_axes: int) -> ArrayLike | None:
    if values is None:
        return None
    array = np.array(values, np.float64)
    if array.ndim > most_axes or not array.size or not np.isfinite(array).all():
        raise ValueError(f"the prior's {name} must be finite, with at most {most_axes} axes")
    if array.ndim == 2:
        return tuple(map(tuple, array.tolist()))
    return tuple(array.tolist()) if array.ndim else float(array)


def check_size(prior: ConjugatePrior, d: int) -> None:
    for name in ("mean", "scale"):
        if set(shape := np.shape(getattr(prior, name))) - {d}:
            raise ValueError(f"the prior's {name} has shape {shape}, but there are {d} features")


@dataclass(frozen=True)
class Prior:
    """A ``ConjugatePrior`` with its defaults taken from the data. It acts as extra rows."""

    options: ConjugatePrior
    structure: Structure
    mean: Floats
    scale: Floats
    """(d,) if the structure is diagonal, and else (d, d)."""

    @classmethod
    def of(
        cls, options: ConjugatePrior, structure: Structure, data_summary: DataSummary
    ) -> "Prior":
        mean, scale, d = options.mean, options.scale, len(data_summary.low)
        if mean is None or scale is None:
            centre, covariance = data_summary.moments or (data_summary.low, np.ones(d))
            mean = centre if mean is None else mean
            if scale is None:
                scale = diagonals(covariance[None]).mean() if structure.diagonal else covariance
        scatter = in_layout(scale, d, structure.diagonal)
        return cls(options, structure, np.add(np.zeros(d), mean), scatter)

    def pseudo_rows(self, components: int) -> tuple[float, Floats]:
        """What the prior on the covariance adds to each component's count and scatter."""
        d, structure = len(self.mean), self.structure
        dof = d + 2 if self.options.dof is None else self.options.dof
        part = 1 / (components if structure.shared else 1) / (d if structure.spherical else 1)
        scale = self.scale * (components ** (-2 / d) if self.options.scale is None else 1)
        return 1 + part * (dof + (2 if structure.diagonal else d + 1)), part * scale

    def posterior(
        self, means: Floats, covariances: Floats, counts: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """The means, covariances and counts, once the prior's rows join the components' own."""
        (rows, scatter), shrinkage = self.pseudo_rows(len(counts)), self.options.shrinkage
        kept = (counts / np.maximum(counts + shrinkage, 1e-300))[:, None]
        offsets, sizes = means - self.mean, counts.reshape(-1, *[1] * scatter.ndim)
        pull = offsets * np.sqrt(shrinkage * kept)
        scatter = scatter + (pull**2 if scatter.ndim == 1 else pull[:, :, None] * pull[:, None, :])
        covariances = (sizes * covariances + scatter) / (sizes + rows)
        return means - (1 - kept) * offsets, covariances, counts + rows

    def penalty(self, means: Floats, precision_factors: Floats) -> float:
        """Minus the log density of the prior, up to a constant."""
        rows, scatter = self.pseudo_rows(len(means))
        scaled = precision_factors * scatter if scatter.ndim == 1 else precision_factors @ scatter
        squares = whitened_squares(precision_factors, means - self.mean)
        pulls = self.options.shrinkage * squares.sum()
        log_heights = np.log(diagonals(precision_factors)).sum()
        return float(0.5 * ((scaled * precision_factors).sum() + pulls) - rows * log_heights)
