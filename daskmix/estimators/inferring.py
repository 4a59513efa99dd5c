"""Standard errors and intervals of a fitted estimator."""


class Inferring:
    pass
