"""The options of ``daskmix fit --bayesian``."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from daskmix.cli import options
from daskmix.cli.modelling import described

if TYPE_CHECKING:
    from daskmix.model.arguments import Arguments


def _numbers(_context: Any, _parameter: Any, value: str | None) -> Any:
    """One number, or a list of them from a,b."""
    try:
        found = [float(each) for each in options.names(None, None, value) or ()]
    except ValueError as error:
        raise click.BadParameter(f"{value!r} is not numbers with commas between") from error
    return found[0] if len(found) == 1 else found or None


_PRIORS: dict[str, tuple[str, dict[str, Any]]] = {
    "weight_concentration_prior_type": (
        "--weight-prior",
        {
            "type": click.Choice(["dirichlet_process", "dirichlet_distribution"]),
            "help": "With --bayesian. --concentration sets its strength. "
            "[default: dirichlet_process]",
        },
    ),
    "mean_prior": (
        "--mean-prior",
        {"callback": _numbers, "metavar": "X,Y", "help": "With --bayesian. [default: the data's]"},
    ),
    "mean_precision_prior": (
        "--mean-precision-prior",
        {
            "type": options.POSITIVE,
            "help": "With --bayesian: what that mean is worth, in rows. [default: 1]",
        },
    ),
    "covariance_prior": (
        "--covariance-prior",
        {
            "callback": _numbers,
            "metavar": "X,Y",
            "help": "With --bayesian: the diagonal of the prior's scatter. [default: the data's]",
        },
    ),
    "degrees_of_freedom_prior": (
        "--degrees-of-freedom-prior",
        {"type": options.POSITIVE, "help": "With --bayesian. [default: the number of features]"},
    ),
}


def bayesian_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for name, (flag, settings) in reversed(_PRIORS.items()):
        command = click.option(flag, name, **settings)(command)
    text = "Fit Gaussians by variational Bayes, which uses at most -k components."
    return click.option("--bayesian", is_flag=True, help=text)(command)


def described_either_way(arguments: dict[str, Any]) -> tuple["Arguments", dict[str, Any]]:
    """As ``described``, for a command that has ``bayesian_options`` too."""
    if arguments.pop("bayesian"):
        model, columns = described(arguments, _arguments)
        if "covariates" in columns:
            raise click.UsageError("--bayesian takes no covariates")
        return model, columns
    for name, (flag, _) in _PRIORS.items():
        if arguments[name] is not None:
            raise click.UsageError(f"{flag} needs --bayesian")
    return described(arguments)


def _arguments(given: dict[str, Any]) -> "Arguments":
    from daskmix.model.arguments import BayesianArguments

    if [each.lower() for each in given.pop("family")] != ["gaussian"]:
        raise click.UsageError("--bayesian fits only --family gaussian")
    if "concentration" in given:
        given["weight_concentration_prior"] = given.pop("concentration")
    flags = {each.name: each.opts[-1] for each in click.get_current_context().command.params}
    if stray := given.keys() - BayesianArguments.defaults().keys():
        raise click.UsageError(f"{flags[min(stray)]} does not apply to --bayesian")
    model = BayesianArguments(**given)
    model.base_family()  # a wrong option is an error of usage
    return model
