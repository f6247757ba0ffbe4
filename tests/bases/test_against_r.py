import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from distreg.bases import make_smooth, regression_spline
from distreg.data.points import Points

R = json.loads(Path(__file__).with_name("r_bases.json").read_text())

SMOOTHS = {
    "tp": ("x", {}),
    "cr": ("x", {"bs": ("cr",), "k": (7,)}),
    "ps1": ("x", {"bs": ("ps",), "k": (8,), "order": 1}),
    "ps2": ("x", {"bs": ("ps",)}),
    "cc": ("hour", {"bs": ("cc",), "period": (24,)}),
    "tp2": ("x z", {}),
    "tp3": ("x z w", {"k": (16,)}),
    "te": ("x z", {"kind": "te"}),
    "ti": ("x z", {"kind": "ti"}),
    "te_ps_cc": ("x hour", {"kind": "te", "bs": ("ps", "cc"), "k": (4, 5), "period": (None, 24)}),
    "ti3": ("x z w", {"kind": "ti", "k": (3,)}),
}
REGRESSION = {
    "bs": ("x", {"df": 7}),
    "bs_default": ("x", {}),
    "bs_linear": ("x", {"df": 4, "degree": 1}),
    "bs_knots": ("x", {"knots": [0.5, -0.5, 0.5]}),
    "bs_tied": ("tied", {"df": 5}),
    "ns": ("x", {"df": 4}),
    "ns_1": ("x", {}),
    "ns_2": ("x", {"df": 2}),
    "ns_knots": ("x", {"knots": [-0.5, 0.5]}),
    "ns_tied": ("tied", {"df": 4}),
}


def rows(names, count=None):
    """The training rows, followed by those beyond the data if `count` reaches them."""
    count = count or len(R["data"]["x"])
    return np.column_stack([(R["data"][n] + R["beyond"].get(n, []))[:count] for n in names.split()])


@pytest.mark.parametrize("case", SMOOTHS)
def test_span_and_penalties_are_mgcvs(case):
    names, options = SMOOTHS[case]
    theirs = np.array(R["smooths"][case]["columns"])
    smooth = make_smooth(Points.of(rows(names)), **options)
    assert smooth.size == theirs.shape[1]

    # mgcv does not centre the product of ti's centred margins, hence the constant.
    ours = np.column_stack([np.ones(len(theirs)), smooth.evaluate(rows(names, len(theirs)))])
    change = np.linalg.lstsq(ours, theirs)[0]
    assert_allclose(ours @ change, theirs, atol=1e-7)

    for diagonal, penalty in zip(smooth.penalties, R["smooths"][case]["penalties"], strict=True):
        form = change[1:].T * diagonal @ change[1:]
        assert_allclose(form / np.trace(form), penalty / np.trace(penalty), atol=1e-7)


@pytest.mark.parametrize("case", REGRESSION)
def test_regression_splines_have_rs_columns(case):
    name, options = REGRESSION[case]
    theirs = R["regression"][case]
    spline = regression_spline(Points.of(rows(name)[:, 0]), case[:2], **options)
    assert_allclose(spline.evaluate(rows(name, len(theirs))[:, 0]), theirs, atol=1e-8)
