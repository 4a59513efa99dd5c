"""What each kind of cluster hands back once it has been asked to start."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Launch:
    connection: Mapping[str, Any]
    """The arguments of a ``Client``."""
    expected: int
    """How many workers to wait for, unless ``min_workers`` says otherwise."""
    advice: str
    """What to try when workers do not come."""
    check: Callable[[], None] = lambda: None
    """Raises if it is already known that they will not."""
