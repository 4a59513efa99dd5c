"""A fit, described in plain text."""

import math
from collections.abc import Sequence
from typing import Any

from daskmix.mixture.model import Model
from daskmix.model.fitted import Fitted
from daskmix.model.plain_text import aligned, counted, printable, to_precision, with_notes
from daskmix.model.tables import pair_columns

_MOST_NAMES, _MOST_PAIRS = 40, 10
_PAIR_LAYOUTS = {
    "overlap": ".3f",
    "confusion": ".1%",
    "distance": ".3g",
    "feature": "",
    "gap": ".4g",
    "variance_ratio": ".3g",
}


def heading(fitted: Fitted) -> list[str]:
    """A line that names the model, and then a line for each fact of the fit."""
    model, report, schema = fitted.model, fitted.report, fitted.encoding.schema
    kind, count = fitted.family.display_name(), fitted.components.n_components
    whole = not fitted.family.names_columns()
    structure = "".join(
        f", {name} covariances" for name in fitted.family.covariance_types() if whole
    )
    bic = model.n_parameters * math.log(report.n_samples) - 2 * report.log_likelihood
    skipped = f" ({report.n_skipped:,} more skipped)" if report.n_skipped else ""
    unused, prepared = schema.selectors.get("unused"), fitted.encoding.prepared
    if fitted.stream is None:
        course = (
            f"{'Converged' if report.converged else 'Not converged'} after "
            f"{counted(report.n_iter, 'iteration')} "
            f"({counted(report.n_passes, 'pass', 'es')} over the rows)"
        )
    else:
        course = "Fitted batch by batch, so the log-likelihood and BIC are estimates"
    title = f"{kind} mixture of {counted(count, 'component')}{structure}"
    columns = [
        f"Features: {_listed([name for name in schema.features if name not in schema.unmodelled])}",
        *([f"Predictors: {_listed(schema.predictors)}"] if schema.predictors else []),
    ]
    if fitted.specified:
        return [title, *columns, f"Parameters: {model.n_parameters:,}, given and not fitted"]
    return [
        title + ", and noise" * fitted.noisy,
        f"Rows: {report.n_samples:,.12g}{skipped}",
        *columns,
        *([f"Columns not used: {_listed(unused)}"] if unused else []),
        *([f"Parameters and likelihood refer to {prepared.units}"] if prepared else []),
        *([f"Covariates: {_listed(schema.covariates)}"] if fitted.gated else []),
        f"Log-likelihood: {report.log_likelihood:,.3f}   BIC: {bic:,.3f}   "
        f"Parameters: {model.n_parameters:,}",
        course,
    ]


def describe(fitted: Fitted, labels: Sequence[Any]) -> str:
    lines, report, count = [*heading(fitted), ""], fitted.report, fitted.components.n_components
    header = ["component", *map(str, labels[:count]), *["noise"] * fitted.noisy]
    table = [
        header,
        ["weight", *(f"{weight:.4g}" for weight in fitted.weights)],
    ]
    if not fitted.specified:
        table.append(["rows", *(f"{size:,.0f}" for size in report.counts)])
    shown = fitted.components.table(fitted.encoding.features, fitted.encoding.levels)
    for label, values, spreads in shown:
        cells = map(to_precision, values, 0 * values if spreads is None else spreads)
        table.append([label, *cells, *[""] * fitted.noisy])
    lines += aligned(table, "params_")
    if count > 1:
        lines += _pairs(fitted, labels)
    if fitted.gated:
        lines += [
            "",
            f"Weights: log odds against component {printable(header[1])}",
            *aligned([header, *gate_lines(fitted)], "params_"),
        ]
    return with_notes(lines, cautions(fitted, labels))


def gate_lines(fitted: Fitted) -> list[list[str]]:
    """The name of each column of the gate, and then its coefficient in each component."""
    columns = zip(fitted.encoding.design_columns, fitted.gate_coefficients.T, strict=True)
    return [[name, *(f"{value:.4g}" for value in values)] for name, values in columns]


def cautions(fitted: Fitted, labels: Sequence[Any]) -> list[str]:
    """What a reader should know before trusting the fit."""
    notes, model, own = [], fitted.model, fitted.components.n_components
    if flagged := [
        printable(str(labels[k])) for k, flag in enumerate(model.degenerate[:own]) if flag
    ]:
        notes.append(
            f"degenerate: component {', '.join(flagged)} is empty or rests on a floor, as an "
            "outlier or a repeated value does. The floor, not the data, sets its density."
        )
    if fitted.specified:
        return notes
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
        f"the model cannot be identified from {counted(varying, 'categorical column')} alone: "
        "very different parameters fit equally well; add columns, or use fewer components."
    )


def too_many_parameters(model: Model, rows: float) -> str | None:
    if (parameters := model.n_parameters) <= rows * model.components.n_cells:
        return None
    return (
        f"the model has too many parameters ({parameters:,}) for its {rows:,.12g} rows, so its "
        "estimates are unreliable; use fewer components or features, or a simpler covariance_type."
    )


def _pairs(fitted: Fitted, labels: Sequence[Any]) -> list[str]:
    columns = pair_columns(fitted, labels)
    total, layouts = len(columns["first"]), {k: v for k, v in _PAIR_LAYOUTS.items() if k in columns}
    table = [["pair", *(name.replace("_", " ") for name in layouts)]]
    for at in range(min(total, _MOST_PAIRS)):
        cells = (format(columns[name][at], layout) for name, layout in layouts.items())
        table.append([f"{columns['first'][at]}, {columns['second'][at]}", *cells])
    title = (
        f"The {_MOST_PAIRS} of {total:,} pairs that overlap most"
        if total > _MOST_PAIRS
        else "Pairs"
    )
    return ["", title, *aligned(table, "pair_table()")]


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(map(printable, names[:_MOST_NAMES])) + more
