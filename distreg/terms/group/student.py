"""Group effects with heavy tails: ``gr(g, dist='student')``.

Student's t with df degrees of freedom is a mixture of normals. Each group has a weight, and

    weight ~ Gamma(df / 2, rate df / 2),        effects | weight ~ Normal(0, Sigma / weight).

So the prior is still Gaussian given its hyperparameters, among which are the weights.
"""

# TermPrior documents the methods.
# ruff: noqa: D102

from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy.special import gammaln

from distreg.arrays import Array
from distreg.priors.hyper import Hyper, Hypers, log_prior_of_each, raw_of_each, write_each
from distreg.priors.prior import Description, Prior
from distreg.priors.term import Choice
from distreg.terms.blocks import Block
from distreg.terms.group.covariance import Covariance
from distreg.terms.group.effects import GroupEffects
from distreg.terms.group.prior import GroupPrior
from distreg.terms.variables import TermDraws

# At 1 degree of freedom or below, the effects would have no mean.
_DF_DOMAIN, _DF_START = (1.0, np.inf), 10.0
# The sds of the Metropolis steps of log(df - 1) in each sweep, for few groups and for many.
_DF_STEPS = (1.5, 0.5, 0.15)


class StudentPrior(GroupPrior):
    """Its hyperparameters are those of the covariance, then df, then each level's weight."""

    def __init__(
        self, covariance: Covariance, levels: int, label: str, chosen: Choice | None
    ) -> None:
        super().__init__(covariance, levels)
        # The default of Juárez and Steel (2010), which brms has too.
        default = Prior("Gamma", alpha=2, beta=0.1)
        self._df = Hyper(label, default, start=_DF_START, domain=_DF_DOMAIN).chosen(chosen)
        # Their density depends on df, and so is added to the log determinant.
        weights = Hyper("weights", Prior("HalfFlat"), start=1.0, count=levels)
        self._at, self.mixing = len(covariance.hypers), 1 + levels
        self.hypers = [*covariance.hypers, self._df, weights]
        self._values = Hypers(self.hypers)
        self._df_density = self._df.kernel() if isinstance(self._df.prior, Prior) else None

    def precision(self, hypers: Array) -> tuple[Array, Array | float, Array | float]:
        diagonal, entries, log_determinant = super().precision(hypers)
        half, weights = hypers[:, [self._at]] / 2, hypers[:, self._at + 1 :]
        log_gamma = (
            half * np.log(half) - gammaln(half) + (half - 1) * np.log(weights) - half * weights
        )
        return (
            diagonal * weights.repeat(self.shape[1], axis=1),
            entries * weights.repeat(len(self._own_pairs), axis=1),
            log_determinant + (self.shape[1] * np.log(weights) + 2 * log_gamma).sum(axis=1),
        )

    def redraw(self, t: Array, b: Array, rng: np.random.Generator) -> Array:
        """Update df with the weights integrated out, and then draw those from their Gamma."""
        (levels, q), t, values = self.shape, t.copy(), self._values.evaluate(t)[0]
        effects = b.reshape(-1, *self.shape)
        inverse = self.covariance.inverse(values)[0].reshape(-1, q, q)
        distances, df = np.vecdot(effects @ inverse, effects), values[:, self._at]
        if self._df_density:
            t[:, -self.mixing], df = self._moved_df(t[:, -self.mixing], distances, rng)
        t[:, -levels:] = np.log(rng.gamma((df[:, None] + q) / 2, 2 / (df[:, None] + distances)))
        return t

    def _moved_df(
        self, t: Array, distances: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Return the coordinate and the value of df, given the squared Mahalanobis distances."""
        levels, q = self.shape

        def evaluate(t: Array) -> tuple[Array, Array]:
            assert self._df_density
            df, log_prior = self._df_density(t)
            constant = gammaln((df + q) / 2) - gammaln(df / 2) - q / 2 * np.log(df)
            tails = (df + q) / 2 * np.log1p(distances / df[:, None]).sum(axis=1)
            return df, log_prior + levels * constant - tails

        here = evaluate(t)[1]
        for step in _DF_STEPS:
            proposed = t + step * rng.standard_normal(len(t))
            there = evaluate(proposed)[1]
            accept = np.log(rng.random(len(t))) < there - here
            t, here = np.where(accept, proposed, t), np.where(accept, there, here)
        return t, evaluate(t)[0]

    def scales(self, hypers: Any) -> dict[str, Any]:
        return super().scales(hypers) | {self._df.label: hypers[..., self._at]}

    def describe(self) -> list[Description]:
        df = self._df
        own = Description(df.label, df.describe(), "degrees of freedom", df.by_user)
        return [*super().describe(), own]

    def top_level(self, b: Array, hypers: Array, log_sigma: Array) -> dict[str, Array]:
        df = log_prior_of_each([self._df], hypers[:, self._at :])
        return super().top_level(b, hypers[:, : self._at], log_sigma) | df

    def widths(self, hypers: Any) -> Any:
        return hypers[..., self._at + 1 :, None] ** -0.5

    def write_hypers(self, name: str, start: Array, log_sigma: Any) -> Any:
        import pymc as pm

        at, df = self._at, write_each([self._df], name, start[[self._at]])
        weights = pm.Gamma(f"{name}_weights", df[0] / 2, df[0] / 2, shape=self.shape[0])
        weights.tag.start = start[at + 1 :]
        return pt.concatenate([super().write_hypers(name, start[:at], log_sigma), df, weights])

    def raw_hypers(self, name: str, hypers: Array, log_sigma: Any) -> dict[str, Array]:
        own = raw_of_each(self.hypers[self._at :], name, hypers[:, self._at :])
        return super().raw_hypers(name, hypers[:, : self._at], log_sigma) | own


class StudentEffects(GroupEffects):
    """As `GroupEffects`, with a weight for each new group. `df` has one value for each draw."""

    def __init__(
        self, block: Block, levels: int, draws: TermDraws, root: Array, key: list[int], df: Array
    ) -> None:
        super().__init__(block, levels, draws, root, key)
        self._df = df

    def new_effects(self, label: str) -> Array:
        weights = self.generator(label).spawn(1)[0].gamma(self._df / 2, 2 / self._df)
        return super().new_effects(label) / np.sqrt(weights)[:, None]
