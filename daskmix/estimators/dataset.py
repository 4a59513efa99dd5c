"""``params_``, which refuses edits as the other fitted attributes do. It imports xarray."""

from typing import Any

import xarray

from daskmix.estimators.attributes import REMEDY, read_only


class Dataset(xarray.Dataset):
    """It refuses to replace a parameter. Copies and selections of it allow that, as usual."""

    __slots__ = ("_parameters",)

    def update(self, other: Any) -> Any:
        for name in getattr(self, "_parameters", ()):
            if name in other:
                raise ValueError(f"params_ is read-only; edit a .copy() of it, or {REMEDY}")
        return super().update(other)


def read_only_dataset(params: xarray.Dataset) -> Dataset:
    variables = {
        name: (each.dims, read_only(each.data))
        for name, each in params.variables.items()
        if name in params.data_vars
    }
    dataset = Dataset(variables, params.coords, params.attrs)
    dataset._parameters = tuple(variables)
    return dataset
