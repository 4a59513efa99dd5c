"""Deciding whether rows are worked on by the CPU or by a GPU."""

import sys
from dataclasses import replace
from enum import Enum, auto
from functools import cache
from typing import Any

import numpy as np

from daskmix.core.options import check_choice
from daskmix.core.tile import Tile
from daskmix.data.scheduler import current_client
from daskmix.data.schema.columns import is_a
from daskmix.kernels import kernels_for


class Place(Enum):
    HOST = auto()
    COPIED = auto()
    """The rows are copied to a GPU, and results come back to the host."""
    RESIDENT = auto()
    """The rows are on a GPU, and results stay there."""


def place_for(X: Any, device: str, *, in_memory: bool, required: bool = False) -> Place:
    """Where to work on ``X``. Unless the GPU is ``required``, the CPU stands in for it."""
    cupy = sys.modules.get("cupy")
    if cupy and isinstance(X._meta if is_a(X, "dask.array", "Array") else X, cupy.ndarray):
        if in_memory:  # other threads will not wait for the caller's stream
            cupy.cuda.get_current_stream().synchronize()
        return Place.RESIDENT
    if device == "cpu":
        return Place.HOST
    check_choice("device", device, ["cpu", "cuda"])
    client = None if in_memory else current_client()
    reasons = [why_no_gpu()] if client is None else client.run(_ask_worker).values()
    if (reason := next(filter(None, reasons), None)) and required:
        where = "" if client is None else " on every worker"
        raise ValueError(f"device 'cuda' needs an NVIDIA GPU{where}, but {reason}, or use 'cpu'")
    return Place.HOST if reason else Place.COPIED


@cache
def why_no_gpu() -> str | None:
    """What keeps this process from using a GPU, and what to try; None if nothing does."""
    try:
        import cupy
        import numba_cuda  # noqa: F401
    except ImportError as error:
        return (
            f"{error.name or 'CuPy'} cannot be imported; install daskmix[cuda12] or "
            "daskmix[cuda13] to match the driver"
        )
    try:
        cupy.cuda.Device().compute_capability  # noqa: B018
    except RuntimeError as error:
        return f"none was found ({error}); check nvidia-smi and CUDA_VISIBLE_DEVICES"
    return None


def _ask_worker() -> str | None:
    return why_no_gpu()


def on_host(tile: Tile) -> Tile:
    """The same rows in NumPy arrays."""
    if type(tile.x) is np.ndarray:
        return tile
    return replace(tile.take(slice(None), kernels_for(tile.x).to_host), kept=tile.kept)
