"""Checking the version of the scheduler and of each worker that joins, and preparing workers."""

import socket
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module

from distributed import Client, Worker, WorkerPlugin

from daskmix.core.errors import ClusterError


@contextmanager
def check_versions(client: Client, mismatches: dict[str, str]) -> Iterator[None]:
    """Keep in ``mismatches`` a complaint about each worker that has another version of daskmix."""
    version = import_module("daskmix").__version__
    host, name = socket.gethostname(), f"daskmix-{uuid.uuid4().hex}"

    # These two are local so that they travel by value, to where this module may not exist.
    def complaint(who: str) -> str | None:
        try:
            found = f"daskmix {import_module('daskmix').__version__}"
        except (ImportError, AttributeError):
            found = "no daskmix"
        if found == f"daskmix {version}":
            return None
        return f"{who} has {found}, but this program has {version}; install the same everywhere"

    class VersionCheck(WorkerPlugin):
        def setup(self, worker: Worker) -> None:
            self.undo = ExitStack()
            if message := complaint(f"the worker {worker.address}"):
                # A worker sends this before any result, so no result of its own is ever used.
                worker.log_event(name, [worker.address, message])
            else:
                module = import_module("daskmix.engine.clusters.worker_setup")
                self.undo.enter_context(module.set_up_worker(host, worker.local_directory))

        def teardown(self, worker: Worker) -> None:
            self.undo.close()

    if message := client.run_on_scheduler(complaint, "the scheduler"):
        raise ClusterError(message)
    client.subscribe_topic(name, lambda event: mismatches.update([event[1]]))
    try:
        client.register_plugin(VersionCheck(), name=name)
        for address, message in client.run(complaint, "a worker", on_error="ignore").items():
            if message:
                raise ClusterError(message.replace("a worker", f"the worker {address}", 1))
        yield
    finally:
        with suppress(Exception):  # the scheduler or a worker is gone, and the plugin with it
            client.unsubscribe_topic(name)
            client.unregister_worker_plugin(name)
