"""Sampling the posterior of a mixture."""

from contextlib import ExitStack
from copy import deepcopy
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from daskmix import __version__
from daskmix.bayes.conjugate_mixture import ConjugateMixture
from daskmix.bayes.draws import Posterior
from daskmix.bayes.gibbs import Chains, CheckedStep, GibbsSampler
from daskmix.bayes.training import specification_for
from daskmix.checkpoints.entries import JournalEntry, writable_folder
from daskmix.checkpoints.journal import Journal
from daskmix.core.arrays import Columns, Data, FilePath, Seed
from daskmix.core.options import check_number
from daskmix.core.protocols import Gate
from daskmix.core.queries import Engine, drive
from daskmix.core.row_inputs import KNOWN_LABELS
from daskmix.data.reading.row_inputs import check_keywords
from daskmix.data.source import Roles
from daskmix.engine.threads import single_threaded_blas
from daskmix.fitting.specification import warn_of_problems, warn_unconverged
from daskmix.model.arguments import Arguments, check_progress, seed_from
from daskmix.model.fitted import FittedMixture
from daskmix.model.inputs import Estimator, ModelLike, fitted_mixture

if TYPE_CHECKING:
    from daskmix.families.gaussian.prior import ConjugatePrior

MOST_VALUES = 2**27


def sample_posterior(
    model: ModelLike,
    X: Data,
    *,
    draws: int = 1000,
    chains: int = 4,
    warmup: int = 200,
    prior: "ConjugatePrior | tuple[float, float] | None" = None,
    concentration: float | None = None,
    sample_weight: Columns = None,
    random_state: Seed = 0,
    checkpoint: FilePath | None = None,
    progress: str | bool | None = None,
    **inputs: Columns,
) -> Posterior:
    """Draw from the posterior of a mixture's parameters, by Gibbs sampling on all the rows.

    Each draw takes one pass, which the chains share. The chains start at the fitted model and
    keep its numbering. The same seed gives the same draws for any chunking, up to rounding.
    Sampling runs on the CPU.

    Parameters
    ----------
    model : estimator
        It must have Gaussian (full, tied, diag or spherical), Poisson or exponential components.
        Covariates, noise, fixed parameters, known labels, mixed columns, ``min_eigenvalue``,
        ``min_separation`` and constant or redundant Gaussian columns are refused. If it is not
        fitted, a copy is fitted first. Of a ``BayesianGaussianMixture``, the components in use
        are sampled.
    X : path, URL, array or table
    draws : int, default=1000
        The draws of each chain. Together they may hold 2**27 numbers (1 GiB).
    chains : int, default=4
    warmup : int, default=200
        How many draws of each chain to discard first.
    prior : ConjugatePrior or (shape, rate), optional
        The first is for Gaussians, and the second is a gamma distribution for rates. By default it
        is the model's own, or else a weak prior, which also supplies whatever a given one leaves
        out. For Gaussians, the weak prior has the mixture's mean, worth at most 0.01 rows, and a
        covariance whose prior mean is the harmonic mean of the components'. For rates it has shape
        1, and the largest fitted rate as its mean (for counts, at least 1).
    concentration : float, optional
        That of the symmetric Dirichlet prior on the weights. By default 1, or that of the model's
        ``dm.Dirichlet``.
    sample_weight : name in X, or array of shape (rows,), optional
        Whole numbers: a weight of 2 is the same as a repeated row. A column that ``fit`` was given
        by name is remembered. A Gaussian row with missing values must have a weight of 0 or 1.
    random_state : int, random generator or None, default=0
    checkpoint : path, optional
        A folder in which the run saves its passes, and from which the same run resumes.
    progress : "auto", "bar", "log" or bool, optional
        By default, the model's.
    **inputs : name in X, or array, optional
        The family's per-row inputs, as for ``fit``.

    Returns
    -------
    Posterior
    """
    fitted: FittedMixture | None = None
    if isinstance(model, Estimator) and not model.__sklearn_is_fitted__():
        arguments = deepcopy(model.get_arguments())
    else:
        fitted = fitted_mixture(model)
        arguments = fitted.arguments
    _check_options(arguments, fitted)
    prior = arguments.base_family().conjugate_prior(prior)
    concentration = _checked_concentration(arguments.gate, concentration)
    check_number("draws", draws, least=4, whole=True)
    check_number("chains", chains, least=1, whole=True)
    check_number("warmup", warmup, whole=True)
    progress = arguments.progress if progress is None else progress
    check_progress(progress)
    seed = seed_from(random_state)
    folder = None if checkpoint is None else writable_folder(checkpoint, [X])
    if fitted is None:
        check_keywords(inputs, arguments.base_family().row_inputs)
        roles = Roles(sample_weight=sample_weight, inputs=inputs)
        warn_of_problems(fitted := specification_for(arguments).fit(X, roles), roles)

    fit, params = fitted.drop_empty()[0].model, fitted.params()
    if fitted.family.variational:
        params = params.isel(component=fitted.model.components.components_in_use())
    if (values := chains * draws * sum(each.size for each in params.values())) > MOST_VALUES:
        raise ValueError(
            f"the draws would hold {values:,} numbers, and the limit is {MOST_VALUES:,}; "
            "ask for fewer draws or chains"
        )
    features = fitted.encoding.features
    components = fit.components.conjugate(params["weights"].to_numpy(), prior, features)
    mixture = ConjugateMixture(concentration, components)
    reader = fitted.with_arguments(progress=progress, device="cpu")
    with (
        reader.passes_over(X, None, sample_weight, inputs, cached=True) as (engine, source),
        single_threaded_blas(),
        ExitStack() as exits,
    ):
        shown = engine.progress
        if folder:
            engine.ask_checksum()
        (expectation,) = engine.answer([CheckedStep(fit, components)])
        whole: Engine = engine
        if folder:
            chosen: object = [fitted.parts, fit.terms, prior, concentration]
            identity = [engine.checksum, source.rows, chosen, seed, chains, draws, warmup]
            entry = exits.enter_context(JournalEntry.open(folder, identity))
            whole = Journal(entry, engine, shown, lambda: engine.passes)

        def observe(done: int) -> None:
            status = f"draw {done - warmup:,} of {draws:,}" if done > warmup else "warming up"
            shown.step(status, warmup + draws - done)

        sampler = GibbsSampler(mixture, chains, draws, warmup, np.random.default_rng(seed), observe)
        found = drive(sampler.run(fit, expectation), whole)
    result = Posterior(
        *_datasets(found, params, mixture),
        n_samples=float(expectation.counts.sum().round()),
        n_passes=engine.passes,
        resumed_from_pass=getattr(whole, "resumed_from_pass", 0),
    )
    if not result.converged:
        advice = "ask for more draws, or fit fewer components"
        warn_unconverged(f"the chains have not mixed ({result}); {advice}", 2)
    return result


