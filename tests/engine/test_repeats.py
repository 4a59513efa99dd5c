"""Rows that repeat are counted once, and give the same answers."""

from collections import Counter

import numpy as np
import pytest

import daskmix as dm
from daskmix.core.tile import Tile
from daskmix.engine.repeats import without_repeats
from daskmix.engine.tiling import TileEngine


def test_each_kind_of_row_gets_its_total_weight():
    rng = np.random.default_rng(0)
    x, z, weights = rng.integers(4, size=(2, 3000)) * 1.0, rng.random(2), rng.random(3000)
    x[1, ::7] = np.nan
    tile = Tile(x, weights, z[rng.integers(2, size=(1, 3000))], gaps=True)
    tile.inputs = {"known_labels": rng.integers(-1, 2, 3000)}

    def totals(tile):
        found = Counter()
        rows = np.vstack([tile.x, tile.covariates, tile.inputs["known_labels"]]).T
        for row, weight in zip(rows, tile.weights, strict=True):
            found[row.tobytes()] += weight
        return found

    distinct = without_repeats(tile)
    assert len(distinct) == 4 * 5 * 2 * 3
    assert totals(distinct) == pytest.approx(totals(tile))


def test_rows_that_differ_in_any_column_are_left_alone():
    rng = np.random.default_rng(0)
    assert without_repeats(Tile(np.array([np.ones(3000), rng.random(3000)]))) is None


def test_later_passes_give_the_answer_of_the_first():
    x = np.random.default_rng(0).poisson([[1.0, 4], [9, 2]] * 2000) * 1.0
    model, engine = dm.Mixture("poisson", 2).fit(x).fitted_.model, TileEngine(Tile(x.T.copy()))
    first, *_, last = (engine.answer([model])[0] for _ in range(6))
    assert len(engine._distinct._whole) < 300
    assert last.log_likelihood == pytest.approx(first.log_likelihood, rel=1e-13)
    np.testing.assert_allclose(last.statistics[1].values, first.statistics[1].values, rtol=1e-12)
