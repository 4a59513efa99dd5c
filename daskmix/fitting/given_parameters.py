"""A model that is specified by its parameters, and has seen no data."""

import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from daskmix.core.arrays import LARGEST_VALUE, Data, Floats, checked_array
from daskmix.core.data_summary import DataSummary
from daskmix.core.derivatives import Range
from daskmix.core.protocols import Assignment, Components, Family, Gate
from daskmix.core.queries import drive
from daskmix.core.row_inputs import merge_inputs
from daskmix.core.tile import Tile
from daskmix.data.block import Level
from daskmix.data.encoding.covariates import Categories
from daskmix.data.encoding.encoder import Encoding
from daskmix.data.encoding.validation import Validator
from daskmix.data.reading.sources import open_source
from daskmix.data.schema.names import as_list
from daskmix.data.source import Roles
from daskmix.engine.tiling import TileEngine
from daskmix.fitting.data_summary import with_totals
from daskmix.fitting.specification import gate_from, settings_of, with_columns, with_options
from daskmix.mixture.model import Model
from daskmix.model.arguments import Arguments, checked_names
from daskmix.model.file_checks import check_model
from daskmix.model.fit_result import Report, support_of, templates
from daskmix.model.fitted import FittedMixture

_ROWS = 4096
_ZERO = 1e-100  # but with a finite logarithm


