"""Each row's normal score z = Φ⁻¹(F(y)), as a function of the linear predictors.

F is the probability of a row that is left-censored at y. So the kernels of censored rows give it
and its derivatives, for any family and with any truncation, and dz = dF / φ(z).
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri_exp

from distreg.arrays import Array
from distreg.families.likelihood import Scored
from distreg.families.numerics import numeric
from distreg.families.numerics.quadrature import patch
from distreg.families.numerics.stable import LOG_ROOT_2PI
from distreg.families.response import LEFT, RIGHT, Response

# Above this score, 1 - F has lost half its digits, and the upper tail is evaluated too.
FAR = 5.5
# A probability stays within these, since the quantiles of 0 and 1 may be infinite.
_LEAST, _MOST = 1e-300, 1 - 2.0**-53


class NormalScores(Scored):
    """Like a `RowKernel`, but it gives z in the place of the log density.

    `kernel` makes a family's kernel of some rows.
    """

    def __init__(self, kernel: Callable[[Response], Any], response: Response) -> None:
        self._kernel, self._response = kernel, response
        self._below = self._tail(LEFT)

    def _tail(self, side: int) -> Any:
        censoring = np.full(len(self._response.y), float(side))
        return self._kernel(replace(self._response, censoring=censoring))

    @cached_property
    def _above(self) -> Any:
        return self._tail(RIGHT)

    @np.errstate(all="ignore")
    def gradient(self, eta: Sequence[Array], wrt: tuple[int, ...]) -> tuple[Array, list[Array]]:
        """Return each row's z, and its derivatives in ``eta[k]`` for k in `wrt`."""
        z, slopes = _from_tail(*self._below.gradient(eta, wrt))
        if not (far := z > FAR).any():
            return z, slopes
        opposite, others = _from_tail(*self._above.gradient(eta, wrt))
        pairs = zip(others, slopes, strict=True)
        return np.where(far, -opposite, z), [np.where(far, -other, own) for other, own in pairs]


def _from_tail(log_tail: Array, slopes: Sequence[Array]) -> tuple[Array, list[Array]]:
    z = ndtri_exp(np.minimum(log_tail, 0.0))
    ratio = np.exp(log_tail + z**2 / 2 + LOG_ROOT_2PI) if slopes else 1.0
    return z, [ratio * slope for slope in slopes]


@np.errstate(all="ignore")
def at_normal_score(
    family: Any, z: Array, parameters: Mapping[str, Array], lower: Any, upper: Any
) -> Array:
    """Return the y that has the score z in a `Family`, which may be truncated at two bounds."""
    levels = ndtr(z).clip(_LEAST, _MOST)
    y = family.quantile(levels, **parameters, lower_bound=lower, upper_bound=upper)
    if lower is not None or upper is not None or not (far := z > FAR).any():
        return y
    by_logs = partial(numeric.invert, family.distribution)
    return patch(y, far, by_logs, log_ndtr(z), log_ndtr(-z), *parameters.values())
