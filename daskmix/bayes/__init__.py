"""Bayesian mixtures: variational Bayes, and ``dm.sample_posterior``."""
