"""The checks on what the model cannot see: skipped rows, missing values and new levels."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskmix.core.arrays import Flags, Floats
from daskmix.data.block import Block, Coded, Level
from daskmix.data.encoding.covariates import Categories, sorted_levels
from daskmix.data.encoding.encoder import Encoding
from daskmix.data.encoding.validation import counted_columns
from daskmix.drift_detection.checks import CheckResult
from daskmix.drift_detection.null_distributions import count_p_values
from daskmix.model.fitted import FittedMixture

_NAMED_LEVELS = 3
_SPARSE = 0.1  # a column with values in fewer rows is judged in proportion
_MOST_MISSING = 0.9  # assumed of a column whose share was not recorded

NewLevels = dict[int, tuple[Flags, list[Level]]]
"""For each of the ``categorical_columns`` that has any, their rows and the levels themselves."""


def categorical_columns(encoding: Encoding) -> list[Categories]:
    covariates = (each for each in encoding.covariates if isinstance(each, Categories))
    return [*encoding.coded, *covariates]


def without_new_levels(encoding: Encoding, block: Block) -> tuple[Block, NewLevels]:
    """The block, with any level that the fit did not see as a missing value."""
    coded, covariates, found = list(block.coded), list(block.covariates), {}
    for number, known in enumerate(categorical_columns(encoding)):
        is_feature = number < len(coded)
        columns: list[Any] = coded if is_feature else covariates
        at = number if is_feature else encoding.schema.covariates.index(known.name)
        column, levels = columns[at], set(known.levels)
        if levels.issuperset(column.levels):
            continue
        if new := [code for code in column.used() if column.levels[code] not in levels]:
            flags = np.isin(column.codes, new)
            found[number] = flags, [column.levels[code] for code in new]
            columns[at] = Coded(np.where(flags, -1, column.codes.astype(np.int64)), column.levels)
    if not found:
        return block, {}
    return replace(block, coded=tuple(coded), covariates=tuple(covariates)), found


@dataclass(slots=True)
class Completeness:
    """Sums over all of a period's rows, whether the model can use them or not."""

    sums: Floats
    """(3, flags) of the weights, their squares, and how many are fractions. The flags mark every
    row, the skipped rows, each column's missing values, and each one's new levels."""
    examples: dict[int, tuple[Level, ...]]
    """A few new levels of each categorical column that has any."""

    def __add__(self, other: "Completeness") -> "Completeness":
        examples = self.examples | other.examples
        for number in self.examples.keys() & other.examples.keys():
            examples[number] = first_levels({*self.examples[number], *other.examples[number]})
        return Completeness(self.sums + other.sums, examples)

    def counts(self, weighting: str) -> tuple[Floats, Floats]:
        """For each flag but the first, its share of the weight, and how many rows that rests on."""
        weights, squares, fractions = self.sums
        units = np.ones(len(weights))
        if weighting == "sampling" or (weighting == "auto" and fractions[0]):
            # One heavy row is still one row, however much of a rare flag's weight it holds.
            units = np.maximum(squares / np.maximum(weights, 1e-300), squares[0] / weights[0])
        return weights[1:] / weights[0], weights[0] / units[1:]


def first_levels(levels: Collection[Level]) -> tuple[Level, ...]:
    return sorted_levels(levels)[:_NAMED_LEVELS]


@dataclass(frozen=True)
class CompletenessChecks:
    """Compares periods with the ``reference`` rows, or else with the fit's own counts."""

    fitted: FittedMixture
    whole: Completeness
    """The sums over all the periods."""
    reference: Completeness | None
    training_rows: float
    """How many independent rows the fit had."""
    weighting: str

    def subjects(self) -> dict[str, list[tuple[None, str]]]:
        """For each check, the component (none) and the measure of each comparison."""
        encoding, levels = self.fitted.encoding, []
        for number, column in enumerate(categorical_columns(encoding)):
            named = ", ".join(map(repr, self.whole.examples.get(number, ())))
            levels.append(f"new levels[{column.name}]" + (f" such as {named}" if named else ""))
        missing = ["skipped rows", *(f"missing[{n}]" for n in counted_columns(encoding.schema))]
        return {
            "missing": [(None, measure) for measure in missing],
            "levels": [(None, measure) for measure in levels],
        }

    @property
    def _first_level(self) -> int:
        return 1 + len(counted_columns(self.fitted.encoding.schema))

    def missing(self, period: Completeness) -> CheckResult:
        own, report = slice(self._first_level), self.fitted.report
        new, rows = (each[own] for each in period.counts(self.weighting))
        old_rows: Floats | float
        if self.reference is not None:
            old, old_rows = (each[own] for each in self.reference.counts(self.weighting))
        elif report.missing is not None:
            total, *counts = report.missing
            old, old_rows = np.array(counts) / total, self.training_rows * total / report.n_samples
        else:
            return self._missing_unrecorded(new, rows)
        p = count_p_values(new, rows, old, old_rows, bounded=True)
        return CheckResult(old, new, np.abs(new - old) / np.clip((1 - old) / _SPARSE, 1e-12, 1), p)

    def _missing_unrecorded(self, new: Floats, rows: Floats) -> CheckResult:
        """Without the fit's counts, only more skipped rows and an empty column can be told."""
        report, (weights, squares, _) = self.fitted.report, self.whole.sums[:, 0]
        old, tested = np.full(len(new), np.nan), np.isclose(new, 1)
        if weights == squares or not report.n_skipped:  # the fit counted them without weights
            old[0], tested[0] = report.n_skipped / (report.n_skipped + report.n_samples), True
        most = np.nan_to_num(old, nan=_MOST_MISSING)
        p = count_p_values(new, rows, most, self.training_rows, bounded=True)
        p = np.where(tested, np.where(new > most, p, 1), np.nan)
        return CheckResult(old, new, np.maximum(new - np.nan_to_num(old), 0), p)

    def levels(self, period: Completeness) -> CheckResult:
        """Test whether new levels are more common than the training rows would predict.

        They should be as common as levels that the fit saw just once (Good and Turing).
        """
        own = slice(self._first_level, None)
        new, rows = (each[own] for each in period.counts(self.weighting))
        old_rows: Floats | float = self.training_rows
        sizes = np.array([len(each.levels) for each in categorical_columns(self.fitted.encoding)])
        old, most = np.zeros(len(new)), np.minimum(sizes / old_rows, 1)
        if self.reference is not None:
            most, old_rows = (each[own] for each in self.reference.counts(self.weighting))
            old = most
        p = np.where(new > most, count_p_values(new, rows, most, old_rows, bounded=True), 1)
        return CheckResult(old, new, np.maximum(new - old, 0), p)
