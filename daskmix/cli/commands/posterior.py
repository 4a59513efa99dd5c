"""``daskmix posterior``"""

from typing import TYPE_CHECKING, Any

import click

import daskmix as dm
from daskmix.cli import options

if TYPE_CHECKING:
    from daskmix.data.files.location import Location


@click.command()
@options.model
@options.data
@options.output(type=options.FILE_OR_STORE, help="A .nc or .zarr for the draws.")
@click.option("--draws", type=click.IntRange(4), help="For each chain. [default: 1000]")
@click.option("--chains", type=click.IntRange(1), help="[default: 4]")
@click.option("--warmup", type=click.IntRange(0), help="Draws to discard first. [default: 200]")
@click.option(
    "--concentration",
    type=options.POSITIVE,
    help="Of the prior on the weights. [default: the model's, or 1]",
)
@options.weights
@options.level
@options.seed(help="[default: 0]")
@click.option(
    "--cache-bytes",
    type=click.IntRange(0),
    help="Decoded data kept between passes. [default: the model's]",
)
@options.checkpoint
@options.quiet
@options.as_json
@options.cluster
@options.reading
def posterior(
    model: str,
    data: "Location",
    output: str,
    level: float,
    cache_bytes: int | None,
    quiet: bool,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Sample the posterior of a saved MODEL's parameters, given DATA."""
    from daskmix.bayes.draws import check_writable
    from daskmix.model.fitted import FittedMixture
    from daskmix.model.plain_text import printable

    check_writable(output)
    fitted = FittedMixture.load(model)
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
        rows = table.to_dict("index")
        click.echo(options.to_json(facts | {"level": level, "summary": rows}))
    else:
        formats = {"ess_bulk": "{:,.0f}", "ess_tail": "{:,.0f}", "r_hat": "{:.3f}", "sd": "{:.3g}"}
        layouts = {name: formats.get(name, "{:.7g}").format for name in table}
        click.echo(f"{result}\n\n{table.rename(printable).to_string(formatters=layouts)}")
    if not result.converged:
        raise SystemExit(options.NOT_CONVERGED)
