"""The worst rows of a pass join the sample, and reveal clusters that it lacks."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from daskmix.core.data_summary import DataSummary
from daskmix.core.queries import drive
from daskmix.core.tile import Tile
from daskmix.em.row_collection import WORST_ROWS, collect_rows
from daskmix.em.subsample import Subsample
from daskmix.families.gaussian.family import Gaussian
from daskmix.gates.constant import Constant
from daskmix.search.multistart import Search
from daskmix.search.rare_rows import stratify

ROWS, SAMPLED = 60_000, 4000


def engine_for(tile):
    return SimpleNamespace(answer=lambda queries: [query(tile) for query in queries])


def after_a_pass(x, labels, weights=None):
    """The model of the first rows' labels, and the rows that judge it."""
    tile = Tile(x.T.copy(), weights)
    total, rng = tile.frequencies.sum(), np.random.default_rng(0)
    data_summary = DataSummary(
        tile.take(slice(SAMPLED)), len(x), total, x.min(axis=0), x.max(axis=0)
    )
    parts = Constant(), Gaussian()
    sample = Subsample(parts, data_summary, tile, engine_for, lambda f, xs: list(map(f, xs)), 1)
    sample = sample.first(SAMPLED)
    model = sample.model_from_labels(labels[:SAMPLED], labels.max() + 1)
    _, worst, drawn = drive(collect_rows(model, sample, rng), engine_for(tile))
    return model, stratify(drawn, model, worst)


def two_blobs():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=ROWS)
    return rng.normal(size=(ROWS, 2)) + 8 * labels[:, None], labels


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("tied", [0, 2 * WORST_ROWS])
def test_the_strata_stand_for_every_row_once(tied, weighted):
    x, labels = two_blobs()
    weights = np.arange(ROWS) % 3 + 1.0 if weighted else np.ones(ROWS)
    x[SAMPLED : SAMPLED + tied], x[-5:] = [-4, 4], 100
    _, rows = after_a_pass(x, labels, weights if weighted else None)
    first, found = rows.tile.x[0], rows.tile.weights
    assert found.sum() == pytest.approx(weights.sum())
    assert_allclose(found[first == 100], weights[-5:])
    assert found[first == -4].sum() == pytest.approx(weights[x[:, 0] == -4].sum(), rel=0.2)


def test_a_spare_component_moves_to_a_cluster_outside_the_sample():
    x, labels = two_blobs()
    x[-30:] += [60, -60] - 8 * labels[-30:, None]
    model, rows = after_a_pass(x, labels + (labels * x[:, 0] > 8))
    rival = Search(np.random.default_rng(0), 100).among_more_rows(model, rows)
    assert_allclose(
        rival.components.means[rival.order_by_means()], [[0, 0], [8, 8], [60, -60]], atol=0.5
    )
    assert rival.gate.weights.min() == pytest.approx(30 / ROWS)


@pytest.mark.parametrize("stray", [0, 30])
def test_a_model_that_needs_its_components_has_no_challenger(stray):
    x, labels = two_blobs()
    x[ROWS - stray :] += [12, -12]
    assert Search(np.random.default_rng(0), 100).among_more_rows(*after_a_pass(x, labels)) is None
