"""What a fit leaves behind: its parameters, the encoding of its columns, and its report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any, Self, TypeAlias, cast

import numpy as np

from daskmix.core.arrays import Flags, Floats
from daskmix.core.data_summary import DataSummary
from daskmix.core.options import check_choice, check_number
from daskmix.core.protocols import Assignment, Components, Family, Part, Term
from daskmix.core.tile import Tile
from daskmix.data.block import Level
from daskmix.data.encoding.encoder import Encoding
from daskmix.data.encoding.validation import Support
from daskmix.data.schema.names import as_list, quote
from daskmix.families.mixed import place_of
from daskmix.gates.averaging import AveragedGate, restore_points, summary_points
from daskmix.mixture.anomalies import AnomalyThreshold
from daskmix.mixture.grouping import Grouping
from daskmix.mixture.merge_tree import MergeTree
from daskmix.mixture.model import Model
from daskmix.mixture.predictions import Prediction
from daskmix.model.arguments import Arguments, checked_names
from daskmix.model.stream import Stream, merge_pieces

if TYPE_CHECKING:
    import xarray

Variables: TypeAlias = dict[str, tuple[tuple[str, ...], Floats]]
"""The dimensions and the values of each parameter, by name."""
NewNames: TypeAlias = Sequence[str] | Mapping[Any, str] | None
"""A name for every group; new names by present name or number; or None for numbers."""
_NO_PROBABILITY = 1e-90  # a fit keeps a zero just above 0, so that its logarithm is finite


@dataclass(frozen=True)
class Report:
    """How the fit went. Every field is a JSON value."""

    log_likelihood: float
    counts: list[float]
    """The weight of the rows in each component."""
    n_samples: float
    n_skipped: int
    n_iter: int
    n_passes: int
    converged: bool
    history: list[float]
    resumed_from_pass: int = 0
    missing: list[float] | None = None
    """The ``missing_counts`` of the input, if they were kept."""
    tol: float | None = None
    """The tolerance in nats, if the fit had one."""
    covariates: dict[str, Any] | None = None
    """The ``summary_points`` of the covariates, if the fit had any and they were kept."""


@dataclass(frozen=True)
class FitResult:
    """The values of a fitted model. ``FittedMixture`` adds the methods that read or write."""

    parts: tuple[Part, ...]
    """The gate and the family."""
    model: Model
    """Their parameters."""
    encoding: Encoding
    """How the columns of an input become the model's features and covariates."""
    report: Report
    arguments: Arguments
    """The arguments of the fit. They include the device and how to show progress."""
    stream: Stream | None = None
    """What ``partial_fit`` carries from one batch to the next."""
    input_paths: frozenset[str] = frozenset()
    """The local files, folders and patterns that it was fitted to, which ``save`` must spare."""
    tree: MergeTree | None = None
    """How the components join into clusters, or None for a plain mixture."""
    threshold: AnomalyThreshold | None = None
    """What makes a row an anomaly, if held-out rows have set that."""

    def with_arguments(self, **changes: Any) -> Self:
        """The same fit with, for example, another device or other names for its components."""
        return replace(self, arguments=replace(self.arguments, **changes))

    def with_names(self, names: NewNames) -> Self:
        """The same fit with other names for its clusters, or else for its components."""
        grouping, own = self.grouping, None
        if names is not None:
            own = _new_names(names, grouping.labels[: grouping.n_groups], grouping.noun)
        if self.tree:
            return replace(self, tree=replace(self.tree, names=own))
        return self.with_arguments(component_names=own and list(own))

    def with_unseen(self, unseen: str) -> Self:
        """The fit, only for predictions, to which a new level is an "error" or is "missing".

        A level that is known, but was in none of the fit's rows, is a missing value in either case.
        """
        check_choice("unseen", unseen, ["error", "missing"])
        encoding, ignored = self.encoding, self._levels_without_rows
        if unseen == encoding.unseen and ignored == encoding.ignored:
            return self
        fitted = replace(self, encoding=replace(encoding, unseen=unseen, ignored=ignored))
        averages = self.gated and unseen != encoding.unseen
        return fitted.averaging(self.covariate_points()) if averages else fitted

    @cached_property
    def _levels_without_rows(self) -> dict[str, frozenset[Level]]:
        """Each feature's levels that no component can give, as a warm start may leave them."""
        found, encoding = {}, self.encoding
        for each in () if self.specified else encoding.coded:
            if marginal := self.components.marginal_distribution(
                encoding.features.index(each.name)
            ):
                largest = marginal.pdf(np.arange(len(each.levels))).max(axis=0)
                if levels := frozenset(compress(each.levels, largest < _NO_PROBABILITY)):
                    found[each.name] = levels
        return found

    def averaging(self, points: Tile | None) -> Self:
        """The fit, only for predictions, with a gate that averages over flagged covariates."""
        gate, columns = self.model.gate, self.encoding.design.columns_by_name
        averaged = AveragedGate(getattr(gate, "term", gate), columns, points, self.weights)
        return replace(self, model=Model((cast(Term, averaged), self.model.components)))

    def covariate_points(self) -> Tile | None:
        """Made-up rows with the distribution of the fit's covariates, if the model has them."""
        saved, encoding = self.report.covariates, self.encoding
        if self.stream is not None and (pieces := self.stream.reservoir.pieces):
            tile = encoding(merge_pieces(pieces).as_block(), 0)
            tile = tile.take(np.random.default_rng(0).permutation(len(tile)))
            gate = self.model.gate.design_coefficients()
            saved = summary_points(tile, gate, encoding.design.columns_by_name)
        return None if saved is None else restore_points(saved, encoding.placeholder())

    @property
    def family(self) -> Family:
        return cast(Family, self.parts[1])

    @property
    def gated(self) -> bool:
        return bool(self.encoding.covariates)

    @property
    def specified(self) -> bool:
        """Whether the parameters were given. The report is then of random rows of the model."""
        return self.stream is None and not self.report.n_passes

    @property
    def noisy(self) -> bool:
        return bool(self.family.background)

    @property
    def components(self) -> Components:
        """The family's own components, without the noise."""
        return self.model.components.foreground()

    @property
    def gate_coefficients(self) -> Floats:
        return self.encoding.design.in_own_units(self.model.gate.design_coefficients())

    @property
    def weights(self) -> Floats:
        """The weights, with any noise last. With a gate, each component's share of the rows."""
        if self.gated:
            return np.array(self.report.counts) / sum(self.report.counts)
        return self.model.gate.mixing_weights()

    def variables(self) -> Variables:
        """Each parameter in the user's units, with its dimensions after ``component``."""
        own = self.components.n_components
        variables = {"weights": ((), self.weights[:own]), **self.components.parameters()}
        if self.gated:
            variables["gate_coefficients"] = (("covariate",), self.gate_coefficients[:own])
        return variables

    def noise_variables(self) -> Variables:
        """The parameters of the noise, with all their dimensions."""
        if not self.noisy:
            return {}
        with np.errstate(over="ignore"):
            volume = np.exp(self.model.components.background_log_volume())
        variables: Variables = {
            "noise_weight": ((), self.weights[-1]),
            "hypervolume": ((), volume),
        }
        if self.gated:
            variables["noise_gate_coefficients"] = (("covariate",), self.gate_coefficients[-1])
        return variables

    @property
    def n_components(self) -> int:
        """How many components remain after dropping and merging. Noise is not counted."""
        return self.components.n_components

    @property
    def labels(self) -> list[str] | list[int]:
        """What to call each component, and then any noise: its name, or else its number."""
        if (names := self.arguments.component_names) is None:
            return [*range(self.model.n_components)]
        return [*checked_names(names, self.n_components), *self._noise_label]

    @property
    def grouping(self) -> Grouping:
        """The groups that predictions refer to: the clusters, or else the components."""
        if (tree := self.tree) is None:
            return self._ungrouped(self.labels)
        numbers = np.append(tree.clusters, [tree.n_clusters] * self.noisy).astype(np.int64)
        labels = [*tree.names, *self._noise_label] if tree.names else range(numbers.max() + 1)
        return Grouping("cluster", [*labels], numbers, self.weights, self.noisy)

    def _ungrouped(self, labels: Sequence[str | int]) -> Grouping:
        return Grouping("component", [*labels], np.arange(len(labels)), self.weights, self.noisy)

    def for_display(self) -> tuple[Self, Grouping]:
        """The fit without empty components, and its groups, in which any noise is so labelled."""
        used, labels = self.drop_empty()
        if self.tree is None:
            return used, used._ungrouped(labels)
        grouping = self.grouping
        labels = [*grouping.labels[: grouping.n_groups], *self._noise_label]
        return used, replace(grouping, labels=labels)

    def prediction(self, *names: str, top: int = 1) -> Prediction:
        """The function from a tile to the named results, by group."""
        check_number("k", top, least=1, whole=True)
        if top > (count := len((grouping := self.grouping).labels)):
            raise ValueError(f"the model has only {count} {grouping.noun}s, so it has no top {top}")
        if self.threshold is None and "anomaly" in names:
            raise ValueError(
                "the model has no anomaly threshold; set one on held-out rows with fit_threshold "
                "or daskmix threshold"
            )
        limit = self.threshold.log_density if self.threshold else -np.inf
        return Prediction(self.model, names, grouping, int(top), limit)

    @property
    def _noise_label(self) -> list[str]:
        return ["noise"] if self.noisy else []

    @property
    def degenerate(self) -> Flags:
        """(K,) whether each component rests on a floor."""
        return self.model.degenerate[: self.n_components]

    @property
    def lower_bound(self) -> float:
        """The mean log-likelihood, or a variational fit's bound on the evidence of all the rows."""
        report = self.report
        if self.family.variational:
            return report.log_likelihood - self.model.penalty(np.array(report.counts))
        return float(report.log_likelihood / report.n_samples)

    @property
    def unconverged(self) -> bool:
        """Whether the fit was asked to converge, and did not."""
        return bool(self.arguments.tol and self.arguments.max_iter and not self.report.converged)

    def facts(self) -> dict[str, float]:
        """The figures that describe the fit. A model that has seen no rows has none about them."""
        facts = {**vars(self.report), "n_components": self.n_components}
        if self.tree:
            facts["n_clusters"] = self.tree.n_clusters
        if self.threshold:
            facts["anomaly_threshold"] = self.threshold.log_density
            facts["anomaly_rate"] = self.threshold.rate
        del facts["counts"], facts["history"], facts["missing"], facts["covariates"]
        if facts["tol"] is None:
            del facts["tol"]
        if self.specified:
            del facts["log_likelihood"], facts["n_samples"], facts["n_skipped"]
        return facts

    def params(self, wrap: Callable[[Floats], Floats] = np.array) -> "xarray.Dataset":
        """Every parameter, with a leading ``component`` dimension. ``wrap`` copies each array."""
        import xarray

        variables = {
            name: (("component", *dims), wrap(np.asarray(values)))
            for name, (dims, values) in self.variables().items()
        }
        for name, (dims, values) in self.noise_variables().items():
            variables[name] = dims, wrap(np.asarray(values))
        labels = {
            "component": self.labels[: self.n_components],
            **self.components.coordinates(self.encoding.features, self.encoding.levels),
            "covariate": self.encoding.design.columns,
        }
        used = {dim for dims, _ in variables.values() for dim in dims}
        units = {"units": self.encoding.prepared.units} if self.encoding.prepared else {}
        return xarray.Dataset(variables, {dim: labels[dim] for dim in labels if dim in used}, units)

    def drop_empty(self) -> tuple[Self, list[str | int]]:
        """The fit without the components that variational Bayes left empty, and its labels."""
        names: list[str | int] = [*self.labels[: self.n_components], *self._noise_label]
        if not self.family.variational or self.tree:  # a tree refers to every component
            return self, names
        used = np.flatnonzero(self.model.components.components_in_use())
        report = replace(self.report, counts=[self.report.counts[k] for k in used])
        fewer, names = (
            replace(self, model=self.model.take(used), report=report),
            [names[k] for k in used],
        )
        named = self.arguments.component_names is not None
        return fewer.with_arguments(component_names=names) if named else fewer, names