def specified_fit(
    arguments: Arguments,
    weights: ArrayLike,
    parameters: Mapping[str, ArrayLike],
    features: Sequence[str] | str | None,
    levels: Mapping[str, Sequence[Level]],
) -> FittedMixture:
    """Random rows of the model stand in for data: they set its floors, and fill its report."""
    if settings_of(arguments).n_components != np.size(weights):
        raise ValueError(f"there are {np.size(weights)} weights; leave out n_components")
    gated = isinstance(arguments.gate, Gate) and arguments.gate.takes_covariates
    if arguments.noise or arguments.preparation or gated:
        raise ValueError(
            "noise, preparation and a gate with covariates are learned from data, so "
            "from_parameters takes none of them; leave them out, or use fit"
        )
    checked_names(arguments.component_names, np.size(weights))
    gate = gate_from(arguments.gate, arguments.fixed, gated=False)
    family = with_options(arguments.base_family(), False, arguments.fixed, None)
    mixing = _check_positive(
        "weights", checked_array("weights", weights, (np.size(weights),)), counted=True
    )
    if abs(mixing.sum() - 1) > 1e-6:
        raise ValueError(f"weights must sum to 1, not {mixing.sum():.8g}; divide them by their sum")
    count, free = len(mixing), cast(Family, family.without_fixed())
    encoding = _encoding(free, features, levels, parameters, count)
    like = cast(Components, templates((free,), encoding, count)[0])
    values = _values(free, like, parameters)
    term = free.with_parameters(like, values)

    rng, each = np.random.default_rng(0), max(_ROWS // count, 2 * len(encoding.features) + 2)
    try:
        with np.errstate(all="raise", under="ignore"):
            x = np.vstack([term.draw(k, each, rng) for k in range(count)]).astype(np.float64)
    except (ValueError, FloatingPointError) as error:
        raise ValueError(f"the parameters describe no distribution ({error})") from error
    if not np.abs(x).max() < LARGEST_VALUE:
        raise ValueError(f"the parameters describe no distribution within ±{LARGEST_VALUE:g}")
    order = rng.permutation(len(x))
    labels, x = order // each, x[order].T.copy()
    tile = Tile(x, weights=mixing[labels] * (_ROWS / each))
    ends = x.min(axis=1), x.max(axis=1)
    data_summary = DataSummary(
        tile, len(tile), _ROWS, *ends, names=encoding.features, levels=encoding.levels
    )
    data_summary = drive(with_totals(data_summary, free.wants), TileEngine(tile))
    own = 1.0 * (labels == np.arange(count)[:, None])
    like = cast(Components, free.start(tile, Assignment(own, own.sum(axis=1)), data_summary))
    terms = (
        gate.start(tile, Assignment(None, mixing), data_summary),
        family.restore(free.with_parameters(like, values).state()),
    )
    log_likelihood = Model(terms).posterior(tile).log_likelihood
    if not np.isfinite(log_likelihood):
        raise ValueError("the parameters describe no distribution: its density is not finite")
    report = Report(log_likelihood, (mixing * _ROWS).tolist(), _ROWS, 0, 0, 0, False, [])
    fitted = FittedMixture((gate, family), Model(terms), encoding, report, arguments)
    check_model(fitted)
    return fitted


def _encoding(
    family: Family,
    features: Sequence[str] | str | None,
    levels: Mapping[str, Sequence[Level]],
    parameters: Mapping[str, ArrayLike],
    count: int,
) -> Encoding:
    """The encoding of a made-up table with these columns, or an array if they have no names."""
    import pandas as pd

    known = {str(name): tuple(pd.Index(own).tolist()) for name, own in levels.items()}
    for name, own in known.items():
        if not own or len(set(own)) < len(own):
            raise ValueError(f"levels[{name!r}] must list different values, not {list(own)}")
    roles = with_columns(Roles(as_list(features)), family)
    names = [str(name) for name in roles.features or (known if family.categorical else ())]
    if not names and (family.conditions or family.categorical):
        needed = (
            "levels={column: [...]}" if family.categorical else "the response, as features=[...]"
        )
        raise ValueError(f"{type(family).__name__} needs {needed}")
    if len(set(names)) < len(names):
        raise ValueError(f"features must be different names, not {names}")
    columns = list(dict.fromkeys([*names, *family.conditions]))
    table: Data
    if not names:
        first: ArrayLike = next(
            (parameters[name] for name in family.names if name in parameters), []
        )
        table = np.ones((1, max(np.size(first) // count, 1)))
    elif not known and all(re.fullmatch(r"x?\d{1,4}", name) for name in columns):
        table = np.ones((1, 1 + max(int(name.removeprefix("x")) for name in columns)))
    else:
        table = pd.DataFrame(
            {name: pd.Categorical(known[name][:1]) if name in known else [1.0] for name in columns}
        )
        roles = replace(roles, features=names)
    numbers = set(names) & set(known) if not roles.categorical else ()
    if numbers:
        raise ValueError(f"{sorted(numbers)} must be numeric for this family; give them no levels")
    with closing(open_source(table, roles)) as source:
        schema = source.schema
    if set(schema.coded) != set(known):
        raise ValueError(
            f"levels must list the values of each categorical column, which are "
            f"{list(schema.coded)}; it has {list(known)}"
        )
    family.check_features(len(schema.features))
    inputs = merge_inputs(family.row_inputs)
    required = {each.name: as_list(each.column) or [] for each in inputs if each.required}
    schema = replace(schema, inputs=inputs).remembering(required)
    validator = Validator(schema, support_of(family, schema.features))
    return Encoding(validator, coded=tuple(Categories(name, known[name]) for name in schema.coded))


def _values(family: Family, like: Components, given: Mapping[str, ArrayLike]) -> dict[str, Floats]:
    """The parameters, in the order and shapes of ``params_``."""
    wanted = {name: values for name, (_, values) in like.parameters().items()}
    given = family.complete_parameters(like, given)
    if given.keys() != wanted.keys():
        raise ValueError(
            f"{type(family).__name__} needs the parameters {', '.join(wanted)}; "
            f"got {', '.join(given) or 'none'}"
        )
    values = {name: checked_array(name, given[name], own.shape) for name, own in wanted.items()}
    counted = {name for name, own in like.comparable_parameters().items() if own.events is not None}
    for name, own in like.parameter_ranges().items():
        if own is not Range.REAL:
            values[name] = _check_positive(
                name, values[name], name in counted or own is Range.PROBABILITY
            )
    return values


def _check_positive(name: str, values: Floats, counted: bool) -> Floats:
    """Positive values. A rate or probability of events may also be zero."""
    if counted:
        if (values < 0).any():
            raise ValueError(f"{name} must not be negative, but one is {values.min():g}")
        return np.maximum(values, _ZERO)
    if (values <= 0).any():
        raise ValueError(f"{name} must be above zero, but one is {values.min():g}")
    return values
