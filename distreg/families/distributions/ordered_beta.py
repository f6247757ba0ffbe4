"""Kubinec's (2023) ordered beta: one predictor moves a proportion, its zeros and its ones."""

# Distribution documents the methods.
# ruff: noqa: D102

import math
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import special

from distreg.arrays import Array
from distreg.errors import OptionError
from distreg.families.defaults import Default, Sample
from distreg.families.distribution import Distribution
from distreg.families.distributions.inflated import Hurdle
from distreg.families.distributions.positive import Beta
from distreg.families.numerics.stable import logit
from distreg.families.response import Tensor


class OrderedBeta(Hurdle):
    """With eta = logit(mu), P(0) = logistic(cut1 - eta) and P(1) = logistic(eta - cut2); else beta.

    The cut points are held in order by modelling the first, and the gap to the second.
    """

    def __init__(self) -> None:
        super().__init__("ordered_beta", Beta(), ends=(0.0, 1.0))
        self.links = {**self.links, "cut1": "identity", "gap": "log"}

    def _masses(self, values: tuple[Tensor, ...]) -> tuple[dict[float, Tensor], Tensor]:
        mu, _, cut1, gap = values
        above = logit(mu) - cut1
        zero, one = -pt.softplus(above), -pt.softplus(gap - above)
        # The difference of two logistics, as a product.
        rest = pt.log1mexp(-gap) - pt.softplus(-above) - pt.softplus(above - gap)
        return {0.0: zero, 1.0: one}, rest

    def _shares(self, values: tuple[Array, ...]) -> tuple[Any, ...]:
        mu, phi, cut1, gap = values
        above = special.logit(mu) - cut1
        rest = -np.expm1(-gap) * special.expit(above) * special.expit(gap - above)
        return (mu, phi), special.expit(-above), rest, special.expit(above - gap)

    def resolve(self, given: dict[str, Any]) -> tuple[Distribution, dict[str, Any]]:
        given = dict(given)
        if given.keys() >= {"cut1", "cut2"} and "gap" not in given:
            given["gap"] = np.subtract(given.pop("cut2"), given["cut1"])
            if np.any(given["gap"] < 0):
                raise OptionError("cut2 must be above cut1.")
        return self, given

    def derived(self, mu: Any, phi: Any, cut1: Any, gap: Any) -> dict[str, Array]:
        return {} if cut1 is None or gap is None else {"cut2": np.add(cut1, gap)}

    def defaults(self, sample: Sample) -> list[Default]:
        kinds = (sample.y > 0).astype(int) + (sample.y == 1)
        counts = np.bincount(kinds, sample.weights, 3) + 0.5
        first, second = special.logit(np.cumsum(counts)[:2] / counts.sum())
        mu, phi = self.base.defaults(sample.take(kinds == 1))
        return [mu, phi, Default(mu.centre + first), Default(math.log(second - first), 0.4, 1.0)]
