import datetime
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from distreg.errors import DataError, DataWarning

Y = [0.3, 1.2, -0.5, 2.2]
DAYS = pd.Series(pd.to_datetime(["2020-01-02", "2020-01-01", "2020-03-01", "2021-01-01"]))


@pytest.mark.parametrize(
    "x",
    [
        pd.Series([1, 0, 60, 366], dtype="uint16"),
        pd.Series([1, 0, 60, 366], dtype="Sparse[float]"),
        pd.Series([1, 0.0, Decimal(60), np.int16(366)], dtype=object),
        pd.Series(map(Decimal, [1, 0, 60, 366]), dtype=pd.ArrowDtype(pa.decimal128(5, 1))),
        *(DAYS.dt.as_unit(unit) for unit in ("s", "ns")),
        DAYS.dt.date,
        DAYS.dt.to_period("D"),
        DAYS.dt.tz_localize("Asia/Tokyo"),
        DAYS.astype("date32[pyarrow]"),
        DAYS.astype("timestamp[ms][pyarrow]"),
        DAYS - DAYS[1],
        (DAYS - DAYS[1]).astype("duration[s][pyarrow]"),
        pd.Series([datetime.timedelta(d) for d in (1, 0, 60, 366)], dtype=object),
    ],
    ids=lambda x: str(x.dtype),
)
def test_numbers_dates_and_durations(build, x):
    design, rows = build("y ~ x", {"y": Y, "x": x})
    assert_array_equal(rows.blocks["mu"][0].values[:, 1], [1, 0, 60, 366])
    info = design.columns["x"]
    assert (info.limits, info.typical) == ((0, 366), 1)
    assert_allclose(info.to_numbers(info.from_numbers([2.5, 400])), [2.5, 400])
    assert design.transform({"x": x[:0]}).n == design.transform({"x": [None]}).n == 0


def test_dates_share_one_origin_and_compare_with_text(linear, data):
    frame = data.assign(end=data.day + pd.to_timedelta(data.v, unit="D"))
    columns = linear("y ~ I(end - day) + I(day >= '2021-01-01')", frame)
    assert_array_equal(columns.iloc[:, 1], data.v)
    assert_array_equal(columns.iloc[:, 2], data.day.dt.year > 2020)


def test_time_zones(build):
    design, rows = build("y ~ x", {"y": Y, "x": DAYS.dt.tz_localize("Asia/Tokyo")})
    same = design.transform({"x": DAYS.dt.tz_localize("Asia/Tokyo").dt.tz_convert("UTC")})
    assert_array_equal(same.blocks["mu"][0].values, rows.blocks["mu"][0].values)
    with pytest.raises(DataError, match="time zone"):
        design.transform({"x": DAYS})


def test_a_categorical_is_taken_at_its_word(build, linear):
    x = pd.Categorical(["10", "a", "A", "10"], ["unused", "a", "A", "10"])
    assert list(linear("y ~ x", {"y": Y, "x": x})) == ["Intercept", "x[A]", "x[10]"]
    info = build("y ~ x", {"y": Y, "x": x})[0].columns["x"]
    assert (info.kind, info.levels, info.typical) == ("factor", ("a", "A", "10"), "10")
    assert list(info.from_numbers(info.to_numbers(["A", 10]))) == ["A", "10"]


