"""A client that stalls costs the server neither a connection nor its ending."""

import json
import re
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import httpx
import numpy as np
import psutil
import pytest

import daskmix as dm

HEAD = b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n"
BATCH = json.dumps([{"x0": 1}] * 100_000).encode()
STALLS = [b"", HEAD[:30], HEAD % 100 + b"{", HEAD % len(BATCH) + BATCH]
"""Nothing, half the headers, half a body, and a large answer that is never read."""


@pytest.fixture
def serve(tmp_path):
    """Start a server, and stall a client on it in each way."""
    dm.GaussianMixture(2).fit(np.arange(100.0)).save(path := tmp_path / "model.json")
    with ExitStack() as stack:

        def start(timeout):
            options = f"--port 0 --max-rows 100000 --timeout {timeout}".split()
            command = [sys.executable, "-m", "daskmix", "serve", path, *options]
            server = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE))
            stack.callback(server.kill)
            address = "127.0.0.1", int(re.search(rb":(\d+)/", server.stderr.readline())[1])
            clients = [stack.enter_context(socket.create_connection(address)) for _ in STALLS]
            for client, sent in zip(clients, STALLS, strict=True):
                client.sendall(sent)
            clients[-1].recv(1)
            return server, address, stack

        yield start


def test_stalled_clients_are_dropped_and_steady_ones_are_not(serve):
    server, address, stack = serve(timeout=2)
    trickle = stack.enter_context(socket.create_connection(address))
    trickle.sendall(HEAD % 10**6)

    def steadily():
        yield b'{"x0": 1}'
        for _ in range(600):
            connections = psutil.Process(server.pid).net_connections("tcp")
            if sum(each.status == psutil.CONN_ESTABLISHED for each in connections) == 1:
                return
            with suppress(OSError):
                trickle.sendall(b" ")
            yield b" " * 2048
            time.sleep(0.1)
        pytest.fail("a stalled connection is still open")

    url = "http://{}:{}/predict".format(*address)
    assert httpx.post(url, content=steadily(), trust_env=False, timeout=60).status_code == 200


def test_stalled_clients_do_not_keep_the_server_from_stopping(serve):
    server, _, _ = serve(timeout=1000)
    server.terminate()
    assert b"Traceback" not in server.communicate(timeout=60)[1]
    assert server.returncode == 143
