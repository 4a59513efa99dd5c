"""Machine code on disk is used only while the source of every kernel is unchanged."""

import shutil
import subprocess
import sys
from pathlib import Path

import daskmix

HEAD = "from daskmix.kernels.cpu.jit import kernel, subroutine\n"
INNER = HEAD + "@subroutine\ndef inner():\n    return {}\n"
OUTER = (
    HEAD + "from daskmix.kernels.inner import inner\n@kernel\ndef outer():\n    return inner()\n"
)
CALL = "from daskmix.kernels.outer import outer; print(outer(), len(outer.stats.cache_hits))"


def test_an_edit_to_inlined_code_is_compiled(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(Path(daskmix.__file__).parent, tmp_path / "daskmix", ignore=ignored)

    def value_and_hits():
        command = [sys.executable, "-B", "-c", CALL]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    (package / "kernels/outer.py").write_text(OUTER)
    (package / "kernels/inner.py").write_text(INNER.format(1))
    assert value_and_hits() == ["1", "0"]
    assert value_and_hits() == ["1", "1"]
    (package / "kernels/inner.py").write_text(INNER.format(2))
    assert value_and_hits() == ["2", "0"]
