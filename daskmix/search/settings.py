"""The arguments that steer a fit, checked before any data are read."""

from dataclasses import dataclass, replace
from typing import Self

from daskmix.core.data_summary import DataSummary
from daskmix.core.options import check_choice, check_number
from daskmix.search.starts import NAMED_STARTS

LEAST_TOL = 1e-3  # nats
_LOOSE_NATS_A_ROW = 0.01
_FEW_PARAMETERS = 500
_NATS_A_PRODUCT = 1e-8  # of rows and parameters, so that only costly passes are spared


@dataclass(frozen=True)
class Settings:
    """The estimator's arguments of the same names, which its docstring describes."""

    n_components: int
    init_params: str
    n_init: int | str
    algorithm: str
    tol: float | str
    max_iter: int
    max_time: float | None
    min_weight: float | None
    merge_within: float | None
    grows: bool = False
    """Whether the number of components is yet to be chosen. Until it is, ``n_components`` is 1."""

    def __post_init__(self) -> None:
        check_number("n_components", self.n_components, least=1, whole=True, or_one_of=["auto"])
        check_choice("init_params", self.init_params, ["auto", *NAMED_STARTS])
        check_number("n_init", self.n_init, least=1, whole=True, or_one_of=["auto"])
        check_choice("algorithm", self.algorithm, ["auto", "em"])
        check_number("tol", self.tol, or_one_of=["auto", "loose"])
        check_number("max_time", self.max_time, or_one_of=[None])
        check_number("max_iter", self.max_iter, whole=True)
        check_number("min_weight", self.min_weight, below=1, or_one_of=[None])
        check_number("merge_within", self.merge_within, or_one_of=[None])

    @property
    def starts(self) -> int | None:
        """The number of starts that the user asked for, or None if the search may choose."""
        return None if self.n_init == "auto" else int(self.n_init)

    def with_size(self, components: int) -> Self:
        """The settings once the number of components is known."""
        return replace(self, n_components=components, grows=False)

    def tolerance(self, parameters: int, data_summary: DataSummary) -> float:
        """``tol`` in nats, for a model with so many parameters."""
        if not isinstance(self.tol, str):
            return self.tol
        if self.tol == "loose":
            return _LOOSE_NATS_A_ROW * data_summary.total_weight
        loosest = min(
            (parameters - _FEW_PARAMETERS) / 100, _NATS_A_PRODUCT * parameters * data_summary.rows
        )
        return max(loosest, LEAST_TOL) * data_summary.least_unit
