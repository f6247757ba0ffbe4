"""Summaries of points in pieces equal NumPy's on the repeated rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from distreg.data import points
from distreg.data.pieces import Pieces
from distreg.data.points import Points, Weighted


@pytest.fixture(params=[1, 2, 7])
def split(request, monkeypatch):
    monkeypatch.setattr(points, "_BUCKET_ROWS", 300)

    def split(x, weights=None):
        whole = Weighted.of(x, weights)
        cuts = np.sort(np.random.default_rng(0).integers(len(x), size=request.param - 1))
        parts = [*np.split(np.arange(len(x)), cuts), *[slice(0)] * (request.param > 1)]
        return Points(Pieces([whole.take(rows) for rows in parts]))

    return split


@pytest.mark.parametrize("decimals", [0, 2, 9])
@pytest.mark.parametrize("most", [1, 4])
def test_moments_and_quantiles(split, decimals, most):
    rng = np.random.default_rng(decimals)
    x, counts = rng.lognormal(size=2000).round(decimals), rng.integers(1, most + 1, 2000)
    found, repeated = split(x, 1.0 * counts), np.repeat(x, counts)
    assert_allclose(found.average(), repeated.mean())
    assert_array_equal(found.extent[:, 0], [x.min(), x.max()])
    root, powers = found.root(lambda x: x ** [0, 1, 2], 3), repeated[:, None] ** [0, 1, 2]
    assert_allclose(root.T @ root, powers.T @ powers / len(powers))

    tally, levels = found.tally(), np.linspace(0, 1, 41)
    assert tally.count == len(np.unique(x))
    assert_allclose(tally.quantiles(levels), np.quantile(repeated, levels), atol=1e-9)
    assert tally.medians().mean() == np.median(repeated)


def test_rows_of_several_columns_are_tallied_in_lexical_order(split):
    x = np.random.default_rng(0).integers(40, size=(3000, 2)).astype(float)
    found, (distinct, counts) = split(x).tally().thinned(), np.unique(x, axis=0, return_counts=True)
    assert_array_equal(found.x, distinct)
    assert_array_equal(found.weights, counts)


def test_thinning_keeps_the_ends_an_atom_and_the_distribution(split, monkeypatch):
    monkeypatch.setattr(points, "MOST_POINTS", 200)
    rng = np.random.default_rng(0)
    x = rng.gamma(2, size=9000) * (rng.random(9000) < 0.7)
    found = split(x).tally().thinned()
    assert len(found.x) == 200
    assert (found.x[0, 0], found.x[-1, 0], found.weights[0]) == (0, x.max(), (x == 0).sum())
    exact = np.sort(x).searchsorted(found.x[:, 0], side="right")
    assert np.abs(found.weights.cumsum() - exact).max() < 9000 / 200
    assert_array_equal(found.x, Points.of(x[::-1]).tally().thinned().x)
