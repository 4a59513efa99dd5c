"""Everything that a fit leaves behind."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.protocols import Components, Family, Part
from daskmix.data.encoding import Encoding
from daskmix.data.validation import Support
from daskmix.families.mixed import place_of
from daskmix.mixture.model import Model
from daskmix.model.stream import Stream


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
    missing: list[float] | None = None
    """The ``missing_counts`` of the input, if they were kept."""


@dataclass(frozen=True)
class Fitted:
    parts: tuple[Part, ...]
    model: Model
    encoding: Encoding
    report: Report
    stream: Stream | None = None
    """What ``partial_fit`` carries from one batch to the next."""

    @property
    def family(self) -> Family:
        return cast(Family, self.parts[1])

    @property
    def gated(self) -> bool:
        return bool(self.encoding.covariates)

    @property
    def specified(self) -> bool:
        """Whether the parameters were given. The report is then of random rows of the model."""
        return self.stream is None and not self.report.n_passes

    @property
    def noisy(self) -> bool:
        return bool(self.family.background)

    @property
    def components(self) -> Components:
        """The family's own components, without the noise."""
        return self.model.components.foreground()

    def labels(self, names: Sequence[str]) -> list[Any]:
        """What to call each component, and then any noise: its name, or else its number."""
        return [*names, *["noise"] * self.noisy] if names else [*range(self.model.n_components)]

    @property
    def gate_coefficients(self) -> Floats:
        return self.encoding.in_own_units(self.model.gate.design_coefficients())

    @property
    def weights(self) -> Floats:
        """The weights, with any noise last. With a gate, each component's share of the rows."""
        if self.gated:
            return np.array(self.report.counts) / sum(self.report.counts)
        return self.model.gate.mixing_weights()

    def variables(self) -> dict[str, tuple[tuple[str, ...], Any]]:
        """Each parameter in the user's units, with its dimensions after ``component``."""
        own = self.components.n_components
        variables = {"weights": ((), self.weights[:own]), **self.components.parameters()}
        if self.gated:
            variables["gate_coefficients"] = (("covariate",), self.gate_coefficients[:own])
        return variables

    def noise_variables(self) -> dict[str, tuple[tuple[str, ...], Any]]:
        """The parameters of the noise, with all their dimensions."""
        if not self.noisy:
            return {}
        with np.errstate(over="ignore"):
            volume = np.exp(self.model.components.background_log_volume())
        variables: dict[str, Any] = {
            "noise_weight": ((), self.weights[-1]),
            "hypervolume": ((), volume),
        }
        if self.gated:
            variables["noise_gate_coefficients"] = (("covariate",), self.gate_coefficients[-1])
        return variables


def support_of(family: Family, features: Sequence[str]) -> tuple[Support, ...]:
    return tuple(
        Support(each.allows, each.support, tuple(features[place_of(n, features)] for n in names))
        for names, each in family.members
        if each.support is not None
    )
