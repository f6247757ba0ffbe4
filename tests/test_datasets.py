from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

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


def test_sids_adds_up_to_the_states_births_and_deaths():
    totals = datasets.load("sids")[["births", "deaths", "later_births", "later_deaths"]].sum()
    assert totals.tolist() == [329_962, 667, 422_392, 836]


def test_outlines_are_closed_and_surround_their_counties():
    counties, outlines = datasets.load("sids").set_index("county"), datasets.load("sids_outlines")
    parts = outlines.groupby(["county", "part"], observed=True)
    assert parts.first().equals(parts.last())
    vertices = outlines.groupby("county", observed=True)[["lon", "lat"]]
    places = counties[["lon", "lat"]].sort_index()
    assert ((vertices.min() < places) & (places < vertices.max())).all(axis=None)


def test_neighbours_are_listed_once_and_their_outlines_meet():
    pairs = datasets.load("sids_neighbours").to_numpy()
    assert len({frozenset(pair) for pair in pairs}) == len(pairs)
    assert set(pairs.ravel()) == set(datasets.load("sids").county)
    outlines = datasets.load("sids_outlines").groupby("county", observed=True)
    vertices = {county: rows[["lon", "lat"]].to_numpy() for county, rows in outlines}
    gaps = np.array([cdist(vertices[a], vertices[b]).min() for a, b in pairs])
    # The source counts three pairs that only come close to each other.
    assert (gaps > 0).sum() == 3
    assert gaps.max() < 0.1


def test_ranks_are_ordered():
    health = datasets.load("nhanes_health").health
    assert (health.min(), health.max()) == ("poor", "excellent")


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(OptionError, match="Did you mean 'penguins'"):
        datasets.load("Penguin")
