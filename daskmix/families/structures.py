"""Constraints on the covariances. Codes are mclust's: volume, shape and orientation, each of them
Equal, Variable, or the Identity."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.options import check_choice


@dataclass(frozen=True)
class Structure:
    code: str
    constrain: Callable[[Floats, Floats], Floats]
    """From each component's own covariance and count to the most likely allowed covariances.
    They are (K, d) variances if the structure is ``diagonal``, and otherwise (K, d, d)."""

    @property
    def diagonal(self) -> bool:
        return self.code[2] == "I"

    @property
    def spherical(self) -> bool:
        return self.code[1] == "I"

    @property
    def shared(self) -> bool:
        return "V" not in self.code

    def n_parameters(self, components: int, d: int) -> int:
        copies = {"I": 0, "E": 1, "V": components}
        sizes = (1, d - 1, d * (d - 1) // 2)
        return sum(copies[letter] * size for letter, size in zip(self.code, sizes, strict=True))


def _free(covariances: Floats, counts: Floats) -> Floats:
    return covariances


def _pooled(covariances: Floats, counts: Floats) -> Floats:
    pooled = (counts / counts.sum()) @ covariances.reshape(len(counts), -1)
    return np.repeat(pooled[None], len(counts), axis=0).reshape(covariances.shape)


def _spherical(variances: Floats, counts: Floats) -> Floats:
    return np.repeat(variances.mean(axis=1, keepdims=True), variances.shape[1], axis=1)


_BY_CODE = {
    code: Structure(code, constrain)
    for code, constrain in {"VVV": _free, "VVI": _free, "EEE": _pooled, "VII": _spherical}.items()
}
_ALIASES = {"full": "VVV", "diag": "VVI", "tied": "EEE", "spherical": "VII"}


def structure_named(name: str) -> Structure:
    check_choice("covariance_type", name, [*_ALIASES, *_BY_CODE])
    return _BY_CODE[_ALIASES.get(name, name)]
