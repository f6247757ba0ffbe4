import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import distreg
from distreg.design import build_design
from distreg.errors import DataError, DataWarning
from distreg.families import as_family

REGIONS = pd.DataFrame({"region": list("abcd"), "y": [3, 9, 4, 6], "x": [0.2, 0.5, 0.1, 0.4]})


def with_row(frame, row):
    return pd.concat([frame, pd.DataFrame([row])], ignore_index=True)


def with_totals(frame):
    return with_row(frame, frame.sum(numeric_only=True))


@pytest.mark.parametrize(
    "make",
    [
        with_totals,
        lambda d: with_totals(d.round(2)),
        lambda d: with_totals(d).round(1),  # the sums are those of the unrounded numbers
        lambda d: with_totals(d).astype("float32"),
        lambda d: with_totals(d).convert_dtypes(),
        lambda d: with_row(d, {"y": d.y.sum(), "v": d.v.mean()}),
        lambda d: with_totals(d)[::-1],
        lambda d: with_row(with_totals(d.mask(d.v < 9)), {}),
        lambda d: pl.from_pandas(with_totals(d)),
        lambda d: dd.from_pandas(with_totals(d), npartitions=4),
        lambda d: dd.from_pandas(with_totals(d), chunksize=45),
        lambda d: dd.from_pandas(with_row(with_totals(d), {}), chunksize=91),
    ],
)
def test_a_row_of_totals_is_named(data, make):
    with (
        dask.config.set(scheduler="synchronous"),
        pytest.raises(DataError, match=r"at index 90, looks like a row of totals.* in 'y'"),
    ):
        build_design("y ~ v", make(data[["y", "v"]]), as_family("gaussian"))


def test_one_column_of_counts_is_enough(build, data):
    with pytest.raises(DataError, match="totals"):
        build("v ~ 1", with_totals(data[["v"]]), "poisson")


@pytest.mark.parametrize("label", ["Total", " TOTAL:", "Grand total", "All regions", "合計"])
def test_a_label_settles_a_small_table(build, label):
    frame = with_row(REGIONS, {"region": label, "y": 22, "x": 0.3})
    for table in (frame, frame.set_index("region"), pl.from_pandas(frame)):
        for formula in ("y ~ x", "y ~ (1 | region)", "x ~ 1"):
            if "region" not in formula or "region" in table.columns:
                with pytest.raises(DataError, match=f"labelled {label!r}"):
                    build(formula, table)


def test_a_total_above_subtotals(build):
    frame = with_row(REGIONS, {"region": "North", "y": 12, "x": 0.3})
    frame = with_row(frame, {"region": "South", "y": 10, "x": 0.3})
    with pytest.raises(DataError, match="labelled 'Total'"):
        build("y ~ x", with_row(frame, {"region": "Total", "y": 22, "x": 0.3}))


def test_totals_that_are_dropped_anyway_need_no_error(build, data):
    with pytest.warns(DataWarning, match="Dropped 1 of 91"):
        assert build("y ~ v + g", with_totals(data))[1].n == 90


@pytest.mark.parametrize(
    "columns",
    [
        {"y": [1, 2, 3], "x": [2, 4, 6]},
        {"y": [1, 2, 3, 6]},
        {"y": [0] * 98 + [1, 1]},
        {"y": [250, 250, 500, 1000, 2000]},
        {"y": 2 ** np.arange(30), "x": 0.1 * 2 ** np.arange(30)},
        {"y": 0.5 ** np.arange(40)},
        {"y": [-1.414, 1.414, -1, 1, 0], "x": [-1, 1, 1.414, -1.414, 0]},
        {"y": [0.37, -0.37] * 20 + [0.37, 0.37]},
        {"y": [180, 290, 160, 200], "firm": ["BP", "Shell", "Eni", "Total"]},
    ],
)
def test_patterns_that_are_no_totals(build, columns):
    formula = "y ~ 1, sigma ~ 0 + x" if "x" in columns else "y ~ 1"
    assert build(formula, columns)[1].n == len(columns["y"])


@pytest.mark.filterwarnings("ignore::distreg.DataWarning")
@pytest.mark.parametrize("name", ["engel", "grunfeld", "flights", "penguins", "us_economy"])
def test_real_rows_are_no_totals(build, name):
    frame = distreg.datasets.load(name).select_dtypes("number").dropna()
    for column in frame:
        for size in (4, 8, 30):
            rows = frame.sample(size, random_state=size).sort_values(column)
            assert build(f"{column} ~ 1", rows)[1].n == size
