"""Comparing new data with a model: ``dm.drift``."""
