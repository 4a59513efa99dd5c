"""``daskmix fit``"""

from collections.abc import Sequence
from dataclasses import fields, is_dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from daskmix.cli import options
from daskmix.cli.model_options import (
    FAMILY_OPTIONS,
    GATE_OPTIONS,
    flag_of,
    mixture_arguments,
    model_options,
    read_model_options,
)
from daskmix.cli.printing import print_model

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
@options.count_or_auto(
    "-k", "--components", "n_components", help="Number of components. auto suits a density."
)
@options.count_or_auto(
    "--n-clusters",
    help="Join the components into this many clusters. -k is then auto by default, and --names "
    "are the clusters'.",
)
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
    clusters = arguments["n_clusters"]
    if not (arguments["n_components"] or clusters or earlier_model):
        raise click.UsageError("give -k, --n-clusters or --warm-start")
    if not bayesian and (stray := [name for name in _PRIORS if arguments[name] is not None]):
        raise click.UsageError(f"{flag_of(stray[0])} needs --bayesian")
    build = _bayesian_arguments if bayesian else _clustering_arguments if clusters else None
    model, columns = read_model_options(arguments, build)
    if bayesian and "covariates" in columns:
        raise click.UsageError("--bayesian takes no covariates")

    from daskmix.bayes.training import specification_for
    from daskmix.data.source import Roles
    from daskmix.fitting.specification import warn_of_problems
    from daskmix.model.fitted import FittedMixture

    earlier = None if earlier_model is None else FittedMixture.load(earlier_model)
    tree, names = earlier and earlier.tree, None
    if clusters or tree:
        count = tree.n_clusters if tree and clusters in (None, "auto") else clusters
        names, model = (
            _cluster_names(model.component_names, count),
            replace(model, component_names=None),
        )
    if earlier:
        model = _continued(earlier, model)
    fitted = specification_for(model).fit(data, roles := Roles.from_keywords(columns), earlier)
    warn_of_problems(fitted, roles)
    fitted = fitted.with_names(names) if names else fitted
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
    resized = "n_components" in given and new.n_components not in ("auto", earlier.n_components)
    if resized and not new.prunes:
        raise click.UsageError(
            f"--warm-start keeps the model's {earlier.n_components} components; leave out -k"
        )
    describes = given & {"family", "bayesian", *FAMILY_OPTIONS, *_PRIORS}
    if describes and new.base_family() != old.base_family():
        raise click.UsageError(
            "--warm-start keeps the model's family; leave out the options that describe one, "
            "or repeat all those of its fit"
        )
    # No more components are dropped or merged, so that each keeps its number.
    changes: dict[str, Any] = {"min_weight": None, "merge_within": None}
    if old.n_components != "auto":
        changes["n_components"] = earlier.n_components
    if "n_clusters" in given and not earlier.tree:
        raise click.UsageError("the model has no clusters; make them with daskmix combine")
    given -= {"component_names"} if earlier.tree else set()
    for name, default in new.defaults().items():
        changed = name in given or name in _OF_ONE_RUN or getattr(new, name) != default
        if changed and name in (*Arguments.defaults(), "n_clusters"):
            changes[name] = getattr(new, name)
    own = {GATE_OPTIONS[flag]: context.params[flag] for flag in given & GATE_OPTIONS.keys()}
    if own and is_dataclass(old.gate) and own.keys() <= {each.name for each in fields(old.gate)}:
        changes["gate"] = replace(old.gate, **own)
    if stray := (changes.keys() & given) - old.defaults().keys():
        raise click.UsageError(f"{flag_of(min(stray))} does not apply to a {old.estimator}")
    return replace(old, **{k: v for k, v in changes.items() if k in old.defaults()})


def _cluster_names(names: Sequence[str] | None, count: int | str) -> tuple[str, ...]:
    """Check the names before the fit, and not after it."""
    from daskmix.model.arguments import checked_names

    try:
        return checked_names(names, count if isinstance(count, int) else -1)
    except ValueError as error:
        raise click.UsageError(
            "--names needs --n-clusters N, and N different names other than noise; or name the "
            "clusters afterwards with daskmix rename"
        ) from error


def _clustering_arguments(given: dict[str, Any]) -> "Arguments":
    from daskmix.model.arguments import ClusteringArguments

    n_clusters, texts = given.pop("n_clusters"), [each.lower() for each in given["family"]]
    plain = texts == ["gaussian"] and not given.keys() & {*FAMILY_OPTIONS}
    mixture = mixture_arguments(given)  # it leaves the arguments that all estimators share
    family = "gaussian" if plain else getattr(mixture, "family", mixture.base_family())
    return ClusteringArguments(family=family, n_clusters=n_clusters, **given)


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
