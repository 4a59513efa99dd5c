"""A fit, described in plain text."""

import math
from collections.abc import Sequence
from typing import Any

from daskmix.estimators.fitted import Fitted
from daskmix.families.wrapping import unwrapped
from daskmix.mixture.model import Model

_MOST_LINES = 40


def describe(fitted: Fitted, labels: Sequence[Any]) -> str:
    model, report, schema = fitted.model, fitted.report, fitted.encoding.schema
    family, count = unwrapped(fitted.parts[1]), fitted.components.n_components
    structure = (
        f", {family.covariance_type} covariances" if hasattr(family, "covariance_type") else ""
    )
    bic = model.n_parameters * math.log(report.n_samples) - 2 * report.log_likelihood
    skipped = f" ({report.n_skipped:,} more skipped)" if report.n_skipped else ""
    unused, prepared = schema.selectors.get("unused"), fitted.encoding.prepared
    lines = [
        f"{type(family).__name__} mixture of {_counted(count, 'component')}{structure}"
        + ", and noise" * fitted.noisy,
        f"Rows: {report.n_samples:,.12g}{skipped}",
        f"Features: {_listed([name for name in schema.features if name not in schema.unmodelled])}",
        *([f"Predictors: {_listed(schema.predictors)}"] if schema.predictors else []),
        *([f"Columns not used: {_listed(unused)}"] if unused else []),
        *([f"Parameters and likelihood refer to {prepared.units}"] if prepared else []),
        *([f"Covariates: {_listed(schema.covariates)}"] if fitted.gated else []),
        f"Log-likelihood: {report.log_likelihood:,.3f}   BIC: {bic:,.3f}   "
        f"Parameters: {model.n_parameters:,}",
        f"{'Converged' if report.converged else 'Not converged'} after "
        f"{_counted(report.n_iter, 'iteration')} "
        f"({_counted(report.n_passes, 'pass', 'es')} over the rows)",
        "",
    ]
    header = ["component", *map(str, labels[:count]), *["noise"] * fitted.noisy]
    table = [
        header,
        ["weight", *(f"{weight:.4g}" for weight in fitted.weights)],
        ["rows", *(f"{size:,.0f}" for size in report.counts)],
    ]
    shown = fitted.components.table(fitted.encoding.features, fitted.encoding.levels)
    for label, values, spreads in shown:
        cells = map(_to_precision, values, 0 * values if spreads is None else spreads)
        table.append([label, *cells, *[""] * fitted.noisy])
    lines += _aligned(table)
    if fitted.gated:
        columns = zip(
            fitted.encoding.design_columns,
            fitted.gate_coefficients.T,
            strict=True,
        )
        rows = [[name, *(f"{value:.4g}" for value in values)] for name, values in columns]
        lines += [
            "",
            f"Weights: log odds against component {_printable(header[1])}",
            *_aligned([header, *rows]),
        ]
    return "\n".join(lines + [f"\nNote: {note}" for note in cautions(fitted, labels)])


def cautions(fitted: Fitted, labels: Sequence[Any]) -> list[str]:
    """What a reader should know before trusting the fit."""
    notes, model, own = [], fitted.model, fitted.components.n_components
    if flagged := [
        _printable(str(labels[k])) for k, flag in enumerate(model.degenerate[:own]) if flag
    ]:
        notes.append(
            f"degenerate: component {', '.join(flagged)} is empty or rests on a floor, as an "
            "outlier or a repeated value does. The floor, not the data, sets its density."
        )
    excess = too_many_parameters(model, fitted.report.n_samples)
    return notes + list(filter(None, [excess, unidentified(fitted)]))


def unidentified(fitted: Fitted) -> str | None:
    """Latent classes need three columns that vary, and no more parameters than free cells."""
    shape, count = fitted.components.tallies, fitted.components.n_components
    varying, free = sum(size > 1 for size in shape), fitted.components.n_parameters
    if not shape or count == 1 or not free or (fitted.gated and varying > 1):
        return None
    if varying > 2 and free + count <= math.prod(shape):
        return None
    return (
        f"the model cannot be identified from {_counted(varying, 'categorical column')} alone: "
        "very different parameters fit equally well; add columns, or use fewer components."
    )


def too_many_parameters(model: Model, rows: float) -> str | None:
    if (parameters := model.n_parameters) <= rows * unwrapped(model.components).n_cells:
        return None
    return (
        f"the model has too many parameters ({parameters:,}) for its {rows:,.12g} rows, so its "
        "estimates are unreliable; use fewer components or features, or a simpler covariance_type."
    )


def _to_precision(mean: float, spread: float) -> str:
    """A mean, to a hundredth of the spread about it."""
    digits = 3 + math.log10(abs(mean) / spread) if mean and spread else 0
    return f"{mean:.{min(max(math.ceil(digits), 4), 12)}g}"


def _counted(number: int, noun: str, plural: str = "s") -> str:
    return f"{number:,} {noun}{plural * (number != 1)}"


def _printable(text: str) -> str:
    """A column's name may hold characters that a terminal would obey."""
    return text if text.isprintable() else repr(text)


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_LINES:,} more" if len(names) > _MOST_LINES else ""
    return ", ".join(map(_printable, names[:_MOST_LINES])) + more


def _aligned(table: list[list[str]]) -> list[str]:
    shown = [[_printable(cell) for cell in row] for row in table[: _MOST_LINES + 3]]
    first, *widths = (max(map(len, column)) for column in zip(*shown, strict=True))
    lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in shown]
    return lines + ["... (params_ holds the rest)"] * (len(table) > len(shown))
