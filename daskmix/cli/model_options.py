"""The options that describe a model and its columns, for every command that fits."""

from collections.abc import Callable
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import click

import daskmix as dm
from daskmix.cli import options
from daskmix.families import BUILT_IN

if TYPE_CHECKING:
    from daskmix.data.encoding.covariates import Periodic, Spline
    from daskmix.model.arguments import Arguments

GATE_OPTIONS = {"l2": "l2", "missing_covariates": "missing"}
"""The options of the logistic gate, with their arguments' names."""
FAMILY_OPTIONS = (
    *("covariance_type", "reg_covar", "min_eigenvalue", "prior", "min_separation", "dtype"),
    *("df", "n_factors", "predictors", "shared_variance"),
)

model_options = options.combine(
    options.names(
        "--features", help="Columns to model. [default: the numeric ones with no other role]"
    ),
    options.names("--feature-dims", help="Dimensions of a cube that hold features."),
    options.names("--covariates", metavar="C,D", help="Columns that the weights depend on."),
    click.option(
        "--spline",
        "splines",
        multiple=True,
        metavar="C[:DF]",
        help="A covariate that enters as a spline.",
    ),
    click.option(
        "--periodic",
        "cycles",
        multiple=True,
        metavar="C:PERIOD[:HARMONICS]",
        help="A covariate that enters as a cycle. PERIOD is a number, day, week or year.",
    ),
    click.option(
        "--winsorize", type=(float, float), metavar="LOW HIGH", help="Clip at these quantiles."
    ),
    click.option(
        "--standardize", is_flag=True, default=None, help="Give features mean 0 and variance 1."
    ),
    options.number(
        "--principal-components", metavar="N", help="Keep this many, or this share of the variance."
    ),
    options.weights,
    click.option("--init-labels", metavar="L", help="Column with a partition to start from."),
    click.option("--known-labels", metavar="L", help="Column of labels that are known."),
    options.inputs,
    click.option(
        "--family",
        multiple=True,
        default=["gaussian"],
        metavar="F[:A,B]",
        help=f"Kind of component: {', '.join(BUILT_IN)}, or one that a package installs. "
        "Repeat it, with columns, for mixed ones.",
    ),
    options.number("--df", help="Student's t: a number, shared or free. [default: 4]"),
    click.option("--n-factors", type=click.IntRange(1), help="Of a factor analyser. [default: 1]"),
    options.names("--predictors", help="Of a regression."),
    click.option(
        "--shared-variance", is_flag=True, default=None, help="Give regressions one variance."
    ),
    click.option(
        "--prior", type=click.Choice(["default"]), help="Fit Gaussians under mclust's prior."
    ),
    click.option(
        "--min-separation",
        type=click.FloatRange(0),
        help="Keep means this many standard deviations apart.",
    ),
    click.option(
        "--dtype",
        type=click.Choice(["float64", "float32"]),
        help="Of a Gaussian's arithmetic. [default: float64]",
    ),
    click.option(
        "--noise", is_flag=True, default=None, help="Add a uniform component for outliers."
    ),
    click.option("--hypervolume", type=options.POSITIVE, help="Of the noise. Implies --noise."),
    click.option("--concentration", type=float, help="Of a Dirichlet prior on the weights."),
    options.names("--fixed", help="Parameters to fix as --init-labels starts them."),
    options.names("--names", "component_names", help="Of the components."),
    click.option(
        "--covariance",
        "covariance_type",
        metavar="T",
        help="full, diag, spherical, tied or an mclust code. [default: full]",
    ),
    options.number("--reg-covar", help="Ridge on the covariances. [default: auto]"),
    click.option(
        "--min-eigenvalue",
        type=click.FloatRange(0),
        help="Floor under the covariances' eigenvalues.",
    ),
    click.option(
        "--l2", type=click.FloatRange(0), help="Penalty on the gate's coefficients. [default: 0.01]"
    ),
    click.option(
        "--missing-covariates",
        type=click.Choice(["skip", "level"]),
        help="Whether a row that lacks a categorical covariate is skipped, or has the level "
        "(missing). [default: skip]",
    ),
    click.option(
        "--min-weight",
        type=click.FloatRange(0, 1, max_open=True),
        help="Drop components with a smaller weight.",
    ),
    click.option(
        "--merge-within",
        type=click.FloatRange(0),
        help="Merge components this many standard deviations apart.",
    ),
    click.option(
        "--init", "init_params", metavar="NAME", help="A named start in place of the search."
    ),
    click.option("--n-init", type=click.IntRange(1), help="Number of starts."),
    click.option(
        "--algorithm", type=click.Choice(["auto", "em"]), help="em is plain EM. [default: auto]"
    ),
    click.option(
        "--tol",
        metavar="NATS",
        callback=options.parsed_by(options.number_or_word),
        help="Total log-likelihood left to gain. [default: auto]",
    ),
    click.option("--max-iter", type=click.IntRange(0), help="[default: 1000]"),
    click.option(
        "--max-time", type=click.FloatRange(0), help="Seconds after which to keep the best fit."
    ),
    options.seed(help="[default: 0]"),
    click.option(
        "--cache-bytes",
        type=click.IntRange(0),
        help="Decoded data kept between passes. [default: 256000000]",
    ),
    options.device(help="Where to make the passes. [default: cpu]"),
    options.checkpoint,
    options.quiet,
)
_ROLES = ("features", "feature_dims", "covariates", "sample_weight", "init_labels", "known_labels")


