"""Decoded blocks, kept between passes by each process that read them."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from daskmix.data.block import Block


@dataclass
class _Store:
    blocks: dict[int, Any] = field(default_factory=dict)
    nbytes: int = 0


_stores: dict[str, _Store] = {}
_lock = threading.Lock()


@dataclass(frozen=True)
class Cache:
    """One fit's claim on the memory of any process that it is sent to.

    Every pass reads every block, so nothing is evicted: the blocks that came first stay.
    """

    token: str
    budget: int
    rows_per_process: int
    """How many rows one process can expect to read in a pass."""

    def holds(self, start: int) -> bool:
        return self.token in _stores and start in _stores[self.token].blocks

    def get(self, start: int) -> Any:
        """What is kept for the rows from ``start``, or None."""
        return _stores[self.token].blocks[start] if self.holds(start) else None

    def put(self, start: int, rows: Any) -> None:
        """Keep rows that are on a GPU, and so take nothing from the budget."""
        with _lock:
            _stores.setdefault(self.token, _Store()).blocks[start] = rows

    def fetch(self, start: int, load: Callable[[], Block]) -> Block:
        """The block that begins at row ``start``."""
        if (cached := self.get(start)) is not None:
            return cached
        block = load()
        # Keeping less than a quarter of the rows would cost memory and save little time.
        if block.nbytes * self.rows_per_process <= 4 * self.budget * len(block):
            with _lock:
                store = _stores.setdefault(self.token, _Store())
                if store.nbytes + block.nbytes <= self.budget:
                    store.blocks[start] = block
                    store.nbytes += block.nbytes
        return block

    def clear(self) -> None:
        _stores.pop(self.token, None)
