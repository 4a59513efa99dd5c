"""Refusing a model that is too large to fit, as soon as its size is known."""

from collections.abc import Mapping

from daskmix.core.design import Numeric
from daskmix.core.protocols import Family, Part
from daskmix.data.encoding.encoder import Encoding
from daskmix.data.encoding.validation import Validator
from daskmix.data.source import Schema
from daskmix.engine.memory import require_memory
from daskmix.model.fit_result import templates

# Sets of statistics or parameters that are alive at once, from the peak memory of wide fits.
_SETS, _SETS_A_START = 12, 3
_ROWS_A_COMPONENT = 8  # the fewest that a start is made from


def check_memory(
    family: Family, components: int, levels: Mapping[str, int], rows: int, starts: int = 0
) -> None:
    """``levels`` has the number for each feature that the model sees, or 1 if that is unknown."""
    components = int(components)
    each = sum(
        member.n_statistics([levels.get(name, 1) for name in names or levels])
        for names, member in family.members
    )
    numbers = (_SETS + _SETS_A_START * starts) * each
    if starts:  # a start holds every component's responsibility for each of its rows
        numbers += min(_ROWS_A_COMPONENT * components, rows)
    remedy = (
        "use fewer of either, a diagonal covariance_type, dm.FactorAnalyzer or principal components"
    )
    require_memory(
        8 * components * numbers,
        f"fitting {components:,} components to {len(levels):,} features",
        f"{remedy}, or one start such as init_params='kmeans'" if starts > 1 else remedy,
    )


def check_gate(gate: Part, components: int, schema: Schema) -> None:
    """Let the gate refuse its size unread, if each covariate is a number, and so one column."""
    if schema.kinds and "categorical" not in schema.kinds:
        alone = Schema(("x",), covariates=schema.covariates, kinds=schema.kinds)
        columns = tuple(Numeric(name, 0, 1) for name in schema.covariates)
        templates((gate,), Encoding(Validator(alone), columns), components)
