"""What the scripts share to run other libraries: scikit-learn with a stopwatch, and R."""

import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.mixture import GaussianMixture


class Timed(GaussianMixture):
    """Notes in ``ends_`` when each iteration ends."""

    def _print_verbose_msg_iter_end(self, *_):
        self.ends_ = [*getattr(self, "ends_", []), time.perf_counter()]


def has_r(package):
    probe = ["Rscript", "-e", f"library({package})"]
    return (
        bool(shutil.which("Rscript")) and not subprocess.run(probe, capture_output=True).returncode
    )


def run_r(package, program, x, *arguments):
    """The numbers that a program prints. It finds the rows in ``x`` and the rest in ``given``."""
    x = np.asarray(x, np.float64)
    with tempfile.TemporaryDirectory() as folder:
        x.T.tofile(Path(folder, "rows.bin"))
        Path(folder, "time.R").write_text(
            f"suppressMessages(library({package})); set.seed(0); given <- commandArgs(TRUE)\n"
            f'x <- matrix(readBin("rows.bin", "double", {x.size}), {len(x)})\n{program}'
        )
        command = ["Rscript", "time.R", *map(str, arguments)]
        return list(map(float, subprocess.check_output(command, cwd=folder).split()))
