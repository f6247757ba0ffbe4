"""Judge a sampler's draws, in plain words."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from distreg.arrays import Array
from distreg.draws.convergence import MAX_R_HAT, MIN_ESS, convergence
from distreg.terms.variables import Variable

# Of a variable that the summary leaves out, such as thousands of group effects. They mix alike.
_MOST_ENTRIES = 100
# The advice is the default number of draws or, after a run of that length, enough to halve the
# Monte Carlo error.
_USUAL_DRAWS, _LONGER = 1000, 4


class Verdict(NamedTuple):
    """The worst diagnostics, and the quantities that have them.

    `broken` names a quantity with a draw that is NaN or infinite, if there is one.
    """

    r_hat: float
    r_hat_of: str
    ess: float
    ess_of: str
    broken: str = ""

    @property
    def good(self) -> bool:
        """Whether all draws are numbers, and both diagnostics are within their limits."""
        return not self.broken and self.r_hat <= MAX_R_HAT and self.ess >= MIN_ESS

    def problems(self, draws: int, otherwise: str) -> list[str]:
        """Say what is wrong and what to do; `otherwise` is the advice beyond more draws."""
        if self.good:
            return []
        if self.broken:
            return [not_finite(self.broken)]
        if not self.ess:
            return [
                "There are too few draws to judge convergence. "
                f"Fit again with draws={_USUAL_DRAWS}."
            ]
        found = []
        if self.r_hat > MAX_R_HAT:
            found.append(
                f"the chains disagree about {self.r_hat_of} "
                f"(R-hat {self.r_hat:.3f}; it should be at most {MAX_R_HAT})"
            )
        if self.ess < MIN_ESS:
            found.append(
                f"{self.ess_of} rests on only {self.ess:.0f} effective draws (it needs {MIN_ESS})"
            )
        more = _LONGER * draws if draws >= _USUAL_DRAWS else _USUAL_DRAWS
        return [
            f"The sampler has not converged: {' and '.join(found)}. Fit again with draws={more}. "
            f"If that does not help, {otherwise}."
        ]


def not_finite(name: str) -> str:
    """Say that a quantity has draws that are not numbers, and what to do."""
    return (
        f"Some draws of {name} are NaN or infinite. Give it a firmer prior, or simplify the model."
    )


def first_broken(values: Mapping[str, Array], variables: Sequence[Variable]) -> str:
    """Name the first quantity that has a NaN or infinite draw; "" if there is none."""
    for variable in variables:
        finite = np.isfinite(values[variable.name]).all(axis=(0, 1)).ravel()
        if not finite.all():
            label = variable.rows[finite.argmin()] if variable.rows else variable.term
            return f"{label} in {variable.parameter}"
    return ""


def judge(values: Mapping[str, Array], variables: Sequence[Variable]) -> Verdict:
    """Diagnose every row of the summary, and a spread of the entries of each other variable."""
    if broken := first_broken(values, variables):
        return Verdict(np.inf, broken, 0.0, broken, broken)
    columns, names = [], []
    for variable in variables:
        draws = values[variable.name]
        draws = draws.reshape(*draws.shape[:2], -1)
        if not variable.rows:
            draws = draws[:, :, :: -(-draws.shape[2] // _MOST_ENTRIES)]
        columns.append(draws)
        labels = variable.rows or [variable.term] * draws.shape[2]
        names += [f"{label} in {variable.parameter}" for label in labels]
    draws = np.concatenate(columns, axis=2)
    bulk, tail, r_hat = convergence(draws)
    if np.isnan(bulk).all():
        return Verdict(1.0, "", 0.0, "")
    ess = np.fmin(bulk, tail)
    worst, least = np.nanargmax(np.where(np.isnan(bulk), 0, r_hat)), np.nanargmin(ess)
    return Verdict(float(r_hat[worst]), names[worst], float(ess[least]), names[least])
