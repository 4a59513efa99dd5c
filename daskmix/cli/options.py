"""Kinds of option that several commands share."""

from typing import Any

import click

POSITIVE = click.FloatRange(0, min_open=True)


def chance(_context: Any, _parameter: Any, value: float) -> float:
    """``click.FloatRange`` would let nan through."""
    if not 0 < value < 1:
        raise click.BadParameter("give a number between 0 and 1")
    return value


def names(_context: Any, _parameter: Any, value: str | None) -> list[str] | None:
    """Split a,b into its names."""
    return None if value is None else [name.strip() for name in value.split(",") if name.strip()]


def number_or_word(_context: Any, _parameter: Any, value: str | None) -> Any:
    """A number if it reads as one. The estimator judges anything else."""
    for kind in (int, float):
        try:
            return None if value is None else kind(value)
        except ValueError:
            continue
    return value


def _pairs(_context: Any, _parameter: Any, given: tuple[str, ...]) -> dict[str, str | list[str]]:
    found: dict[str, str | list[str]] = {}
    for text in given:
        name, _, columns = text.partition("=")
        if not (own := names(None, None, columns)) or not name.isidentifier() or name in found:
            raise click.BadParameter(f"give each name once, as NAME=COLUMN, not {text!r}")
        found[name] = own[0] if len(own) == 1 else own
    return found


inputs = click.option(
    "--input",
    "inputs",
    multiple=True,
    callback=_pairs,
    metavar="NAME=A[,B]",
    help="The columns of a per-row input that the family takes. A model remembers them.",
)
as_json = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object in place of the summary."
)
