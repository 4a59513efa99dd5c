"""The scikit-learn interface, and the model file."""
