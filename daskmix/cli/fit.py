"""``daskmix fit``"""

from typing import Any

import click

from daskmix.cli import guard, options
from daskmix.cli.bayesian import bayesian_options, described_either_way
from daskmix.cli.modelling import model_options
from daskmix.cli.reading import reading_options
from daskmix.cli.running import on_cluster
from daskmix.cli.show import print_model

NOT_CONVERGED = 3


@click.command()
@click.argument("data", type=guard.INPUT)
@click.option(
    "-k",
    "--components",
    "n_components",
    type=click.IntRange(1),
    required=True,
    help="Number of components.",
)
@click.option(
    "-o",
    "--output",
    type=guard.FILE,
    required=True,
    metavar="MODEL",
    help="Where to write the model.",
)
@model_options
@bayesian_options
@options.as_json
@on_cluster
@reading_options
def fit(data: Any, output: str, as_json: bool, **arguments: Any) -> None:
    """Fit a mixture to DATA, a path or URL, and save it."""
    model, columns = described_either_way(arguments)

    from daskmix.bayes.training import specification_for
    from daskmix.data.source import Roles
    from daskmix.fitting.specification import warn_of_problems

    fitted = specification_for(model).fit(data, roles := Roles.from_keywords(columns))
    warn_of_problems(fitted, roles)
    fitted.save(output)
    print_model(fitted, as_json)
    if model.tol and not fitted.report.converged:
        raise SystemExit(NOT_CONVERGED)
