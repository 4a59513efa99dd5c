"""What a model file must satisfy beyond its checksum, which anyone who edits it can renew.

Each check raises ``ValueError``, or whatever a value of the wrong type leads to.
"""

from collections.abc import Iterable
from typing import get_args

import numpy as np

from daskmix.core.arrays import LARGEST_VALUE
from daskmix.core.design import Numeric
from daskmix.core.options import check_choice, check_number
from daskmix.core.protocols import Family, Gate, Part
from daskmix.core.row_inputs import COMPONENT_LABELS
from daskmix.data.encoding.covariates import Categories, Knots, Spline
from daskmix.data.encoding.encoder import Encoding
from daskmix.data.encoding.preparation import Preparation, Prepared
from daskmix.data.encoding.validation import counted_columns
from daskmix.data.schema.names import as_list
from daskmix.data.schema.selectors import DAYS_A_YEAR
from daskmix.data.source import Kind, Schema
from daskmix.families.mixed import place_of
from daskmix.model.arguments import check_progress, checked_names
from daskmix.model.fit_result import FitResult, Report
from daskmix.model.stream import Stream, largest_size

_LARGEST = 1e300
_LARGEST_PARAMETER = 1e250
_ROUNDING = 1e-6
_MOST_ROWS = 2.0**62
_LATEST = 1e18  # seconds from 1970 that a date can hold


