"""Standard errors and intervals of a fitted estimator."""

import warnings
from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from daskmix.core.options import check_choice, check_number
from daskmix.core.queries import drive
from daskmix.data.block import Block
from daskmix.data.covariates import Categorical, sorted_levels
from daskmix.data.encoding import coded_labels
from daskmix.estimators.results import Results
from daskmix.fitting.data_summary import label_numbering
from daskmix.model.fitted import Report
from daskmix.model.plain_text import printable
from daskmix.model.sampling import passes_over

if TYPE_CHECKING:
    import xarray

    from daskmix.estimators.predicting import Predicting
    from daskmix.inference.errors.estimates import Errors, Findings

_MOST_NAMED = 6
_SHORTFALL = 0.1  # nats: the estimates are then about half a standard error from the maximum


@dataclass(frozen=True)
class Uncertainty:
    """What one reading of the rows says of every variable in ``params_``."""

    params: "xarray.Dataset"
    found: dict[str, "Errors"]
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
        """Such as ``means[0, height]``. Text that a terminal would obey is quoted."""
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
            for reason in sorted(set(own.reasons.flat) - {""}):
                places = np.argwhere(own.reasons == reason)
                named = ", ".join(self.label(name, place) for place in places[:_MOST_NAMED])
                more = len(places) - _MOST_NAMED
                lines.append(named + f" and {more:,} more" * (more > 0) + f": {reason}")
        return "\n".join(lines)


class Inferring(Results):
    def standard_errors(
        self,
        X: Any,
        *,
        kind: str = "observed",
        covariates: Any = None,
        sample_weight: Any = None,
        known_labels: Any = None,
    ) -> "xarray.Dataset":
        """The standard error of every parameter, in one pass over the rows, or at most two.

        Parameters
        ----------
        X : path, URL, array or table
            The rows that the model was fitted to.
        kind : {"observed", "outer_product", "sandwich"}, default="observed"
            The inverse of the observed information; that of the outer product of the rows'
            scores; or the sandwich of the two, which holds even if the family is wrong.
        covariates, sample_weight, known_labels : optional
            As in ``fit``. They are needed only if it was given them as arrays.

        Returns
        -------
        xarray.Dataset
            Shaped like ``params_``, with 0 for fixed parameters and the gate's baseline. One that
            is on a boundary or not identified has NaN; a warning and ``attrs["reasons"]`` say why.
        """
        return self._uncertainty(X, kind, covariates, sample_weight, known_labels).standard_errors()

    def confidence_intervals(
        self,
        X: Any,
        level: float = 0.95,
        *,
        kind: str = "observed",
        covariates: Any = None,
        sample_weight: Any = None,
        known_labels: Any = None,
    ) -> "xarray.Dataset":
        """Wald intervals, taken in logs for positive parameters and in log odds for shares.

        Parameters
        ----------
        level : float, default=0.95
            The chance that each interval holds its parameter.
        X, kind, covariates, sample_weight, known_labels
            As in ``standard_errors``.

        Returns
        -------
        xarray.Dataset
            Shaped like ``params_``, with a last dimension ``bound`` of "lower" and "upper".
        """
        check_number("level", level, least=1e-9, below=1)
        return self._uncertainty(X, kind, covariates, sample_weight, known_labels).intervals(level)

    def _uncertainty(
        self, X: Any, kind: str, covariates: Any, sample_weight: Any, known_labels: Any
    ) -> Uncertainty:
        from daskmix.inference.errors.estimates import KINDS, Errors, errors_of
        from daskmix.inference.errors.layout import Layout

        check_choice("kind", kind, KINDS)
        fitted, params = self._fitted, self.params_
        layout, encoding = (
            Layout(fitted.model, fitted.family, np.array(fitted.report.counts)),
            fitted.encoding,
        )
        labelled = known_labels is not None or "known_labels" in encoding.schema.selectors
        # A stream is ready for labels, whether or not it has had any.
        if encoding.known is not None and not labelled and fitted.stream is None:
            raise ValueError("the fit had known_labels, so its errors need them too; pass them")
        own_units = encoding.in_own_units(np.eye(layout.gate.columns)).T
        with passes_over(
            cast("Predicting", self),
            X,
            covariates,
            sample_weight,
            labelled=labelled,
            known_labels=known_labels,
            device="cpu",
        ) as (engine, _):
            if labelled and encoding.known is None:  # some model files lack their numbering
                encoding = replace(encoding, known=self._numbering(engine.fold(_LabelsSeen())))
            engine.encode = encoding
            findings = drive(errors_of(layout, kind, own_units, engine.passes > 0), engine)

        own, found = self.n_components_, findings.parameters
        errors = {name: each[:own] for name, each in found.items()}
        if fitted.noisy:
            errors |= {"noise_weight": found["weights"][own], "hypervolume": Errors.zero(())}
            if fitted.gated:
                errors["noise_gate_coefficients"] = found["gate_coefficients"][own]
        uncertainty = Uncertainty(params, errors, kind)
        if doubt := self._doubt(findings):
            warnings.warn(doubt, UserWarning, stacklevel=3)
        if reasons := uncertainty.reasons():
            warnings.warn(f"no standard error for\n{reasons}", UserWarning, stacklevel=3)
        return uncertainty

    def _numbering(self, seen: Counter[Any]) -> Categorical:
        """The components that known labels stand for, by the rule of the fit."""
        names = () if self.component_names is None else tuple(self._labels[: self.n_components_])
        levels = label_numbering(sorted_levels(seen), self.n_components_, self._fitted.noisy, names)
        return Categorical("known_labels", levels)

    def _doubt(self, findings: "Findings") -> str | None:
        report, found = self._fitted.report, findings.log_likelihood
        if not self._fitted.stream and not same_rows(report, found):
            return (
                f"these rows have a log-likelihood of {found:,.3f}, but the fit had "
                f"{report.log_likelihood:,.3f}. Standard errors hold only for the rows of the fit: "
                "give those, with any sample_weight and known_labels that it had"
            )
        if findings.shortfall > _SHORTFALL:
            remedy = "with a smaller tol or a larger max_iter"
            return (
                f"the fit is about {findings.shortfall:.2g} below its maximum log-likelihood, so "
                "its standard errors are rough; fit again "
                + ("on these rows, with warm_start" if self._fitted.stream else remedy)
            )
        return None


def same_rows(report: Report, log_likelihood: float) -> bool:
    """Whether rows with this log-likelihood can be those of the fit."""
    return abs(log_likelihood - report.log_likelihood) <= 1e-6 * report.n_samples


class _LabelsSeen:
    """The job that finds which known labels occur."""

    width = 1

    def __call__(self, block: Block, start: int) -> Counter[Any]:
        if block.known_labels is None:
            return Counter()
        labels = coded_labels(block.known_labels, "known_labels")
        return Counter(labels.levels[code] for code in np.unique(labels.codes) if code >= 0)
