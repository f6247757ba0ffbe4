"""What must hold for every kind of term."""

import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from distreg.errors import DataWarning
from distreg.terms.smooth.term import SmoothTerm

UNIT_FREE = [
    "x * g + flag + day",
    "scale(x) + center(z) + C(site)",
    "poly(x, 3) * h",
    "bs(x, 6) + ns(z, 3)",
    "s(x)",
    "s(x, bs='cr') + s(day, bs='ps', order=1)",
    "s(x, by=g, k=5)",
    "s(x, z, k=12)",
    "te(x, z, k=4)",
    "ti(x, z, k=[3, 4])",
    "s(x, shape='increasing') + s(z, shape='convex')",
    "(1 + x | site)",
    "(h | g/site)",
    "horseshoe(x + z + g)",
    "r2d2(x * h) + spike_slab(z + v)",
]
TERMS = [
    *UNIT_FREE,
    "0 + log(x) + I(v^2) + I(g == 'a') + offset(log(v))",
    "s(x, bs='cc', period=10)",
    "s(x, by=z)",
    "(x || site) + (1 | g:h)",
]


def arrays(rows):
    """Return everything that the rows of mu hold, side by side."""
    blocks, offset = rows.blocks["mu"], rows.offsets["mu"]
    extras = [x for x in [offset, *(block.codes for block in blocks)] if x is not None]
    return np.column_stack([*(block.values for block in blocks), *extras])


def meaning(design, rows):
    """Return what a term means whatever its basis: a projection, or a prior covariance."""
    found = []
    for term, block in zip(design.predictors["mu"].terms, rows.blocks["mu"], strict=True):
        values = block.values
        if isinstance(term, SmoothTerm):
            # Unequal scales, so that a tensor's margins cannot be exchanged.
            precision = np.arange(1, len(term.smooth.penalties) + 1) @ term.smooth.penalties
            found.append(values / np.where(precision > 0, precision, 1) @ values.T)
        else:
            varying = np.column_stack([np.ones(rows.n), values[:, np.ptp(values, axis=0) > 0]])
            basis = np.linalg.qr(varying)[0]
            found.append(basis @ basis.T)
        if block.codes is not None:
            found.append(np.equal.outer(block.codes, block.codes))
    return np.array(found)


@pytest.mark.parametrize("right", TERMS)
def test_a_row_does_not_depend_on_its_company(build, data, right):
    design, rows = build(f"y ~ {right}")
    for chosen in ([], [7], [40, 3, 3, 88], np.arange(len(data))[::-1]):
        new = data.iloc[chosen]
        assert_allclose(arrays(design.transform(new)), arrays(rows)[chosen], atol=1e-10)
    for term, block in zip(design.predictors["mu"].terms, rows.blocks["mu"], strict=True):
        assert_array_equal(term.transform(data[list(term.columns)]).values, block.values)
        assert block.values.shape == (len(data), len(term.labels))


@pytest.mark.parametrize("right", TERMS)
def test_a_row_does_not_depend_on_dtypes(build, data, right):
    design, rows = build(f"y ~ {right}")
    retyped = data.astype(
        {"x": "float32", "v": "int8", "site": float, "flag": int, "day": "datetime64[s]"}
    ).assign(g=pd.Categorical(data.g, ["c", "unused", "a", "b"]), z=data.z.astype("category"))
    for new in (
        retyped,
        data.astype(object),
        data.convert_dtypes(),
        data.convert_dtypes(dtype_backend="pyarrow"),
    ):
        assert_allclose(arrays(design.transform(new)), arrays(rows), atol=1e-10)
        if new is not retyped:
            assert_allclose(arrays(build(f"y ~ {right}", new)[1]), arrays(rows), atol=1e-10)


@pytest.mark.parametrize("right", TERMS)
def test_nothing_learnt_depends_on_the_order_of_rows(build, data, right):
    design, rows = build(f"y ~ {right}")
    other, _ = build(f"y ~ {right}", data.sample(frac=1, random_state=1))
    assert_allclose(meaning(other, other.transform(data)), meaning(design, rows), atol=1e-6)
    assert other.columns == design.columns


