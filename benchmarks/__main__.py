"""Measure daskmix beside its peers, and rewrite the tables of docs/benchmarks.md.

Each section runs in a process of its own, and its table is written as soon as it ends. A section
that fails is left empty. Targets are printed here, and never reach the page.
"""

import argparse
import os
import platform
import re
import subprocess
import sys
import time
from datetime import date
from importlib import metadata
from pathlib import Path

import psutil

from benchmarks.timing import QUICK_VARIABLE

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "benchmarks.md"
PACKAGES = ("daskmix", "numpy", "numba", "dask", "zarr", "scikit-learn", "gmmx", "jax")
# These would hold the peers' linear algebra to another processor's kernels.
BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
BLOCK = re.compile(r"<!-- begin (\w+) -->\n(.*?)<!-- end \1 -->", re.DOTALL)


def blocks(page):
    """The text between each pair of markers, by name."""
    return dict(BLOCK.findall(page.read_text("utf-8")))


def rewrite(page, name, text):
    block = f"<!-- begin {name} -->\n\n{text}\n\n<!-- end {name} -->"
    old = page.read_text("utf-8")
    page.write_text(BLOCK.sub(lambda found: block if found[1] == name else found[0], old), "utf-8")


def machine():
    cpuinfo = Path("/proc/cpuinfo")
    named = cpuinfo.exists() and re.search(r"model name\s*: (.+)", cpuinfo.read_text())
    versions = (
        f"{name} {found.version}"
        for name in PACKAGES
        for found in list(metadata.distributions(name=name))[:1]
    )
    return (
        f"{os.cpu_count()} logical cores ({named[1] if named else platform.machine()}) with "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB of memory, under {platform.system()}. "
        f"The versions were Python {platform.python_version()}, {', '.join(versions)}."
    )


def measure(section, quick):
    """The section's tables in Markdown, or nothing if it fails."""
    environment = {key: value for key, value in os.environ.items() if key not in BLAS_OVERRIDES}
    environment[QUICK_VARIABLE] = "1" if quick else ""
    command, lines = [sys.executable, "-m", f"benchmarks.sections.{section}"], []
    with subprocess.Popen(
        command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True
    ) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            lines.append(line)
    return "" if process.returncode else "".join(lines).strip()


def main():
    sections = [name for name in blocks(PAGE) if name != "machine"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--only",
        nargs="+",
        action="extend",
        choices=sections,
        metavar="SECTION",
        help=f"redo only these, of: {', '.join(sections)}",
    )
    parser.add_argument("--page", type=Path, default=PAGE, help="write to a copy of the page here")
    parser.add_argument("--quick", action="store_true", help="check the scripts on tiny inputs")
    options = parser.parse_args()
    page, here = options.page, machine()
    if options.quick and page.resolve() == PAGE.resolve():
        parser.error("the times of --quick mean nothing: give it another --page")
    if not page.exists():
        page.write_text(PAGE.read_text("utf-8"), "utf-8")
    elif blocks(page).keys() != blocks(PAGE).keys():
        parser.error(f"{page} is not a copy of {PAGE}: give a path that does not exist yet")

    # No table may stand under the description of another machine.
    if here not in blocks(page)["machine"]:
        if options.only and page.resolve() == PAGE.resolve() and blocks(page)["machine"].strip():
            parser.error("the page is from another machine or other versions: redo all of it")
        for section in sections:
            rewrite(page, section, "")
    rewrite(page, "machine", f"These tables were measured on {date.today()}, on {here}")

    failed = []
    for section in options.only or sections:
        print(f"\n## {section}", flush=True)
        began = time.perf_counter()
        rewrite(page, section, tables := measure(section, options.quick))
        print(f"\n{section} took {time.perf_counter() - began:.0f} s", flush=True)
        if not tables:
            failed.append(section)
    if failed:
        sys.exit(f"Some sections failed. To redo them, add: --only {' '.join(failed)}")


if __name__ == "__main__":
    main()
