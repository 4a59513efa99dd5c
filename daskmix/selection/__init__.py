"""Choosing the number of components and the covariance structure: ``dm.select``."""
