"""The kinds of term that a formula can have, and the tags of their records in a saved fit."""

from collections.abc import Collection, Mapping, Sequence

from distreg import copula
from distreg.errors import OptionError
from distreg.formula import Formula, LinearSpec, Node, Product, pointing_into, read_formula
from distreg.formula import functions as fn
from distreg.formula.uncertain import check_uncertain
from distreg.priors.scales import ScalesDefault
from distreg.terms.baseline.term import BaselineTerm
from distreg.terms.car.term import CarSpec, CarTerm
from distreg.terms.contract import TermSpec
from distreg.terms.gp.forms import AdaptingPlaces, AdaptingWaves
from distreg.terms.gp.process import Process
from distreg.terms.gp.spec import GaussianProcessSpec
from distreg.terms.gp.waves import Waves
from distreg.terms.group.covariance import GroupDefault
from distreg.terms.group.curves import CurveBasis, CurvesSpec, CurvesTerm
from distreg.terms.group.extended import ExtendedGroupTerm
from distreg.terms.group.membership import Membership, Stratum
from distreg.terms.group.relatives import Relatives
from distreg.terms.group.spec import GroupSpec, RandomEffectSpec
from distreg.terms.group.term import GroupTerm
from distreg.terms.linear.default import InterceptDefault, LinearDefault
from distreg.terms.linear.term import LinearTerm, Piece
from distreg.terms.monotone.prior import MonotoneDefault
from distreg.terms.monotone.term import MonotoneSpec, MonotoneTerm
from distreg.terms.residual.spec import ResidualSpec
from distreg.terms.residual.term import ResidualTerm, Timeline
from distreg.terms.shrinkage.priors import ShrinkageDefault
from distreg.terms.shrinkage.term import ShrinkageSpec, ShrinkageTerm
from distreg.terms.smooth.prior import SmoothDefault
from distreg.terms.smooth.spec import SmoothSpec
from distreg.terms.smooth.term import SelectedTerm, SmoothTerm
from distreg.terms.specific import SpecificSpec, with_specific_part
from distreg.terms.temporal.nodes import Nodes
from distreg.terms.temporal.term import AutoregressiveTerm, ProcessSpec, WalkTerm

KINDS: dict[str, type[TermSpec]] = {}
# The linear term has no function of its own: it is all that is no other term.
RECORDS: dict[str, type] = {
    "linear term": LinearTerm,
    "baseline term": BaselineTerm,
    "product of variables": Piece,
    "intercept default": InterceptDefault,
    "linear default": LinearDefault,
    "scales default": ScalesDefault,
}


def register(kind: type[TermSpec], records: Mapping[str, type]) -> None:
    """Let formulas have a kind of term.

    Parameters
    ----------
    kind : subclass of TermSpec
    records : mapping
        A tag for each dataclass of this kind that a saved fit must hold.
    """
    functions = {
        *fn.ELEMENTWISE,
        *fn.LEARNT,
        *fn.UNCERTAIN,
        *fn.SPELLINGS,
        *fn.RESPONSE_TERMS,
        "I",
        "nl",
        "offset",
    }
    if taken := ({*KINDS, *functions} & {*kind.calls}) | (RECORDS.keys() & records.keys()):
        raise OptionError(f"The name {min(taken)!r} is taken. Choose another.")
    KINDS.update(dict.fromkeys(kind.calls, kind))
    RECORDS.update(records)


def group_intercepts(source: Node, group: Product) -> TermSpec:
    """Return ``(1 | group)`` for a part that nobody typed. Its errors point at `source`."""
    return GroupSpec(source, LinearSpec(True, ()), group, correlated=True)


def parse(
    text: str, columns: Sequence[str] = (), parameters: Collection[str] = ()
) -> Formula[TermSpec]:
    """Read a formula that may have any registered term. The arguments are as for `read_formula`.

    Examples
    --------
    >>> formula = parse("y ~ a * b, sigma ~ s(x)")
    >>> [[variable.text for variable in term] for term in formula.parts[0].linear.products]
    [['a'], ['b'], ['a', 'b']]
    """
    formula = read_formula(text, columns, KINDS, parameters)
    with pointing_into(text):
        formula = with_specific_part(formula)
        check_uncertain(formula)
    return formula


register(
    SmoothSpec,
    {
        "smooth term": SmoothTerm,
        "selected smooth term": SelectedTerm,
        "smooth default": SmoothDefault,
    },
)
register(
    GroupSpec,
    {
        "group term": GroupTerm,
        "group default": GroupDefault,
        "extended group term": ExtendedGroupTerm,
        "membership": Membership,
        "stratum": Stratum,
        "relatives": Relatives,
    },
)
register(RandomEffectSpec, {})
register(CurvesSpec, {"random curves": CurvesTerm, "basis of random curves": CurveBasis})
register(ShrinkageSpec, {"shrinkage term": ShrinkageTerm, "shrinkage default": ShrinkageDefault})
register(MonotoneSpec, {"monotone term": MonotoneTerm, "monotone default": MonotoneDefault})
register(SpecificSpec, {})
register(CarSpec, {"car term": CarTerm})
register(ProcessSpec, {"ar1 term": AutoregressiveTerm, "rw term": WalkTerm, "time nodes": Nodes})
register(
    GaussianProcessSpec,
    {"gp": Process, "gp at places": AdaptingPlaces, "gp of waves": AdaptingWaves, "waves": Waves},
)
register(
    ResidualSpec,
    {
        "residual term": ResidualTerm,
        "timeline": Timeline,
        "decaying correlation": copula.Decay,
        "arma correlation": copula.Arma,
        "exchangeable correlation": copula.Exchangeable,
        "unstructured correlation": copula.Unstructured,
    },
)
