"""``daskmix posterior``"""

import json
from typing import Any

import click

import daskmix as dm
from daskmix.cli import guard, options
from daskmix.cli.fit import NOT_CONVERGED
from daskmix.cli.reading import reading_options, saved_model
from daskmix.cli.running import on_cluster


@click.command()
@click.argument("model", type=guard.INPUT)
@click.argument("data", type=guard.INPUT)
@click.option(
    "-o",
    "--output",
    type=guard.FILE_OR_STORE,
    required=True,
    metavar="OUT",
    help="A .nc or .zarr for the draws.",
)
@click.option("--draws", type=click.IntRange(4), help="For each chain. [default: 1000]")
@click.option("--chains", type=click.IntRange(1), help="[default: 4]")
@click.option("--warmup", type=click.IntRange(0), help="Draws to discard first. [default: 200]")
@click.option(
    "--concentration",
    type=options.POSITIVE,
    help="Of the prior on the weights. [default: the model's, or 1]",
)
@click.option(
    "--weights",
    "sample_weight",
    metavar="W",
    help="Column of whole row frequencies. [default: that of the fit]",
)
@click.option(
    "--level",
    callback=options.chance,
    default=0.95,
    show_default=True,
    help="Of the intervals shown.",
)
@click.option("--seed", "random_state", type=click.IntRange(0), help="[default: 0]")
@click.option(
    "--cache-bytes",
    type=click.IntRange(0),
    help="Decoded data kept between passes. [default: the model's]",
)
@click.option(
    "--checkpoint",
    type=guard.FOLDER,
    metavar="PATH",
    help="A folder to save progress in, and to resume from.",
)
@click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
@options.as_json
@on_cluster
@reading_options
def posterior(
    model: str,
    data: Any,
    output: str,
    level: float,
    cache_bytes: int | None,
    quiet: bool,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Sample the posterior of a saved MODEL's parameters, given DATA."""
    from daskmix.bayes.draws import check_writable
    from daskmix.model.plain_text import printable

    check_writable(output)
    fitted = saved_model(model)
    if cache_bytes is not None:
        fitted = fitted.with_arguments(cache_bytes=cache_bytes)
    given = {name: value for name, value in arguments.items() if value is not None}
    result = dm.sample_posterior(fitted, data, progress=False if quiet else "auto", **given)
    result.save(output)
    table = result.summary(level)
    if as_json:
        names = ("n_samples", "n_passes", "resumed_from_pass", "converged")
        facts = {name: getattr(result, name) for name in names}
        facts |= {f"n_{dim}s": result.posterior.sizes[dim] for dim in ("chain", "draw")}
        rows = table.astype(object).where(table.notna(), None).to_dict("index")
        click.echo(json.dumps(facts | {"level": level, "summary": rows}))
    else:
        formats = {"ess_bulk": "{:,.0f}", "ess_tail": "{:,.0f}", "r_hat": "{:.3f}", "sd": "{:.3g}"}
        layouts = {name: formats.get(name, "{:.7g}").format for name in table}
        click.echo(f"{result}\n\n{table.rename(printable).to_string(formatters=layouts)}")
    if not result.converged:
        raise SystemExit(NOT_CONVERGED)
