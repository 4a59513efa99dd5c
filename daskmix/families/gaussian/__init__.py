"""Gaussian components: their fit, constraints, priors and derivatives."""
