import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from distreg.errors import DistregError
from distreg.formula import limits


@contextmanager
def at_most(megabytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 1e6
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def large():
    rng, n = np.random.default_rng(0), 180_000
    row = np.arange(n)
    return pd.DataFrame(
        {"y": rng.normal(size=n), "x": rng.random(n), "id": row % 30_000, "k": row % 4000}
    ).assign(a=row % 601, b=row % 599)


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("y ~ x + C(id)", "gaussian", r"limit is 5,000.*C\(id\)' has 30,000 levels.*\(1 \|"),
        ("y ~ C(a) * C(b)", "gaussian", r"C\(a\):C\(b\) alone makes 358,800"),
        ("y ~ C(k)", "gaussian", r"C\(k\) has 4,000 columns.*500,000,000 cells"),
        ("y ~ s(x, by=C(a))", "gaussian", r"s\(x, by=C\(a\)\) makes 5,409 columns"),
        ("y ~ (C(a) | b)", "gaussian", r"\(1 \+ C\(a\) \| b\).*limit is 50"),
        ("y ~ horseshoe(C(id))", "gaussian", r"horseshoe\(\).*limit is 20,000"),
        ("a ~ x", "cumulative", "601 categories; the limit is 100"),
    ],
)
def test_a_refusal_comes_before_the_memory(build, large, formula, family, message):
    with at_most(40), pytest.raises(DistregError, match=message):
        build(formula, large, family)


def test_many_groups_take_memory_in_proportion_to_the_rows(build, large):
    frame = large.assign(half=large.id % 2)
    with at_most(40):
        design, rows = build("y ~ x + (1 + x | id) + (1 | a:half)", frame)
    assert [len(term.levels) for term in design.predictors["mu"].terms[1:]] == [30_000, 1202]
    assert rows.blocks["mu"][1].values.shape == (180_000, 2)


def test_the_manual_states_every_limit():
    page = Path(__file__).parents[2].joinpath("docs/limits.md").read_text(encoding="utf-8")
    for name, limit in vars(limits).items():
        assert not name.isupper() or f"| {limit:,} |" in page
