"""The scikit-learn estimators: thin classes around ``fitting`` and ``model``."""
