"""Draws from a posterior: their summary, their files and their conversion for ArviZ."""

from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from daskmix.bayes.mcmc_diagnostics import bulk_size, r_hat, tail_size
from daskmix.core.arrays import FilePath, Floats
from daskmix.core.atomic import replacing
from daskmix.core.options import check_number
from daskmix.data.writing.overwrite_guard import replacing_store

if TYPE_CHECKING:
    import arviz

_MOST_R_HAT, _LEAST_SIZE = 1.05, 100
_VALUES_AT_ONCE = 2**21
_PURPOSE = "posterior draws"


def check_writable(path: FilePath) -> None:
    """Refuse a path that ``Posterior.save`` could not write."""
    if (suffix := Path(path).suffix) not in (".nc", ".zarr"):
        raise ValueError(f"cannot write draws to {path}: the name must end in .nc or .zarr")
    if suffix == ".nc" and not (find_spec("netCDF4") or find_spec("h5netcdf")):
        raise ImportError("writing NetCDF needs pip install 'daskmix[netcdf]'; or write .zarr")
    if suffix == ".nc" and Path(path).expanduser().is_dir():
        raise IsADirectoryError(f"cannot write draws to {path}: it is a folder")


@dataclass(frozen=True, repr=False, eq=False)
class Posterior:
    """The draws that ``sample_posterior`` returns.

    Attributes
    ----------
    posterior : xarray.Dataset
        The variables of ``params_``, with the leading dimensions ``chain`` and ``draw``. Its
        ``attrs`` hold the priors.
    sample_stats : xarray.Dataset
        For each draw: ``total_log_likelihood``, whether it ``jumped`` by a Metropolis-Hastings
        move, and whether it was ``relabelled`` to undo label switching.
    n_samples : float
        The total weight of the rows.
    n_passes, resumed_from_pass : int
        The passes over the rows, and the pass from which a checkpoint was resumed, or 0.
    """

    posterior: xr.Dataset
    sample_stats: xr.Dataset
    n_samples: float
    n_passes: int
    resumed_from_pass: int

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Return a row for each parameter that varies, with one for each symmetric pair.

        The columns are ``mean``, ``sd``, the equal-tailed interval's ``lower`` and ``upper``,
        ``ess_bulk``, ``ess_tail`` and ``r_hat``.
        """
        check_number("level", level, least=1e-9, below=1)
        names, draws = self._quantities
        lower, upper = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=(1, 2))
        moments = {"mean": draws.mean(axis=(1, 2)), "sd": draws.std(axis=(1, 2), ddof=1)}
        columns = moments | {"lower": lower, "upper": upper} | self._diagnostics
        return pd.DataFrame(columns, pd.Index(names, name="parameter"))

    @property
    def converged(self) -> bool:
        """Whether every R-hat is at most 1.05, and every bulk effective size at least 100."""
        found = self._diagnostics
        return bool(((found["r_hat"] <= _MOST_R_HAT) & (found["ess_bulk"] >= _LEAST_SIZE)).all())

    def to_datatree(self) -> xr.DataTree:
        """Return the groups ``posterior`` and ``sample_stats``, which ArviZ 1 takes as they are."""
        return xr.DataTree.from_dict(
            {"posterior": self.posterior, "sample_stats": self.sample_stats}
        )

    def to_arviz(self) -> "arviz.InferenceData | xr.DataTree":
        """Return an ``InferenceData`` for ArviZ 0, and a ``DataTree`` for later versions."""
        try:
            import arviz
        except ImportError as error:
            raise ImportError("to_arviz needs pip install 'daskmix[arviz]'") from error
        tree = self.to_datatree()
        return arviz.from_datatree(tree) if arviz.__version__.startswith("0.") else tree

    def save(self, path: FilePath) -> None:
        """Write NetCDF (``.nc``) or Zarr (``.zarr``). A failed save leaves any old file."""
        check_writable(path)
        tree = self.to_datatree()
        if Path(path).suffix == ".nc":
            with replacing(path) as draft:
                tree.to_netcdf(draft)
            return
        tree.attrs["daskmix"] = {"purpose": _PURPOSE, "entries": list(tree.children)}
        # Zarr has no settled format for text of a fixed width.
        texts = {
            k: v.astype(object) for k, v in self.posterior.coords.items() if v.dtype.kind == "U"
        }
        tree["posterior"] = self.posterior.assign_coords(texts)
        with replacing_store(Path(path).expanduser().resolve(), _PURPOSE) as draft:
            tree.to_zarr(draft, consolidated=False)

    def __repr__(self) -> str:
        sizes, found = self.posterior.sizes, self._diagnostics
        return (
            f"Posterior of {sizes['chain']} x {sizes['draw']:,} draws: R-hat at most "
            f"{found['r_hat'].max():.3f}, effective size at least {found['ess_bulk'].min():,.0f}"
        )

    @cached_property
    def _quantities(self) -> tuple[list[str], Floats]:
        """The names, and (quantities, chains, draws) values."""
        names, values = [], []
        for name, array in self.posterior.items():
            draws = np.moveaxis(array.to_numpy(), (0, 1), (-2, -1))
            shown = draws.max(axis=(-2, -1)) > draws.min(axis=(-2, -1))
            labels = [array[dim].to_numpy() for dim in array.dims[2:]]
            for at in np.argwhere(np.triu(shown) if array.dims[-1] == "other_feature" else shown):
                where = ", ".join(str(each[i]) for each, i in zip(labels, at, strict=True))
                names.append(f"{name}[{where}]")
                values.append(draws[tuple(at)])
        return names, np.array(values)

    @cached_property
    def _diagnostics(self) -> dict[str, Floats]:
        draws = self._quantities[1]
        pieces = np.array_split(draws, min(draws.size // _VALUES_AT_ONCE + 1, len(draws)))
        measures = {"ess_bulk": bulk_size, "ess_tail": tail_size, "r_hat": r_hat}
        return {name: np.concatenate([*map(each, pieces)]) for name, each in measures.items()}
