"""Timing one feature through one interface, with all that can be reused kept for the next."""

import resource
import subprocess
import sys
from contextlib import nullcontext
from functools import cached_property, partial
from typing import NamedTuple

import dask

from benchmarks.timing import seconds
from benchmarks.width.features import FEATURES, SPARE, fitted
from benchmarks.width.interfaces import FORMS, INTERFACES

READ_ROWS = 1_000_000
READING = "reading"
_WARMING_ROWS = 300
_ENOUGH, _SLOW = 0.3, 4  # seconds


class Result(NamedTuple):
    feature: str
    interface: str
    rows: int
    d: int
    k: int
    ours: float
    peer: str
    theirs: float

    @property
    def ratio(self):
        return self.theirs / self.ours


def _cpu():
    both = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(each.ru_utime + each.ru_stime for each in both)


def _python(*arguments, cwd=None):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    if done.returncode not in (0, 3):  # 3: the fit has not converged
        raise RuntimeError(done.stderr.strip())


class Bench:
    """What all tables share: the clock, the client, and which features have run before."""

    def __init__(self, cpu, exits):
        self.cpu, self.exits, self.warm = cpu, exits, set()

    def best(self, call):
        """The least time of up to 100 calls. Only a slow one is made once, as one may compile."""
        times = []
        while len(times) < 100 and sum(times) < (_ENOUGH if len(times) > 1 else _SLOW):
            began, took = _cpu(), seconds(call)[0]
            times.append(_cpu() - began if self.cpu else took)
        return min(times)

    @cached_property
    def start(self):
        """The seconds before a script with pandas and scikit-learn can begin."""
        return self.best(partial(_python, "-c", "import pandas, pyarrow.parquet, sklearn.mixture"))

    @cached_property
    def client(self):
        from distributed import Client, LocalCluster

        options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 40}
        cluster = self.exits.enter_context(LocalCluster(2, threads_per_worker=1, **options))
        client = Client(cluster, set_as_default=False)
        self.exits.callback(client.close)
        return client


class Cells:
    """The cells of one table."""

    def __init__(self, bench, table, folder):
        self.bench, self.table, self.folder = bench, table, folder
        self._inputs, self._reads, self._peers = {}, {}, {}

    def __call__(self, name, interface):
        table, (peer, theirs) = self.table, self._peer(name)
        if name != "sample" and name != "serve":  # the only ones that are given no table
            theirs += self._read(INTERFACES[interface], touch=peer == READING)
        theirs += self.bench.start if interface == "cli" else 0
        ours = self._command(name) if interface == "cli" else self._call(name, interface)
        return Result(name, interface, len(table.x), table.d, table.k, ours, peer, theirs)

    def _input(self, form, rows):
        part = self.table.first(rows)
        if (key := (form, len(part.x))) not in self._inputs:
            self._inputs[key] = FORMS[form].make(part, self.folder / f"rows{len(part.x)}")
        return self._inputs[key]

    def _scaled(self, took, rows):
        return took * max(len(self.table.x) / rows, 1)

    def _read(self, form, touch):
        """With no peer, an array in memory is read by summing it."""
        if (form, touch) not in self._reads:
            read = partial(FORMS[form].read, self._input(form, READ_ROWS))
            took = self.bench.best((lambda: read().sum()) if touch else read)
            self._reads[form, touch] = self._scaled(took, READ_ROWS)
        return self._reads[form, touch]

    def _peer(self, name):
        peer = FEATURES[name].peer
        if peer is None or not peer.installed():
            return READING, 0.0
        if name not in self._peers:
            try:
                job = seconds(partial(peer.job, self.table.first(peer.rows)))[1]
                took = job if peer.reports else self.bench.best(job)
                self._peers[name] = peer.name, self._scaled(took, peer.rows)
            except Exception as error:  # on some shapes, pomegranate and R give up
                print(f"{peer.name} failed at {name}: {error!s:.100}", file=sys.stderr)
                self._peers[name] = READING, 0.0
        return self._peers[name]

    def _call(self, name, interface):
        feature, form, bench = FEATURES[name], INTERFACES[interface], self.bench
        remote, rows = interface == "client", feature.rows or len(self.table.x)

        def prepared(rows):
            job = partial(feature.job, self.table.first(rows), self._input(form, rows), self.folder)
            return seconds(job)[1]

        with dask.config.set(scheduler=bench.client) if remote else nullcontext():
            if (name, remote) not in bench.warm:  # imports and compiled kernels
                seconds(prepared(_WARMING_ROWS))
                bench.warm.add((name, remote))
            return self._scaled(bench.best(prepared(rows)), rows)

    def _command(self, name):
        table, command = self.table, FEATURES[name].command
        if "model.json" in command:
            seconds(partial(fitted, table))[1].save(self.folder / "model.json")
        data, extras = self._input("parquet", len(table.x)).name, ",".join(table.extras)
        words = command.format(data=data, k=table.k, most=table.k + SPARE, extras=extras).split()
        return self.bench.best(partial(_python, "-m", "daskmix", *words, cwd=self.folder))
