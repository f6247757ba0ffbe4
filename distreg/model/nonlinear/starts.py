"""Random starting values for the quantities of ``nl()``, on the scales that the data suggest.

An expression shows where its quantities must lie. In ``top * x / (half + x)``, the sum has a point
only if `half` is about as large as x, and the whole is about as large as y. So each start picks a
row of the data, and makes the expression *active* there, from the inside out:

1. The two sides of a sum or a comparison are of like size.
2. The argument of exp, expit, sin and their like is neither tiny nor huge, and nor is a power.
3. The whole matches the row's response.

Each of these is solved for quantities that have no value yet. No number here has units, so the
starts follow any change in those of the data. Values are arrays of (starts, 2): at the row, and at
a second one, which supplies another typical value.
"""

from collections.abc import Callable, Mapping

import numpy as np

from distreg.arrays import Array
from distreg.design.nonlinear import Applied, Named, Tree, evaluate, leaves
from distreg.design.wiring import NUMPY, Inputs, Wiring
from distreg.families import Link
from distreg.families.links import LINKS
from distreg.formula.functions import COMPARISONS

_BALANCED = {"+", "-", "pmin", "pmax", *COMPARISONS}
_SATURATING = {"exp", "expm1", "expit", "pnorm", "tanh", "atan", "sinh", "cosh"}
_PERIODIC = {"sin", "cos", "tan"}
_INVERSES: dict[str, Callable[[Array], Array]] = {
    "negative": np.negative,
    "log": np.exp,
    "log1p": np.expm1,
    "log2": np.exp2,
    "log10": lambda x: 10.0**x,
    "sqrt": np.square,
    "cbrt": lambda x: x**3,
    "square": lambda x: np.sqrt(np.abs(x)),
    "abs": np.abs,
    "logit": LINKS["logit"].inverse,
}
_LINKS_UNDONE = {"exp": LINKS["log"], "expit": LINKS["logit"]}
# The sd of the log of a size that is "about" another: most lie within a factor of ten. Exponents
# keep closer to 1.
_LOG_SD, _EXPONENT_LOG_SD = 1.2, 0.7
# A wave may go round many times within the data.
_RADIANS = 8.0
# Rules 1 and 2 can be wrong, as for exp(a - k * x) when y is huge. Each is skipped this often.
_SKIPPED = 0.15
# A size that nothing decides is more often positive, since people write their minus signs.
_POSITIVE = 0.75


