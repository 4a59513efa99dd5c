"""Time every public feature through every interface, on shapes drawn at random.

    python -m benchmarks.width [--minutes 8] [--rows 200,200000] [--features ...] [--interfaces ...]

The target is twice the speed of the peer, which reads the same input with the usual library. Fits
use each library's defaults, under which the peers try one start and stop much earlier. A peer's
time is scaled from its first rows: 2,000 in R, 20,000 for pomegranate and sweeps, 50,000 for
scikit-learn's fits, 200,000 for its other methods, and a million for reading. Where no peer is
installed, the time to read the data stands in its place.

The command line reads Parquet, and its peer also starts Python, but writes nothing. The client has
two local workers and reads Zarr. The server is sent at most 10,000 rows, and its time is scaled.
Cells are taken at random until each table's share of the minutes is spent.
"""

import argparse
import random
import tempfile
import time
from contextlib import ExitStack
from itertools import chain, zip_longest
from pathlib import Path

from benchmarks.timing import header, row
from benchmarks.width.cells import READING, Bench, Cells
from benchmarks.width.features import FEATURES
from benchmarks.width.interfaces import INTERFACES
from benchmarks.width.tables import drawn

COLUMNS = ("feature", "interface", "rows", "d", "K", "daskmix, s", "peer", "peer, s")
TARGET = 2


def among(choices):
    def names(text):
        if unknown := set(text.split(",")) - set(choices):
            raise argparse.ArgumentTypeError(f"{unknown} is not among {', '.join(choices)}")
        return text.split(",")

    return {"type": names, "default": list(choices), "help": ", ".join(choices)}


def arguments():
    parser = argparse.ArgumentParser(
        "python -m benchmarks.width",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--rows", default="200,200000,20000000")
    parser.add_argument("--features", **among(FEATURES))
    parser.add_argument("--interfaces", **among(INTERFACES))
    parser.add_argument("--minutes", type=float, default=8, help="no cell begins after these")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--worst", type=int, default=25, help="how many to list at the end")
    parser.add_argument("--cpu", action="store_true", help="time by CPU, which misses workers")
    parser.add_argument("--folder", help="where to write the files, which are removed afterwards")
    return parser.parse_args()


def plan(given):
    """For each size and kind of table, its cells: every feature once, before any comes twice."""
    rng, tables = random.Random(given.seed), {}
    for rows in sorted(map(int, given.rows.split(","))):
        for name in rng.sample(given.features, len(given.features)):
            feature = FEATURES[name]
            if cells := [(name, each) for each in given.interfaces if feature.offers(each)]:
                tables.setdefault((rows, feature.kind), []).append(rng.sample(cells, len(cells)))
    return {key: list(filter(None, chain(*zip_longest(*each)))) for key, each in tables.items()}


def show(result, last):
    row(*result[:2], f"{result.rows:,}", *result[3:], last)


def measured(given, tables, failures):
    """The results as they come. Time that one table leaves goes to the next."""
    shares = {key: len(cells) * key[0] ** 0.1 for key, cells in tables.items()}
    deadline, pace = time.monotonic(), 60 * given.minutes / sum(shares.values())
    with ExitStack() as exits:
        bench = Bench(given.cpu, exits)
        for (rows, kind), cells in tables.items():
            deadline += pace * shares[rows, kind]
            if time.monotonic() > deadline:
                continue
            with tempfile.TemporaryDirectory(dir=given.folder) as folder:
                timed = Cells(bench, drawn(kind, rows, given.seed), Path(folder))
                for cell in cells:
                    try:
                        yield timed(*cell)
                    except Exception as error:  # the other cells are still worth having
                        failures.append(f"FAILED: {cell} at {rows:,} rows: {error!r}")
                    if time.monotonic() > deadline:
                        break


def main():
    given, results, failures = arguments(), [], []
    if not (tables := plan(given)):
        raise SystemExit("none of these features has any of these interfaces")
    header(*COLUMNS, "times faster")
    for result in measured(given, tables, failures):
        show(result, result.ratio)
        results.append(result)
    results.sort(key=lambda each: each.ratio)
    alone = [each for each in results if each.peer == READING]
    raced = [each for each in results if each.peer != READING]
    header(*COLUMNS, "with no peer: times the reading")
    for each in alone[: given.worst]:
        show(each, 1 / each.ratio)
    header(*COLUMNS, "the worst: times faster")
    for each in raced[: given.worst]:
        show(each, each.ratio)
    missed, total = sum(each.ratio < TARGET for each in raced), sum(map(len, tables.values()))
    print(f"\n{len(results)} of {total} cells were timed.", end=" ")
    print(f"{missed} of the {len(raced)} with a peer are under {TARGET} times its speed.")
    if failures:
        raise SystemExit("\n".join(failures))


if __name__ == "__main__":
    main()
