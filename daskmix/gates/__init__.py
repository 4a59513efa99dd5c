"""Models of the weights. Each gate owns all that is particular to it; see ``core.protocols``."""

STORED = {
    "Constant": "daskmix.gates.constant:Constant",
    "Dirichlet": "daskmix.gates.dirichlet:Dirichlet",
    "Logistic": "daskmix.gates.logistic:Logistic",
    "VariationalWeights": "daskmix.gates.variational:VariationalWeights",
}
"""The gates, by what model files call them."""
