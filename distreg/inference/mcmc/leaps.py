"""Leaps of the scales and of sigma together, along the `ridge` of a crowded model.

Steps of one unknown at a time crawl along it. So its points are proposed from a mixture that is
fitted to it, independently of where the chains are, and with z held as in `blocked`.
"""

import numpy as np

from distreg.arrays import Array
from distreg.inference.approximation.nested import Approximation
from distreg.inference.approximation.ridge import MOST_ROUNDS, Ridge
from distreg.inference.approximation.surrogate import Surrogate
from distreg.inference.mcmc.blocked import QUARTER_TURN, Move, Whitened
from distreg.inference.mcmc.chains import Chains
from distreg.inference.tuning import Log

# The fewest rounds of a first fit of the mixture. A later one may have only one.
_FIRST_ROUNDS = 3
# The leaps in each sweep of a run that starts again.
_MORE_LEAPS = 3
# It needs no other move if this share of its leaps is accepted, and trajectories take few steps.
_ENOUGH_ACCEPTED, _LONG_ENOUGH_STEP = 0.2, QUARTER_TURN / 4


class Leaps(Move):
    """The move of the first parameter.

    It is `ready` once it has a mixture: that of the approximation, or one that it has fitted after
    watching some sweeps of other moves. It is `sufficient` if it does well by itself.
    """

    TUNED = (*Move.TUNED, "_visited", "_accepted")

    def __init__(self, approximation: Approximation, rng: np.random.Generator) -> None:
        posterior = approximation.surrogate.posterior
        system = posterior.system(posterior.parameters[:1])
        super().__init__(posterior, system, approximation.coordinates, rng)
        self._ridge = approximation.exact.ridge if approximation.exact else Ridge(posterior)
        self._visited, self._accepted = Log(), Log()
        self.sufficient, self._leaps = self.ready, 1

    @property
    def ready(self) -> bool:
        """Whether it has a mixture to propose from."""
        return self._ridge.mixture is not None

    def _move_scales(self, chains: Chains, block: Whitened, tuning_rate: float) -> None:
        ridge, mixture = self._ridge, self._ridge.mixture
        assert mixture
        for _ in range(self._leaps):
            x = mixture.draw(len(chains.b), self._rng)
            both = mixture.log_density(np.vstack([ridge.point(chains.b, chains.t), x]))
            (here, there), (b, t) = both.reshape(2, -1), ridge.moved(chains.b, chains.t, x)
            surrogate = block.joint.given_others(self.system, b)
            _, probability = self._try_with_z_held(chains, block, surrogate, b, t, here - there)
            if tuning_rate:
                self._accepted.append(probability)

    # The rest adapts the move, and is never called while draws are kept.

    def watch(self, chains: Chains) -> None:
        """Note where the chains are."""
        self._visited.append(self._ridge.point(chains.b, chains.t))

    def strengthen(self, chains: Chains, joint: Surrogate, b: Array, t: Array) -> None:
        """Learn from the draws of a run that fell short, and leap more often."""
        self._visited, self._accepted = Log([self._ridge.point(b, t)]), Log()
        self._leaps = _MORE_LEAPS
        self.refit(chains, joint, MOST_ROUNDS)

    def refit(self, chains: Chains, joint: Surrogate, fewest_rounds: int = 1) -> None:
        """Fit the mixture, and judge whether the move is `sufficient`."""
        if not self._visited:
            return
        accepted = np.mean(self._accepted) if self._accepted else 1.0
        self.sufficient = accepted > _ENOUGH_ACCEPTED and self.step > _LONG_ENOUGH_STEP
        self._accepted, fewest_rounds = Log(), fewest_rounds if self.ready else _FIRST_ROUNDS
        self.learn_reach()
        state = chains.b, chains.t, self._whitened(chains, joint, 0.0).z
        try:
            for count in range(1, MOST_ROUNDS + 1):
                even = self._ridge.add_round(joint, state, np.concatenate(self._visited), self._rng)
                if even and count >= fewest_rounds:
                    break
        except np.linalg.LinAlgError:
            # No mixture fits chains that drift without end, as they may under a flat prior.
            self._ridge.mixture, self.sufficient = None, False