def _check_options(arguments: Arguments, fitted: FittedMixture | None) -> None:
    """Refuse the options that have no conjugate prior."""
    gate = arguments.gate
    options = {
        "a gate with covariates": fitted.gated if fitted else gate and gate.takes_covariates,
        "noise": arguments.noise,
        "fixed parameters": len(arguments.fixed or ()),
        "known_labels": fitted and _had_labels(fitted),
    }
    for name in filter(options.get, options):
        raise ValueError(f"sample_posterior cannot sample a model with {name}; fit one without")


def _had_labels(fitted: FittedMixture) -> bool:
    """Whether the fit had known labels."""
    # A stream is ready for labels whether or not it had any. Some files keep only the column.
    numbered = fitted.encoding.known is not None and fitted.stream is None
    return numbered or KNOWN_LABELS.name in fitted.encoding.schema.remembered


def _checked_concentration(gate: Gate | None, concentration: float | None) -> float:
    if concentration is None:
        concentration = gate.dirichlet_concentration() if gate else 1
    check_number("concentration", concentration, least=1e-3)
    return float(concentration)


def _datasets(
    found: Chains, params: xr.Dataset, mixture: ConjugateMixture
) -> tuple[xr.Dataset, xr.Dataset]:
    shape = found.parameters["weights"].shape
    axes = {"chain": np.arange(shape[0]), "draw": np.arange(shape[1])}
    priors = {"concentration": mixture.concentration, **mixture.components.hyperparameters()}
    attrs = {"inference_library": "daskmix", "inference_library_version": __version__}
    posterior = xr.Dataset(
        {name: ((*axes, *params[name].dims), each) for name, each in found.parameters.items()},
        axes | dict(params.coords),
        params.attrs | attrs | {f"prior_{name}": value for name, value in priors.items()},
    )
    statistics = {name: (tuple(axes), each) for name, each in found.statistics.items()}
    return posterior, xr.Dataset(statistics, axes)
