"""Families as a user would write them in a package of their own, with public names alone."""

from dataclasses import dataclass, replace

import numpy as np

import daskmix as dm


@dataclass(frozen=True)
class Waiting(dm.Independent):
    """Exponential times, whose parameter is negative for slow components."""

    names = ("log_rates",)
    support = "zero or more"

    def allows(self, x):
        return x >= 0

    def sufficient(self, x, xp):
        return [x]

    def natural(self, log_rates):
        return [log_rates, -np.exp(log_rates)]

    def estimate(self, means, least):
        return [-np.log(np.maximum(means, np.sqrt(least)))]

    def moments(self, log_rates):
        return np.exp(-log_rates), np.exp(-2 * log_rates)

    def draw(self, log_rates, rng, size):
        return rng.exponential(np.exp(-log_rates), size)


@dataclass(frozen=True)
class Bell(dm.Family):
    """Independent normals. With a ``stride`` other than 1, an update over- or undershoots."""

    stride: float = 1.0
    shared: bool = False

    names = ("centres", "widths")

    def start(self, tile, assignment, data_summary):
        shape = len(assignment.counts), len(tile.x)
        blank = BellTerm(replace(self, stride=1.0), np.zeros(shape), np.ones(shape))
        return replace(blank.update(blank.collect(tile, assignment, None)), family=self)

    def restore(self, state):
        centres = state["centres"]
        return BellTerm(self, centres, np.broadcast_to(state["widths"], centres.shape))


@dataclass(frozen=True)
class BellTerm(dm.Components):
    family: Bell
    centres: np.ndarray
    widths: np.ndarray

    @property
    def exact(self):
        return self.family.stride == 1

    @property
    def n_components(self):
        return len(self.centres)

    @property
    def n_parameters(self):
        return sum(values.size for values in self.state().values())

    def log_density(self, tile):
        z = (tile.x - self.centres[:, :, None]) / self.widths[:, :, None]
        heights = np.log(self.widths * np.sqrt(2 * np.pi))[:, :, None]
        return dm.LogDensity(np.ascontiguousarray(-np.nansum(z * z / 2 + heights, axis=1)))

    def collect(self, tile, assignment, memo):
        x = np.nan_to_num(tile.x)
        powers = np.array([~np.isnan(tile.x), x, x * x])
        return dm.Statistics(assignment.responsibilities @ powers.mT)

    def update(self, statistics):
        counts, sums, squares = statistics.values
        counts = np.where(counts > 0, counts, 1e-9)
        centres = sums / counts
        variances = squares / counts - centres**2
        if self.family.shared:
            variances[:] = np.average(variances, axis=0, weights=counts)
        best = replace(self, centres=centres, widths=np.sqrt(np.maximum(variances, 1e-12)))
        return best if self.exact else self.toward(best, self.family.stride)

    def toward(self, other, fraction):
        centres = self.centres + fraction * (other.centres - self.centres)
        ratios = np.clip(other.widths / self.widths, 1e-6, 1e6)
        return replace(self, centres=centres, widths=self.widths * ratios**fraction)

    def natural(self, like):
        precisions = self.widths**-2
        constants = -np.log(self.widths) - self.centres**2 * precisions / 2
        return np.array([constants, self.centres * precisions, -precisions / 2])

    def take(self, components):
        return replace(self, centres=self.centres[components], widths=self.widths[components])

    def state(self):
        widths = self.widths[0] if self.family.shared else self.widths
        return {"centres": self.centres, "widths": widths}

    def parameters(self):
        return {"centres": (("feature",), self.centres), "widths": (("feature",), self.widths)}

    def parameter_ranges(self):
        return {"widths": dm.Range.POSITIVE}

    def marginals(self):
        return self.centres, self.widths

    def draw(self, component, rows, rng):
        size = rows, self.centres.shape[1]
        return rng.normal(self.centres[component], self.widths[component], size)