def test_bins_and_arrow_dictionaries_are_factors(linear, data):
    encoded = pa.array([1, 0] * 45).dictionary_encode()
    frame = data.assign(bin=pd.cut(data.x, [0, 2, 10]), k=pd.arrays.ArrowExtensionArray(encoded))
    assert list(linear("y ~ bin + k", frame)) == ["Intercept", "bin[(2, 10]]", "k[1]"]
    table = pa.table({"y": data.y, "k": encoded, "day": data.day})
    assert list(linear("y ~ k + day", table)) == ["Intercept", "k[1]", "day"]


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"x": 1, "g": "B"}, "never saw: 'B'. Did you mean 'b'"),
        ({"x": "1,5", "g": "a"}, "'x' holds numbers as text"),
        ({"x": "big", "g": "a"}, "'x' must hold numbers.* 'big'"),
        ({"x": DAYS[0], "g": "a"}, "'x' must hold numbers"),
        ({"x": -np.inf, "g": "a"}, "'x' is -inf at index 0"),
        ({"x": 1j, "g": "a"}, "holds a complex"),
        ({"x": [[1]], "g": ["a"]}, "holds a list"),
        ({"x": [1, 2], "g": ["a"]}, "does not make a table"),
        ("rows.csv", "read_csv"),
    ],
)
def test_bad_new_data(build, new, message):
    with pytest.raises(DataError, match=message):
        build("y ~ x + g")[0].transform(new)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1,5", "2,25", "3"], "'1,5', with a decimal comma"),
        (["1,234.5", "12", "999"], "thousands separator"),
        (["1\u202f234", "12", "999"], "thousands separator"),
        (["1.5", "n/a", "3"], r"na_values=\['n/a'\]"),
        ([1.5, "?", 3], r"na_values=\['\?'\]"),
        (["12 ", "13", "14"], "such as '12 '"),
        (["$1.50", "$2", "(3)"], "numbers as text"),
        (["15%", "20%", "7.5%"], "numbers as text"),
        (["0.4", "<0.1", "0.7"], "such as '<0.1'"),
        (["1", "x", "2"], "repeats the header"),
        ([f"{i} kg" for i in range(20)], "numbers as text"),
        (["2020-01-31", "2020-02-01T10:00"], "dates or times as text"),
        (["31.01.2020", "1.2.20"], "dates"),
        (["1/31/2020 9:00 AM", "2/1/2020"], "dates"),
        (["31-Jan-20", "1-Feb-20"], "dates"),
        (["Friday, January 31, 2020", "Feb 2020"], "dates"),
        (["31. März 2020", "1 de mayo de 2020"], "dates"),
        (["2020-01", "2020Q2"], "dates"),
        (["Male", "male", "female"], "'Male' and 'male'"),
        (["a", "a\u200b", "b"], "differ only"),
        (["a", "a ", "b"], "'a' and 'a '"),
        (["é", "e\u0301", "b"], "differ only"),
        ([" a", " NA", " b"], "missing value"),
    ],
)
def test_text_that_was_meant_otherwise(build, data, values, message):
    frame = data.assign(x=pd.Series((values * 90)[:90], dtype=object))
    with pytest.raises(DataError, match=message):
        build("y ~ x", frame)


@pytest.mark.parametrize(
    "labels",
    [
        ["18-24", "25-34", "65+"],
        ["<5", ">5"],
        ["10 mg", "20 mg", "placebo"],
        ["Decile 1", "Market 2", "Set 3"],
        ["Jan", "Feb", "May"],
        ["1st", "2nd", "3rd"],
        ["none", "NA", "some"],
    ],
)
def test_labels_that_only_resemble_numbers_or_dates(linear, data, labels):
    assert linear("y ~ x", data.assign(x=np.resize(labels, 90))).shape[1] == len(labels)


def test_numeric_text_can_name_a_group_or_a_declared_factor(build, data):
    design, _ = build(
        "y ~ C(k) + (1 | site)", data.astype({"site": str}).assign(k=["2", "10"] * 45)
    )
    assert design.columns["k"].levels == ("2", "10")
    assert design.columns["site"].levels[-2:] == ("10", "11")


def test_blank_cells_are_missing(build, data):
    data.loc[3, "g"] = " "
    with pytest.warns(DataWarning, match=r"Dropped 1 of 90 rows .*\(1 in 'g'\)"):
        assert build("y ~ g")[0].columns["g"].levels == ("a", "b", "c")


