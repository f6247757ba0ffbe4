"""Test whole terms against zero."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array
from distreg.covariates.expressions import Covariate, checked
from distreg.data.table import Table
from distreg.data.text import join_names
from distreg.errors import DataWarning, OptionError, check_choice, silenced, warn
from distreg.kernels.threads import one_thread
from distreg.results.base import Fitted, draws_of
from distreg.results.effects.reference import Reference, read_at
from distreg.results.summaries import ordered_index
from distreg.results.terms.contours import DRAWS_EACH, UNKNOWN, Contour, contour_test, principal
from distreg.results.terms.effects import TermEffects, as_printed, panels_of
from distreg.terms.linear.marginal import Centre, hypothesis_of
from distreg.terms.panels import Curve, EffectPanel

# A curve is judged at up to so many of the rows.
_ROWS = 500

# Gives the draws of what is zero under the hypothesis, (draws, quantities); or why there are none.
type Tested = Callable[[], Array | str]


def _linear(fit: Fitted, parameter: str, part: str, centre: Centre) -> Array | str:
    linear = fit.model.structure.predictors[parameter].linear
    if (matrix := hypothesis_of(linear, part, centre)) is None:
        return "its average effect would take in a combination of levels that has no rows"
    return draws_of(fit, parameter, linear).coefficients @ matrix.T


def _curved(effects: TermEffects, panel: EffectPanel, curves: Sequence[Curve]) -> Array | str:
    """Keep as many components of a curve as it has degrees of freedom, after Wood (2013).

    In the others the prior holds it at zero, and counting them would only cost power. The edf is
    rounded down, since an average over the smoothness gives even a flat curve nearly two.
    """
    if any(curve.constrained for curve in curves):
        return "its shape is given, so it cannot be zero but at the edge of its prior"
    if effects.data is None:
        return "a curve is judged where the rows lie, and this fit has none: pass some as new="
    values = []
    with silenced():
        for curve in curves:
            rows = effects.usual_rows(panel, curve.level, max(_ROWS // len(curves), 2))
            values.append(effects.raw(curve, rows) - effects.zero(panel, curve))
    edf = effects.fit.draws.edf[effects.parameter][curves[0].term]
    return principal(np.hstack(values), max(math.floor(edf), 1))


def _testable(fit: Fitted, new: Any, at: Any) -> Iterator[tuple[str, str, str, Tested]]:
    """Yield each term's parameter, its name, the name of all its levels together, and its draws."""
    design, centre = fit.model.structure, _centre(fit, new, at)
    for parameter, predictor in design.of_response.predictors.items():
        for part in filter(None, predictor.linear.parts):
            yield parameter, part, part, partial(_linear, fit, parameter, part, centre)
        for _, term, panel in panels_of(fit, parameter, False):
            if term is not predictor.linear and isinstance(panel, EffectPanel):
                effects = TermEffects(fit, parameter, term, thin=False, data=new)
                for name in dict.fromkeys(curve.term for curve in panel.curves):
                    own = [curve for curve in panel.curves if curve.term == name]
                    yield parameter, name, panel.title, partial(_curved, effects, panel, own)


def _centre(fit: Fitted, new: Any, at: Any) -> Centre:
    """Return what holds a number where `means` does."""
    design, reference = fit.model.structure, Reference(fit, new)
    given = read_at(design, at)
    for name in (name for name in given if design.columns[name].levels is not None):
        raise OptionError(f"at= holds numbers here, and {name!r} is a factor. Use contrast(by=).")

    def centre(variable: Covariate) -> Array:
        names = variable.columns
        frame = reference.grid({name: given[name] for name in names if name in given}, names)
        return checked(variable, Table.of(frame, names)).reshape(len(frame), -1).mean(axis=0)

    return centre


def _test(parts: Sequence[Tested], name: str) -> Contour:
    found = [part() for part in parts]
    if not (reason := next((x for x in found if isinstance(x, str)), "")):
        draws = np.hstack(found)
        if len(draws) >= (needed := DRAWS_EACH * draws.shape[1]):
            return contour_test(draws)
        reason = f"it needs {needed:,} draws, and the fit has {len(draws):,}"
    warn(f"{name} has no test, since {reason}.", DataWarning)
    return UNKNOWN


@one_thread
def joint_test(
    fit: Fitted,
    terms: str | Sequence[str] | None = None,
    *,
    parameter: str | None = None,
    at: Mapping[str, Any] | None = None,
    new: Any = None,
) -> pd.DataFrame:
    """Test whether a whole term is zero: a factor, an interaction or a smooth.

    A term that is also part of an interaction is tested on average over the other factors' levels,
    with numbers at their means. So the result does not depend on any reference level.

    Parameters
    ----------
    terms : str or list of str, optional
        As the formula expands them, such as "a", "a:b" or "s(x)". By default all linear terms and
        curves. Group terms, maps, series and shrinkage terms have no test.
    parameter : str, optional
        By default all. Parameters that share a formula, such as the ``mu`` of each category, are
        tested together unless one is named.
    at : dict, optional
        Values for those numbers, in place of their means.
    new : DataFrame, optional
        The rows to take the means from, by default the training rows. A fit without those also
        needs them to test a curve.

    Returns
    -------
    DataFrame
        Indexed by ``(parameter, term)``. ``p_value`` is the posterior probability of lying further
        from the estimate than zero does, in ``df`` dimensions, and ``chi2`` is zero's squared
        distance. It is not the probability that the term is zero.
    """
    wiring, found = fit.model.wiring, list(_testable(fit, new, at))
    together = {name: alias for alias, names in wiring.aliases.items() for name in names}
    if parameter is not None:
        check_choice("parameter", parameter, dict.fromkeys([*wiring.links, *wiring.aliases]))
        names = wiring.sources(*wiring.aliases.get(parameter, [parameter]))
        found = [each for each in found if each[0] in names]
        together = together if parameter in wiring.aliases else {}
    if not found:
        raise OptionError(f"{parameter or 'The model'} has no linear term or curve to test.")
    if terms is not None:
        wanted = list(terms) if isinstance(terms, list | tuple) else [terms]
        known = dict.fromkeys(name for each in found for name in each[1:3])
        for name in (name for name in wanted if _key(name) not in map(_key, known)):
            _refuse(fit, name, known)
        found = [each for each in found if {*map(_key, each[1:3])} & {*map(_key, wanted)}]
    tested: dict[tuple[str, str], list[Tested]] = {}
    for own, name, _, draws in found:
        shared = sum(x[1] == name and together.get(x[0]) == together.get(own, "") for x in found)
        tested.setdefault((together[own] if shared > 1 else own, name), []).append(draws)
    rows = [_test(parts, name) for (_, name), parts in tested.items()]
    return pd.DataFrame(rows, ordered_index(list(tested), "parameter", "term"), Contour._fields)


def _key(name: Any) -> tuple[str, ...]:
    """Let "b:a" find "a:b"."""
    return tuple(sorted(as_printed(name).split(":")))


def _refuse(fit: Fitted, name: Any, known: Mapping[str, None]) -> None:
    if _key(name) in (_key(term.name) for term in fit.model.structure.terms if term.columns):
        raise OptionError(
            f"{name} has no joint test here: those of {join_names(list(known))} do. To see whether "
            "it helps, fit the model without it and use distreg.compare()."
        )
    check_choice("term", name, known)
