"""Bayesian fits."""