@pytest.mark.parametrize("right", UNIT_FREE)
def test_units_do_not_matter(build, data, right):
    moved = data.assign(
        x=1000 * data.x + 1e7, z=data.z / 1e4 - 3, day=data.day + pd.Timedelta("9h")
    )
    expected = meaning(*build(f"y ~ {right}"))
    assert_allclose(meaning(*build(f"y ~ {right}", moved)), expected, atol=1e-6)


@pytest.mark.parametrize("right", TERMS)
def test_a_weight_is_a_number_of_rows(build, data, right):
    counts = np.resize([1, 2, 0, 3, 1], len(data))
    # Rows of weight zero get values that would change every range and every set of levels.
    odd = data.assign(w=counts, x=data.x.where(counts > 0, 99), g=data.g.where(counts > 0, "odd"))
    weighted, rows = build(f"y | weights(w) ~ {right}", odd)
    repeated, _ = build(f"y ~ {right}", data.loc[data.index.repeat(counts)])
    assert_array_equal(rows.keep, counts > 0)
    assert_array_equal(rows.response.weights, counts[counts > 0])
    same = repeated.transform(data[counts > 0])
    assert_allclose(meaning(weighted, rows), meaning(repeated, same), atol=1e-6)
    assert_allclose(rows.blocks["mu"][0].values, same.blocks["mu"][0].values, atol=1e-9)
    assert repeated.columns.items() <= weighted.columns.items()


@pytest.mark.parametrize("right", TERMS)
def test_missing_values_equal_cleaning_by_hand(build, data, right):
    holes = data.assign(w=data.z * data.v, unused=np.nan)
    holes.loc[0, ["x", "g", "site"]] = np.nan
    holes.loc[5, ["w", "x", "g"]] = np.nan, 99, "odd"
    before = holes.copy()
    formula = f"y ~ {right}, sigma ~ w"
    with pytest.warns(DataWarning, match="Dropped 2 of 90 rows") as caught:
        design, rows = build(formula, holes)
    clean_design, clean = build(formula, holes.drop([0, 5]))
    assert len(caught) == 1
    assert_array_equal(np.flatnonzero(~rows.keep), [0, 5])
    assert_array_equal(arrays(rows), arrays(clean))
    assert_array_equal(rows.blocks["sigma"][0].values, clean.blocks["sigma"][0].values)
    assert design.columns == clean_design.columns
    pd.testing.assert_frame_equal(holes, before)


def plain(value):
    """Rebuild a fitted object from its fields, which must be arrays and JSON values."""
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return type(value)(**plain(fields))
    if type(value) is dict:
        return {key: plain(item) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map(plain, value))
    assert value is None or type(value) in (np.ndarray, str, int, float, bool)
    return value


@pytest.mark.parametrize("right", TERMS)
def test_a_design_is_plain_data(build, data, right):
    design, rows = build(f"exp(y) | trunc(lb=0) + cens(flag) ~ {right}")
    for copy in (plain(design), pickle.loads(pickle.dumps(design))):
        assert_array_equal(arrays(copy.transform(data)), arrays(rows))


@pytest.mark.parametrize(
    ("template", "options"),
    [
        ("s(x{})", ["k=5", "bs='cr'", "bs='ps'", "by=z", "by=h", "shape='concave'"]),
        ("s(x, bs='ps'{})", ["order=1"]),
        ("s(x, bs='cc', k=5, {})", ["period=10", "period=12"]),
        ("s(x, z, k=8{})", ["scale=False"]),
        ("te(x, z{})", ["k=[3, 4]", "k=[4, 3]", "bs='ps'", "bs=['cc', 'cr'], period=10"]),
        ("bs(x, 5{})", ["degree=2"]),
        ("poly(x, 2{})", ["raw=True"]),
        ("scale(x{})", ["center=False", "scale=False"]),
        ("C(g{})", ["ref='b'", "levels=['c', 'b', 'a']"]),
    ],
)
def test_every_option_changes_the_columns(build, template, options):
    typed = options if ", {}" in template else ["", *(f", {option}" for option in options)]
    found = {arrays(build(f"y ~ {template.format(text)}")[1]).round(6).tobytes() for text in typed}
    assert len(found) == len(typed)
