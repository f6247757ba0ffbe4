"""Censor simulated responses as the data were, so that a check compares like with like.

A right-censored row shows when its follow-up ended. A row with an event shows only that its
follow-up would have lasted longer, so its end is drawn from the later ends of other rows: the
*reverse* Kaplan-Meier curve, in which censoring is the event (Davison and Hinkley 1997, 3.5).
"""

from typing import NamedTuple

import numpy as np

from distreg.arrays import Array, Mask
from distreg.families import Response
from distreg.families.response import RIGHT
from distreg.results.survival.kaplan_meier import kaplan_meier


class Recorded(NamedTuple):
    """What a study would record: a value for each row, and whether it is exact or a limit."""

    y: Array
    exact: Mask


class FollowUp:
    """The right censoring of some rows. `y` is their response, with any other censoring imputed.

    Attributes
    ----------
    data : Recorded
    end : float
        The greatest value on record.
    """

    def __init__(self, response: Response, y: Array, discrete: bool) -> None:
        lost = np.asarray(response.censoring == RIGHT)
        self.data = Recorded(np.where(lost, response.y, y), ~lost)
        self.end, self._discrete = float(self.data.y.max()), discrete
        self._entry = response.bounds()[0]
        # Follow-up is a length of time from entry, whatever the clock then shows.
        self._origin = np.where(np.isfinite(self._entry), self._entry, 0.0)
        lengths = self.data.y - self._origin
        self._ends = kaplan_meier(lengths, lost, np.full(len(y), -np.inf), np.ones(len(y)))
        # At a tie a time is an event first, but a count at its limit is censored.
        self._still_followed = self._ends.at(
            lengths if discrete else np.nextafter(lengths, -np.inf)
        )

    def record(self, y: Array, rng: np.random.Generator) -> Recorded:
        """Return what would have been recorded of some simulated values."""
        levels = self._still_followed * (1 - rng.random(len(y)))
        places = (-self._ends.levels).searchsorted(-levels, side="right")
        drawn = self._origin + np.append(self._ends.times, np.inf)[places]
        limit = np.where(self.data.exact, np.minimum(drawn, self.end + self._discrete), self.data.y)
        return Recorded(np.minimum(y, limit), y < limit)

    def cdf(self, recorded: Recorded, at: Array) -> Array:
        """Return one minus the Kaplan-Meier curve of some records."""
        # A count is at risk at its lower bound, and no longer at its limit of censoring.
        half = 0.5 * self._discrete
        y = recorded.y - half * ~recorded.exact
        return 1 - kaplan_meier(y, recorded.exact, self._entry - half, np.ones(len(y))).at(at)
