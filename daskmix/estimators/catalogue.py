"""The built-in families and gates, by the names that the command line and model files use."""

from daskmix.core.protocols import Family, Gate
from daskmix.families.gaussian import Gaussian
from daskmix.families.poisson import Poisson
from daskmix.gates.constant import Constant
from daskmix.gates.logistic import Logistic

FAMILIES: dict[str, type[Family]] = {"gaussian": Gaussian, "poisson": Poisson}
GATES: tuple[type[Gate], ...] = (Constant, Logistic)
