"""The ``nl()`` parts of a formula: expressions in named quantities and in columns.

A *quantity* is a name inside ``nl()`` that is no parameter of the family. It has a part of its own,
which is a linear predictor as a parameter's is, or else another ``nl()``.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.covariates.expressions import Constant, Expression, Operation, checked
from distreg.covariates.learner import Learner
from distreg.data.table import Table
from distreg.formula import Node
from distreg.formula.specs import quantities_in


@dataclass(frozen=True)
class Named:
    """A quantity or a parameter inside an expression, on its natural scale."""

    name: str

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads: none, but through its own part."""
        return ()


@dataclass(frozen=True)
class Applied:
    """A function or an operator, some of whose arguments are estimated."""

    function: str
    args: tuple["Tree", ...]


# Its other leaves are *inputs*: as much of the formula as the data alone decide.
type Tree = Applied | Named | Expression


def leaves(tree: Tree) -> Iterator[Named | Expression]:
    """Yield the names, inputs and constants of a tree."""
    if isinstance(tree, Applied):
        for arg in tree.args:
            yield from leaves(arg)
    else:
        yield tree


def renamed(tree: Tree, names: Mapping[str, Any]) -> Tree:
    """Return a tree with other names."""
    if isinstance(tree, Applied):
        return Applied(tree.function, tuple(renamed(arg, names) for arg in tree.args))
    return Named(names[tree.name]) if isinstance(tree, Named) else tree


def evaluate(
    tree: Tree,
    functions: Mapping[str, Callable[..., Any]],
    named: Callable[[str], Any],
    inputs: Mapping[Expression, Any],
) -> Any:
    """Work out a tree, with NumPy's `functions` or with PyTensor's."""
    if isinstance(tree, Applied):
        return functions[tree.function](*(evaluate(x, functions, named, inputs) for x in tree.args))
    if isinstance(tree, Named):
        return named(tree.name)
    return tree.value if isinstance(tree, Constant) else inputs[tree]


def fit_tree(node: Node, learner: Learner, names: Mapping[str, str]) -> Tree:
    """Fit the inputs of an expression. `names` has the model's name for each name in it."""
    if not quantities_in(node):
        return learner.number(node)
    if node.kind == "quantity":
        return Named(names[node.value])
    if node.kind == "call":
        return Applied(node.value, tuple(fit_tree(arg, learner, names) for arg in node.args))
    tree = fit_tree(node.args[0], learner, names)
    for operator, arg in zip(node.value, node.args[1:], strict=True):
        both: Any = tree, fit_tree(arg, learner, names)
        if any(isinstance(x, Applied | Named) for x in both):
            tree = Applied(operator, both)
        else:
            tree = Operation(f"{both[0].label} {operator} {both[1].label}", (operator,), both)
    return tree


@dataclass(frozen=True, eq=False)
class Found:
    """What the search for the best mode found. Default priors and starts follow from it.

    Attributes
    ----------
    coefficients : dict of arrays
        Those of each predictor's linear term, in the data's units.
    guesses : dict
        The centre, unit and spread of each quantity, as in `distreg.families.Default`.
    skewed : tuple of str
        The quantities in which the log likelihood is far from quadratic.
    rival : str
        Tells of another mode of similar weight. It is empty if there is none.
    """

    coefficients: dict[str, Array]
    guesses: dict[str, tuple[float, float, float]]
    skewed: tuple[str, ...]
    rival: str = ""


@dataclass(frozen=True, eq=False)
class Nonlinear:
    """All the ``nl()`` of a formula.

    Attributes
    ----------
    trees : dict
        The expression of each parameter or quantity that has one, which gives it on its link scale.
        Each comes after those that it names.
    links : dict
        The name of each quantity's link.
    aliases : dict
        Where each component or category has its own copy of a quantity, the names of the copies.
    found : Found or None
        None until the pilot fit.
    """

    trees: dict[str, Tree]
    links: dict[str, str]
    aliases: dict[str, tuple[str, ...]]
    found: Found | None = None

    def reached(self, names: Iterable[str]) -> list[str]:
        """Return some names, and all those that their expressions depend on."""
        found = list(names)
        for name in found:  # which grows
            own = leaves(self.trees[name]) if name in self.trees else ()
            found += dict.fromkeys(
                x.name for x in own if isinstance(x, Named) and x.name not in found
            )
        return found

    def inputs(self, names: Iterable[str]) -> list[Expression]:
        """Return the inputs that some names depend on."""
        trees = (self.trees[name] for name in self.reached(names) if name in self.trees)
        every = (leaf for tree in trees for leaf in leaves(tree))
        return list(dict.fromkeys(x for x in every if not isinstance(x, Named | Constant)))

    def read(self, leaf: Expression, table: Table) -> Array:
        """Return an input's values.

        They may be infinite, as the log of a dose of 0 is. They may be NaN only if they stand in
        a branch of ifelse(), which can still discard them.
        """

        def always(tree: Tree) -> bool:
            if not isinstance(tree, Applied):
                return tree == leaf
            return any(map(always, tree.args[:1] if tree.function == "ifelse" else tree.args))

        if any(map(always, self.trees.values())):
            return checked(leaf, table, infinite=True)
        return np.asarray(leaf.evaluate(table), np.float64)


LINEAR = Nonlinear({}, {}, {})