def test_no_usable_rows(build, data):
    with pytest.raises(DataError, match="no rows"):
        build("y ~ x", data[:0])
    with pytest.raises(DataError, match="90 in 'x'"):
        build("y ~ x", data.assign(x=np.nan))


def lines(change):
    return lambda frame: "\n".join(change(frame.to_csv(index=False).splitlines()))


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda d: d.to_csv(index=False, sep=";"), "sep=';'"),
        (lambda d: d.to_csv(index=False, sep=";", decimal=","), "sep=';'.*decimal=','"),
        (lambda d: d.to_csv(index=False, sep="\t"), r"sep='\\t'"),
        (lambda d: d.to_csv(index=False, decimal=","), "decimal comma"),
        (lambda d: d.to_csv(index=False, header=False), "no header"),
        (lambda d: d.rename(columns=str.upper).to_csv(index=False), "Did you mean 'Y'"),
        (lines(lambda rows: [row.replace(",", ", ") for row in rows]), "str.strip"),
        (lines(lambda rows: ["Survey,,", ",,", *rows]), "title above its header"),
        (lines(lambda rows: ["Survey", *rows]), "title above its header"),
        (lines(lambda rows: [*rows, *rows]), "repeats the header"),
        (lines(lambda rows: [rows[0], "kg,,", *rows[1:]]), "because of 'kg'"),
        (lines(lambda rows: [rows[0], *(f"{row}," for row in rows[1:])]), "index_col=False"),
    ],
)
def test_files_that_read_csv_misreads(build, data, save, message):
    frame = pd.read_csv(io.StringIO(save(data[["y", "x", "g"]].round(3))))
    with pytest.raises(DataError, match=message):
        build("y ~ x + g", frame)


def test_empty_rows_of_a_file_are_dropped(linear, data):
    clean = data[["y", "x", "g", "flag", "site"]].round(3)
    text = lines(lambda rows: [*rows[:9], ",,,,", "", *rows[9:], ",,,,"])(clean)
    formula = "y ~ x + g + flag + C(site)"
    with pytest.warns(DataWarning, match="Dropped 2 of 92"):
        found = linear(formula, pd.read_csv(io.StringIO(text)))
    pd.testing.assert_frame_equal(found, linear(formula, clean))


def test_a_dot_does_not_take_in_a_saved_index(build, data):
    with pytest.raises(DataError, match="index_col=0"):
        build("y ~ .", pd.read_csv(io.StringIO(data[["y", "x"]].to_csv())))


def test_column_names(build, linear, data):
    odd = ["body mass", "Sepal.Length", "class", "年齢", "उम्र", 0, "<b>$x_1$</b>"]
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 7)), columns=odd)
    formula = "`body mass` ~ Sepal.Length + class + 年齢 + उम्र + `0` + `<b>$x_1$</b>`"
    assert list(linear(formula, frame)) == ["Intercept", *map(str, odd[1:])]
    assert_array_equal(linear("`body mass` ~ .", frame), linear(formula, frame))
    twice = pd.concat([data, data.x], axis=1)
    assert build("y ~ z", twice)[1].n == 90
    with pytest.raises(DataError, match="2 columns are named 'x'"):
        build("y ~ x", twice)
    with pytest.raises(DataError, match="reset_index"):
        build("y ~ x", data.set_index("x"))
    with pytest.raises(DataError, match="several levels"):
        build("y ~ x", data.groupby("g").agg({"y": ["mean", "std"]}))


def test_other_tables(linear, data):
    formula = "y ~ x + g + flag + day"
    for table in (pa.table(data), data.to_dict("list")):
        assert_array_equal(linear(formula, table), linear(formula))


def test_the_rows_do_not_share_memory_with_the_frame(build, data):
    _, rows = build("y | weights(x, type='frequency') ~ 1")
    assert not np.shares_memory(rows.response.y, data.y.to_numpy())
    assert not np.shares_memory(rows.response.weights, data.x.to_numpy())
