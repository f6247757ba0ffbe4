"""Read what follows the bar of a group term: groups, ``gr(g, ...)`` or ``mm(g1, g2, ...)``."""

from dataclasses import dataclass

from distreg.covariates.structures import read_name
from distreg.formula import Node, Product
from distreg.formula.algebra import Expander
from distreg.formula.expressions import Resolver, bind, split_arguments
from distreg.formula.specs import columns_of

_SHARED = ("cov", "prec", "dist", "cor", "id")
_OPTIONS = {"gr": ("by", *_SHARED), "mm": ("weights", "scale", *_SHARED)}
# The cost of a row grows as the square of the number of its groups.
MOST_MEMBERS = 20


@dataclass(frozen=True)
class Options:
    """The options of ``gr()`` or ``mm()``, which is the `function`."""

    function: str
    by: Node | None = None
    matrix: Node | None = None
    is_precision: bool = False
    student: bool = False
    weights: tuple[Node, ...] = ()
    scale: bool = True
    correlated: bool = True
    tag: str | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that they read."""
        return columns_of([self.by, *self.weights])


def read_options(node: Node, expander: Expander) -> tuple[list[Product], Options | None]:
    """Return the variables of each group, and any options."""
    if node.kind != "call" or node.value not in _OPTIONS:
        return _read_groups(node, expander), None
    resolver = expander.resolver
    unnamed, keywords = split_arguments(node)
    bound = bind(keywords, _OPTIONS[node.value], required=0, positional=0)
    if node.value == "gr":
        if len(unnamed) != 1:
            raise node.error("gr() takes one group, and then named options, as in gr(g, by=arm).")
        groups = _read_groups(unnamed[0], expander)
    elif not 2 <= len(unnamed) <= MOST_MEMBERS:
        raise node.error(f"mm() takes 2 to {MOST_MEMBERS} columns of groups, as in mm(g1, g2).")
    else:
        groups = [tuple(map(resolver.variable, unnamed))]
    student = "dist" in bound and _is_student(bound["dist"], resolver)
    known = [name for name in ("cov", "prec") if name in bound]
    clash = [name for name in (*known, "by", "dist") if name in bound]
    if "dist" in clash and not student:
        clash.remove("dist")
    if known and len(clash) > 1:
        raise bound[clash[1]].error(f"{clash[0]}= and {clash[1]}= cannot be used together.")
    if "id" in bound and bound["id"].kind not in ("name", "literal"):
        raise bound["id"].error("id= takes a tag, as in id='p'.")
    return groups, Options(
        function=node.value,
        by=resolver.variable(bound["by"]) if "by" in bound else None,
        matrix=read_name(bound[known[0]], f"gr(g, {known[0]}=A)") if known else None,
        is_precision="prec" in bound,
        student=student,
        weights=_read_weights(bound["weights"], unnamed, resolver) if "weights" in bound else (),
        scale="scale" not in bound or resolver.flag(bound["scale"], "scale"),
        correlated="cor" not in bound or resolver.flag(bound["cor"], "cor"),
        tag=str(bound["id"].value) if "id" in bound else None,
    )


def _read_groups(node: Node, expander: Expander) -> list[Product]:
    groups = expander.plain(node, "a group")
    if groups.intercept is not None or not groups.products:
        raise node.error("The group's column comes after the bar, as in (1 + x | g).")
    return list(groups.products.values())


def _is_student(node: Node, resolver: Resolver) -> bool:
    if (name := resolver.constant(node)) not in ("gaussian", "student"):
        raise node.error("dist must be 'gaussian' or 'student'.")
    return name == "student"


def _read_weights(node: Node, members: list[Node], resolver: Resolver) -> tuple[Node, ...]:
    listed = node.kind == "list" or (node.kind, node.value) == ("call", "cbind")
    if not listed or len(node.args) != len(members):
        raise node.error(
            f"weights takes a list of {len(members)} columns or numbers, one for each group, as in "
            "weights=[w1, w2]."
        )
    return tuple(map(resolver.value, node.args))
