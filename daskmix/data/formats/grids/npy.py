"""NumPy's .npy files."""

from typing import Any

import numpy as np

from daskmix.data.files.location import Location
from daskmix.data.schema.table import Box


class NpyReader:
    """Slices of a file. Each is mapped anew, so that pages do not pile up in this process."""

    def __init__(self, path: str, field: str | None = None) -> None:
        self.path, self.field = path, field
        mapped = self._mapped("r")
        self.shape, self.dtype = mapped.shape, mapped.dtype

    def _mapped(self, mode: Any) -> Any:
        with Location(self.path).explained():
            mapped = np.lib.format.open_memmap(self.path, mode)
        return mapped if self.field is None else mapped[self.field]

    def __getitem__(self, index: Box) -> Any:
        return np.array(self._mapped("r")[index])

    def __setitem__(self, index: Box, values: Any) -> None:
        self._mapped("r+")[index] = values
