"""The built-in families and gates, by the names that the command line and model files use."""

from daskmix.core.protocols import Family, Gate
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
COMPOSITES: tuple[type[Family], ...] = (Held, Mixed, Noisy, VariationalGaussian)
GATES: tuple[type[Gate], ...] = (Constant, Dirichlet, Logistic, VariationalWeights)
