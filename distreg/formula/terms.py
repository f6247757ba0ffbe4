"""Read smooths, group terms and shrinkage terms."""

import math
from dataclasses import replace
from typing import Any

from distreg.formula import foreign, limits
from distreg.formula import functions as fn
from distreg.formula.algebra import Expander
from distreg.formula.expressions import Resolver, bind, is_number, whole
from distreg.formula.specs import GroupSpec, Node, ShrinkageSpec, SmoothSpec

_SMOOTH_OPTIONS = ("k", "bs", "by", "period", "order", "shape", "scale")


def _read_by(node: Node, resolver: Resolver) -> Node:
    """Read one variable, or the crossing ``a:b``."""
    if node.kind == "chain" and set(node.value) == {":"}:
        return replace(node, args=tuple(map(resolver.variable, node.args)))
    return resolver.variable(node)


def read_smooth(call: Node, resolver: Resolver) -> SmoothSpec:
    """Read ``s()``, ``te()`` or ``ti()``."""
    unnamed = [arg for arg in call.args if arg.kind != "keyword"]
    for arg in unnamed[1:]:
        if is_number(arg.value):
            raise arg.error(f"The size of a smooth needs its name: k={arg.text}.")
    variables = tuple(map(resolver.variable, unnamed))
    if not 1 <= len(variables) <= limits.SMOOTH_VARIABLES:
        raise call.error(f"A smooth takes 1 to {limits.SMOOTH_VARIABLES} variables, as in s(x).")
    if len(set(variables)) < len(variables):
        raise call.error("A smooth's variables must differ from one another.")
    keywords = replace(call, args=tuple(arg for arg in call.args if arg.kind == "keyword"))
    bound = bind(keywords, _SMOOTH_OPTIONS, required=0, positional=0)
    by = _read_by(bound.pop("by"), resolver) if "by" in bound else None
    margins = 1 if call.value == "s" else len(variables)

    def each(name: str, count: int) -> tuple[Any, ...]:
        value = resolver.constant(bound[name])
        if isinstance(value, tuple) and len(value) != count:
            many = f", or a list of {count}: one for each variable" if count > 1 else ""
            raise bound[name].error(f"Here {name} takes one value{many}.")
        return value if isinstance(value, tuple) else (value,) * count

    options: dict[str, Any] = {}
    if "k" in bound:
        options["k"] = tuple(whole(bound["k"], k, "k", limits.BASIS) for k in each("k", margins))
        whole(bound["k"], math.prod(options["k"]), "The product of k", limits.BASIS)
    for name, example in (("bs", "'cr'"), ("shape", "'increasing'")):
        if name in bound:
            values = each(name, margins if name == "bs" else 1)
            if not all(isinstance(value, str) for value in values):
                raise bound[name].error(f"{name} must be text, as in {name}={example}.")
            options[name] = values if name == "bs" else values[0]
    for basis in options.get("bs", ()):
        if basis in foreign.BASES:
            raise bound["bs"].error(f"There is no basis {basis!r}. {foreign.BASES[basis]}")
    if "order" in bound:
        options["order"] = whole(bound["order"], each("order", 1)[0], "order", limits.DEGREE)
    if "scale" in bound:
        options["scale"] = resolver.flag(bound["scale"], "scale")
        if call.value != "s" or len(variables) == 1:
            raise bound["scale"].error("scale is for s() of several variables, as in s(x, z).")
    if "period" in bound:
        periods = each("period", len(variables))
        if not all(period is None or (is_number(period) and period > 0) for period in periods):
            raise bound["period"].error("period must be a positive number.")
        if bound["period"].kind != "list" and "cc" in options.get("bs", ()) and margins > 1:
            # One period is meant for the cyclic margins alone.
            periods = tuple(periods[0] if bs == "cc" else None for bs in options["bs"])
        options["period"] = periods
    return SmoothSpec(call, call.value, variables, by, tuple(options.items()))


def read_groups(brackets: Node, expander: Expander) -> list[GroupSpec]:
    """Read ``(effects | groups)``, which is one term for each group."""
    bar = brackets.args[0]
    if len(bar.args) > 2:
        raise bar.error(
            "A group term has one bar, as in (1 + x | g). Correlation between the effects of "
            "different terms, brms's |ID|, is not supported."
        )
    effects = expander.plain(bar.args[0], "a group effect").linear()
    if not effects.intercept and not effects.products:
        raise bar.args[0].error("Nothing is left to vary by group. Write (1 | g) for an intercept.")
    groups = expander.plain(bar.args[1], "a group")
    if groups.intercept is not None or not groups.products:
        raise bar.args[1].error("The group's column comes after the bar, as in (1 + x | g).")
    return [
        GroupSpec(brackets, effects, group, correlated=bar.value[0] == "|")
        for group in groups.products.values()
    ]


def read_shrinkage(call: Node, expander: Expander) -> ShrinkageSpec:
    """Read ``horseshoe()``, ``r2d2()`` or ``spike_slab()``."""
    for arg in call.args[1:]:
        if arg.kind in ("name", "column"):
            raise arg.error(f"Join the columns with +, as in {call.value}(a + b).")
    bound = bind(call, ("terms", *fn.SHRINKAGE[call.value]), required=1, positional=1)
    terms = bound.pop("terms")
    found = expander.plain(terms, f"inside {call.value}()")
    if found.intercept is not None or not found.products:
        raise terms.error(f"{call.value}() takes columns only; the intercept stays outside it.")
    options = tuple((name, expander.resolver.constant(node)) for name, node in bound.items())
    return ShrinkageSpec(call, call.value, found.linear(), options)
