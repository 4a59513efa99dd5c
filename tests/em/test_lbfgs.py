"""The limited memory gives the step of BFGS written out with matrices."""

import numpy as np
import pytest

from daskmix.em import lbfgs


@pytest.mark.parametrize("count", [1, 6, 7, 20])
def test_the_direction_is_that_of_the_last_few_updates(count, monkeypatch):
    monkeypatch.setattr(lbfgs, "_MOST_PAIRS", 7)
    rng, size = np.random.default_rng(count), 12
    root = rng.normal(size=(size, 2 * size))
    curvature, memory, steps = root @ root.T / size, lbfgs.LBFGSMemory(size), []
    for step in rng.normal(size=(count, size)):
        memory.add(step, step, -curvature @ step, -curvature @ step)
        steps.append(step)
    inverse = np.eye(size)
    for step in steps[-7:]:
        change = curvature @ step
        away = np.eye(size) - np.outer(step, change) / (step @ change)
        inverse = away @ inverse @ away.T + np.outer(step, step) / (step @ change)
    gradient = rng.normal(size=size)
    found = memory.direction(gradient, gradient, lambda rest: rest)
    np.testing.assert_allclose(found, inverse @ gradient, atol=1e-10)
