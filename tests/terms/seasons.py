"""A new kind of term, in one file: ``season(x, period, waves=6)``.

It is a Fourier series whose j-th wave has the prior Normal(0, sd / j), with one sd to estimate.
"""

from dataclasses import dataclass, field

import numpy as np

from distreg import Prior
from distreg.covariates.expressions import Expression, checked
from distreg.formula import Node
from distreg.formula.expressions import bind, is_number, whole
from distreg.priors.hyper import Hyper
from distreg.priors.term import TermPrior
from distreg.terms import Block, Term, TermSpec


@dataclass(frozen=True)
class SeasonSpec(TermSpec):
    """The term as it was typed."""

    calls = ("season",)

    source: Node = field(compare=False)
    x: Node
    length: float
    waves: int

    @classmethod
    def read(cls, call, expander):
        given = bind(call, ["x", "period", "waves"], required=2, positional=2)
        resolver, waves = expander.resolver, 6
        length = resolver.constant(given["period"])
        if not (is_number(length) and length > 0):
            raise given["period"].error("period must be a positive number.")
        if "waves" in given:
            waves = whole(given["waves"], resolver.constant(given["waves"]), "waves", 100)
        return [cls(call, resolver.variable(given["x"]), length, waves)]

    @property
    def columns(self):
        return self.x.columns

    def fit(self, learner, part):
        x = learner.number(self.x)
        return [SeasonTerm(f"season({x.label})", x, self.length, self.waves)]


@dataclass(frozen=True, eq=False)
class SeasonTerm(Term):
    """The fitted term. Its fields are what a saved fit holds."""

    name: str
    x: Expression
    length: float
    waves: int

    @property
    def columns(self):
        return self.x.columns

    @property
    def labels(self):
        return tuple(f"{self.name}[{f}{j + 1}]" for f in ("sin", "cos") for j in range(self.waves))

    @property
    def scale_labels(self):
        return (f"sd({self.name})",)

    def block(self, table):
        turns = np.outer(checked(self.x, table) / self.length, np.arange(1, self.waves + 1))
        return Block(np.hstack([np.sin(2 * np.pi * turns), np.cos(2 * np.pi * turns)]))

    def prior(self, default, slot):
        (label,) = self.scale_labels
        sd = Hyper(label, Prior("HalfNormal", sigma=1), start=default / 2, unit=default)
        return SeasonPrior(self.waves, sd.chosen(slot.chosen.get(label)))


class SeasonPrior(TermPrior):
    """Independent normals, given the sd."""

    def __init__(self, waves, sd):
        self.size, self.hypers = 2 * waves, [sd]
        self._frequencies = np.tile(np.arange(1.0, waves + 1), 2)

    def diagonal(self, hypers):
        return (self._frequencies / hypers) ** 2
