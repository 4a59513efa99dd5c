import signal
import subprocess
from pathlib import Path

import pytest

from tests.checkpoints.commands import ARGUMENTS, fit_here, prepare
from tests.engine.clusters.running import eventually


@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1", "SIGINT"])
def test_a_signal_saves_the_passes_and_the_same_command_resumes(name, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    expected, number = prepare(), getattr(signal, name)
    with subprocess.Popen(["bin/daskmix", "fit", *ARGUMENTS]) as process:
        try:
            eventually(lambda: Path("held").exists() or process.poll() is not None)
        finally:
            process.send_signal(number)
    assert process.returncode == 128 + number
    assert expected["resumed_from_pass"] == 0
    assert fit_here() == expected | {"resumed_from_pass": 5}
