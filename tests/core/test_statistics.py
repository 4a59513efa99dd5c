import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from daskmix.core.queries import drive, together
from daskmix.core.statistics import Moments
from daskmix.kernels import reference


def moments_about(x, anchor):
    anchor = anchor[None, None]
    return Moments(reference.moments(x, np.ones((1, x.shape[1])), anchor), anchor)


@given(st.integers(1, 199), st.sampled_from([0, 1e8]), st.integers(0, 1000))
def test_halves_about_different_anchors_add_up_to_the_whole(cut, offset, seed):
    x = np.random.default_rng(seed).normal(size=(3, 200)) + offset
    total = moments_about(x[:, :cut], x[:, 0]) + moments_about(x[:, cut:], x[:, -1])
    means, covariances = (total * 2.5).central()
    assert_allclose(means[0, 0], x.mean(axis=1), rtol=1e-14, atol=1e-14)
    assert_allclose(covariances[0, 0], np.cov(x - offset, bias=True), atol=1e-12)


def test_runs_together_share_passes_and_keep_their_own_answers():
    class Doubling:
        passes = 0

        def answer(self, queries):
            self.passes += 1
            return [2 * query for query in queries]

    def run(value, steps):
        for _ in range(steps):
            value = sum((yield [value, 1]))
        return value

    engine = Doubling()
    assert drive(together([run(1, 3), run(5, 0), run(0, 1)]), engine) == [22, 5, 2]
    assert engine.passes == 3
