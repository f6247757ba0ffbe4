"""Every family at the typical parameter values of typical.json, which other tests may read too."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from distreg.families import UNIVARIATE, Family, Response, family

TYPICAL = json.loads((Path(__file__).parent / "typical.json").read_text())


@dataclass
class Case:
    family: Family
    values: dict

    def __getattr__(self, method):
        """Call a method of the family at these values."""
        return lambda *x, **more: getattr(self.family, method)(*x, **self.values | more)

    def response(self, y, **fields):
        trials = np.full(len(y), float(self.values["trials"])) if "trials" in self.values else None
        return Response(y, trials=trials, **fields)

    def eta(self, shape=(1, 1), jitter=0.0):
        rng = np.random.default_rng(0)
        return [
            self.family.link(name).apply(self.values[name]) + jitter * rng.standard_normal(shape)
            for name in self.family.parameters
        ]

    def bounds(self):
        lower, upper = self.quantile([0.4, 0.78])
        return {"lower_bound": lower, "upper_bound": upper}

    def mixed(self):
        """Rows with each kind of censoring crossed with each kind of truncation that applies."""
        kind = self.family.response_kind
        if kind != "number":
            y = np.tile(np.arange(self.quantile(1) + 1), 3)
            censoring = np.repeat([0.0, 1, -1], len(y) // 3) if kind == "ordered" else None
            return self.response(y, censoring=censoring)
        least, first, second, end, most = self.quantile([0.05, 0.36, 0.6, 0.75, 0.97])
        rows = [
            (y, code, end, lower, upper)
            for y in (first, second)
            for code in (0, 1, -1, 2)
            for lower in (-np.inf, least)
            for upper in (np.inf, most)
        ]
        for atom in self.family.atoms or [0] * self.family.discrete:
            rows += [(atom, code, atom, -np.inf, np.inf) for code in (0, 1, -1)]
        y, *others = np.array(rows, float).T
        names = ("censoring", "upper", "lower_bound", "upper_bound")
        return self.response(y, **dict(zip(names, others, strict=True)))


@pytest.fixture(scope="session")
def make_case():
    def make(name, settings=(), **changes):
        values = TYPICAL[name] | changes
        levels = values.pop("levels", None)
        return Case(family(name, **dict(settings)).bind(levels), values)

    return make


@pytest.fixture(params=UNIVARIATE)
def case(request, make_case):
    return make_case(request.param)


@pytest.fixture(params=[name for name in UNIVARIATE if family(name).response_kind == "number"])
def numeric_case(request, make_case):
    return make_case(request.param)
