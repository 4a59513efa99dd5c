"""Running a variational fit."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from daskmix.bayes.variational_fit import VariationalFit
from daskmix.clustering.training import ClusteringSpecification
from daskmix.core.arrays import Data
from daskmix.core.options import check_choice, check_number
from daskmix.core.protocols import Gate
from daskmix.core.queries import drive
from daskmix.data.source import Roles, Source
from daskmix.em.state import EMState
from daskmix.fitting.specification import Specification
from daskmix.fitting.training import History, Training
from daskmix.gates.variational import VariationalWeights
from daskmix.model.arguments import (
    Arguments,
    BayesianArguments,
    ClusteringArguments,
    GaussianArguments,
)
from daskmix.model.fitted import FittedMixture
from daskmix.model.summary import prior_caution

_WEIGHT_PRIORS = ("dirichlet_process", "dirichlet_distribution")
_WARNED_INFLATION = 10


class VariationalTraining(Training):
    def run(self, source: Source) -> FittedMixture:
        # Components that the rows cannot support stay empty, so no size is too large.
        with self.open(source, warn_of_size=False) as data:
            history = _Bounds(self.settings, data, report=self.verbosity.iteration)
            run = VariationalFit(data.sample, self.settings, data.rng, history).run(data.start)
            state, converged = drive(run, data.engine)
        fitted = data.fitted(self.parts, state, converged, history.ending_at(state))
        if caution := prior_caution(fitted, _WARNED_INFLATION):
            warnings.warn(caution, UserWarning, stacklevel=4)
        return fitted


class VariationalSpecification(Specification):
    training_class = VariationalTraining

    def __init__(self, arguments: BayesianArguments) -> None:
        super().__init__(arguments)
        kind, count = arguments.weight_concentration_prior_type, self.settings.n_components
        given = arguments.weight_concentration_prior
        check_choice("weight_concentration_prior_type", kind, _WEIGHT_PRIORS)
        check_number("weight_concentration_prior", given, least=1e-100, or_one_of=[None])
        self._gate = VariationalWeights(
            kind == "dirichlet_process", float(given or 1 / count), int(count)
        )

    def fit(self, X: Data, roles: Roles, previous: FittedMixture | None = None) -> FittedMixture:
        """The priors depend on the number of components, so a plain mixture first chooses that."""
        if not self.settings.grows:
            return super().fit(X, roles, previous)
        arguments = self.arguments
        if (sized := previous) is None:
            names = arguments.defaults().keys() & GaussianArguments.defaults().keys()
            values = {name: getattr(arguments, name) for name in names}
            plain = replace(GaussianArguments(**values), max_iter=0, checkpoint=None, verbose=0)
            sized = Specification(plain).fit(X, roles)
        known = specification_for(replace(arguments, n_components=sized.n_components))
        return replace(known.fit(X, roles, previous), arguments=arguments)

    def gate(self, gated: bool) -> Gate:
        return self._gate

    @contextmanager
    def training(
        self, X: Data, roles: Roles, previous: FittedMixture | None = None
    ) -> Iterator[tuple[Training, Source]]:
        if roles.covariates is not None:
            raise ValueError(
                "BayesianGaussianMixture takes no covariates, as a gate has no conjugate prior; "
                "use GaussianMixture"
            )
        with super().training(X, roles, previous) as opened:
            yield opened


def specification_for(arguments: Arguments) -> Specification:
    """The variational fit, the clustering or the plain fit, whichever the arguments describe."""
    if isinstance(arguments, BayesianArguments):
        return VariationalSpecification(arguments)
    if isinstance(arguments, ClusteringArguments):
        return ClusteringSpecification(arguments)
    return Specification(arguments)


class _Bounds(History):
    """Keeps and shows the bound, in place of the log-likelihood."""

    measure = "lower bound"

    def value_at(self, state: EMState) -> float:
        return state.objective

    bound_at = value_at