class Starts:
    """A batch of starts. All take the same turns through the expressions, with their own numbers.

    Attributes
    ----------
    values : dict of arrays
        The predictors that have a value so far, on their link scales.
    """

    def __init__(
        self,
        wiring: Wiring,
        inputs: Inputs,
        known: Mapping[str, Array],
        count: int,
        rng: np.random.Generator,
    ) -> None:
        self._wiring, self._trees = wiring, wiring.nonlinear.trees
        self._inputs, self._shape, self._rng = inputs, (count, 2), rng
        self.values = dict(known)

    @np.errstate(all="ignore")
    def aim(self, parameter: str, target: Array) -> None:
        """Give values to the quantities of a parameter, so that it is near a target."""
        self._activate(self._trees[parameter])
        self._solve(self._trees[parameter], target)

    def _natural(self, name: str) -> Array:
        own = self._value(self._trees[name]) if name in self._trees else self.values[name]
        return self._wiring.link(name).inverse(own)

    def _value(self, tree: Tree) -> Array:
        return np.broadcast_to(evaluate(tree, NUMPY, self._natural, self._inputs), self._shape)

    def _names(self, tree: Tree) -> list[str]:
        return [leaf.name for leaf in leaves(tree) if isinstance(leaf, Named)]

    def _is_open(self, tree: Tree) -> bool:
        """Say whether a tree has a quantity without a value."""
        return not {*self._wiring.sources(*self._names(tree))} <= {*self.values}

    def _has_data(self, tree: Tree) -> bool:
        own = any(leaf.columns for leaf in leaves(tree))
        return own or bool(self._wiring.nonlinear.inputs(self._names(tree)))

    def _about_one(self, positive: float = _POSITIVE, log_sd: float = _LOG_SD) -> Array:
        shape = self._shape[0], 1
        signs = np.where(self._rng.random(shape) < positive, 1.0, -1.0)
        return np.broadcast_to(signs * self._rng.lognormal(0, log_sd, shape), self._shape)

    def _like(self, values: Array) -> Array:
        """Return another row's value, which for half of the starts is only a size to go by."""
        exact = self._rng.random((self._shape[0], 1)) < 0.5
        return values[:, ::-1] * np.where(exact, 1.0, self._about_one())

    def _activate(self, tree: Tree) -> None:
        """Apply rules 1 and 2, innermost first."""
        if isinstance(tree, Named) and tree.name in self._trees:
            self._activate(self._trees[tree.name])
        if not isinstance(tree, Applied):
            return
        for arg in tree.args:
            self._activate(arg)
        if self._rng.random() < _SKIPPED:
            return
        first, last = tree.args[0], tree.args[-1]
        if tree.function in _BALANCED and self._is_open(first) != self._is_open(last):
            unknown, known = (first, last) if self._is_open(first) else (last, first)
            self._solve(unknown, self._like(self._value(known)) * np.sign(self._about_one()))
        elif tree.function in _SATURATING and self._has_data(first):
            self._solve(first, self._about_one(positive=0.5))
        elif tree.function in _PERIODIC and self._has_data(first):
            self._solve(first, _RADIANS * self._about_one(positive=1.0))
        elif tree.function == "^" and self._has_data(tree):
            self._solve(last, self._about_one(log_sd=_EXPONENT_LOG_SD))
            if self._has_data(first):
                self._solve(first, self._about_one(positive=1.0))
            else:
                self._solve(tree, np.exp(self._about_one(positive=0.5)))

    def _solve(self, tree: Tree, target: Array) -> None:
        """Give a value to each open quantity of a tree, so that the tree is about `target`."""
        if not self._is_open(tree):
            return
        if isinstance(tree, Named):
            eta = self._through(self._wiring.link(tree.name), target)
            if tree.name in self._trees:
                self._solve(self._trees[tree.name], eta)
            else:
                self.values[tree.name] = eta[:, :1]
            return
        assert isinstance(tree, Applied)
        function, args = tree.function, tree.args
        if function in ("+", "-", "*", "/", "^"):
            self._solve_pair(function, args[0], args[1], target)
        elif function in _LINKS_UNDONE:
            self._solve(args[0], self._through(_LINKS_UNDONE[function], target))
        elif function in _INVERSES:
            self._solve(args[0], _INVERSES[function](target))
        elif len(args) == 1:
            self._solve(args[0], self._about_one(positive=0.5))
        else:  # The result is one of its arguments.
            for arg in args[::-1]:
                self._solve(arg, self._like(target))

    def _through(self, link: Link, target: Array) -> Array:
        """Return a target on a link's scale. One that is out of range gives way."""
        eta = link.apply(target)
        eta = np.where(np.isfinite(eta), eta, link.apply(-target))
        return np.where(np.isfinite(eta), eta, self._about_one(positive=0.5))

    def _solve_pair(self, operator: str, left: Tree, right: Tree, target: Array) -> None:
        if self._is_open(left) and self._is_open(right):
            either = right if operator == "^" or self._rng.random() < 0.5 else left
            self._solve(either, self._like(target) if operator in "+-" else self._about_one())
        if self._is_open(left):
            other = self._value(right)
            undone = {"+": "-", "-": "+", "*": "/", "/": "*"}.get(operator)
            self._solve(
                left, NUMPY[undone](target, other) if undone else np.abs(target) ** (1 / other)
            )
        elif self._is_open(right):
            other = self._value(left)
            solutions = {
                "+": target - other,
                "-": other - target,
                "*": target / other,
                "/": other / target,
                "^": np.log(np.abs(target)) / np.log(np.abs(other)),
            }
            self._solve(right, solutions[operator])
