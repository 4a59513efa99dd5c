"""From an estimator's arguments and an input to a fitted model, through ``search`` and ``em``."""
