"""The forms of graphs and matrices, and the errors of structured effects."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import distreg
from distreg import DataError, FormulaError, OptionError

ROWS = pd.DataFrame({"r": [1, 2, 3, 10] * 3, "y": np.arange(12.0) % 5, "x": np.arange(12.0)})
NEIGHBOURS = {1: [2], 2: [1, 3], 3: [2, 4], 4: [3], 10: []}
LABELS = [1, 2, 3, 4, 10]
SQUARE = pd.DataFrame([[j in NEIGHBOURS[i] for j in LABELS] for i in LABELS], LABELS, LABELS)
EDGES = pd.DataFrame({"from": [1, 3, 3, 10], "to": [2, 2, 4, np.nan]})
COVARIANCE = SQUARE / 4 + np.eye(5)


def graph_of(given):
    return distreg.Model("y ~ car(r, W)", ROWS, structures={"W": given}).structure.terms[1].graph


@pytest.mark.parametrize(
    "given",
    [
        NEIGHBOURS,
        {str(k): {*map(float, own)} for k, own in NEIGHBOURS.items()},
        EDGES,
        pd.concat([EDGES, EDGES.set_axis(["to", "from"], axis=1)]),
        EDGES.fillna(10),
        [(1, 2), (3, 2), (3, 4), (10, None)],
        SQUARE,
        (SQUARE + np.eye(5)).iloc[::-1].rename(columns=str),
        (sparse.csr_array(SQUARE.to_numpy()), LABELS),
    ],
    ids=lambda given: type(given).__name__,
)
def test_every_form_of_a_graph_is_the_same(given):
    graph = graph_of(given)
    assert graph.labels == tuple(map(str, LABELS))
    assert_allclose(graph.matrix.toarray(), SQUARE)


def test_a_polars_table_of_edges():
    polars = pytest.importorskip("polars")
    edges = polars.DataFrame({"a": [1, 3, 3, 10], "b": [2, 2, 4, None]})
    assert_allclose(graph_of(edges).matrix.toarray(), SQUARE)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (EDGES[:3], "has no label '10'"),
        (NEIGHBOURS | {4: []}, "'3' has the neighbour '4', but not the other way"),
        (pd.DataFrame([(1, 2), (2, 1), (2, 3), (3, 2), (3, 10)]), "'3' has the neighbour '10'"),
        (np.triu(SQUARE) * SQUARE, "not the other way"),
        (SQUARE.div(SQUARE.sum(axis=1).clip(lower=1), axis=0), "Do not standardise its rows"),
        (SQUARE.to_numpy(), "ndarray has none"),
        (sparse.csr_array(SQUARE.to_numpy()), "has none"),
        (SQUARE.reset_index(), "index_col=0"),
        (SQUARE.reset_index(drop=True), "must have the same labels"),
        (SQUARE.rename(index={4: 3}, columns={4: 3}), "the label '3' twice"),
        (-1.0 * SQUARE, "negative entries"),
        (SQUARE.mask(SQUARE), "missing or infinite"),
        ({k: [] for k in LABELS}, "has no edges"),
        (NEIGHBOURS | {1: "2"}, "must be a list"),
        ({}, "no label"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_bad_graph_is_refused(given, message):
    with pytest.raises(DataError, match=message):
        graph_of(given)


@pytest.mark.parametrize("option", ["cov", "prec"])
@pytest.mark.parametrize(
    ("given", "message"),
    [
        (COVARIANCE.iloc[:4, :4], "has no label '10'"),
        (COVARIANCE + np.eye(5, k=1) / 9, r"not symmetric.*\('\d+', '\d+'\)"),
        (SQUARE + np.eye(5) / 2, "not positive definite"),
        (0 * SQUARE + 1, "not positive definite"),
        (COVARIANCE.to_numpy(), "ndarray has none"),
        ((COVARIANCE.to_numpy(), LABELS[:4]), "for 4 labels"),
        (COVARIANCE.astype(str) + "?", "must hold numbers"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_bad_matrix_is_refused(option, given, message):
    with pytest.raises(DataError, match=message):
        distreg.Model(f"y ~ (1 | gr(r, {option}=A))", ROWS, structures={"A": given})


def test_a_structure_must_be_given_and_used():
    with pytest.raises(OptionError, match="'A' is never used"):
        distreg.Model("y ~ car(r, W)", ROWS, structures={"W": EDGES, "A": COVARIANCE})
    with pytest.raises(FormulaError, match=r"no structure 'w'\. Did you mean 'W'"):
        distreg.Model("y ~ car(r, w)", ROWS, structures={"W": EDGES})
    with pytest.raises(OptionError, match="must be a dict"):
        distreg.Model("y ~ car(r, W)", ROWS, structures=EDGES)


def test_a_region_without_rows_follows_its_neighbours_and_a_stranger_is_refused(rough):
    rows = ROWS.assign(y=ROWS.r.map({1: -5, 2: 0, 3: 5, 10: 0}) + ROWS.y / 10)
    fit = rough("y ~ car(r, W, type='icar')", rows, structures={"W": EDGES})
    near, without = fit.predict({"r": [3, 4]}).itertuples()
    assert near.estimate / 2 < without.estimate < near.estimate and without.sd > 5 * near.sd
    assert fit.group_effects("r").estimate.iloc[:4].sum() == pytest.approx(0, abs=1e-3)
    with pytest.raises(DataError, match="has no label '5'"):
        fit.predict({"r": [5]})


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("car(r)", "argument is missing"),
        ("car(W, gr=r)", r"Write car\(region, W\)"),
        ("car(W, r)", "column comes first"),
        ("car(r, W, type='escar')", "Write 'proper'"),
        ("car(r, log(W))", "A name from structures="),
        ("gp(x, k=20)", "suit the length scale unasked"),
        ("gp(x, cov='matern')", "Did you mean"),
        ("gp(x, r, y, x)", "1 to 3 different variables"),
        ("gp(x, by=r) + (1 | r)", r"by=C\(r\)"),
        ("x:gp(r)", r"gp\(x, by=g\)"),
        ("ar1(x + 0 | r)", r"Write ar1\(time, gr=g\)"),
        ("ar1(x, order=2)", "no option 'order'"),
        ("rw(x, order=3)", "the limit is 2"),
        ("rw(x, gr=r + x)", "one group"),
        ("(1 | gr(r, cov=A, prec=A))", "cov= and prec= cannot"),
        ("(1 | gr(r, cov=A, dist='student'))", "cov= and dist= cannot"),
        ("(1 | gr(r, cov=A, by=x))", "cov= and by= cannot"),
        ("(1 | gr(r, dist='t'))", "'gaussian' or 'student'"),
        ("(1 | gr(r, x))", "one group"),
        ("(1 | mm(r))", "2 to 20"),
        ("(1 | mm(r, x, weights=[1, 2, 3]))", "a list of 2"),
        ("gr(r)", "alone after the bar"),
        ("(1 || p || r)", "two with a tag"),
        ("(1 | p | r), sigma ~ (1 | p | x)", "the same must come after their last bar"),
        ("(1 | p | gr(r, dist='student')), sigma ~ (1 | p | r)", "the same must come"),
        ("s(x, bs='fs')", "one number and one group"),
        ("s(x, r, bs='fs', by=x)", "no option 'by'"),
        ("s(r, bs='re', k=3)", "no option"),
    ],
)
def test_a_bad_term_is_refused(right, message):
    with pytest.raises(FormulaError, match=message):
        distreg.Model(f"y ~ {right}", ROWS)


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("(1 | gr(r, by=I(x > 5)))", "by= needs one level for each group"),
        ("(1 | gr(r, by=I(r > 5)))", "only one group"),
        ("(1 | mm(r, x, weights=[x, 0]))", "negative or all zero at index 0"),
        ("ar1(r, gr=r)", "too few values within any r"),
        ("ar1(C(r))", "is a factor"),
        ("gp(I(r > 2))", "2 distinct places"),
        ("gp(x, I(0 * r))", "is constant"),
    ],
)
def test_data_that_a_term_cannot_use_are_refused(right, message):
    with pytest.raises(DataError, match=message):
        distreg.Model(f"y ~ {right}", ROWS)
