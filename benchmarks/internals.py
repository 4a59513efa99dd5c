"""All that the studies import from inside daskmix, so that a move there is mended here alone."""

from daskmix.data.reading.sources import open_source
from daskmix.data.schema.boxes import PARTITION_BYTES
from daskmix.data.source import Roles
from daskmix.engine.clusters import dispatch
from daskmix.engine.passes import SourceEngine
from daskmix.engine.progress import Progress
from daskmix.engine.threads import parallel_map
from daskmix.families.gaussian.structures import CODES

__all__ = [
    "CODES",
    "PARTITION_BYTES",
    "Progress",
    "Roles",
    "SourceEngine",
    "dispatch",
    "open_source",
    "parallel_map",
]
