"""Joining the components of a mixture into clusters."""
