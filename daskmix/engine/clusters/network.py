"""Where a cluster that daskmix starts listens, and who may connect to it."""

import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import dask
from distributed import Scheduler, Security, SpecCluster

from daskmix.core.errors import ClusterError
from daskmix.data.files.location import require
from daskmix.data.files.staging import Scratch
from daskmix.engine.clusters.settings import ClusterSettings

LOOPBACK = "127.0.0.1"
WORKER_HTTP = f"{LOOPBACK}:0"


def listening(settings: ClusterSettings) -> dict[str, Any]:
    """Arguments that a scheduler and a ``LocalCluster`` both take. The keys are new each time."""
    if settings.tls:
        require("cryptography", "cluster", "clusters with TLS")
    return {
        "protocol": "tls" if settings.tls else "tcp",
        "security": Security.temporary() if settings.tls else Security(require_encryption=False),
        "dashboard_address": f"{LOOPBACK}:{settings.dashboard_port or 0}",
    }


def http_pages(settings: ClusterSettings) -> Any:
    """A context in which a new scheduler serves its logs only if a dashboard was asked for."""
    routes = ["distributed.http.health"]
    if settings.dashboard_port is not None:
        routes = list(dask.config.get("distributed.scheduler.http.routes"))
    return dask.config.set({"distributed.scheduler.http.routes": routes})


@contextmanager
def reachable_scheduler(settings: ClusterSettings) -> Iterator[tuple[SpecCluster, list[str]]]:
    """A scheduler with no workers, and the arguments with which ``dask worker`` can join it."""
    options = listening(settings)
    options.update(port=0, dashboard=settings.dashboard_port is not None)
    arguments = ["--no-dashboard", "--dashboard-address", WORKER_HTTP]
    if settings.interface:
        options["interface"] = settings.interface
        arguments += ["--interface", settings.interface]
    else:
        options["host"] = settings.host or socket.gethostname()
    if settings.local_directory:
        arguments += ["--local-directory", settings.local_directory]
    security, spec = options["security"], {"cls": Scheduler, "options": options}
    with _key_files(settings, security) as keys:
        try:
            with http_pages(settings):
                cluster = SpecCluster(scheduler=spec, security=security, silence_logs="WARNING")
        except RuntimeError as error:
            where = settings.interface or options["host"]
            raise ClusterError(
                f"the scheduler cannot listen on {where} ({error.__cause__}); set host or interface"
            ) from error
        with cluster:
            if not settings.interface and cluster.scheduler.ip == LOOPBACK:
                arguments += ["--host", LOOPBACK]  # or workers listen on every interface
            yield cluster, arguments + keys


@contextmanager
def _key_files(settings: ClusterSettings, security: Security) -> Iterator[list[str]]:
    """The workers' keys, as their arguments, in files that only the owner can read."""
    if not settings.tls:
        yield []
        return
    parent = Path(settings.shared_directory).expanduser()
    try:
        parent.mkdir(0o700, parents=True, exist_ok=True)
        scratch = Scratch(parent)
    except OSError as error:
        raise ClusterError(
            f"cannot write the cluster's keys in {parent} ({error.strerror}); "
            "set shared_directory to a folder that every node sees"
        ) from error
    with closing(scratch):
        keys, arguments = security.get_tls_config_for_role("worker"), []
        for name in ("ca_file", "cert", "key"):
            path = scratch.path / f"{name}.pem"
            path.touch(0o600)
            path.write_text(keys[name])
            arguments += [f"--tls-{name.replace('_', '-')}", str(path)]
        yield arguments
