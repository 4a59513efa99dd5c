"""Constraints on the covariances. Codes are mclust's: volume, shape and orientation, each of them
Equal, Variable, or the Identity."""

from dataclasses import dataclass
from functools import cached_property

from daskmix.core.arrays import Floats
from daskmix.core.options import check_choice
from daskmix.families import orientations
from daskmix.families.spectra import SPECTRA

CODES = (
    *("EII", "VII", "EEI", "VEI", "EVI", "VVI"),
    *("EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV"),
)
ONE_DIMENSIONAL = {"E": "EII", "V": "VVV"}
_ALIASES = {"full": "VVV", "diag": "VVI", "tied": "EEE", "spherical": "VII"} | ONE_DIMENSIONAL


@dataclass(frozen=True)
class Structure:
    code: str

    @cached_property
    def diagonal(self) -> bool:
        return self.code[2] == "I"

    @property
    def spherical(self) -> bool:
        return self.code[1] == "I"

    @property
    def shared(self) -> bool:
        return "V" not in self.code

    @cached_property
    def averages(self) -> bool:
        """Whether the constraint only averages, so that a floor applied afterwards keeps it."""
        return self.shared or "E" not in self.code

    def n_parameters(self, components: int, d: int) -> int:
        copies = {"I": 0, "E": 1, "V": components}
        sizes = (1, d - 1, d * (d - 1) // 2)
        return sum(copies[letter] * size for letter, size in zip(self.code, sizes, strict=True))

    def constrain(
        self, covariances: Floats, counts: Floats, least: float, previous: Floats | None
    ) -> Floats:
        """The most likely allowed covariances, with no eigenvalue below ``least``.

        They are (K, d) variances if the structure is ``diagonal``, and otherwise (K, d, d). Unless
        it ``averages``, those given must be positive definite. ``previous`` ones are a guide.
        """
        if self.code == "VVV":
            return orientations.clipped(covariances, least)
        counts = counts + 1e-100  # extrapolation can leave every component empty
        shares, spectrum = counts / counts.sum(), SPECTRA[self.code[:2]]
        if self.diagonal:
            return spectrum(covariances, shares, least)
        if self.code == "EEE":
            common = orientations.clipped(orientations.pooled(covariances, shares), least)
            return common[None].repeat(len(shares), 0)
        if self.code == "VEE":
            return orientations.proportional(covariances, shares, least)
        if self.code == "EVV" and not least:
            return orientations.equal_determinants(covariances, shares)
        if self.code[2] == "V":
            return orientations.own_axes(covariances, shares, least, spectrum)
        return orientations.common_axes(covariances, shares, least, self.code == "EVE", previous)


def structure_named(name: str) -> Structure:
    check_choice("covariance_type", name, [*_ALIASES, *CODES])
    return Structure(_ALIASES.get(name, name))
