"""One prior for the effects of several terms on the same groups: ``(1 | p | g)``."""

# TermPrior documents the methods.
# ruff: noqa: D102

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.priors.prior import Description
from distreg.priors.term import Estimate, Hint, TermPrior
from distreg.terms.group.covariance import GroupDefault
from distreg.terms.group.prior import GroupPrior, centred, uncentred


class LinkedPrior(TermPrior):
    """One term's share of a `joint` prior, which takes all the terms' effects as one term's.

    The joint prior's coefficients run level by level, and the model's run term by term. So the
    first term's prior, which covers them all, reorders them.

    Parameters
    ----------
    joint : GroupPrior
    effects : list of slice
        Each term's places among one level's effects.
    place : int
        Which of those terms this is.
    labels : mapping
        From its labels in the summary to those in the joint prior.
    default : GroupDefault
        Its own.
    """

    def __init__(
        self,
        joint: GroupPrior,
        effects: list[slice],
        place: int,
        labels: Mapping[str, str],
        default: GroupDefault,
    ) -> None:
        self._joint, self._own, self._labels = joint, effects[place], labels
        self._default, self._uncentring = default, joint.covariance.uncentring[self._own, self._own]
        self.size, self.covers = joint.shape[0] * len(self._uncentring), 0
        if place == 0:
            places = np.arange(joint.size).reshape(joint.shape)
            self._in_joint = np.concatenate([places[:, own].ravel() for own in effects])
            self._in_model = np.argsort(self._in_joint)
            self.covers, self.hypers, self.mixing = joint.size, joint.hypers, joint.mixing
            self.pairs = self._in_model[joint.pairs]

    def columns(self, values: Array) -> Array:
        return values @ self._uncentring

    def precision(self, hypers: Array) -> tuple[Array, Array | float, Array | float]:
        diagonal, entries, log_determinant = self._joint.precision(hypers)
        return diagonal[:, self._in_joint], entries, log_determinant

    def redraw(self, t: Array, b: Array, rng: np.random.Generator) -> Array:
        return self._joint.redraw(t, b[:, self._in_model], rng)

    def report(self, b: Any, hypers: Any) -> tuple[Any, dict[str, Any]]:
        scales = self._joint.scales(hypers)
        shown = {label: scales[joint] for label, joint in self._labels.items()}
        return uncentred(b, self._uncentring), shown

    def internal(self, coefficients: Array) -> Array:
        return centred(coefficients, self._uncentring)

    def widened(self, estimate: Estimate) -> tuple[float, GroupDefault]:
        factors, default = self._joint.covariance.stretches(estimate)[self._own], self._default
        return np.log(factors).sum(), replace(default, stretch=factors * default.stretch)

    def describe(self) -> list[Description]:
        rows = {row.term: row for row in self._joint.describe()}
        return [rows[joint]._replace(term=label) for label, joint in self._labels.items()]

    def top_level(self, b: Array, hypers: Array, log_sigma: Array) -> dict[str, Array]:
        logs = self._joint.top_level(b, hypers, log_sigma)
        return {label: logs[joint] for label, joint in self._labels.items() if joint in logs}

    def write_hypers(self, name: str, start: Array, log_sigma: Any) -> Any:
        return self._joint.write_hypers(name, start, log_sigma)

    def raw_hypers(self, name: str, hypers: Array, log_sigma: Any) -> dict[str, Array]:
        return self._joint.raw_hypers(name, hypers, log_sigma)

    def _reordered(self, hint: Hint) -> Hint:
        order = self._in_model
        return Hint(hint.coefficients[order], hint.hypers, hint.information[order])

    def to_pymc(self, name: str, hypers: Any, hint: Hint) -> Any:
        return self._joint.to_pymc(name, hypers, self._reordered(hint))[self._in_joint]

    def raw(self, name: str, b: Array, hypers: Array, hint: Hint) -> dict[str, Array]:
        return self._joint.raw(name, b[:, self._in_model], hypers, self._reordered(hint))
