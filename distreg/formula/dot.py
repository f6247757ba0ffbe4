"""What '.' stands for: every column that has no other role, and no effect in its part yet."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from distreg.formula import functions as fn
from distreg.formula.expressions import Resolver, is_bar
from distreg.formula.specs import Node, leaves, names_in
from distreg.formula.syntax import TermSyntax, kind_of

type Kinds = Mapping[str, type[TermSyntax]]


class Dot(NamedTuple):
    """The columns of a dot among a part's linear terms, and inside a shrinkage or group term."""

    linear: list[str]
    inside: list[str]


class _Operand(NamedTuple):
    """Something that the algebra of terms does not take apart, and how it enters the sum."""

    node: Node
    added: bool  # and not subtracted
    main: bool  # it gets a main effect, as a does in a * b and does not in a:b


def read_dots(
    rights: Sequence[Node], columns: Sequence[str], response: set[str], kinds: Kinds
) -> list[Dot | None]:
    """Return the meaning of the dot in each part, or None for a part that has none.

    `response` has the columns that are left of the first ``~``.
    """
    taken = response.union(*map(_with_other_roles, rights))
    free = [name for name in columns if name not in taken]
    resolver = Resolver(set(columns), dict.fromkeys(filter(str.isidentifier, kinds), ""))
    return [
        _read_dot(right, free, resolver, kinds) if _has_dot(right) else None for right in rights
    ]


def _has_dot(node: Node) -> bool:
    return any(leaf.kind == "dot" for leaf in leaves(node))


def _operands(node: Node, added: bool = True, main: bool = True) -> Iterator[_Operand]:
    if node.kind == "brackets" and not is_bar(node.args[0]):
        yield from _operands(node.args[0], added, main)
    elif node.kind == "unary":
        yield from _operands(node.args[0], added and node.value != "-", main)
    elif node.kind == "chain":
        crossed = node.value[0] in (":", "%in%")
        is_sum = node.value[0] in ("+", "-")
        for operator, arg in zip(("+", *node.value), node.args, strict=True):
            # Subtracting a * b removes three terms, and leaves a and b in other interactions.
            alone = not crossed and operator != "/" and (added or is_sum)
            yield from _operands(arg, added and operator != "-", main and alone)
    else:
        yield _Operand(node, added, main)


def _with_other_roles(right: Node) -> set[str]:
    """Return the columns of offsets, of groups and of uncertain predictors."""
    found: set[str] = set()
    for node, _, _ in _operands(right):
        if node.kind == "brackets":
            found |= _groups(node.args[0].args[-1])
        elif node.kind == "call" and node.value in ("offset", *fn.UNCERTAIN):
            found |= names_in(node)
    return found


def _groups(node: Node) -> set[str]:
    """Return the columns after a bar. One that only sets apart the groups' sds is still free."""
    if node.kind != "call":
        return names_in(node)
    roles = [arg for arg in node.args if arg.kind != "keyword" or arg.value == "weights"]
    return set().union(*map(names_in, roles))


def _read_dot(right: Node, free: Sequence[str], resolver: Resolver, kinds: Kinds) -> Dot:
    held = _held(right, resolver, kinds)
    linear = [name for name in free if name not in held]
    # Among the linear terms a repeated column merges with itself, so x + .^2 still crosses x.
    plain = _bare_columns(right, added=True)
    return Dot(linear, [name for name in linear if name not in plain])


def _bare_columns(terms: Node, *, added: bool) -> set[str]:
    """Return the columns that a sum adds, or subtracts, as main effects under their own names."""
    return {
        operand.node.value
        for operand in _operands(terms)
        if operand.main and operand.added == added and operand.node.kind in ("name", "column")
    }


def _main_effects(terms: Node, resolver: Resolver, kinds: Kinds) -> set[str]:
    """Return the columns that a sum inside a term keeps out of a dot."""
    found = _held(terms, resolver, kinds)
    return found if _has_dot(terms) else found | _bare_columns(terms, added=True)


def _held(terms: Node, resolver: Resolver, kinds: Kinds) -> set[str]:
    """Return the columns that a sum subtracts, or whose main effect it has in another form."""
    found = _bare_columns(terms, added=False)
    for node, added, main in _operands(terms):
        if node.kind != "call" or not added or node.value == "offset":
            continue
        if node.value in kinds:
            inside = partial(_main_effects, resolver=resolver, kinds=kinds)
            found |= kind_of(node, kinds).kept_from_dot(node, inside)
        else:
            variable = resolver.variable(node, matrix=True)
            if variable.kind == "call" and variable.value in fn.MATRICES:
                found.update(variable.columns)
            elif main and (name := _recoded(variable)):
                found.add(name)
    return found


def _recoded(variable: Node) -> str | None:
    """Return the column that a variable only shifts, rescales or makes a factor of."""
    if variable.kind == "column":
        return variable.value
    if variable.kind == "call" and variable.value in ("C", "scale", "center", "negative"):
        return _recoded(variable.args[0])
    if variable.kind == "chain" and set(variable.value) <= {"+", "-", "*", "/"}:
        steps = zip(("+", *variable.value), variable.args, strict=True)
        varying = [(operator, arg) for operator, arg in steps if _varies(arg)]
        if len(varying) == 1 and varying[0][0] != "/":
            return _recoded(varying[0][1])
    return None


def _varies(node: Node) -> bool:
    if node.kind == "call" and node.value in fn.STATISTICS:
        return False
    return node.kind == "column" or any(map(_varies, node.args))
