"""The built-in families and gates, by the names that the command line and stored files use."""

from daskmix.core.protocols import Family
from daskmix.data.bases import Periodic, Spline
from daskmix.data.preparation import Preparation
from daskmix.data.source import Roles, Schema
from daskmix.families.categorical import Categorical
from daskmix.families.exponential import Exponential
from daskmix.families.factor import FactorAnalyzer
from daskmix.families.gamma import Gamma
from daskmix.families.gaussian import Gaussian
from daskmix.families.held import Held
from daskmix.families.mixed import Mixed
from daskmix.families.noise import Noisy
from daskmix.families.poisson import Poisson
from daskmix.families.regression import Regression
from daskmix.families.student import StudentT
from daskmix.families.variational import VariationalGaussian
from daskmix.gates.constant import Constant
from daskmix.gates.dirichlet import Dirichlet
from daskmix.gates.logistic import Logistic
from daskmix.gates.variational import VariationalWeights

FAMILIES: dict[str, type[Family]] = {
    "gaussian": Gaussian,
    "student_t": StudentT,
    "factor_analyzer": FactorAnalyzer,
    "poisson": Poisson,
    "exponential": Exponential,
    "gamma": Gamma,
    "categorical": Categorical,
    "regression": Regression,
}

TAGS: dict[type, str] = {
    Gaussian: "Gaussian",
    StudentT: "StudentT",
    FactorAnalyzer: "FactorAnalyzer",
    Poisson: "Poisson",
    Exponential: "Exponential",
    Gamma: "Gamma",
    Categorical: "Categorical",
    Regression: "Regression",
    Held: "Held",
    Mixed: "Mixed",
    Noisy: "Noisy",
    VariationalGaussian: "VariationalGaussian",
    Constant: "Constant",
    Dirichlet: "Dirichlet",
    Logistic: "Logistic",
    VariationalWeights: "VariationalWeights",
    Preparation: "Preparation",
    Spline: "Spline",
    Periodic: "Periodic",
    Schema: "Schema",
    Roles: "Roles",
}
"""What model files and checkpoints call each class. A class that is renamed keeps its tag."""

RENAMED_FIELDS: dict[type, dict[str, str]] = {}
"""For a tagged class, the stored name of each field that has since been given another."""


def tag_of(kind: type) -> str:
    """A user's own class goes by its name."""
    return TAGS.get(kind, kind.__name__)


def stored_name(kind: type, field: str) -> str:
    return RENAMED_FIELDS.get(kind, {}).get(field, field)
