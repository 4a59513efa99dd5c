"""Everything that a fit leaves behind."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.protocols import Family, Part
from daskmix.data.encoding import Encoding
from daskmix.data.validation import Support
from daskmix.mixture.model import Model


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


@dataclass(frozen=True)
class Fitted:
    parts: tuple[Part, ...]
    model: Model
    encoding: Encoding
    report: Report

    @property
    def gated(self) -> bool:
        return bool(self.encoding.covariates)

    @property
    def weights(self) -> Floats:
        """(K,) the weights, or with a gate the share of the rows in each component."""
        if self.gated:
            return np.array(self.report.counts) / sum(self.report.counts)
        return self.model.gate.state()["weights"]

    def variables(self) -> dict[str, tuple[tuple[str, ...], Any]]:
        """Each parameter in the user's units, with its dimensions after ``component``."""
        variables = {"weights": ((), self.weights), **self.model.components.parameters()}
        if self.gated:
            coefficients = self.encoding.in_own_units(self.model.gate.state()["coefficients"])
            variables["gate_coefficients"] = (("covariate",), coefficients)
        return variables


def support_of(family: Family) -> Support | None:
    return None if family.support is None else Support(family.allows, family.support)
