"""The arguments of each estimator, as values that need no scikit-learn.

They are kept as the user gave them. ``fitting.specification`` checks them before a fit.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from daskmix.checkpoints.keys import Call
from daskmix.core.arrays import FilePath, Seed
from daskmix.core.options import check_choice, check_number
from daskmix.core.protocols import Family, Gate
from daskmix.data.encoding.preparation import Preparation
from daskmix.data.schema.names import as_list
from daskmix.families.gaussian.family import Gaussian
from daskmix.families.gaussian.prior import ConjugatePrior
from daskmix.families.gaussian.variational import VariationalGaussian
from daskmix.families.mixed import Mixed
from daskmix.families.registry import family_class, required_options

FamilyLike: TypeAlias = Family | str | Mapping[Any, Family | str]

CACHE_BYTES = 256_000_000
USAGE_ARGUMENTS = ("component_names", "random_state", "cache_bytes", "progress", "device")
"""The arguments that a model reads after its fit, so that changing one takes effect at once."""


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """What all estimators have in common. ``dm.Mixture`` describes each field."""

    estimator: ClassVar[str]
    """The name of the estimator, in model files and checkpoints."""

    n_components: int | str = 1
    gate: Gate | None = None
    noise: bool | float = False
    fixed: Sequence[str] = ()
    component_names: Sequence[str] | None = None
    preparation: Preparation | None = None
    min_weight: float | None = None
    merge_within: float | None = None
    init_params: str = "auto"
    n_init: int | str = "auto"
    warm_start: bool = False
    algorithm: str = "auto"
    tol: float | str = "auto"
    max_iter: int = 1000
    max_time: float | None = None
    random_state: Seed = 0
    checkpoint: FilePath | None = None
    cache_bytes: int = CACHE_BYTES
    progress: str | bool = "auto"
    device: str = "cpu"
    verbose: int = 0
    verbose_interval: int = 10

    @classmethod
    @cache
    def defaults(cls) -> dict[str, object]:
        """The default of each argument, in the order of their names."""
        return dict(sorted((each.name, each.default) for each in fields(cls) if each.init))

    def values(self) -> dict[str, Any]:
        """The keywords of the estimator's constructor."""
        return {name: getattr(self, name) for name in self.defaults()}

    def stored_values(self) -> dict[str, object]:
        """The arguments in the form that model files and checkpoints hold."""
        values = self.values()
        if isinstance(values.get("family"), Mapping):
            values["family"] = self.base_family()
        if "fixed" in values:
            values["fixed"] = tuple(as_list(self.fixed) or ())
        return values

    def as_call(self) -> Call:
        """The arguments, for the fingerprint of a checkpoint."""
        return Call(self.estimator, self.stored_values(), self.defaults())

    def base_family(self) -> Family:
        """The family of the components, without noise or fixed parameters."""
        raise NotImplementedError

    def with_covariance_type(self, name: str) -> Self:
        """The arguments with another covariance type, if ``select`` takes this estimator."""
        raise NotImplementedError

    def initial_parameters(self) -> dict[str, ArrayLike]:
        """The starting values that were given, by the names of the parameters that they set."""
        return {}

    @property
    def prunes(self) -> bool:
        """Whether a fit may drop or merge components."""
        empties = isinstance(self.gate, Gate) and self.gate.empties
        return bool(self.min_weight or self.merge_within or empties)


@dataclass(frozen=True, kw_only=True)
class MixtureArguments(Arguments):
    estimator = "Mixture"

    family: FamilyLike

    def base_family(self) -> Family:
        return family_from(self.family)

    def with_covariance_type(self, name: str) -> Self:
        def change(given: Any) -> Any:
            if isinstance(given, Mapping):
                return {key: change(each) for key, each in given.items()}
            family = family_from(given)
            return family.with_covariance_type(name) if family.covariance_types() else given

        return replace(self, family=change(self.family))


@dataclass(frozen=True, kw_only=True)
class ClusteringArguments(MixtureArguments):
    estimator = "MixtureClustering"

    family: FamilyLike = "gaussian"
    n_clusters: int | str = "auto"
    n_components: int | str = "auto"
    tol: float | str = "loose"


