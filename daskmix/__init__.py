"""Mixture models for data larger than memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from daskmix.families import BUILT_IN

__version__ = "0.2.0.dev0"

# Names are imported on first use, so that the command line answers at once.
_HOMES = {
    **{
        home.split(":")[1]: home.split(":")[0].removeprefix("daskmix.")
        for home in BUILT_IN.values()
    },
    "Components": "core.protocols",
    "ConjugatePrior": "families.gaussian.prior",
    "Family": "core.protocols",
    "Independent": "families.independent",
    "LogDensity": "core.protocols",
    "Range": "core.derivatives",
    "RowInput": "core.row_inputs",
    "Statistics": "core.statistics",
    "DataError": "core.errors",
    "Dirichlet": "gates.dirichlet",
    "GaussianMixture": "estimators.mixtures",
    "Logistic": "gates.logistic",
    "Mixture": "estimators.mixtures",
    "MixtureClustering": "estimators.mixtures",
    "Periodic": "data.encoding.covariates",
    "Preparation": "data.encoding.preparation",
    "Spline": "data.encoding.covariates",
    "cluster": "engine.clusters.cluster",
    "combine": "estimators.mixtures",
    "convert": "data.writing.convert",
    "load": "estimators.mixtures",
    "open": "data.files.location",
    "BayesianGaussianMixture": "estimators.mixtures",
    "drift": "drift_detection.drift",
    "effects": "marginal_effects.effects",
    "goodness_of_fit": "diagnostics.goodness_of_fit",
    "profile": "diagnostics.profile",
    "report": "reporting.page",
    "sample_posterior": "bayes.posterior",
    "select": "selection.select",
    "stability": "diagnostics.stability",
    "ComponentProfile": "diagnostics.profile",
    "Drift": "drift_detection.result",
    "Effects": "marginal_effects.result",
    "GoodnessOfFit": "diagnostics.goodness_of_fit",
    "Posterior": "bayes.draws",
    "Selection": "selection.select",
    "Stability": "diagnostics.stability",
}

if TYPE_CHECKING:
    from daskmix import plot as plot
    from daskmix import testing as testing
    from daskmix.bayes.draws import Posterior as Posterior
    from daskmix.bayes.posterior import sample_posterior as sample_posterior
    from daskmix.core.derivatives import Range as Range
    from daskmix.core.errors import DataError as DataError
    from daskmix.core.protocols import Components as Components
    from daskmix.core.protocols import Family as Family
    from daskmix.core.protocols import LogDensity as LogDensity
    from daskmix.core.row_inputs import RowInput as RowInput
    from daskmix.core.statistics import Statistics as Statistics
    from daskmix.data.encoding.covariates import Periodic as Periodic
    from daskmix.data.encoding.covariates import Spline as Spline
    from daskmix.data.encoding.preparation import Preparation as Preparation
    from daskmix.data.files.location import open as open
    from daskmix.data.writing.convert import convert as convert
    from daskmix.diagnostics.goodness_of_fit import GoodnessOfFit as GoodnessOfFit
    from daskmix.diagnostics.goodness_of_fit import goodness_of_fit as goodness_of_fit
    from daskmix.diagnostics.profile import ComponentProfile as ComponentProfile
    from daskmix.diagnostics.profile import profile as profile
    from daskmix.diagnostics.stability import Stability as Stability
    from daskmix.diagnostics.stability import stability as stability
    from daskmix.drift_detection.drift import drift as drift
    from daskmix.drift_detection.result import Drift as Drift
    from daskmix.engine.clusters.cluster import cluster as cluster
    from daskmix.estimators.mixtures import BayesianGaussianMixture as BayesianGaussianMixture
    from daskmix.estimators.mixtures import GaussianMixture as GaussianMixture
    from daskmix.estimators.mixtures import Mixture as Mixture
    from daskmix.estimators.mixtures import MixtureClustering as MixtureClustering
    from daskmix.estimators.mixtures import combine as combine
    from daskmix.estimators.mixtures import load as load
    from daskmix.families.categorical import Categorical as Categorical
    from daskmix.families.factor import FactorAnalyzer as FactorAnalyzer
    from daskmix.families.gaussian.family import Gaussian as Gaussian
    from daskmix.families.gaussian.prior import ConjugatePrior as ConjugatePrior
    from daskmix.families.independent import Independent as Independent
    from daskmix.families.independent.exponential import Exponential as Exponential
    from daskmix.families.independent.gamma import Gamma as Gamma
    from daskmix.families.independent.poisson import Poisson as Poisson
    from daskmix.families.regression import Regression as Regression
    from daskmix.families.student import StudentT as StudentT
    from daskmix.gates.dirichlet import Dirichlet as Dirichlet
    from daskmix.gates.logistic import Logistic as Logistic
    from daskmix.marginal_effects.effects import effects as effects
    from daskmix.marginal_effects.result import Effects as Effects
    from daskmix.reporting.page import report as report
    from daskmix.selection.select import Selection as Selection
    from daskmix.selection.select import select as select

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("plot", "testing"):
        return import_module(f"daskmix.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'daskmix' has no attribute {name!r}")
    return getattr(import_module(f"daskmix.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*_HOMES, "plot", "testing", "__version__"]