def flag_of(name: str) -> str:
    """The flag of the running command that sets an argument."""
    parameters = click.get_current_context().command.params
    return next(each.opts[-1] for each in parameters if each.name == name)


def read_model_options(
    arguments: dict[str, Any], build: Callable[[dict[str, Any]], "Arguments"] | None = None
) -> tuple["Arguments", dict[str, Any]]:
    """The estimator's arguments that the options describe, and those for its ``fit``.

    ``build`` makes those of another estimator from the options that were given.
    """
    given = {name: value for name, value in arguments.items() if value is not None}
    columns = {name: given.pop(name) for name in _ROLES if name in given}
    columns |= given.pop("inputs", {})
    given["progress"] = False if given.pop("quiet") else "auto"
    try:
        if curves := _parse_curves(given.pop("splines"), given.pop("cycles")):
            columns["covariates"] = [*columns.get("covariates", []), *curves]
        if steps := {f.name: given.pop(f.name) for f in fields(dm.Preparation) if f.name in given}:
            given["preparation"] = dm.Preparation(**steps)
        return (build or mixture_arguments)(given), columns
    except (ValueError, TypeError) as error:
        raise click.UsageError(str(error)) from error


def _parse_curves(splines: tuple[str, ...], cycles: tuple[str, ...]) -> "list[Spline | Periodic]":
    def parts(text: str) -> list[Any]:
        name, *numbers = text.split(":")
        return [name, *map(options.number_or_word, numbers)]

    return [dm.Spline(*parts(each)) for each in splines] + [dm.Periodic(*parts(c)) for c in cycles]


def mixture_arguments(given: dict[str, Any]) -> "Arguments":
    from daskmix.model.arguments import GaussianArguments, MixtureArguments

    if logistic := [name for name in GATE_OPTIONS if name in given]:
        if "concentration" in given:
            flag = flag_of(logistic[0])
            raise click.UsageError(f"{flag} is for covariates and --concentration is not; give one")
        given["gate"] = dm.Logistic(**{GATE_OPTIONS[name]: given.pop(name) for name in logistic})
    if "concentration" in given:
        given["gate"] = dm.Dirichlet(given.pop("concentration"))
    if "hypervolume" in given:
        given["noise"] = given.pop("hypervolume")
    own = {option: given.pop(option) for option in FAMILY_OPTIONS if option in given}
    texts = given.pop("family")
    groups = [_parse_family(text, own) for text in texts]
    if stray := own.keys() - {field.name for _, family in groups for field in fields(family)}:
        raise click.UsageError(
            f"{flag_of(min(stray))} does not apply to --family {', '.join(texts)}"
        )
    if all(columns for columns, _ in groups) and len(dict(groups)) == len(groups):
        return MixtureArguments(family=dict(groups), **given)
    if len(groups) > 1:
        raise click.UsageError("give each of several --family its own columns, as in poisson:a,b")
    family = groups[0][1]
    if texts[0].lower().rstrip(":") == "gaussian":
        return GaussianArguments(**own, **given)
    return MixtureArguments(family=family, **given)


def _parse_family(text: str, own: dict[str, object]) -> tuple[tuple[str, ...], Any]:
    """The columns and the family of one --family, with those of the options that it takes."""
    from daskmix.families.registry import family_class, required_options

    name, _, columns = text.partition(":")
    try:
        kind: Any = family_class(name, spelling=lambda text: text.lower().replace("-", "_"))
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--family") from error
    for option in required_options(kind):
        if option not in own:
            in_python = f"{option}, which can be given only in Python"
            needed = flag_of(option) if option in FAMILY_OPTIONS else in_python
            raise click.UsageError(f"--family {name} needs {needed}")
    family = kind(**{field.name: own[field.name] for field in fields(kind) if field.name in own})
    return tuple(options.split_names(columns)), family
