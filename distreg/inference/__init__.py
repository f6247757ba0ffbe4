"""The engines: a posterior in, draws out.

Read them in this order.

=================== =============================================================================
`approximation/`    The nested Laplace approximation. The engines start from it.
`mcmc/`             The exact sampler, which uses the approximation to make its proposals.
`laplace/`          Draws from the approximation, and the check that runs exact chains against it.
`nuts`              The same model by nutpie's NUTS, as a reference.
`choose`            Which of them runs.
`pilot`             A quick fit before any of them, by which the defaults are suited to the data.
`adapt`             Pilot fits by which a Gaussian process finds its form.
`nonlinear`         The choice among the modes of an ``nl()``, which comes before all else.
=================== =============================================================================

These letters have one meaning in all but a few local formulas, which define their own:

===== ===========================================================================================
b     The coefficients of all terms of all parameters: (chains or draws, coefficients).
t     The coordinates of the hyperparameters, such as the log of a group sd or of a smooth's sd.
      Those that are not a shrinkage prior's are called the *scales*, correlations included.
c     What multiplies the columns. It is b, unless a term transforms that.
f(b)  The log likelihood, plus the log of any priors on coefficients that are not normal.
m, P  The mean and precision of the Gaussian prior of b, given t.
H     The information: minus the second derivative of f.
s(b)  The surrogate: a quadratic that stands in for f.
Q     H + P, the precision of b given t under the surrogate.
z     Whitened coefficients, which are standard normal under a Gaussian approximation.
===== ===========================================================================================

And these words:

======== ========================================================================================
unit     The size of a substantial effect on a parameter, on its link scale.
wall     An edge beyond which the likelihood is zero, such as the end of a GEV's support.
crowded  Of a model: having more coefficients than a third of its rows.
cautious Of an expansion: with an H that cannot be negative. See `Expansion`.
promise  The gain that a quadratic approximation predicts for a step.
======== ========================================================================================

Gains and tolerances of a log density are in nats. A Gaussian falls by half a nat at one sd from its
mode, so a gain of 0.05 means that a point was about a third of an sd away.
"""

from distreg.inference.adapt import adapt
from distreg.inference.choose import METHODS, anticipate, infer
from distreg.inference.memory import check_memory
from distreg.inference.nonlinear import at_best_mode
from distreg.inference.nuts import hint_at_mode
from distreg.inference.pilot import mode_by_term, settle, sketch, widened
from distreg.inference.run import Run

__all__ = [
    "METHODS",
    "Run",
    "adapt",
    "anticipate",
    "at_best_mode",
    "check_memory",
    "hint_at_mode",
    "infer",
    "mode_by_term",
    "settle",
    "sketch",
    "widened",
]
