"""``params_``, which refuses edits as the other fitted attributes do. It imports xarray."""

from typing import Any

import xarray

from daskmix.estimators.attributes import REMEDY, read_only
from daskmix.model.fitted import FittedMixture


class Dataset(xarray.Dataset):
    """It refuses to replace a parameter. Copies and selections of it allow that, as usual."""

    __slots__ = ("_parameters",)

    def update(self, other: Any) -> Any:
        for name in getattr(self, "_parameters", ()):
            if name in other:
                raise ValueError(f"params_ is read-only; edit a .copy() of it, or {REMEDY}")
        return super().update(other)


def read_only_params(fitted: FittedMixture) -> Dataset:
    variables, coordinates, attrs = fitted.labelled_parameters()
    arrays = {name: (dims, read_only(values)) for name, (dims, values) in variables.items()}
    dataset = Dataset(arrays, coordinates, attrs)
    dataset._parameters = tuple(arrays)
    return dataset