@dataclass(frozen=True, kw_only=True)
class GaussianArguments(Arguments):
    estimator = "GaussianMixture"

    covariance_type: str = "full"
    reg_covar: float | str = "auto"
    min_eigenvalue: float | None = None
    prior: ConjugatePrior | str | None = None
    min_separation: float | None = None
    dtype: str = "float64"
    weights_init: ArrayLike | None = None
    means_init: ArrayLike | None = None
    precisions_init: ArrayLike | None = None

    def base_family(self) -> Gaussian:
        return Gaussian(**{each.name: getattr(self, each.name) for each in fields(Gaussian)})

    def with_covariance_type(self, name: str) -> Self:
        return replace(self, covariance_type=name)

    def initial_parameters(self) -> dict[str, ArrayLike]:
        given = {
            "weights": self.weights_init,
            "means": self.means_init,
            "covariances": self.precisions_init,
        }
        return {name: values for name, values in given.items() if values is not None}


@dataclass(frozen=True, kw_only=True)
class BayesianArguments(Arguments):
    estimator = "BayesianGaussianMixture"

    covariance_type: str = "full"
    weight_concentration_prior_type: str = "dirichlet_process"
    weight_concentration_prior: float | None = None
    mean_precision_prior: float | None = None
    mean_prior: ArrayLike | None = None
    degrees_of_freedom_prior: float | None = None
    covariance_prior: ArrayLike | None = None
    reg_covar: float | str = "auto"
    # A variational fit offers no choice of these.
    gate: None = field(default=None, init=False)
    noise: bool = field(default=False, init=False)
    fixed: Sequence[str] = field(default=(), init=False)
    min_weight: None = field(default=None, init=False)
    merge_within: None = field(default=None, init=False)

    def base_family(self) -> VariationalGaussian:
        strength, dof = self.mean_precision_prior, self.degrees_of_freedom_prior
        check_number("mean_precision_prior", strength, least=1e-100, or_one_of=[None])
        check_number("degrees_of_freedom_prior", dof, least=1e-100, or_one_of=[None])
        belief = ConjugatePrior(strength or 1.0, self.mean_prior, dof, self.covariance_prior)
        count = 1 if isinstance(self.n_components, str) else self.n_components
        try:
            return VariationalGaussian(
                self.covariance_type, self.reg_covar, belief=belief, n_components=count
            )
        except ValueError as error:
            message = str(error).replace("the prior's scale", "covariance_prior")
            raise ValueError(message.replace("the prior's mean", "mean_prior")) from None


ARGUMENT_CLASSES: dict[str, type[Arguments]] = {
    kind.estimator: kind
    for kind in (MixtureArguments, ClusteringArguments, GaussianArguments, BayesianArguments)
}


def family_from(given: FamilyLike) -> Family:
    """The family that a name, a family or a dict of either stands for."""
    if isinstance(given, Family):
        return given
    if isinstance(given, Mapping):
        groups = [(tuple(map(str, as_list(key) or ())), family_from(given[key])) for key in given]
        if any(family.names_columns() for _, family in groups):
            raise ValueError("a dict of families cannot hold another; put all the columns in one")
        return Mixed(groups)
    if needed := required_options(kind := family_class(given)):
        shown = ", ".join(f"{name}=..." for name in needed)
        raise ValueError(f"{given} needs its {' and '.join(needed)}; give {kind.__name__}({shown})")
    return kind()


def checked_names(given: Sequence[str] | None, components: int) -> tuple[str, ...]:
    """The names of the components, or () if they only have numbers."""
    names = tuple(as_list(given) or ())
    if given is not None and not (
        all(isinstance(name, str) and name != "noise" for name in names)
        and len(set(names)) == len(names) == components
    ):
        raise ValueError(
            f"component_names must be {components} different strings other than 'noise', "
            f"not {given!r}"
        )
    return names


def check_progress(progress: str | bool) -> None:
    if not isinstance(progress, bool):
        check_choice("progress", progress, ["auto", "bar", "log"])


def seed_from(random_state: Seed) -> int:
    """One integer from a seed, a NumPy generator of either kind, or None."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**62))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    check_number("random_state", random_state, whole=True, or_one_of=[None])
    return int(np.random.default_rng().integers(2**62) if random_state is None else random_state)
