"""The whole sweep of a gaussian regression on many shrunk columns, with a constant sigma.

Its likelihood is a sum of squares, so a `column_pass` needs no surrogate and no correction, and the
residuals are all that must be kept between passes. A sweep has two parts.

1. Several *rounds*: a pass, mostly with a step of a global scale, then sigma given the residuals.
2. Steps of sigma with all coefficients integrated out, and then an exact draw of them all. Many
   coefficients can fit the rows as closely as sigma says, and so hold it in place in a round. With
   prior means m and variances V, and a precision w of the noise,

       y ~ Normal(X m, M),       M = X V X' + I / w.

   X V X' is formed once, and each step factors only M, which is n by n (Johndrow, Orenstein and
   Bhattacharya 2020). The draw is that of Bhattacharya, Chakraborty and Mallick (2016):

       b = u + V X' M^-1 (y - X u - e),       u ~ Normal(m, V),   e ~ Normal(0, I / w).

Case weights, and any offset of sigma, enter as factors of the rows of X and y.
"""

import math
from typing import NamedTuple

import numpy as np

from distreg.arrays import Array, Mask
from distreg.inference.mcmc.chains import Chains, overwrite
from distreg.inference.mcmc.column_pass import FIRST_GLOBAL_STEP, ColumnPass, Quadratic
from distreg.inference.proposal import GuidedWalk, metropolis
from distreg.linalg.wide import RowCovariance
from distreg.model.joint_prior import ConditionalPrior
from distreg.model.parts import Part
from distreg.model.posterior import Posterior
from distreg.model.squares import SquaresLikelihood

# Which global scale steps in each round: the first, the last (a slab) or none. A rejected step
# discards all that its pass did, so some rounds do without. Together they cost about three times as
# much as the draw of all coefficients that follows.
_ROUNDS = (0, None, 0, -1, 0, None, 0, -1)
# For the same reason, the steps are shorter than a walk's usual ones.
_TARGET_ACCEPTANCE = 0.68
# For each column, its own included. Passes are cheap here, so more of them beat more candidates.
_CANDIDATES = 3
# A round without a step goes over the columns so many times. That needs no new candidates, which
# are most of the cost of a pass.
_LAPS = 4
# The more columns to a row, the further sigma can trade off with them, and the slower it mixes. A
# sweep repeats itself once for so many columns to a row, up to a limit, and takes as many
# integrated steps each time.
_COLUMNS_PER_REPEAT, _MOST_REPEATS = 11, 3


class _State(NamedTuple):
    """What the chains carry from round to round. `log_prior` is of sigma and the global scales."""

    b: Array
    t: Array
    hypers: Array
    residuals: Array
    log_prior: Array


