"""The built-in families and gates, by the names that the command line and model files use."""

from daskmix.core.protocols import Family, Gate
from daskmix.families.exponential import Exponential
from daskmix.families.factor import FactorAnalyzer
from daskmix.families.gamma import Gamma
from daskmix.families.gaussian import Gaussian
from daskmix.families.poisson import Poisson
from daskmix.families.student import StudentT
from daskmix.gates.constant import Constant
from daskmix.gates.logistic import Logistic

FAMILIES: dict[str, type[Family]] = {
    "gaussian": Gaussian,
    "student_t": StudentT,
    "factor_analyzer": FactorAnalyzer,
    "poisson": Poisson,
    "exponential": Exponential,
    "gamma": Gamma,
}
GATES: tuple[type[Gate], ...] = (Constant, Logistic)
