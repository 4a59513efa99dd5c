"""Standard errors and intervals of a fitted model."""

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from daskmix.core.arrays import Columns, Data
from daskmix.core.options import check_choice
from daskmix.core.queries import drive
from daskmix.core.row_inputs import KNOWN_LABELS
from daskmix.data.block import Block, Level
from daskmix.data.encoding.covariates import Categories, sorted_levels
from daskmix.data.encoding.encoder import Encoding, coded_labels
from daskmix.engine.passes import SourceEngine
from daskmix.fitting.data_summary import label_numbering
from daskmix.model.arguments import checked_names
from daskmix.model.fit_result import Report
from daskmix.model.fitted import FittedMixture
from daskmix.model.plain_text import printable
from daskmix.uncertainty.delta_method import KINDS, ParameterErrors, errors_of
from daskmix.uncertainty.layout import ParameterLayout

if TYPE_CHECKING:
    import xarray


_MOST_NAMED = 6
_SHORTFALL = 0.1  # nats: the estimates are then about half a standard error from the maximum


@dataclass(frozen=True)
class Uncertainty:
    """The standard errors of every variable in ``params_``, and the intervals that they give."""

    params: "xarray.Dataset"
    found: dict[str, ParameterErrors]
    kind: str

    def standard_errors(self) -> "xarray.Dataset":
        errors = self.params.copy(data={name: own.errors for name, own in self.found.items()})
        return errors.assign_attrs(kind=self.kind, reasons=self.reasons())

    def intervals(self, level: float) -> "xarray.Dataset":
        bounds = {
            name: ((*values.dims, "bound"), self.found[str(name)].bounds(values.to_numpy(), level))
            for name, values in self.params.items()
        }
        intervals = self.params.assign(bounds).assign_coords(bound=["lower", "upper"])
        return intervals.assign_attrs(kind=self.kind, level=level, reasons=self.reasons())

    def label(self, name: str, place: tuple[int, ...]) -> str:
        """An entry's name, such as ``means[0, height]``, with any control characters quoted."""
        values = self.params[name]
        at = [
            str(values[dim].values[i]) if dim in values.coords else str(i)
            for dim, i in zip(values.dims, place, strict=True)
        ]
        return printable(f"{name}[{', '.join(at)}]" if at else name)

    def reasons(self) -> str:
        """One line for each parameter and each reason for a NaN in it."""
        lines = []
        for name, own in self.found.items():
            for reason in sorted(set(map(str, own.reasons.flat)) - {""}):
                places = np.argwhere(own.reasons == reason)
                named = ", ".join(self.label(name, place) for place in places[:_MOST_NAMED])
                if len(places) > _MOST_NAMED:
                    named += f" and {len(places) - _MOST_NAMED:,} more"
                lines.append(f"{named}: {reason}")
        return "\n".join(lines)


def uncertainty_of(
    fitted: FittedMixture,
    X: Data,
    kind: str = "observed",
    covariates: Columns = None,
    sample_weight: Columns = None,
    **inputs: Columns,
) -> Uncertainty:
    """Read the rows of the fit, once or at most twice, for the errors of every parameter."""
    if fitted.family.variational:
        raise ValueError(
            "BayesianGaussianMixture has no standard_errors or confidence_intervals; "
            "use its credible_intervals, or dm.sample_posterior"
        )
    check_choice("kind", kind, KINDS)
    params = fitted.params()
    layout = ParameterLayout(fitted.model, fitted.family, np.array(fitted.report.counts))
    own_units = fitted.encoding.design.in_own_units(np.eye(layout.gate.columns)).T
    with rows_of_the_fit(fitted, X, covariates, sample_weight, inputs) as (engine, _, _):
        estimates = drive(errors_of(layout, kind, own_units, engine.passes > 0), engine)

    own, found = fitted.n_components, estimates.parameters
    errors = {name: each[:own] for name, each in found.items()}
    if fitted.noisy:
        errors |= {"noise_weight": found["weights"][own], "hypervolume": ParameterErrors.zero(())}
        if fitted.gated:
            errors["noise_gate_coefficients"] = found["gate_coefficients"][own]
    uncertainty = Uncertainty(params, errors, kind)
    if caution := caution_about(fitted, estimates.log_likelihood, estimates.shortfall):
        warnings.warn(caution, UserWarning, stacklevel=3)
    if reasons := uncertainty.reasons():
        warnings.warn(f"no standard error for\n{reasons}", UserWarning, stacklevel=3)
    return uncertainty


@contextmanager
def rows_of_the_fit(
    fitted: FittedMixture,
    X: Data,
    covariates: Columns,
    sample_weight: Columns,
    inputs: Mapping[str, Columns],
) -> Iterator[tuple[SourceEngine, Encoding, int]]:
    """An engine for the rows with any known labels, its encoding, and the number of rows."""
    encoding, labels = fitted.encoding, KNOWN_LABELS.name
    labelled = inputs.get(labels) is not None or labels in encoding.schema.remembered
    # A stream is ready for labels, whether or not it has had any.
    if encoding.known is not None and not labelled and fitted.stream is None:
        raise ValueError("the fit had known_labels, so its errors need them too; pass them")
    passes = fitted.passes_over(X, covariates, sample_weight, inputs, labelled=True, device="cpu")
    with passes as (engine, source):
        if labelled and encoding.known is None:  # some model files lack their numbering
            numbering = _numbering(fitted, engine.fold(_LabelsSeen()))
            encoding = encoding.with_labels(KNOWN_LABELS, numbering)
        engine.encode = encoding
        yield engine, encoding, source.rows


def _numbering(fitted: FittedMixture, seen: Counter[Level]) -> Categories:
    """The components that known labels stand for, by the rule of the fit."""
    names = checked_names(fitted.arguments.component_names, fitted.n_components)
    levels = label_numbering(sorted_levels(seen), fitted.n_components, fitted.noisy, names)
    return Categories(KNOWN_LABELS.name, levels)


def caution_about(fitted: FittedMixture, found: float, shortfall: float) -> str | None:
    """Why errors may be wrong, given the log-likelihood that was ``found`` for their rows."""
    report = fitted.report
    if not fitted.stream and not same_rows(report, found):
        return (
            f"these rows have a log-likelihood of {found:,.3f}, but the fit had "
            f"{report.log_likelihood:,.3f}. Standard errors hold only for the rows of the fit: "
            "give those, with any sample_weight and known_labels that it had"
        )
    if shortfall > _SHORTFALL:
        remedy = "with a smaller tol or a larger max_iter"
        return (
            f"the fit is about {shortfall:.2g} below its maximum log-likelihood, so "
            "its standard errors are rough; fit again "
            + ("on these rows, with warm_start" if fitted.stream else remedy)
        )
    return None


def same_rows(report: Report, log_likelihood: float) -> bool:
    """Whether rows with this log-likelihood can be those of the fit."""
    return abs(log_likelihood - report.log_likelihood) <= 1e-6 * report.n_samples


class _LabelsSeen:
    """The job that finds which known labels occur."""

    width = 1

    def __call__(self, block: Block, start: int) -> Counter[Level]:
        if (given := block.inputs.get(KNOWN_LABELS.name)) is None:
            return Counter()
        labels = coded_labels(given, KNOWN_LABELS.name)
        return Counter(labels.levels[code] for code in np.unique(labels.codes) if code >= 0)
