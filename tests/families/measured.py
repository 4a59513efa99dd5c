"""Families that need more of each row than its features, as a user of daskmix would write them."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammaln

import daskmix as dm
from daskmix.core.protocols import LogDensity
from daskmix.core.statistics import Statistics

EXPOSURE = dm.RowInput("exposure", default=1, support="positive")
ERRORS = dm.RowInput("errors", "vector", support="nonnegative")


@dataclass(frozen=True)
class Claims(dm.Family):
    """Independent Poisson counts, whose means are a rate times the row's exposure."""

    names = ("rates",)
    discrete = True
    row_inputs = (EXPOSURE,)

    def start(self, tile, assignment, data_summary):
        blank = ClaimsTerm(np.empty(0))
        return blank.update(blank.collect(tile, assignment, None))

    def restore(self, state):
        return ClaimsTerm(state["rates"])


@dataclass(frozen=True)
class ClaimsTerm(dm.Components):
    rates: np.ndarray

    n_components = property(lambda self: len(self.rates))
    n_parameters = property(lambda self: self.rates.size)

    def _sufficient(self, tile):
        return np.nan_to_num(tile.x), ~np.isnan(tile.x) * tile.input(EXPOSURE)

    def log_density(self, tile):
        counts, exposures = self._sufficient(tile)
        base = counts * np.log(tile.input(EXPOSURE)) - gammaln(counts + 1)
        return LogDensity(np.log(self.rates) @ counts - self.rates @ exposures, None, base.sum(0))

    def collect(self, tile, assignment, memo):
        shares = assignment.responsibilities
        return Statistics(np.array([shares @ each.T for each in self._sufficient(tile)]))

    def update(self, statistics):
        counts, exposures = np.maximum(statistics.values, 1e-50)
        return ClaimsTerm(counts / exposures)

    def natural(self, like):
        return np.array([np.log(self.rates), -self.rates])

    def take(self, components):
        return ClaimsTerm(self.rates[components])

    def state(self):
        return {"rates": self.rates}

    def parameters(self):
        return {"rates": (("feature",), self.rates)}

    def parameter_ranges(self):
        return {"rates": dm.Range.POSITIVE}

    def marginals(self):
        return self.rates, np.sqrt(self.rates)

    def draw(self, component, rows, rng):
        return rng.poisson(self.rates[component], (rows, self.rates.shape[1]))

    def draw_like(self, component, tile, rng):
        return rng.poisson(np.outer(tile.input(EXPOSURE), self.rates[component]))


@dataclass(frozen=True)
class Blurred(dm.Family):
    """Points, each seen through a unit variance and then through each value's own known error."""

    names = ("centres",)
    row_inputs = (ERRORS,)

    def start(self, tile, assignment, data_summary):
        blank = BlurredTerm(np.empty(0))
        return blank.update(blank.collect(tile, assignment, None))

    def restore(self, state):
        return BlurredTerm(state["centres"])


@dataclass(frozen=True)
class BlurredTerm(dm.Components):
    centres: np.ndarray

    n_components = property(lambda self: len(self.centres))
    n_parameters = property(lambda self: self.centres.size)

    def _sufficient(self, tile):
        precisions = ~np.isnan(tile.x) / (1 + tile.input(ERRORS) ** 2)
        return np.nan_to_num(tile.x) * precisions, precisions

    def log_density(self, tile):
        weighted, precisions = self._sufficient(tile)
        base = np.log(2 * np.pi * (1 + tile.input(ERRORS) ** 2)) + weighted * tile.x
        by_both = self.centres @ weighted - self.centres**2 / 2 @ precisions
        return LogDensity(by_both, None, -np.nansum(base, axis=0) / 2)

    def collect(self, tile, assignment, memo):
        shares = assignment.responsibilities
        return Statistics(np.array([shares @ each.T for each in self._sufficient(tile)]))

    def update(self, statistics):
        sums, precisions = statistics.values
        return BlurredTerm(sums / np.maximum(precisions, 1e-50))

    def natural(self, like):
        return np.array([self.centres, -(self.centres**2) / 2])

    def take(self, components):
        return replace(self, centres=self.centres[components])

    def state(self):
        return {"centres": self.centres}

    def parameters(self):
        return {"centres": (("feature",), self.centres)}

    def marginals(self):
        return self.centres, np.ones_like(self.centres)

    def draw(self, component, rows, rng):
        return rng.normal(self.centres[component], 1, (rows, self.centres.shape[1]))
