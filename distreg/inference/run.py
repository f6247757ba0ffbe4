"""What every engine is given, and how it hands back its draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm import tqdm

from distreg.arrays import Array
from distreg.draws.draws import Draws
from distreg.inference import nonlinear, rivals
from distreg.inference.approximation.edf import degrees_of_freedom
from distreg.inference.approximation.nested import Approximation
from distreg.inference.verdict import first_broken, not_finite
from distreg.model.posterior import Posterior
from distreg.model.unknowns import HYPERS
from distreg.progress import bar
from distreg.terms.variables import Variable

# Of all chains together.
_DEFAULT_DRAWS = 4000


@dataclass(frozen=True)
class Run:
    """A model, and the user's settings for fitting it."""

    posterior: Posterior
    variables: Sequence[Variable]
    draws: int
    chains: int
    rng: np.random.Generator
    progress: bool
    cores: int | None = None

    @property
    def extensible(self) -> bool:
        """Whether to sample longer if need be; asking for a small run is asking for a quick one."""
        return self.draws * self.chains >= _DEFAULT_DRAWS

    def bar(self, label: str, total: int) -> tqdm:
        """Return a progress bar, if the user wants them."""
        return bar(label, total, self.progress)

    def values(self, b: Array, t: Array) -> dict[str, Array]:
        """Return the named variables, from draws in one row each, chain after chain."""
        return self._by_chain(self.posterior.priors.report(b, self._hypers(t)))

    def _hypers(self, t: Array) -> Array:
        return self.posterior.priors.hypers.evaluate(t)[0]

    def _by_chain(self, values: dict[str, Array]) -> dict[str, Array]:
        shape = self.chains, self.draws
        return {name: x.reshape(*shape, *x.shape[1:]) for name, x in values.items()}

    def finish(
        self,
        method: str,
        b: Array,
        t: Array,
        fit: Approximation,
        problems: list[str],
        **details: Any,
    ) -> Draws:
        """Make the result. `fit` is the best approximation that the engine has."""
        if self.posterior.latent or fit.rivals:
            chains = b.reshape(self.chains, self.draws, -1)
            problems = rivals.problems(fit.surrogate.posterior, fit.rivals, chains) + problems
        problems = nonlinear.problems(self.posterior, b) + problems
        edf, values = degrees_of_freedom(fit.surrogate, t), self.values(b, t)
        if (broken := first_broken(values, self.variables)) and not_finite(broken) not in problems:
            problems = [not_finite(broken), *problems]
        stats = details.pop("stats", {}) | self._by_chain({HYPERS: self._hypers(t)})
        return Draws(method, values, edf, stats, tuple(problems), **details)
