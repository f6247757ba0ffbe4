"""What the models of several imputed tables must agree on, beyond their design and priors."""

from collections.abc import Sequence

import numpy as np

from distreg.arrays import Array
from distreg.draws.draws import Draws
from distreg.model.adequacy import Verdict
from distreg.model.labels import Labels
from distreg.model.specification import Specification
from distreg.model.unknowns import unknowns_of


def numbering(model: Specification, draws: Draws) -> Array | None:
    """Return the constraints that tell a mixture's components apart as these draws number them.

    Left to itself each table orders its components by their means. Where those are close, as for
    two lines that cross, two tables could order them differently, and pooling would mix them up.
    """
    if not (posterior := model.posterior).latent:
        return None
    return Labels(posterior).constraints(unknowns_of(posterior, draws)[0], model.hint.information)


def median_verdicts(each: Sequence[Sequence[Verdict]]) -> list[Verdict]:
    """Pool the tests of each smooth by their median, given those of every table.

    The worst of many tables would object far more often than the test's level says.
    """
    pooled = []
    for tests in zip(*each, strict=True):
        ordered = sorted(tests, key=lambda test: 1.0 if test.p_value is None else test.p_value)
        correlated = {}
        for name in dict.fromkeys(name for test in tests for name in test.correlated):
            if (median := float(np.median([x.correlated.get(name, 0.0) for x in tests]))) > 0:
                correlated[name] = median
        pooled.append(ordered[(len(tests) - 1) // 2]._replace(correlated=correlated))
    return pooled
