"""Serial correlation of the residuals along one variable, and whether it explains a pattern."""

import numpy as np
from scipy.ndimage import uniform_filter1d

from distreg.bases.warps import Warp
from distreg.model.adequacy.cells import Cells
from distreg.model.adequacy.size import angles_of, dispersion, expected_information

# Fewer cells than this, beyond the smooth's degrees of freedom, say nothing about a correlation.
FEWEST_CELLS = 25
# The autoregressions that are tried, closer together towards a random walk.
CORRELATIONS = np.tanh(np.linspace(0, 4, 61))
# Neighbouring cells are merged down to so many before cosines are fitted to them.
MOST_CELLS = 1200
# Steps between cells, in windows of so many, count for at most `SHARP` times the median window's.
WINDOW, SHARP = 21, 3.0


def _within_cells(cells: Cells) -> tuple[float, float]:
    """Return the correlation that the dispersion of sums of many rows implies, and its deviate.

    Under an AR(1) that dispersion is (1 + correlation) / (1 - correlation).
    """
    ratio, df = dispersion(cells)
    if ratio <= 1:
        return -1.0, 0.0
    return (ratio - 1) / (ratio + 1), float(np.log(ratio) * np.sqrt(df / 2))


class Series:
    """The standardised residuals along one variable, of a smooth that has `edf` along it.

    Where the cells have `merged` neighbouring rows, a correlation may lie within them.

    Attributes
    ----------
    correlation : float
        Between neighbours; NaN if there are too few.
    deviate : float
        The evidence that it is positive: standard normal, or less, if the rows are independent.
    """

    def __init__(self, cells: Cells, warp: Warp, edf: float, merged: bool) -> None:
        self._centres, self._warp = cells.centres[:, 0], warp
        self.correlation = self.deviate = np.nan
        count = len(cells.score)
        if count - edf < FEWEST_CELLS:
            return
        self._z = z = cells.score / np.sqrt(expected_information(cells))
        products, total = z[1:] * z[:-1], z @ z
        if not total > 0:
            return
        # Taking out the slowest `edf` cosines makes independent rows negatively correlated.
        bias = -np.sin(np.pi * edf / count) / np.pi
        self.correlation = float(products.sum() / total - bias)
        # The first standard error withstands uneven spread, and the second rare events.
        error = max(np.linalg.norm(products) / total, count**-0.5)
        self.deviate = float(self.correlation / error)
        if merged and self.correlation < (within := _within_cells(cells))[0]:
            self.correlation, self.deviate = within

    def excess(self, low: int, high: int) -> float:
        """Return the evidence that cosines `low` to `high` hold more than an AR(1) would give.

        The innovations of an AR(1) have one variance at all frequencies. This is the signed root of
        the likelihood ratio for a larger variance in that band, with the correlation estimated
        both ways. So it is a standard normal deviate if the pattern is only correlated noise.
        """
        starts = np.arange(0, len(self._z), -(-len(self._z) // MOST_CELLS))
        z, centres = np.add.reduceat(self._z, starts), self._centres[starts]
        count = len(z) - 1
        if not low < high <= (count + 1) / 2:
            return 0.0  # too few frequencies are left to tell the two apart
        angles = angles_of(centres[1:], centres, self._warp)
        # One sharp feature has power at all frequencies, as noise has, and must not pass for it.
        local = uniform_filter1d(np.diff(z) ** 2, WINDOW)
        damping = np.sqrt(
            np.maximum(local / (SHARP * np.median(local) + np.finfo(float).tiny), 1.0)
        )
        pair = np.column_stack([z[1:], z[:-1]]) / damping[:, None]
        # The last two columns of the triangle hold the pair's share of each cosine, then the rest.
        cosines = np.cos(angles[:, None] * np.arange(high))
        shares = np.linalg.qr(np.hstack([cosines, pair]), mode="r")[:, high:]
        squares = (shares[:, :1] - shares[:, 1:] * CORRELATIONS) ** 2
        band, rest = squares[low:high].sum(axis=0), squares[high:].sum(axis=0)
        in_band, in_rest = high - low, count - high
        # The smooth has taken out the cosines below the band, which leaves this Jacobian.
        frequencies = np.pi * (np.arange(low)[:, None] + 0.5) / count
        jacobian = np.log(1 - 2 * CORRELATIONS * np.cos(frequencies) + CORRELATIONS**2).sum(axis=0)
        level = (count - low) * np.log((band + rest) / (count - low)) + jacobian
        raised = in_band * np.log(band / in_band) + in_rest * np.log(rest / in_rest) + jacobian
        higher = (band / in_band - rest / in_rest)[raised.argmin()]
        return float(np.copysign(max(level.min() - raised.min(), 0.0) ** 0.5, higher))
