"""Kinds of component. Each family owns all that is particular to it; see ``core.protocols``."""

BUILT_IN = {
    "gaussian": "daskmix.families.gaussian.family:Gaussian",
    "student_t": "daskmix.families.student:StudentT",
    "factor_analyzer": "daskmix.families.factor:FactorAnalyzer",
    "poisson": "daskmix.families.independent.poisson:Poisson",
    "exponential": "daskmix.families.independent.exponential:Exponential",
    "gamma": "daskmix.families.independent.gamma:Gamma",
    "categorical": "daskmix.families.categorical:Categorical",
    "regression": "daskmix.families.regression:Regression",
}
"""Written like entry points, and imported on first use. A line here gives a family its name in
``dm.Mixture`` and ``--family``, its place in ``dm``, and the loading of its model files."""
