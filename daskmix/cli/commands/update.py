"""``daskmix update``"""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from daskmix.cli import options
from daskmix.cli.model_options import model_options, read_model_options
from daskmix.cli.printing import print_model

if TYPE_CHECKING:
    from daskmix.data.files.location import Location
    from daskmix.model.fitted import FittedMixture

_BATCH_ROWS = 2**20
_ALLOWED_WITH_A_MODEL = {
    *("features", "feature_dims", "covariates", "sample_weight", "known_labels", "inputs"),
    *("device", "checkpoint", "quiet"),
}


@click.command()
@click.argument("data", type=options.INPUT, metavar="[MODEL]")
@click.argument("more", type=options.INPUT, nargs=-1, metavar="DATA...")
@options.output(type=options.UPDATED_MODEL, help="Where to write the model.")
@options.components(help="Begin a stream with this many components, and no MODEL.")
@click.option(
    "--forgetting",
    type=float,
    metavar="ROWS",
    help="A half-life. MODEL remembers it, and inf ends it. [default: none]",
)
@click.option(
    "--batch-rows",
    type=click.IntRange(1),
    help=f"Most rows in a batch. [default: {_BATCH_ROWS}, or a quarter of the half-life]",
)
@click.option("--no-rows", is_flag=True, help="Keep no sample of the rows beside OUT.")
@model_options
@options.as_json
@options.cluster
@options.reading
def update(
    data: "Location",
    more: tuple[str, ...],
    output: str,
    forgetting: float | None,
    batch_rows: int | None,
    no_rows: bool,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Add the rows of each DATA to a saved MODEL, in order and batch by batch.

    With -k there is no MODEL, and the options of fit describe the one to begin. OUT may be MODEL.
    It holds no rows. A sample of them, for the next update, goes in OUT.<digest>.private-rows.
    """
    begins = arguments["n_components"] is not None
    inputs = ([data] if begins else []) + [replace(data, path=path) for path in more]
    if not inputs:
        raise click.UsageError("give a MODEL and then DATA, or begin with -k and DATA alone")

    from daskmix.core.atomic import destination, exclusive
    from daskmix.core.errors import DataError
    from daskmix.data.source import Roles
    from daskmix.model.fitted import FittedMixture
    from daskmix.online.updates import Updater, check_forgetting, update_resumably

    try:
        check_forgetting(forgetting)
    except ValueError as error:
        raise click.UsageError(str(error)) from error
    # From before the model is read, so that each update builds on the one before it.
    with exclusive(destination(output), partial(_announce_wait, output, arguments["quiet"])):
        fitted = None if begins else _load_model(data.path, arguments)
        model, columns = read_model_options(arguments)
        if fitted:
            fitted = fitted.with_arguments(progress=model.progress, device=model.device)
            model = fitted.arguments
        updater = Updater(model, Roles.from_keywords(columns), forgetting, batch_rows)
        updater = replace(updater, batch_rows=updater.rows_in_a_batch(fitted, _BATCH_ROWS))
        save = partial(FittedMixture.save, path=output, rows=not no_rows)
        fitted = update_resumably(updater, fitted, inputs, arguments["checkpoint"], save)
    if fitted is None:
        raise DataError("no row of the data can be used, so there is no model to write")
    print_model(fitted, as_json)


def _announce_wait(output: str, quiet: bool) -> None:
    if not quiet:
        click.echo(f"Waiting for another update of {output} to finish.", err=True)


def _load_model(path: str, arguments: dict[str, Any]) -> "FittedMixture":
    """The saved model, unless the options describe a new one."""
    from daskmix.model.fitted import FittedMixture

    context = click.get_current_context()
    for option in context.command.params:
        describes = option.name in arguments.keys() - _ALLOWED_WITH_A_MODEL
        if describes and context.get_parameter_source(option.name or "") != ParameterSource.DEFAULT:
            raise click.UsageError(
                f"{option.opts[-1]} describes a new model; leave it out, or give -k and no MODEL"
            )

    fitted = FittedMixture.load(path)
    if fitted.family.variational:
        raise click.ClickException(
            f"a {fitted.arguments.estimator} cannot be updated; fit it again"
        )
    return fitted
