"""Judging a fit: ``dm.goodness_of_fit``, ``dm.stability`` and ``dm.profile``."""
