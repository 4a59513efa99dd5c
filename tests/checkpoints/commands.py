"""A ``daskmix fit`` that goes on until a test interrupts it."""

import json
import sys
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from daskmix.cli.main import main
from tests.samples import three_blobs

ARGUMENTS = [
    *("x.npy", "-k", "3", "-o", "model.json", "--checkpoint", "saved", "--json"),
    *("--algorithm", "em", "--init", "quantile", "--tol", "0", "--max-iter", "8"),
]
_HELD = f"""#!{sys.executable}
import signal, time
from pathlib import Path
from daskmix.cli.main import main
from daskmix.checkpoints import journal as checkpoint
from daskmix.checkpoints import entries

def answer(journal, queries, plain=checkpoint.Journal.answer):
    if journal._count == 4 and not Path("held").exists():
        Path("held").touch()
        for _ in range(3000):
            time.sleep(0.1)
    return plain(journal, queries)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
checkpoint.Journal.answer, entries.SECONDS_BETWEEN_WRITES = answer, 1e9
main()
"""


def prepare():
    """Write bin/daskmix, which stalls once in its sixth pass. Give the undisturbed result."""
    np.save("x.npy", three_blobs()[0])
    Path("bin").mkdir()
    Path("bin/daskmix").write_text(_HELD)
    Path("bin/daskmix").chmod(0o700)
    return fit_here()


def fit_here():
    result = CliRunner().invoke(main, ["fit", *ARGUMENTS])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)
