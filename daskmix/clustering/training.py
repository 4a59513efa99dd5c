"""From arguments, or from a fitted mixture, to a fit with clusters."""

import math
import warnings
from dataclasses import fields, replace

from daskmix.clustering.components import components_for_clusters
from daskmix.clustering.linkage import link, natural_count
from daskmix.clustering.rows import draw_memberships
from daskmix.core.arrays import Columns, Data
from daskmix.core.errors import DataError
from daskmix.core.options import check_number
from daskmix.core.queries import Engine, Run, drive
from daskmix.data.source import Roles
from daskmix.em.loop import Observer, converge
from daskmix.em.plain import PlainEM
from daskmix.em.state import evaluate
from daskmix.em.subsample import Subsample
from daskmix.fitting.specification import Specification
from daskmix.fitting.training import Training, TrainingData
from daskmix.mixture.model import Model
from daskmix.model.arguments import Arguments, ClusteringArguments, MixtureArguments
from daskmix.model.fitted import FittedMixture
from daskmix.model.summary import size_caution
from daskmix.search.plan import Outcome


def combine_fit(
    fitted: FittedMixture,
    X: Data,
    n_clusters: int | str = "auto",
    covariates: Columns = None,
    sample_weight: Columns = None,
    **inputs: Columns,
) -> FittedMixture:
    """The fit with its components joined into clusters, in one pass over the rows."""
    _check_n_clusters(n_clusters, fitted.n_components)
    plain = _as_point_estimate(replace(fitted, tree=None, stream=None))
    with plain.passes_over(X, covariates, sample_weight, inputs, predicting=True) as opened:
        engine, source = opened
        found = _with_tree(plain, engine, source.rows)
    arguments = _converted(plain, ClusteringArguments, n_clusters=n_clusters)
    return with_n_clusters(replace(found, arguments=arguments), n_clusters)


def with_n_clusters(fitted: FittedMixture, n_clusters: int | str) -> FittedMixture:
    """The fit with its tree cut elsewhere."""
    assert fitted.tree is not None
    _check_n_clusters(n_clusters, fitted.n_components)
    count = natural_count(fitted.tree.heights) if n_clusters == "auto" else int(n_clusters)
    return replace(fitted, tree=fitted.tree.cut(count))


def mixture_of(fitted: FittedMixture) -> FittedMixture:
    """The fit without its clusters, with the arguments of a plain mixture."""
    return replace(fitted, tree=None, arguments=_converted(fitted, MixtureArguments))


def _converted(fitted: FittedMixture, kind: type[MixtureArguments], **more: object) -> Arguments:
    """The fit's arguments for another estimator, with the family and the size that it has."""
    values = {each.name: getattr(fitted.arguments, each.name) for each in fields(Arguments)}
    values |= {"family": fitted.family.foreground(), "n_components": fitted.n_components, **more}
    return kind(**values)


def _as_point_estimate(fitted: FittedMixture) -> FittedMixture:
    """A variational fit's components in use, as a plain mixture. Any other fit is kept."""
    if not fitted.family.variational:
        return fitted
    used, names = fitted.drop_empty()
    parts = tuple(part.without_posterior() for part in used.parts)
    terms = (part.restore(term.state()) for part, term in zip(parts, used.model.terms, strict=True))
    plain = replace(used, parts=parts, model=Model(tuple(terms)), threshold=None)
    return plain.with_arguments(component_names=used.arguments.component_names and names)


def _with_tree(fitted: FittedMixture, engine: Engine, rows: int) -> FittedMixture:
    return replace(fitted, tree=link(drive(draw_memberships(fitted, rows), engine)))


def _check_n_clusters(n_clusters: int | str, n_components: int | str) -> None:
    check_number("n_clusters", n_clusters, least=1, whole=True, or_one_of=["auto"])
    if "auto" not in (n_clusters, n_components) and int(n_clusters) > int(n_components):
        raise ValueError(
            f"n_clusters is {n_clusters}, but the mixture has only {n_components} components; "
            "ask for fewer clusters, or fit more components"
        )


class ClusteringTraining(Training):
    """Fits a mixture that is only as fine as its clusters need, and joins its components."""

    arguments: ClusteringArguments

    @property
    def chooses_family(self) -> bool:
        return self.settings.grows and self.arguments.family == "gaussian"

    def fit(self, data: TrainingData) -> FittedMixture:
        fitted = super().fit(data)
        if self.chooses_family and (excess := size_caution(fitted.model, fitted.report.n_samples)):
            warnings.warn(excess, UserWarning, stacklevel=6)
        if (previous := self.start.previous) and previous.tree:
            return replace(fitted, tree=previous.tree)
        fitted = _with_tree(fitted, data.unrecorded, data.sample.data_summary.rows)
        return replace(fitted, report=replace(fitted.report, n_passes=data.passes()))

    def grow(self, data: TrainingData) -> tuple[Subsample, Model]:
        wanted, rows = self.arguments.n_clusters, data.sample.data_summary.rows
        if (least := 1 if wanted == "auto" else int(wanted)) > rows:
            raise DataError(
                f"n_clusters={wanted} is more than the rows that can be used "
                f"(n_samples = {rows}); ask for fewer clusters, or give more rows"
            )
        return components_for_clusters(data.sample, data.rng, least, self.chooses_family)

    def converge(self, data: TrainingData, start: Model | None, observe: Observer) -> Run[Outcome]:
        """A grown model has almost converged, so a few plain steps cost less than a solver."""
        sample, settings = data.sample, data.settings
        plain = self.settings.grows and settings.tol == "loose" and not self.arguments.prunes
        if start is None or not plain or sample.is_all_rows or self.arguments.preparation:
            return (yield from super().converge(data, start, observe))
        solver = _LooseEM((yield from evaluate(sample.smoothed(start))))
        tol = settings.tolerance(start.n_parameters, sample.data_summary)
        converged = yield from converge(solver, tol, settings.max_iter, observe, sample.clock)
        return Outcome(solver.state, converged)


class _LooseEM(PlainEM):
    """It stops once a step gains little. Further steps make clusters share their tails again."""

    def remaining_gain(self, tol: float) -> float:
        return math.inf if self._previous is None else abs(self.state.gain_over(self._previous))


class ClusteringSpecification(Specification):
    training_class = ClusteringTraining
    arguments: ClusteringArguments

    def __init__(self, arguments: ClusteringArguments) -> None:
        super().__init__(arguments)
        _check_n_clusters(arguments.n_clusters, arguments.n_components)

    def fit(self, X: Data, roles: Roles, previous: FittedMixture | None = None) -> FittedMixture:
        arguments, wanted = self.arguments, self.arguments.n_clusters
        types = previous.family.covariance_types() if previous else set()
        if arguments.family == "gaussian" and len(types) == 1:  # keep the type that was chosen
            chosen = ClusteringSpecification(arguments.with_covariance_type(types.pop()))
            return replace(chosen.fit(X, roles, previous), arguments=arguments)
        fitted = super().fit(X, roles, previous)
        return fitted if wanted == "auto" else with_n_clusters(fitted, wanted)