def _new_names(given: NewNames, present: Sequence[str | int], noun: str) -> tuple[str, ...]:
    names = list(as_list(given) or ())
    if isinstance(given, Mapping):
        names = [*map(str, present)]
        places: dict[object, int] = {key: at for at in range(len(names)) for key in (at, str(at))}
        places |= {name: at for at, name in enumerate(names)}
        for old, new in given.items():
            if old not in places:
                raise ValueError(f"the model has no {noun} {old!r}; it has {quote(present, 20)}")
            names[places[old]] = new
    try:
        return checked_names(names, len(present))
    except ValueError as error:
        raise ValueError(str(error).replace("component_names", f"the {noun}s' names", 1)) from None


def support_of(family: Family, features: Sequence[str]) -> tuple[Support, ...]:
    """The values that each group of columns may take."""
    return tuple(
        Support(each.allows, each.support, tuple(features[place_of(n, features)] for n in names))
        for names, each in family.members
        if each.support is not None
    )


def templates(parts: tuple[Part, ...], encoding: Encoding, components: int) -> list[Term]:
    """Terms of the right shapes, fitted to nothing. Saved terms must match them."""
    tile, responsibilities = encoding.placeholder(), np.ones((components, 1))
    data_summary = DataSummary(
        tile,
        1,
        1.0,
        tile.x[:, 0],
        tile.x[:, 0],
        names=encoding.features,
        levels=encoding.levels,
        labels=encoding.label_levels,
    )
    return [
        part.start(tile, Assignment(responsibilities, responsibilities[:, 0]), data_summary)
        for part in parts
    ]
