"""The scores of rows with correlated residuals, each given the rows before it.

Those are uncorrelated if the model is right, as the tests of a smooth need, while the scores of
the whole likelihood are not.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.copula import Arrangement, Correlation
from distreg.families import Response, Scored


class OneStepKernel(Scored):
    """A kernel of each row's log density given the earlier rows, which are held at `eta`.

    `kernel` is that of independent rows, and `normal` that of their normal scores.
    """

    def __init__(
        self,
        kernel: Any,
        normal: Any,
        correlation: Correlation,
        u: Array,
        response: Response,
        eta: Sequence[Array],
    ) -> None:
        self._kernel, self._normal = kernel, normal
        points, places = Arrangement.of(response.sequence, np.asarray(response.time))
        z = normal.gradient(eta, ())[0]
        e, sd = correlation.at(points).whiten(u, z[:, np.argsort(places), None])
        self._sd = sd[:, places]
        self._centre = z - self._sd * e[:, places, 0]

    def gradient(self, eta: Sequence[Array], wrt: tuple[int, ...]) -> tuple[Array, list[Array]]:
        """Return each row's log density, and its derivatives in its own ``eta[k]``."""
        density, scores = self._kernel.gradient(eta, wrt)
        z, slopes = self._normal.gradient(eta, wrt)
        e = (z - self._centre) / self._sd
        pairs = zip(scores, slopes, strict=True)
        total = density + (z**2 - e**2) / 2 - np.log(self._sd)
        return total, [score + (z - e / self._sd) * slope for score, slope in pairs]
