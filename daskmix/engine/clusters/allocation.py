"""The cores and memory that this process may use, which in a batch job are not the node's."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from dask.system import CPU_COUNT
from distributed.system import MEMORY_LIMIT

_CORES = ("SLURM_CPUS_ON_NODE", "NCPUS", "LSB_DJOB_NUMPROC", "NSLOTS")


def number(variable: str) -> int:
    """The whole number in an environment variable, or 0."""
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0


def cores() -> int:
    return min(filter(None, [CPU_COUNT, *map(number, _CORES)]))


def memory(root: Path = Path("/")) -> int:
    """In bytes. Dask alone sees only the limit of the outermost control group."""
    per_core = number("SLURM_MEM_PER_CPU") * number("SLURM_CPUS_ON_NODE")
    slurm = (number("SLURM_MEM_PER_NODE") or per_core) * 2**20
    return min(filter(None, [MEMORY_LIMIT, slurm, *_group_limits(root)]))


def _group_limits(root: Path) -> Iterator[int]:
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers in ("", "memory"):
                name = "memory.limit_in_bytes" if controllers else "memory.max"
                group = Path(path.lstrip("/"))
                for folder in (group, *group.parents):
                    with suppress(OSError, ValueError):  # absent, or "max"
                        yield int(
                            (root / "sys/fs/cgroup" / controllers / folder / name).read_text()
                        )