class Regression:
    """The sweep. Make it by `of`. `sigma` is the place in b of log sigma, less any offset."""

    TUNED = "_passes", "_global_walks", "_sigma_walk"
    # The rounds of a sweep are mostly overhead, unless the columns are very many.
    small_steps = len(_ROUNDS)

    def __init__(self, posterior: Posterior, sigma: int, rng: np.random.Generator) -> None:
        self._posterior, self._sigma, self._rng = posterior, sigma, rng
        priors, (chunk,) = posterior.priors, posterior.likelihood.chunks
        location, spread = chunk.columns
        weights = np.ones(chunk.size) if chunk.response.weights is None else chunk.response.weights
        roots = np.sqrt(weights) * np.exp(-spread.offset)
        self._x = np.asfortranarray(roots[:, None] * chunk.dense_columns(0))
        self._y = roots * (chunk.response.y - location.offset)
        self._count, self._squares = weights.sum(), np.vecdot(self._x.T, self._x.T)
        self._place = location.runs[0][1]
        self._prior_of_sigma = (
            priors.centre[0, sigma],
            priors.given(priors.start).diagonal[0, sigma],
        )
        self._passes = {
            part: ColumnPass(priors, part, _CANDIDATES, rng) for part in priors.with_local_scales
        }
        self._global_walks = {
            part: [GuidedWalk(place, FIRST_GLOBAL_STEP) for place in own.globals]
            for part, own in self._passes.items()
        }
        self._repeats = min(
            math.ceil(len(self._squares) / chunk.size / _COLUMNS_PER_REPEAT), _MOST_REPEATS
        )
        self._sigma_walk = GuidedWalk(sigma, posterior.nobs**-0.5)

    @classmethod
    def of(cls, posterior: Posterior, rng: np.random.Generator) -> "Regression | None":
        """Return one if the model is of this kind, and has at least as many columns as rows."""
        likelihood, priors = posterior.likelihood, posterior.priors
        if not isinstance(likelihood, SquaresLikelihood) or posterior.parameters != (0, 1):
            return None
        if len(likelihood.chunks) > 1 or len(posterior.names) > 2 or priors.scale_places.size:
            return None
        (chunk,), (location, spread) = likelihood.chunks, posterior.names
        response, family = chunk.response, chunk.family
        if any(
            x is not None for x in (response.censoring, response.lower_bound, response.upper_bound)
        ):
            return None
        if family.scale_of(location) != spread or family.links[spread] != "log":
            return None
        for part in posterior.parts:
            prior = part.prior
            if part.levels or prior.transform or (prior.explicit and part.parameter == location):
                return None
        sigma, columns = posterior.intercept(1), chunk.dense_columns(1)
        if sigma is None or columns.shape[1] > 1 or (columns != 1).any():
            return None
        if len(chunk.columns[0].runs) > 1 or posterior.size <= posterior.nobs:
            return None
        return cls(posterior, sigma, rng)

    def __call__(self, chains: Chains, tuning_rate: float) -> Array:
        """Update the chains in place. Return each one's mean acceptance probability in a pass."""
        b, t, prior, accepted = chains.b.copy(), chains.t.copy(), chains.prior, []
        for _ in range(self._repeats):
            residuals, hypers = self._y - b[:, self._place] @ self._x.T, prior.hypers.copy()
            state = _State(b, t, hypers, residuals, self._log_prior(b, t, hypers))
            for which in _ROUNDS:
                for part, walks in self._global_walks.items():
                    if which is None:
                        accepted.append(self._pass(state, part, None, tuning_rate))
                    elif walks:
                        accepted.append(self._pass(state, part, walks[which], tuning_rate))
                self._redraw_sigma(state)
            prior = self._posterior.priors.given(t)
            self._integrate(state, prior, tuning_rate)
        trial = Chains.at(self._posterior, b, t, prior)
        chains.take(trial, np.isfinite(trial.density))
        return np.mean(accepted, axis=0)

    def _precision(self, b: Array) -> Array:
        return np.exp(-2 * b[:, self._sigma])

    def _log_prior(self, b: Array, t: Array, hypers: Array) -> Array:
        """Return that of sigma and of the global scales."""
        (mean, precision), priors = self._prior_of_sigma, self._posterior.priors
        total = -precision / 2 * (b[:, self._sigma] - mean) ** 2
        if priors.explicit:
            priors.add_explicit(b, total, np.zeros(b.shape))
        for part, own in self._passes.items():
            total += own.log_global_prior(t, hypers[:, part.hypers], part.noise.log_sigma(b))
        return total

    def _pass(
        self, state: _State, part: Part, walk: GuidedWalk | None, tuning_rate: float
    ) -> Array:
        """Pass over one term's columns, and return the probability of accepting that."""
        rng, place, precision = self._rng, part.coefficients, self._precision(state.b)[:, None]
        own = slice(place.start - self._place.start, place.stop - self._place.start)
        quadratic = Quadratic(
            matrices=self._x.T[None, own],
            weights=precision.repeat(len(self._y), axis=1),
            curvatures=precision * self._squares[own],
            slope=np.zeros((len(precision), part.prior.size)),
            fall=-precision * state.residuals,
        )
        columns, t = self._passes[part], walk.propose(state.t, rng) if walk else state.t
        columns.tune(state.t, quadratic, tuning_rate)
        # From a random column on, in a random direction. That is as reversible as a shuffle, and
        # reads the memory in order.
        size, direction = part.prior.size, 1 if rng.random() < 0.5 else -1
        order = (rng.integers(size) + direction * np.arange(size * (1 if walk else _LAPS))) % size
        visit = columns(state.b[:, place], state.t, t, quadratic, order)
        b, hypers = state.b.copy(), state.hypers.copy()
        b[:, place], hypers[:, part.hypers] = visit.b, visit.hypers
        log_prior = self._log_prior(b, visit.t, hypers)
        accept, probability = metropolis(visit.log_ratio + log_prior - state.log_prior, rng)
        overwrite(state, _State(b, visit.t, hypers, -quadratic.fall / precision, log_prior), accept)
        if walk:
            walk.record(accept, probability, tuning_rate, _TARGET_ACCEPTANCE)
        return probability

    def _try_sigma(self, state: _State, b: Array, log_ratio: Array | float) -> tuple[Mask, Array]:
        """Accept or reject the sigma in `b`, given the Metropolis ratio without the priors."""
        log_prior = self._log_prior(b, state.t, state.hypers)
        accept, probability = metropolis(log_ratio + log_prior - state.log_prior, self._rng)
        overwrite((state.b, state.log_prior), (b, log_prior), accept)
        return accept, probability

    def _redraw_sigma(self, state: _State) -> None:
        """Propose in proportion to the likelihood, under which RSS / sigma² is chi-squared."""
        b, squares = state.b.copy(), np.vecdot(state.residuals, state.residuals)
        b[:, self._sigma] = np.log(squares / self._rng.chisquare(self._count, len(b))) / 2
        self._try_sigma(state, b, 0.0)

    def _integrate(self, state: _State, prior: ConditionalPrior, tuning_rate: float) -> None:
        """Step sigma with the coefficients integrated out, and then draw them: part 2."""
        rng, x, walk = self._rng, self._x, self._sigma_walk
        means, variances = prior.mean[:, self._place], 1 / prior.diagonal[:, self._place]
        covariance, gap = RowCovariance(x, variances), self._y - means @ x.T

        def log_evidence(b: Array) -> Array:
            return (
                covariance.log_evidence(self._precision(b), gap) - self._count * b[:, self._sigma]
            )

        here = log_evidence(state.b)
        for _ in range(self._repeats):
            b = walk.propose(state.b, rng)
            there = log_evidence(b)
            accept, probability = self._try_sigma(state, b, there - here)
            walk.record(accept, probability, tuning_rate)
            here = np.where(accept, there, here)
        precision = self._precision(state.b)
        u = means + np.sqrt(variances) * rng.standard_normal(means.shape)
        e = rng.standard_normal(gap.shape) / np.sqrt(precision)[:, None]
        drawn = u + variances * (covariance.solve(precision, self._y - u @ x.T - e) @ x)
        overwrite(state.b[:, self._place], drawn, np.isfinite(drawn).all(axis=1))
