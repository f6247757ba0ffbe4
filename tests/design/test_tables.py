"""Tables of other libraries, and labels that come in another spelling."""

from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from distreg.data.frames import as_frame, select
from distreg.design import build_design
from distreg.errors import DataError, DataWarning
from distreg.families import as_family

DAYS = pd.date_range("2020-03-01", periods=3)
HOURS = pd.date_range("2020-10-25 01:30", periods=2, freq="h", tz="Europe/Berlin")


def design_of(formula, frame, family="gaussian"):
    with dask.config.set(scheduler="synchronous"):
        return build_design(formula, frame, as_family(family))[0]


def in_partitions(data, labels, dtype="category"):
    """Sort the rows so that each partition finds only some of the labels."""
    frame = data[["y", "x"]].assign(k=np.repeat(labels, 90 // len(labels)))
    return dd.from_pandas(frame, npartitions=4).astype({"k": dtype})


@pytest.mark.parametrize(
    ("labels", "family", "levels"),
    [
        (["yes", "no"], "bernoulli", ("no", "yes")),
        (["10", "2"], "bernoulli", (2, 10)),
        ([3, 1, 2], "cumulative", (1, 2, 3)),
        (["2", "10", "1"], "cumulative", (1, 2, 10)),
        (["c", "a", "b"], "categorical", ("a", "b", "c")),
    ],
)
def test_unknown_categories_do_not_take_the_order_of_the_partitions(data, labels, family, levels):
    frame = in_partitions(data, labels)
    assert design_of("k ~ x", frame, family).response.levels == levels
    assert design_of("y ~ k", frame).columns["k"].levels == tuple(map(str, levels))
    whole = frame.compute().astype({"k": type(labels[0])}).astype({"k": "category"})
    assert design_of("k ~ x", whole, family).response.levels == levels


def test_unknown_categories_declare_no_order(data):
    with pytest.raises(DataError, match="no declared order"):
        design_of("k ~ x", in_partitions(data, ["mid", "low", "high"]), "cumulative")


@pytest.mark.parametrize("ordered", [False, True])
def test_a_declared_order_survives_a_parquet_file(data, tmp_path, ordered):
    dtype = pd.CategoricalDtype(["low", "mid", "high"], ordered)
    in_partitions(data, ["mid", "low", "high"], dtype).to_parquet(tmp_path)
    design = design_of("k ~ x", dd.read_parquet(tmp_path), "cumulative")
    assert design.response.levels == ("low", "mid", "high")


@pytest.mark.parametrize("table", [pl.DataFrame, pa.table, dict])
def test_long_ids_with_a_null_stay_apart(build, data, table):
    ids = [None, *(2**60 + site for site in data.site[1:].tolist())]
    frame = table({"y": data.y.to_numpy(), "id": ids})
    with pytest.warns(DataWarning, match="Dropped 1 of 90"):
        design, _ = build("y ~ (1 | id)", frame)
    assert_array_equal(design.transform(frame).blocks["mu"][1].codes, data.site[1:] - 1)


@pytest.mark.parametrize(("dtype", "start"), [("float64", 2**60), ("float32", 2**25)])
def test_ids_that_have_lost_digits_are_refused(build, data, dtype, start):
    with pytest.raises(DataError, match="lost their last digits"):
        build("y ~ (1 | id)", data.assign(id=(100 * data.site + start).astype(dtype)))


@pytest.mark.parametrize(
    "odd",
    [
        pl.Series([object()] * 90, dtype=pl.Object),
        pl.Series([2**100] * 90, dtype=pl.Int128),
        pl.Series([[1, 2]] * 90),
        pl.Series([{"a": 1}] * 90),
        pl.Series([10**8] * 90, dtype=pl.Int32).cast(pl.Date),
    ],
    ids=lambda odd: str(odd.dtype),
)
def test_a_column_that_pandas_cannot_hold_matters_only_if_it_is_used(build, data, odd):
    frame = pl.DataFrame({"y": data.y.to_numpy(), "x": data.x.to_numpy(), "odd": odd})
    assert build("y ~ x", frame)[0].transform(frame).n == 90
    with pytest.raises(DataError, match="'odd' cannot be used"):
        build("y ~ x + odd", frame)


def test_only_the_columns_asked_for_are_converted(data):
    frame = as_frame(pl.from_pandas(data), used=["x"])
    assert list(frame) == list(data)
    assert_array_equal(frame.x, data.x)
    with pytest.raises(DataError, match="not read"):
        select(frame, ["z"])


@pytest.mark.parametrize("index", [pd.RangeIndex(5, 95), pd.Index(np.arange(90)[::-1], name="i")])
def test_an_arrow_table_keeps_the_index_that_it_stores(data, index):
    data = data.set_axis(index)
    pd.testing.assert_frame_equal(as_frame(pa.Table.from_pandas(data)), data)


@pytest.mark.parametrize(
    ("known", "others"),
    [
        ([0.1, 0.3], ["0.10", ".1", "1e-1", "+0.1", "0,1", Decimal("0.10"), 0.1 + 0.2]),
        ([0.1, 0.3], [float(np.float32(0.1))]),
        (["0.10", "0.20"], [0.1, "0.1"]),
        ([1000, -7], ["1,000", "1e3", "1000.00", "-007", "−7"]),
        ([True, False], ["TRUE", "1.0"]),
        (DAYS, ["2020-03-01 00:00:00", "2020-03-01T00:00", "2020/3/1", "1 Mar 2020", "02.03.2020"]),
        (DAYS, [DAYS[0].tz_localize("UTC"), DAYS[0].tz_localize("Asia/Tokyo")]),
        (DAYS.tz_localize("Asia/Tokyo"), [DAYS[0], "2020-03-01", "2020-02-29T15:00:00Z"]),
        (HOURS, ["2020-10-25T01:30:00+02:00", "2020-10-25 01:30"]),
    ],
    ids=lambda values: str(values[0]),
)
def test_another_spelling_is_no_new_group_and_names_its_level(build, data, known, others):
    frame = data.assign(k=pd.Series(list(known) * 45)[:90])
    for other in others:
        for formula in ("y ~ (1 | k)", "y ~ (1 | h:k)", "y ~ (1 | k:h)"):
            with pytest.raises(DataError, match="only in spelling"):
                build(formula, frame)[0].transform({"k": [other], "h": ["u"]})
        with pytest.raises(DataError, match=r"never saw.* Did you mean"):
            build("y ~ C(k)", frame)[0].transform({"k": [other]})


@pytest.mark.parametrize("formula", ["y ~ (1 | k)", "y ~ (1 | h:k)", "y ~ C(k)"])
def test_an_instant_is_one_label_in_every_zone(build, data, formula):
    frame = data.assign(k=np.resize(HOURS, 90))
    design, rows = build(formula, frame)
    moved = design.transform(frame.assign(k=frame.k.dt.tz_convert("America/Lima")))
    for ours, theirs in zip(rows.blocks["mu"], moved.blocks["mu"], strict=True):
        assert_array_equal(ours.values, theirs.values)
        assert_array_equal(ours.codes, theirs.codes)


@pytest.mark.parametrize(
    ("known", "new"),
    [
        ([0.1, 0.2], 0.11),
        ([47.6062095, 47.7], 47.6062096),
        ([2**60, 2**60 + 2], 2**60 + 1),
        (["1.1", "1.10"], "1.100"),
        (["a", "b"], "1e99999999999999999999"),
        (DAYS, "2020-03-01 12:00"),
        (DAYS, "2020-13-45"),
        (HOURS, HOURS[1] + pd.Timedelta("1h")),  # the clock shows 02:30 again
    ],
    ids=str,
)
def test_a_new_group_is_still_new(build, data, known, new):
    design, _ = build("y ~ (1 | k)", data.assign(k=pd.Series(list(known) * 45)[:90]))
    assert len(design.transform({"k": [new]}).blocks["mu"][1].unseen) == 1
