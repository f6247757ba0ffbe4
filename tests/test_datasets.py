from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from distreg import datasets
from distreg.errors import OptionError

ROOT = Path(__file__).parents[1]
TABLE = datasets.list()


def test_every_file_is_listed_with_its_source_and_open_terms():
    files = list((ROOT / "datasets").glob("*.csv"))
    assert sorted(TABLE.index) == sorted(file.stem for file in files)
    assert list(TABLE.columns) == ["description", "rows", "source", "terms"]
    assert TABLE.notna().all(axis=None)
    assert set(TABLE.terms) <= {"Public domain", "CC0", "CC BY 4.0"}
    assert sum(file.stat().st_size for file in files) < 1e6


@pytest.mark.parametrize("name", TABLE.index)
def test_loading_types_every_column_and_loses_no_value(name):
    data, plain = datasets.load(name), pd.read_csv(ROOT / "datasets" / f"{name}.csv")
    assert data.isna().equals(plain.isna())
    assert data.select_dtypes(exclude=["number", "datetime", "category"]).columns.empty
    assert "date" not in data or data.date.dtype.kind == "M"


@pytest.mark.parametrize("name", TABLE.index)
def test_the_manual_gives_the_rows_and_every_column(name):
    manual = (ROOT / "docs" / "datasets.md").read_text("utf-8")
    assert f"| `{name}` | {TABLE.rows[name]:,} |" in manual
    assert [column for column in datasets.load(name) if f"`{column}`" not in manual] == []


def test_engel_has_the_share_of_income_spent_on_food():
    engel = datasets.load("engel")
    assert engel.shape == (235, 3)
    np.testing.assert_allclose(engel.share, engel.foodexp / engel.income, rtol=1e-13)


def test_flights_add_up_to_the_years_departures():
    flights = datasets.load("flights")
    assert flights.scheduled.sum() == 336_776
    assert (flights.cancelled + flights.late <= flights.scheduled).all()
    assert (flights.weekday.cat.codes == flights.date.dt.day_of_week).all()


def test_seattles_weather_follows_from_the_measurements():
    days = datasets.load("seattle")
    amounts = pd.cut(days.precipitation, [0, 0.01, 1, 10, np.inf], right=False, labels=False)
    expected = np.array(["dry", "drizzle", "rain", "heavy rain"])[amounts]
    expected[(days.precipitation > 0) & (days.temp_min <= 0)] = "wintry"
    assert days.weather.tolist() == expected.tolist()
    assert pd.crosstab(days.date.dt.year, days.weather)["rain"].between(60, 120).all()


def test_ranks_are_ordered():
    health = datasets.load("nhanes_health").health
    assert (health.min(), health.max()) == ("poor", "excellent")


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(OptionError, match="Did you mean 'penguins'"):
        datasets.load("Penguin")
