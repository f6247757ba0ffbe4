"""Warn of results that rest on a freely estimated hazard, at times when no row informed it."""

import numpy as np

from distreg.arrays import Array
from distreg.errors import DataWarning, warn
from distreg.families import Family
from distreg.results.conditional import Conditional

# Where a greater share than this outlasts the follow-up, their fate has much say in the mean.
_SLIGHT_TAIL = 1 / 3


def warn_beyond(family: Family, earliest: float, latest: float) -> None:
    """Warn if some times reach outside the follow-up."""
    first, last = family.distribution.follow_up
    if earliest < first:
        warn(
            f"Nobody was at risk before about {first:g}, so the hazard there is a guess. "
            f"Ask about later times, with start={first:g} or more.",
            DataWarning,
        )
    if latest > last:
        warn(
            f"Follow-up ends at about {last:g}, and the result reaches {latest:.4g}. Beyond the "
            "end the hazard is held at its last value, which the data cannot check.",
            DataWarning,
        )


def checked_mean(c: Conditional) -> Array:
    """Return E[y], with a warning if much of it comes from beyond the follow-up."""
    last = c.family.distribution.follow_up[1]
    if last < np.inf and (c.central().logsf(last) > np.log(_SLIGHT_TAIL)).any():
        warn(
            f"Some rows may well outlast the follow-up, which ends at about {last:g}. Their mean "
            "takes the hazard to stay at its last value, which the data cannot check. Prefer "
            "survival(), restricted_mean() or what='mu'.",
            DataWarning,
        )
    return c.expect(lambda group: group.mean())
