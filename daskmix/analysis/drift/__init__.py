"""Comparing new data with a model."""

from daskmix.analysis.drift.result import Drift
from daskmix.analysis.drift.verdict import drift

__all__ = ["Drift", "drift"]
