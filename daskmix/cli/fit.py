"""``daskmix fit``"""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from daskmix.cli import options
from daskmix.cli.model_options import FAMILY_OPTIONS, flag_of, model_options, read_model_options
from daskmix.cli.show import print_model

if TYPE_CHECKING:
    from daskmix.data.files.location import Location
    from daskmix.model.arguments import Arguments
    from daskmix.model.fitted import FittedMixture

_OF_ONE_RUN = ("checkpoint", "progress", "device")
_PRIORS = (
    *("weight_concentration_prior_type", "mean_prior", "mean_precision_prior"),
    *("covariance_prior", "degrees_of_freedom_prior"),
)


def _parse_numbers(text: str) -> float | list[float] | None:
    """One number, or a list of them from a,b."""
    try:
        found = [float(each) for each in options.split_names(text)]
    except ValueError as error:
        raise click.BadParameter(f"{text!r} is not numbers with commas between") from error
    return found[0] if len(found) == 1 else found or None


_numbers = partial(click.option, callback=options.parsed_by(_parse_numbers), metavar="X,Y")


@click.command()
@options.data
@options.components(help="Number of components.")
@options.output(type=options.REVISED_MODEL, metavar="MODEL", help="Where to write the model.")
@click.option(
    "--warm-start",
    "earlier_model",
    type=options.INPUT,
    metavar="MODEL",
    help="Start from this model, and keep its options, numbers, names and clusters. "
    "It may be the output.",
)
@model_options
@click.option(
    "--bayesian",
    is_flag=True,
    help="Fit Gaussians by variational Bayes, which uses at most -k components.",
)
@click.option(
    "--weight-prior",
    "weight_concentration_prior_type",
    type=click.Choice(["dirichlet_process", "dirichlet_distribution"]),
    help="With --bayesian. --concentration sets its strength. [default: dirichlet_process]",
)
@_numbers("--mean-prior", help="With --bayesian. [default: the data's]")
@click.option(
    "--mean-precision-prior",
    type=options.POSITIVE,
    help="With --bayesian: what that mean is worth, in rows. [default: 1]",
)
@_numbers(
    "--covariance-prior",
    help="With --bayesian: the diagonal of the prior's scatter. [default: the data's]",
)
@click.option(
    "--degrees-of-freedom-prior",
    type=options.POSITIVE,
    help="With --bayesian. [default: the number of features]",
)
@options.as_json
@options.cluster
@options.reading
def fit(
    data: "Location",
    output: str,
    earlier_model: str | None,
    bayesian: bool,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Fit a mixture to DATA, a path or URL, and save it."""
    if arguments["n_components"] is None and earlier_model is None:
        raise click.UsageError("give -k or --warm-start")
    if not bayesian and (stray := [name for name in _PRIORS if arguments[name] is not None]):
        raise click.UsageError(f"{flag_of(stray[0])} needs --bayesian")
    model, columns = read_model_options(arguments, _bayesian_arguments if bayesian else None)
    if bayesian and "covariates" in columns:
        raise click.UsageError("--bayesian takes no covariates")

    from daskmix.bayes.training import specification_for
    from daskmix.data.source import Roles
    from daskmix.fitting.specification import warn_of_problems
    from daskmix.model.fitted import FittedMixture

    earlier = None if earlier_model is None else FittedMixture.load(earlier_model)
    if earlier:
        model = _continued(earlier, model)
    fitted = specification_for(model).fit(data, roles := Roles.from_keywords(columns), earlier)
    warn_of_problems(fitted, roles)
    fitted.save(output)
    print_model(fitted, as_json)
    if model.tol and not fitted.report.converged:
        raise SystemExit(options.NOT_CONVERGED)


def _continued(earlier: "FittedMixture", new: "Arguments") -> "Arguments":
    """The arguments of a warm start: the earlier fit's, but for the options that were given."""
    from daskmix.model.arguments import Arguments

    context, old = click.get_current_context(), earlier.arguments
    given = {
        n for n in context.params if context.get_parameter_source(n) != ParameterSource.DEFAULT
    }
    if "init_labels" in given:
        raise click.UsageError("--warm-start and --init-labels are both starts; give one")
    describes = given & {"family", "bayesian", *FAMILY_OPTIONS, *_PRIORS}
    if describes and new.base_family() != old.base_family():
        raise click.UsageError(
            "--warm-start keeps the model's family; leave out the options that describe one, "
            "or repeat all those of its fit"
        )
    # No more components are dropped or merged, so that each keeps its number.
    changes = {"n_components": earlier.n_components, "min_weight": None, "merge_within": None}
    for name, default in Arguments.defaults().items():
        if name in given or name in _OF_ONE_RUN or getattr(new, name) != default:
            changes[name] = getattr(new, name)
    if stray := (changes.keys() & given) - old.defaults().keys():
        raise click.UsageError(f"{flag_of(min(stray))} does not apply to a {old.estimator}")
    return replace(old, **{k: v for k, v in changes.items() if k in old.defaults()})


def _bayesian_arguments(given: dict[str, Any]) -> "Arguments":
    from daskmix.model.arguments import BayesianArguments

    if [each.lower() for each in given.pop("family")] != ["gaussian"]:
        raise click.UsageError("--bayesian fits only --family gaussian")
    if "concentration" in given:
        given["weight_concentration_prior"] = given.pop("concentration")
    if stray := given.keys() - BayesianArguments.defaults().keys():
        raise click.UsageError(f"{flag_of(min(stray))} does not apply to --bayesian")
    model = BayesianArguments(**given)
    model.base_family()  # a wrong option is an error of usage
    return model
