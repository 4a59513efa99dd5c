"""Exponential families whose features are independent within a component."""

from daskmix.families.independent.family import Independent

__all__ = ["Independent"]
