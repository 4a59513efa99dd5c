"""Seeded, quick property tests."""

from hypothesis import HealthCheck, settings

settings.register_profile(
    "daskmix",
    max_examples=25,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("daskmix")
