"""How an estimator shows in a notebook."""


class Displaying:
    pass
