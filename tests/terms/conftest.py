"""Rows and structures for every kind of structured effect."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest


def lattice(side, prefix):
    names = np.array([f"{prefix}{i}" for i in range(side * side)]).reshape(side, side)
    first = [*names[:-1].ravel(), *names[:, :-1].ravel()]
    return list(zip(first, [*names[1:].ravel(), *names[:, 1:].ravel()], strict=True))


def kinship(labels, rng):
    """A dense correlation matrix, as of a tree."""
    at = np.sort(rng.random(len(labels)))
    values = 0.5 * np.exp(-np.abs(at - at[:, None]) * 6) + 0.3 * (at[:, None] // 0.25 == at // 0.25)
    return pd.DataFrame(values + 0.2 * np.eye(len(at)), labels, labels)


@pytest.fixture(scope="session")
def world():
    """A map in two parts and an island, and 44 species. Some of each have no rows."""
    rng, n = np.random.default_rng(0), 180
    edges = pd.DataFrame([*lattice(4, "r"), ("p0", "p1"), ("p1", "p2"), ("island", None)])
    regions = [*(f"r{i}" for i in range(1, 16)), "p0", "p2", "island"]
    species = [f"s{i}" for i in range(44)]
    rows = pd.DataFrame({name: rng.uniform(-1, 1, n) for name in "xzw"})
    g = np.arange(n) % 12
    rows["g"], rows["arm"] = [f"g{i}" for i in g], np.where(g < 5, "a", "b")
    rows["h"] = [f"g{i}" for i in rng.integers(3, 14, n)]
    rows["share"], rows["count"] = rng.uniform(0.2, 2, n), rng.integers(1, 4, n)
    rows["region"] = rng.permutation(np.resize(regions, n))
    rows["species"] = rng.permutation(np.resize(species[4:], n))
    rows["t"] = rng.choice(np.delete(np.arange(30.0), [7, 8, 20]), n)
    rows["u"] = rng.choice(rng.uniform(0, 10, 25), n)
    by_region = rows.region.map({name: np.sin(at / 3) for at, name in enumerate(regions)})
    by_species = rows.species.map({name: np.cos(at / 5) for at, name in enumerate(species)})
    signal = np.sin(3 * rows.x) + np.sin(rows.t / 4) + np.cos(rows.u) + rng.normal(size=12)[g]
    rows["y"] = 0.6 * (signal + by_region + by_species) + rng.normal(0, 0.4, n)
    # y follows v clearly. A faint process has two modes, between which short runs differ.
    rows["v"] = np.tanh((rows.y - rows.y.mean()) / 2 + rows.z)
    rows["grade"] = np.digitize(rows.v, [-0.5, 0, 0.3])
    matrix = kinship(species, rng)
    inverse = pd.DataFrame(np.linalg.inv(matrix), species, species)
    structures = {"W": edges, "A": matrix, "K": inverse}

    def used(formula):
        words = formula.replace(")", " ").replace(",", " ").replace("=", " ").split()
        return {name: x for name, x in structures.items() if name in words}

    return SimpleNamespace(rows=rows, structures=structures, used=used)


KINDS = {
    "bym2": "car(region, W)",
    "icar": "car(region, W, type='icar')",
    "proper": "car(region, W, type='proper')",
    "ar1": "ar1(t)",
    "uneven ar1": "ar1(u, gr=arm)",
    "rw": "rw(u)",
    "rw by group": "rw(t, gr=arm)",
    "rw of order 2": "rw(t, order=2)",
    "rw of order 2 by group": "rw(u, gr=arm, order=2)",
    "gp of waves": "gp(v)",
    "gp at places": "gp(u, cov='exponential')",
    "gp by": "gp(v, by=arm)",
    "covariance": "(1 | gr(species, cov=A))",
    "precision": "x + (1 + x | gr(species, prec=K))",
    "by": "arm + (1 | gr(g, by=arm))",
    "student": "(1 | gr(g, dist='student'))",
    "members": "(1 | mm(g, h, weights=[share, 1]))",
    "linked": "x + (1 + x | p | g), sigma ~ (1 | p | g)",
    "curves": "s(x, g, bs='fs', k=5)",
    "monotone": "arm + mo(grade):arm, sigma ~ mo(count)",
    "in sigma": "x, sigma ~ car(region, W) + ar1(t)",
}


@pytest.fixture(scope="module", params=KINDS)
def right(request):
    """The right of a formula with one kind of structured effect."""
    return KINDS[request.param]


# NUTS takes minutes on these, and their priors are those of other kinds in the list.
LONG_FOR_NUTS = ("gp by", "rw of order 2 by group")


def pytest_itemcollected(item):
    if item.name in [f"test_mcmc_agrees_with_nuts[{kind}]" for kind in LONG_FOR_NUTS]:
        item.add_marker(pytest.mark.study)
