"""``dm.cluster``: a cluster from its configuration to its clean-up."""

from collections.abc import Iterator
from contextlib import contextmanager

import dask
from distributed import Client

from daskmix.engine.clusters import batch_systems, local, mpi
from daskmix.engine.clusters.connection import MonitoredClient, join_existing
from daskmix.engine.clusters.settings import BATCH_SYSTEMS, Config, read
from daskmix.engine.clusters.versions import check_versions
from daskmix.engine.signals import signals_unwind

_STARTS = {
    **dict.fromkeys(["threads", "processes", "cuda"], local.start),
    **dict.fromkeys(BATCH_SYSTEMS, batch_systems.start),
    "existing": join_existing,
    "mpi": mpi.start,
}


@contextmanager
def cluster(config: Config) -> Iterator[Client]:
    """Start or join a cluster, and make it Dask's current scheduler.

    It waits for workers on entry. On any exit it stops all that it started.

    Parameters
    ----------
    config : path or mapping
        A YAML file like those in ``cluster_configs/``, or the same keys and values.

    Yields
    ------
    client : distributed.Client

    Raises
    ------
    ValueError
        If the configuration is wrong. Nothing has been started.
    OSError
        If the cluster does not start, has another version of daskmix, or loses all its workers.

    Examples
    --------
    >>> with dm.cluster({"kind": "processes", "workers": 4}):  # doctest: +SKIP
    ...     model = dm.GaussianMixture(3).fit("cells.zarr")
    """
    settings = read(config)
    with (
        signals_unwind(),
        # Dask would keep each connection's last thousand messages, with the parameters in them.
        dask.config.set({"distributed.admin.low-level-log-length": 4}),
        _STARTS[settings.kind](settings) as launch,
        MonitoredClient(launch, settings) as client,
        check_versions(client, client.monitor.mismatches),
    ):
        client.await_workers()
        yield client
