"""A fit, described in plain text."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from daskmix.core.protocols import Line
from daskmix.data.encoding.encoder import Encoding
from daskmix.data.encoding.skipped_rows import skipping_causes
from daskmix.mixture.model import Model
from daskmix.mixture.overlap import overlaps
from daskmix.model.fit_result import FitResult
from daskmix.model.plain_text import (
    align_table,
    format_count,
    format_rows,
    printable,
    to_precision,
    with_notes,
)

if TYPE_CHECKING:
    from daskmix.families.gaussian.variational import VariationalTerm
    from daskmix.gates.variational import WeightsTerm

_MOST_NAMES, _MOST_PAIRS = 40, 10
_NOTED_INFLATION = 2
_PAIR_LAYOUTS = {
    "overlap": ".3f",
    "confusion": ".1%",
    "distance": ".3g",
    "feature": "",
    "gap": ".4g",
    "variance_ratio": ".3g",
}


def heading(fitted: FitResult) -> list[str]:
    """A line that names the model, and then a line for each fact of the fit."""
    model, report, schema = fitted.model, fitted.report, fitted.encoding.schema
    kind, count = fitted.family.display_name(), fitted.components.n_components
    whole = not fitted.family.names_columns()
    structure = "".join(
        f", {name} covariances" for name in fitted.family.covariance_types() if whole
    )
    bic = model.n_parameters * math.log(report.n_samples) - 2 * report.log_likelihood
    lost = report.missing[1] if report.missing else report.n_skipped  # by weight, as all else is
    weighing = f", which weigh {format_rows(lost)}" if lost != report.n_skipped else ""
    skipped = f" ({report.n_skipped:,} more skipped{weighing})" if report.n_skipped else ""
    causes = report.missing and skipping_causes(report.missing, schema)
    unused, prepared = schema.selectors.get("unused"), fitted.encoding.prepared
    if fitted.stream is None:
        course = (
            f"{'Converged' if report.converged else 'Not converged'} after "
            f"{format_count(report.n_iter, 'iteration')} "
            f"({format_count(report.n_passes, 'pass', 'es')} over the rows)"
        ) + (f", at a tolerance of {report.tol:.3g}" if report.tol else "")
    else:
        course = "Fitted batch by batch, so the log-likelihood and BIC are estimates"
    title = f"{kind} mixture of {format_count(count, 'component')}{structure}"
    if fitted.tree:
        title = f"{format_count(fitted.tree.n_clusters, 'cluster')}: {title}"
    modelled = [name for name in schema.features if name not in schema.unmodelled]
    columns = [
        f"Features: {_join_names(modelled)}",
        *([f"Predictors: {_join_names(schema.predictors)}"] if schema.predictors else []),
    ]
    anomalies = []
    if threshold := fitted.threshold:
        anomalies.append(
            f"Anomalies: log density below {threshold.log_density:,.3f}, set to flag "
            f"{100 * threshold.rate:.3g}% of {format_rows(threshold.rows)} held-out rows"
        )
    if fitted.specified:
        return [
            title,
            *columns,
            f"Parameters: {model.n_parameters:,}, given and not fitted",
            *anomalies,
        ]
    return [
        f"{title}, and noise" if fitted.noisy else title,
        f"Rows: {format_rows(report.n_samples)}{skipped}",
        *([f"Skipped for a missing value: {causes}"] if causes else []),
        *columns,
        *([f"Columns not used: {_join_names(unused)}"] if unused else []),
        *([f"Parameters and likelihood refer to {prepared.units}"] if prepared else []),
        *([f"Covariates: {_join_names(schema.covariates)}"] if fitted.gated else []),
        f"Log-likelihood: {report.log_likelihood:,.3f}   BIC: {bic:,.3f}   "
        f"Parameters: {model.n_parameters:,}",
        course,
        *anomalies,
    ]


def describe(fitted: FitResult) -> str:
    """The text of ``summary``."""
    used, grouping = fitted.for_display()
    labels = grouping.labels
    if not fitted.family.variational or fitted.tree:
        return _describe(used, labels)
    prior = cast("WeightsTerm", fitted.model.gate).prior
    (structure,) = fitted.family.covariance_types()
    lines = [
        f"Bayesian Gaussian mixture with {used.n_components:,} of {fitted.n_components:,} "
        f"components in use, {structure} covariances",
        f"Weights: Dirichlet {'process' if prior.process else 'distribution'}, "
        f"concentration {prior.concentration:.4g}",
        f"Lower bound: {fitted.lower_bound:,.3f}",
        _describe(used, labels).partition("\n")[2],
    ]
    notes = [note] if (note := prior_caution(fitted, _NOTED_INFLATION)) else []
    if used.n_components == fitted.n_components > 1:
        notes.append("every component is in use, so the data may support more.")
    return with_notes(lines, notes)


def _describe(fitted: FitResult, labels: Sequence[str | int]) -> str:
    lines, grouping = [*heading(fitted), ""], fitted.grouping
    header = [grouping.noun, *map(str, labels)]
    table = [header, ["weight", *(f"{weight:.4g}" for weight in grouping.shares)]]
    if not fitted.specified:
        sizes = grouping.sum(np.array(fitted.report.counts))
        table.append(["rows", *(f"{size:,.0f}" for size in sizes)])
    if fitted.tree:
        table.append(["components", *(str(len(each)) for each in grouping.members)])
    for label, values, spreads in group_lines(fitted):
        cells = map(to_precision, values, 0 * values if spreads is None else spreads)
        table.append([label, *cells, ""] if fitted.noisy else [label, *cells])
    lines += align_table(table, "component_table()" if fitted.tree else "params_")
    if grouping.n_groups > 1:
        lines += _pair_lines(fitted, labels)
    if fitted.gated and not fitted.tree:  # a cluster's log odds are not linear in the covariates
        lines += [
            "",
            f"Weights: log odds against component {printable(header[1])}",
            *align_table([header, *gate_lines(fitted)], "params_"),
        ]
    return with_notes(lines, cautions(fitted, labels))


def group_lines(fitted: FitResult) -> list[Line]:
    """The figures of each group but the noise: the family's own, or a cluster's marginals."""
    components, encoding, grouping = fitted.components, fitted.encoding, fitted.grouping
    if fitted.tree is None:
        return components.table(encoding.features, encoding.levels)
    lines: list[Line] = []
    means, spreads = grouping.moments(*components.marginals())
    for j, (name, levels) in enumerate(zip(encoding.features, encoding.levels, strict=True)):
        if name in encoding.schema.unmodelled:
            continue
        if levels and (own := components.marginal_distribution(j)):
            shares = grouping.mean(own.pdf(range(len(levels)))).T.round(6)
            lines += map(Line, [f"{name}={level}" for level in levels], shares)
        elif not levels:
            lines.append(Line(f"{name} mean", means[:, j], spreads[:, j]))
            lines.append(Line(f"{name} sd", spreads[:, j]))
    return lines


def gate_lines(fitted: FitResult) -> list[list[str]]:
    """The name of each column of the gate, and then its coefficient in each component."""
    columns = zip(fitted.encoding.design.columns, fitted.gate_coefficients.T, strict=True)
    return [[name, *(f"{value:.4g}" for value in values)] for name, values in columns]


def cautions(fitted: FitResult, labels: Sequence[str | int]) -> list[str]:
    """What a reader should know before trusting the fit."""
    notes, model, own = [], fitted.model, fitted.components.n_components
    labels = fitted.labels if fitted.tree else labels
    if flagged := [
        printable(str(labels[k])) for k, flag in enumerate(model.degenerate[:own]) if flag
    ]:
        notes.append(
            f"degenerate: component {', '.join(flagged)} is empty or rests on a floor, as an "
            "outlier or a repeated value does. The floor, not the data, sets its density."
        )
    if fitted.specified:
        return notes
    excess = size_caution(model, fitted.report.n_samples)
    return notes + list(filter(None, [excess, identifiability_caution(fitted)]))


def identifiability_caution(fitted: FitResult) -> str | None:
    """Latent classes need three columns that vary, and no more parameters than free cells."""
    shape, count = fitted.components.tallies, fitted.components.n_components
    varying, free = sum(size > 1 for size in shape), fitted.components.n_parameters
    if not shape or count == 1 or not free or (fitted.gated and varying > 1):
        return None
    if varying > 2 and free + count <= math.prod(shape):
        return None
    return (
        f"the model cannot be identified from {format_count(varying, 'categorical column')} alone: "
        "very different parameters fit equally well; add columns, or use fewer components."
    )


def prior_caution(fitted: FitResult, limit: float) -> str | None:
    """The default prior is as wide as all the data, which swamps narrow clusters far apart."""
    term = cast("VariationalTerm", fitted.components)
    if term.family.belief.scale is not None:
        return None
    ample = term.counts > 10 * (term.means.shape[1] + 1)
    factors = (term.inflation() * ample[:, None] * ~term.floors.redundant).max(axis=0)
    if factors.max() < limit:
        return None
    name = printable(fitted.encoding.features[int(factors.argmax())])
    return (
        f"the default priors, which follow the spread of all the data, make a component's variance "
        f"in {name} at least {min(factors.max(), 1e6):,.0f} times that of its rows; give a "
        "smaller covariance_prior and mean_precision_prior."
    )


def size_caution(model: Model, rows: float) -> str | None:
    if (parameters := model.n_parameters) <= rows * model.components.n_cells:
        return None
    return (
        f"the model has too many parameters ({parameters:,}) for its {format_rows(rows)} rows, "
        "so its estimates are unreliable; use fewer components or features, or a simpler "
        "covariance_type."
    )


def _pair_lines(fitted: FitResult, labels: Sequence[str | int]) -> list[str]:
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
    return ["", title, *align_table(table, "pair_table()")]


def _join_names(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(map(printable, names[:_MOST_NAMES])) + more


def pair_columns(fitted: FitResult, labels: Sequence[str | int]) -> dict[str, Any]:
    """The columns of ``pair_table``, as arrays."""
    components, encoding, grouping = fitted.components, fitted.encoding, fitted.grouping
    weights = np.maximum(grouping.shares[: grouping.n_groups], 1e-100)
    plain, weighted = overlaps(components, grouping)
    first, second = np.triu_indices(len(weights), 1)
    order = np.argsort(-plain[first, second], kind="stable")
    first, second, names = first[order], second[order], np.array(labels, object)
    columns = {
        "first": names[first].tolist(),
        "second": names[second].tolist(),
        "overlap": plain[first, second],
        "confusion": weighted[first, second] / (weights[first] + weights[second]),
    }
    if not (numeric := numeric_features(encoding)):
        return columns
    means, spreads = (each[:, numeric] for each in grouping.moments(*components.marginals()))
    spreads = np.maximum(spreads, 1e-150)
    differences, ratios = means[second] - means[first], spreads[second] / spreads[first]
    squares = 2 * (differences / np.hypot(spreads[first], spreads[second])) ** 2
    # Bhattacharyya's distance between normals, which sees spreads as well as means.
    best = (squares / 4 + np.log(ratios + 1 / ratios)).argmax(axis=1)
    chosen = np.arange(len(best)), best
    return columns | {
        "distance": np.sqrt(squares.sum(axis=1)),
        "feature": [encoding.features[numeric[j]] for j in best],
        "gap": differences[chosen],
        "variance_ratio": ratios[chosen] ** 2,
    }


def numeric_features(encoding: Encoding) -> list[int]:
    """The features whose means say something: those that are modelled, and are not levels."""
    pairs = enumerate(zip(encoding.features, encoding.levels, strict=True))
    return [j for j, (name, own) in pairs if not own and name not in encoding.schema.unmodelled]
