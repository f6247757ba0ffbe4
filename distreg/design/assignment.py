"""Say which part of a formula models each parameter, and each quantity that ``nl()`` names."""

from collections.abc import Sequence
from typing import NamedTuple

from distreg.errors import did_you_mean
from distreg.families import Family
from distreg.formula import Formula, LinearSpec, Node, PredictorSpec, limits
from distreg.formula.nonlinear import with_slopes
from distreg.formula.specs import leaves, quantities_in
from distreg.formula.uncertain import is_own
from distreg.terms import TermSpec, parse

type PartSpec = PredictorSpec[TermSpec]

_CONSTANT = PredictorSpec[TermSpec](None, Node("literal", 1), "1", LinearSpec(True, ()))
# `predict` knows these already.
_RESERVED = ("mean", "median", "observation")


class Assigned(NamedTuple):
    """The part of one parameter or quantity.

    Attributes
    ----------
    part : PredictorSpec
    number : str
        What sets it apart from the others that have this part, such as the "2" of ``mu2``. The
        quantities in its ``nl()`` then have that number too.
    renamed : dict
        For each name in its ``nl()``, the one that the model has.
    """

    part: PartSpec
    number: str
    renamed: dict[str, str]


def parse_for(family: Family, formula: str, columns: Sequence[str]) -> Formula[TermSpec]:
    """Read a formula, in whose ``nl()`` the family's parameters may stand."""
    return parse(formula, columns, [*family.parameters, *family.aliases])


def assign_parts(spec: Formula[TermSpec], family: Family) -> dict[str, Assigned]:
    """Give every parameter and quantity its part. Each comes after those that it names."""
    targets = {name: (name,) for name in family.parameters} | dict(family.aliases)
    parts = _by_name(spec, family, targets)
    quantities = {name: part for name, part in parts.items() if name not in targets}
    parts = {name: part for name, part in parts.items() if name in targets}
    widest_first = sorted(parts, key=lambda name: (name in family.aliases, len(targets[name])))
    owners = {parameter: name for name in widest_first[::-1] for parameter in targets[name]}
    for name, part in parts.items():
        if name not in owners.values() and part.text != "1":
            raise part.source.error(
                f"These terms model nothing: other parts replace them in every {name}."
            )
    own = {name: Assigned(_CONSTANT, "", {}) for name in family.parameters}
    for name, owner in owners.items():
        number = name.removeprefix(owner) if len(targets[owner]) > 1 else ""
        own[name] = Assigned(parts[owner], number, {})
    of_predictors = {x.parameter.value: x for x in spec.parts if x.parameter and is_own(x)}
    walked = _Walk(own, quantities).in_order()
    return walked | {name: Assigned(part, "", {}) for name, part in of_predictors.items()}


def _by_name(
    spec: Formula[TermSpec], family: Family, targets: dict[str, tuple[str, ...]]
) -> dict[str, PartSpec]:
    """Return the parts by their left sides, each of which must be wanted, and only once."""
    used = {x.value for p in spec.parts if p.expression for x in quantities_in(p.expression)}
    sloped = {name for p in spec.parts if p.expression for name in with_slopes(p.expression)}
    parts = {family.first: spec.parts[0]}
    for part in (part for part in spec.parts[1:] if not is_own(part)):
        assert part.parameter is not None
        name, error = part.parameter.value, part.parameter.error
        if name not in targets and part.parameter.kind == "call":
            raise error(
                f"{name}() gives an effect to each threshold of an ordinal family, and the "
                f"{family.name} family has none. For gamlss's cubic spline, write s(x, bs='cr')."
            )
        if name not in targets and name not in used:
            unused = ", and no nl() uses it" if used else ""
            raise error(
                f"The {family.name} family has no parameter {name!r}{unused}."
                f"{did_you_mean(name, [*targets, *used])} Its parameters are {', '.join(targets)}."
            )
        if name in parts:
            owner = "The first part" if name == family.first else "An earlier part"
            raise error(f"{owner} already models {name}. Put its terms in one part.")
        if name in targets and part.link != "identity":
            raise error(
                f"{name} is a parameter of the family, and has a link already, "
                f"{family.links[targets[name][0]]}. Write '{name} ~ ...'."
            )
        if name in _RESERVED:
            raise error(f"{name!r} has another meaning in predictions. Choose another name.")
        if name not in targets and name not in sloped:
            raise error(
                f"{name} only places a jump, which has no slope to estimate it by. Make the jump a "
                f"steep curve, as in expit((x - {name}) / width)."
            )
        parts[name] = part
    return parts


class _Walk:
    """A walk from the parameters, depth first, through the names in their ``nl()``."""

    def __init__(self, parameters: dict[str, Assigned], quantities: dict[str, PartSpec]) -> None:
        self._parameters, self._quantities = parameters, quantities
        self._done: dict[str, Assigned] = {}
        self._numbered: dict[str, bool] = {}
        self._sizes: dict[str, int] = {}

    def in_order(self) -> dict[str, Assigned]:
        for name, own in self._parameters.items():
            self._visit(name, own, [name])
        for name, part in self._quantities.items():
            if name not in self._numbered and part.parameter:
                raise part.parameter.error(f"No parameter of the family depends on {name!r}.")
        return self._done

    def _visit(self, name: str, own: Assigned, path: list[str]) -> None:
        if name in self._done:
            return
        for use in quantities_in(own.part.expression) if own.part.expression else ():
            other, assigned = self._look_up(use, own.number)
            if other in path:
                circle = " -> ".join([*path[path.index(other) :], other])
                raise use.error(f"{other} depends on itself: {circle}.")
            if len({*self._done, *path, other} - {*self._parameters}) > limits.QUANTITIES:
                raise use.error(f"A model may have at most {limits.QUANTITIES} quantities in nl().")
            own.renamed[use.value] = other
            self._visit(other, assigned, [*path, other])
        self._done[name], self._sizes[name] = own, self._size(own)

    def _size(self, own: Assigned) -> int:
        """Count the names and numbers of an expression, with any that it names written out."""
        if own.part.expression is None:
            return 1
        every = leaves(own.part.expression)
        size = sum(self._sizes[own.renamed[x.value]] if x.kind == "quantity" else 1 for x in every)
        if size > limits.EXPRESSION:
            raise own.part.source.error(
                f"This nl() has {size:,} names and numbers; the limit is {limits.EXPRESSION}. Put "
                "sums of columns in a quantity's part, and compute the rest as columns."
            )
        return size

    def _look_up(self, use: Node, number: str) -> tuple[str, Assigned]:
        typed, numbered = use.value, use.value + number
        if typed not in self._quantities:
            if name := next((x for x in (typed, numbered) if x in self._parameters), None):
                return name, self._parameters[name]
            raise use.error(f"Say which {typed} is meant, among {', '.join(self._parameters)}.")
        if self._numbered.setdefault(typed, bool(number)) != bool(number):
            raise use.error(
                f"{typed} has a copy for each component or category in one part, and only one "
                "value in another. Use two names."
            )
        if number and (numbered in self._quantities or numbered in self._parameters):
            raise use.error(
                f"A copy of {typed} would be called {numbered}, which is taken. Rename it."
            )
        return numbered, Assigned(self._quantities[typed], number, {})
