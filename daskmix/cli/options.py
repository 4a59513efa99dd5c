"""The arguments and options that several commands share."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeAlias

import click

import daskmix as dm

Handler: TypeAlias = Callable[..., None]
"""A command's function, which click calls with its arguments and options."""
Decorator: TypeAlias = Callable[[Handler], Handler]
Inputs: TypeAlias = dict[str, str | list[str]]
"""The column or columns of each per-row input."""

NOT_CONVERGED, DRIFT_FOUND = 3, 4  # exit statuses
POSITIVE = click.FloatRange(0, min_open=True)


class InputPath(click.types.StringParamType):
    """A file, folder, pattern or URL that is read."""


class OutputPath(click.types.StringParamType):
    """A path that is written. ``main`` first checks that it overwrites no ``InputPath``."""


class _CountOrAuto(click.ParamType):
    name = "N|auto"

    def convert(self, value: Any, param: Any, ctx: Any) -> int | str:
        if value != "auto" and not (str(value).isdecimal() and int(value) > 0):
            self.fail(f"give a whole number above 0, or auto, not {value!r}", param, ctx)
        return "auto" if value == "auto" else int(value)


INPUT = InputPath()
FILE = OutputPath()
"""A file that is replaced."""
FILE_OR_STORE = OutputPath()
"""A file or a Zarr store that is replaced."""
UPDATED_MODEL = OutputPath()
"""A model file that is replaced, and may be the one that the command loads."""
REVISED_MODEL = OutputPath()
"""A model file that is replaced, and may be the command's MODEL or --warm-start."""
FOLDER = OutputPath()
"""A folder that is added to."""


def parsed_by(parse: Callable[..., object]) -> Callable[..., object]:
    """A click callback that parses an option's value, if there is one."""
    return lambda _context, _parameter, value: None if value is None else parse(value)


def split_names(text: str) -> list[str]:
    """Split a,b into its names."""
    return [name.strip() for name in text.split(",") if name.strip()]


def number_or_word(text: str) -> float | str:
    """A number if the text reads as one. The estimator checks anything else."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text


def _check_probability(value: float) -> float:
    if not 0 < value < 1:  # click.FloatRange would let nan through
        raise click.BadParameter("give a number between 0 and 1")
    return value


def _parse_inputs(given: tuple[str, ...]) -> Inputs:
    found: Inputs = {}
    for text in given:
        name, _, columns = text.partition("=")
        if not (own := split_names(columns)) or not name.isidentifier() or name in found:
            raise click.BadParameter(f"give each name once, as NAME=COLUMN, not {text!r}")
        found[name] = own[0] if len(own) == 1 else own
    return found


def to_json(value: object) -> str:
    """What ``--json`` prints. NaN and infinity become null."""
    import json

    from daskmix.core.json_values import json_values

    return json.dumps(json_values(value))


def combine(*decorators: Decorator) -> Decorator:
    """One decorator that adds several options, in the order given."""
    return lambda handler: functools.reduce(lambda f, add: add(f), reversed(decorators), handler)


# Kinds of option. Each takes the arguments of click.option.
names = functools.partial(click.option, callback=parsed_by(split_names), metavar="A,B")
number = functools.partial(click.option, callback=parsed_by(number_or_word), metavar="X")
probability = functools.partial(click.option, callback=parsed_by(_check_probability))
output = functools.partial(click.option, "-o", "--output", type=FILE, required=True, metavar="OUT")
components = functools.partial(
    click.option, "-k", "--components", "n_components", type=click.IntRange(1)
)
count_or_auto = functools.partial(click.option, type=_CountOrAuto(), metavar="N|auto")
seed = functools.partial(click.option, "--seed", "random_state", type=click.IntRange(0))
device = functools.partial(click.option, "--device", type=click.Choice(["cpu", "cuda"]))

model = click.argument("model", type=INPUT)
data = click.argument("data", type=INPUT)
weights = click.option(
    "--weights",
    "sample_weight",
    metavar="W",
    help="The column of row weights. A saved model remembers that of its fit.",
)
inputs = click.option(
    "--input",
    "inputs",
    multiple=True,
    callback=parsed_by(_parse_inputs),
    metavar="NAME=A[,B]",
    help="The columns of a per-row input that the family takes. A model remembers them.",
)
as_json = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object in place of the summary."
)
unseen = click.option(
    "--unseen",
    type=click.Choice(["error", "missing"]),
    default="error",
    help="What a level that the fit did not see is: an error, or a missing value.",
)
level = probability("--level", default=0.95, help="The probability of each interval.")
checkpoint = click.option(
    "--checkpoint",
    type=FOLDER,
    metavar="PATH",
    help="A folder to save progress in, and resume from.",
)
quiet = click.option("-q", "--quiet", is_flag=True, help="Show no progress.")

_READING: dict[str, dict[str, Any]] = {
    "--format": {
        "type": click.Choice(["zarr", "parquet", "delta", "csv", "netcdf", "hdf5", "npy", "image"]),
        "help": "The format of DATA, where its name does not tell.",
    },
    "--group": {"help": "The group or array inside a Zarr, NetCDF or HDF5 file."},
    "--missing-chunks": {
        "type": click.Choice(["error", "fill"]),
        "help": "Whether a chunk absent from a Zarr store is an error, or holds the fill value.",
    },
    "--categorical": {
        "callback": parsed_by(split_names),
        "help": "Columns of numbers that are categories: a,b.",
    },
    "--delimiter": {"help": "Text: the mark between cells."},
    "--decimal": {"help": "Text: the decimal mark."},
    "--thousands": {"help": "Text: the mark between groups of digits."},
    "--header/--no-header": {"help": "Text: whether a row names the columns."},
    "--skip-rows": {"type": click.IntRange(0), "help": "Text: lines above the table."},
    "--encoding": {"help": "Text: the character encoding, if not UTF-8."},
    "--na-values": {
        "callback": parsed_by(split_names),
        "help": "Text: what else means missing: -999,n.d.",
    },
    "--date-format": {"help": "Text: how dates are written, such as %d/%m/%Y."},
}


def reading(handler: Handler) -> Handler:
    """Add the options of ``dm.open`` to a command, and fold them into its ``data`` argument."""

    @combine(*(click.option(flag, default=None, **settings) for flag, settings in _READING.items()))
    @functools.wraps(handler)
    def run(data: str, **options: Any) -> None:
        from daskmix.data.files.location import Location

        keys = [flag.partition("/")[0][2:].replace("-", "_") for flag in _READING]
        given = {key: value for key in keys if (value := options.pop(key)) is not None}
        handler(data=Location(data, **given), **options)

    return run


def cluster(handler: Handler) -> Handler:
    """Add ``--cluster`` to a command, and run the command on that cluster."""

    @click.option(
        "--cluster", type=INPUT, metavar="FILE", help="A cluster configuration to run on."
    )
    @functools.wraps(handler)
    def run(cluster: str | None, **options: object) -> None:
        with nullcontext() if cluster is None else dm.cluster(cluster):
            handler(**options)

    return run


error_options = combine(
    click.option(
        "--kind",
        type=click.Choice(["observed", "outer_product", "sandwich"]),
        default="observed",
        help="The form of the information. The sandwich holds even if the family is wrong.",
    ),
    level,
    weights,
    click.option(
        "--known-labels", metavar="L", help="Column of known labels, if not that of the fit."
    ),
    *(inputs, as_json, cluster, reading),
)