def _require(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(f"{what} is not as a fit leaves it")


def _check_numbers(
    name: str,
    values: Iterable[float],
    least: float = -_LARGEST,
    below: float = _LARGEST,
    whole: bool = False,
) -> None:
    for value in values:
        check_number(name, value, least=least, below=below, whole=whole)


def _check_names(what: str, names: Iterable[object], among: Iterable[str] | None = None) -> None:
    _require(isinstance(names, list | tuple) and all(isinstance(n, str) for n in names), what)
    _require(among is None or set(names) <= set(among), what)


def check_report(report: Report) -> None:
    _require(isinstance(report.counts, list) and isinstance(report.history, list), "the report")
    _check_numbers("a log-likelihood", [report.log_likelihood, *report.history])
    _check_numbers("a count", report.counts, 0)
    _check_numbers(
        "the total weight", [report.n_samples, sum(report.counts)], 1 / _LARGEST, below=1e60
    )
    whole = report.n_skipped, report.n_iter, report.n_passes, report.resumed_from_pass
    _check_numbers("a count", whole, 0, below=_MOST_ROWS, whole=True)
    _require(isinstance(report.converged, bool), "converged")


def check_encoding(encoding: Encoding) -> None:
    schema = encoding.schema
    _check_schema(schema)
    _require(tuple(each.name for each in encoding.coded) == schema.coded, "the list of levels")
    _require({each.name for each in encoding.covariates} == {*schema.covariates}, "a covariate")
    kinds = dict(zip(schema.covariates, schema.kinds, strict=True))
    for each in encoding.covariates:
        kind, what = kinds[each.name], f"the covariate {each.name!r}"
        _require(isinstance(each, Categories) == (kind == "categorical"), what)
        furthest = _LATEST if kind == "datetime" else LARGEST_VALUE
        if isinstance(each, Numeric):
            _check_numbers(
                what, [each.centre, each.origin, *each.quantiles], -furthest, below=furthest
            )
            _check_numbers(what, [each.scale, each.unit], 1 / _LARGEST, below=2 * furthest)
        elif isinstance(each, Knots):
            Spline(each.name, len(each.knots) - 1)  # it limits their number
            _check_numbers(what, each.knots, -furthest, below=furthest)
            _check_numbers(what, each.stretches, 1)
            _require(len(each.stretches) in (0, len(each.knots) - 1), what)
            _require(each.datetime is (kind == "datetime"), what)
    labels = (own for name, own in encoding.labels.items() if name not in COMPONENT_LABELS)
    for each in (*encoding.coded, *encoding.covariates, *labels):
        if isinstance(each, Categories):
            check_levels(each)
    if encoding.prepared is not None:
        _require(not schema.coded, "the preparation")  # it would move the levels' positions
        _check_prepared(encoding.prepared, len(schema.features))


def check_levels(column: Categories) -> None:
    levels, what = column.levels, f"a level of {column.name!r}"
    _require(isinstance(levels, tuple) and 0 < len(levels) == len(set(levels)), what)
    _require(all(isinstance(each, str | int | float) for each in levels), what)
    _require(not any(isinstance(each, float) and np.isnan(each) for each in levels), what)


def check_known_labels(labels: Categories, components: int) -> None:
    """Each component has a label, or None if no row was labelled with it."""
    _require(len(labels.levels) == components, "known_labels")
    _require(all(isinstance(each, str | int | None) for each in labels.levels), "known_labels")


def _check_schema(schema: Schema) -> None:
    for names in (schema.features, schema.covariates):
        _check_names("a column's name", names)
        _require(len(set(names)) == len(names), "a column's name")
    for names in (schema.coded, schema.predictors, schema.unmodelled):
        _check_names("a column's role", names, schema.features)
    _check_names("a covariate's kind", schema.kinds, get_args(Kind))
    _require(not {*schema.unmodelled} - {*schema.predictors}, "a column's role")
    _require(len(schema.features) > len(schema.unmodelled), "the list of features")
    _require(isinstance(schema.named, bool), "named")
    for name, value in schema.selectors.items():
        if name in ("width", "ndim"):
            check_number(name, value, least=1, below=64 if name == "ndim" else 1e9, whole=True)
        elif name in ("weights", "known_labels"):
            _check_names(name, [value])
        elif name == "inputs":
            _check_names(name, list(value), [each.name for each in schema.inputs])
            for own, columns in value.items():
                _check_names(own, columns)
                _require(len(columns) in (0, schema.width_of(schema.declared[own])), own)
        elif name == "calendars":
            _check_names(name, list(value.values()), list(DAYS_A_YEAR))
        elif name == "orders":
            for column, levels in value.items():
                _require(type(levels) is list, name)
                check_levels(Categories(column, tuple(levels)))
        elif name != "anonymous":
            _require(type(value) is list and all(isinstance(n, str | int) for n in value), name)
    places = schema.selectors.get("positions", schema.features)
    _require(len(places) == len(schema.features), "positions")


def _check_prepared(prepared: Prepared, features: int) -> None:
    kept = features if prepared.axes is None else len(prepared.axes)
    shapes = {"limits": (2, features), "axes": (kept, features), "variances": (kept + 1,)}
    for name, values in prepared.state().items():
        what = f"the preparation's {name}"
        if values is not None:
            _require(values.shape == shapes.get(name, (features,)), what)
            _require((abs(values) < _LARGEST).all(), what)
            _require(name not in ("scale", "variances") or (values > 0).all(), what)
    _require((prepared.axes is None) == (prepared.variances is None), "the preparation")
    _require(prepared.scale is None or prepared.centre is not None, "the preparation")


def check_parts(parts: tuple[Part, ...], encoding: Encoding, components: int, nbytes: int) -> None:
    """The parts must suit the columns and fit in the file's bytes, as the kernels assume."""
    gate, family = parts
    if not (isinstance(gate, Gate) and isinstance(family, Family)):
        raise ValueError("the gate or the family is not as a fit leaves it")
    features, levels = encoding.features, [len(each) for each in encoding.levels]
    numbers = len(levels) + (0 if family.conditions else sum(levels))
    # The kernels look levels up unchecked, so no row may lack a predictor's.
    wanted = {features[place_of(name, features)] for name in family.conditions}
    _require(wanted <= {*encoding.schema.predictors}, "the list of predictors")
    for names, member in family.members:
        given = [levels[place_of(name, features)] for name in member.conditions]
        own = [levels[place_of(name, features)] for name in names] or levels[: 1 if given else None]
        _require(all(bool(count) == member.categorical for count in own), "a column's family")
        numbers = max(numbers, member.n_saved(len(own), given))
    if components * numbers > nbytes:
        raise ValueError(f"it is too short for {components:,} components of its columns")


def _check_missing(counts: list[float], schema: Schema) -> None:
    what = "a count of missing values"
    _require(isinstance(counts, list) and len(counts) == 2 + len(counted_columns(schema)), what)
    _check_numbers(what, counts[:1], 1 / _LARGEST, below=1e60)
    _check_numbers(what, counts, 0, below=counts[0] * (1 + _ROUNDING))


def check_model(fitted: FitResult) -> None:
    """The parameters must be those of a distribution."""
    if fitted.report.missing is not None:
        _check_missing(fitted.report.missing, fitted.encoding.schema)
    _require(not fitted.tree or fitted.tree.n_components == fitted.n_components, "the tree")
    if fitted.report.covariates is not None:
        fitted.covariate_points()  # it checks them
    weights, model = fitted.weights, fitted.model
    _require(weights.min() >= 0 and abs(weights.sum() - 1) < _ROUNDING, "a weight")
    for term in model.terms:
        for name, values in term.state().items():
            _require((abs(values) < _LARGEST_PARAMETER).all(), name)
        _require(not (invalid := term.invalid_parameters()), " and ".join(invalid))
    with np.errstate(over="raise"):
        for name, (_, values) in fitted.variables().items():
            _require(np.isfinite(values).all(), name)
        _require(np.isfinite(fitted.components.marginals()[0]).all(), "a component's mean")
    log_densities = model.posterior(fitted.encoding.placeholder(), by_row=True).log_densities
    _require(log_densities[0] < np.inf, "the density")


def check_arguments(fitted: FitResult) -> None:
    """Check the arguments that a fitted model reads. ``fit`` checks the others."""
    arguments = fitted.arguments
    check_choice("device", arguments.device, ["cpu", "cuda"])
    check_progress(arguments.progress)
    check_number("cache_bytes", arguments.cache_bytes)
    check_number("random_state", arguments.random_state, whole=True, or_one_of=[None])
    checked_names(arguments.component_names, fitted.n_components)
    _require(isinstance(getattr(arguments, "family", ""), Family | str), "family")
    _check_names("fixed", as_list(arguments.fixed) or ())
    _require(isinstance(arguments.preparation, Preparation | None), "preparation")


def check_stream(stream: Stream, fitted: FitResult) -> None:
    origin, reservoir, watch = stream.origin, stream.reservoir, stream.watch
    components, covariates = fitted.model.n_components, fitted.encoding.covariates
    _check_numbers("a mark", stream.marks, 0, below=_MOST_ROWS, whole=True)
    check_number("the seed", origin.seed, below=2.0**63, whole=True)
    splines = [each for each in covariates if isinstance(each, Knots)]
    for each, df in zip(splines, origin.spline_dfs, strict=True):
        Spline(each.name, df)
    check_number("the half-life", stream.half_life, least=1, or_one_of=[None])
    most = largest_size(components) + 1
    check_number("the sample's size", reservoir.size, least=components, below=most, whole=True)
    check_number("the sample's rows", reservoir.rows, least=1e-9, below=_MOST_ROWS)
    _check_numbers("a threshold", [watch.spread, watch.patience], 0)
    for window in (watch.usual, *filter(None, [watch.latest])):
        check_number("a window's rows", window.rows, least=1, below=_MOST_ROWS)
        _check_numbers("a window's log-likelihood", [window.log_likelihood])
        _check_numbers("a window's count", window.counts, 0)
        _require(window.counts.shape == (components,), "a window")
    flags = origin.inherited, reservoir.whole, watch.alarmed
    _require(all(isinstance(each, bool) for each in flags), "a flag of the stream")
    _require(len(getattr(fitted.encoding.known, "levels", ())) <= components, "known_labels")
