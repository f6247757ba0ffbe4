"""Distributions whose rows each come from one of several components."""

# Distribution documents the methods.
# ruff: noqa: D102

import functools
import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt

from distreg.arrays import Array
from distreg.errors import OptionError, check_choice
from distreg.families.defaults import Default, Sample
from distreg.families.distribution import Distribution
from distreg.families.numerics import numeric
from distreg.families.numerics.stable import complement, log, log_add
from distreg.families.response import Support, Tensor

# Stands for the log of zero, and keeps gradients finite.
_NEVER = -1e30


def _clear_of_collapse(name: str, default: Default, sample: Sample) -> Default:
    """Give a spread a prior that vanishes at zero, where a component would sit on one value.

    The floor rises with the ties in rounded data, which would otherwise draw it there.
    """
    values, codes = np.unique(sample.y, return_inverse=True)
    gap = np.median(np.diff(values)) if len(values) > 1 else 0.0
    floor = np.clip(np.bincount(codes, sample.weights).max() * gap / (2 * sample.sd), 0.05, 0.5)
    guarded = replace(default, resolution=float(gap / (2 * sample.sd)))
    if name == "sigma":
        beta = floor * math.exp(default.centre)
        return replace(guarded, natural=("InverseGamma", {"alpha": 1, "beta": beta}))
    if name in ("shape", "phi"):
        beta = math.exp(default.centre) / floor**2
        return replace(guarded, natural=("Weibull", {"alpha": 0.5, "beta": beta}))
    return default


def _check_shared(parts: Sequence[Distribution], shared: Collection[str]) -> None:
    every = dict.fromkeys(name for part in parts for name in part.links)
    for name in shared:
        check_choice("parameter to share:", name, every)
        links = [part.links[name] for part in parts if name in part.links]
        if len(links) < 2:
            raise OptionError(f"Only one component has {name}, so it cannot be shared.")
        if len(set(links)) > 1:
            raise OptionError(
                f"{name} differs in range between the components, so it cannot be shared."
            )
    if every.keys() <= set(shared) and all(part == parts[0] for part in parts):
        raise OptionError("Components that share every parameter are all the same. Share fewer.")


class Components(Distribution):
    """What mixtures and hidden Markov chains share: numbered copies of distributions.

    A `shared` parameter has no number, and serves every component that has one of its name.

    After the components' parameters come those of the probabilities. Each of `choices` is one
    distribution over the components, with a name for each probability, and the component that the
    others' odds are taken against.
    """

    alias: str
    start: float

    def __init__(
        self,
        parts: Sequence[Distribution],
        choices: dict[Any, tuple[list[str], int]],
        shared: Collection[str] = (),
    ) -> None:
        _check_shared(parts, shared)
        self.parts, self.choices = tuple(parts), choices
        self.own = [
            [name if name in shared else f"{name}{i}" for name in part.links]
            for i, part in enumerate(parts, 1)
        ]
        links, aliases = dict[str, str](), dict[str, tuple[str, ...]]()
        for part, names in zip(parts, self.own, strict=True):
            links |= zip(names, part.links.values(), strict=True)
            for plain, name in zip(part.links, names, strict=True):
                if plain not in shared:
                    aliases[plain] = (*aliases.get(plain, ()), name)
        self.shared = tuple(name for name in links if name in shared)
        self._places = [[list(links).index(name) for name in names] for names in self.own]
        self._first_choice = len(links)
        renamed = [
            dict(zip(p.links, own, strict=True)) for p, own in zip(parts, self.own, strict=True)
        ]
        self.scales = {
            names[location]: names[scale]
            for part, names in zip(parts, renamed, strict=True)
            for location, scale in part.scales.items()
            if location in names and scale in names
        }
        free = [name for names, base in choices.values() for name in names if name != names[base]]
        self.links = links | dict.fromkeys(free, "logit" if len(parts) == 2 else "log_ratio")
        self.aliases = aliases | {self.alias: tuple(free)}
        if len(parts) == 2:
            self.aliases |= {names[base]: (names[1 - base],) for names, base in choices.values()}
        self.needs_trials, self.response_kind = parts[0].needs_trials, parts[0].response_kind
        self.needs_decision = parts[0].needs_decision
        self.support, self.atoms = self._common_support(), parts[0].atoms

    def _common_support(self) -> Support:
        first = self.parts[0]
        for part in self.parts:
            if isinstance(part, Components) or part.response_kind in ("ordered", "nominal"):
                raise OptionError(f"The {part.name} family cannot be a component.")
            kinds = [
                (d.support.discrete, d.needs_trials, d.needs_decision, d.response_kind, d.atoms)
                for d in (first, part)
            ]
            if kinds[0] != kinds[1]:
                raise OptionError(
                    f"{first.name} and {part.name} describe different kinds of response, so they "
                    "cannot be components of one model."
                )
        supports = [part.support for part in self.parts]
        widest = max(supports, key=lambda s: (-s.lower, s.upper, s.closed))
        return replace(widest, upper=max(s.upper for s in supports))

    def split(self, values: Sequence[Any]) -> list[tuple[Any, ...]]:
        """Return the arguments of each component, from those of the whole."""
        trials = tuple(values[len(self.links) :])
        return [(*(values[k] for k in places), *trials) for places in self._places]

    def odds(self, values: Sequence[Any]) -> list[list[Any]]:
        """Return the parameters of each choice, with None in the place of its base."""
        rest = iter(values[self._first_choice :])
        return [
            [None if j == base else next(rest) for j in range(len(names))]
            for names, base in self.choices.values()
        ]

    def shares(self, values: Sequence[Any]) -> list[list[Any]]:
        """Return the probabilities of each choice, from parameters on their natural scale."""
        result = []
        for odds in self.odds(values):
            given = [np.nan if x is None else x for x in odds]
            others = sum(x for x in odds if x is not None)
            base, total = (1 - others, 1.0) if len(odds) == 2 else (1.0, 1 + others)
            result.append(
                [(base if x is None else y) / total for x, y in zip(odds, given, strict=True)]
            )
        return result

    def derived(self, *values: Any) -> dict[str, Array]:
        shares = self.shares([np.nan if x is None else x for x in values])
        names = [name for names, _ in self.choices.values() for name in names]
        return dict(zip(names, itertools.chain(*shares), strict=True))

    def defaults(self, sample: Sample) -> list[Default]:
        defaults: dict[str, Default] = {}
        for part, names in zip(self.parts, self.own, strict=True):
            usual = zip(names, part.links.items(), part.defaults(sample), strict=True)
            for name, (plain, link), default in usual:
                spread = link == "log" and not self.support.discrete and not default.natural
                # The other components' rows keep a shared spread from collapsing.
                guarded = spread and name not in self.shared
                own = _clear_of_collapse(plain, default, sample) if guarded else default
                defaults.setdefault(name, own)
        return [defaults.get(name, Default(self.start, 0.6, 1.5)) for name in self.links]

    def renumbering(self, order: Sequence[int]) -> Array:
        """Return the matrix that gives the linear predictors when `order[i]` is called i."""
        place = {name: j for j, name in enumerate(self.links)}
        matrix = np.zeros((len(place), len(place)))
        for new, old in enumerate(order):
            matrix[[place[x] for x in self.own[new]], [place[x] for x in self.own[old]]] = 1
        for history, (names, base) in self.choices.items():
            before, _ = self.choices[tuple(order[state] for state in history)]
            for j, name in enumerate(names):
                for source, sign in ((before[order[j]], 1), (before[order[base]], -1)):
                    if name in place and source in place:
                        matrix[place[name], place[source]] += sign
        return matrix


class Mixture(Components):
    """Each row's component is independent of the others'."""

    name, alias, start = "mixture", "weight", 0.0

    def __init__(self, parts: Sequence[Distribution], shared: Collection[str] = ()) -> None:
        super().__init__(parts, {(): ([f"weight{j + 1}" for j in range(len(parts))], 0)}, shared)
        if all(part.precision_powers for part in parts):
            self.precision_powers = {
                name: part.precision_powers[plain]
                for part, names in zip(parts, self.own, strict=True)
                for plain, name in zip(part.links, names, strict=True)
                if plain in part.precision_powers
            }

    def _mix(self, method: str, y: Tensor, values: tuple[Tensor, ...], *data: Tensor) -> Tensor:
        _, *odds = self.odds(values)[0]
        if len(odds) == 1:
            weights = [log(complement(odds[0])), log(odds[0])]
        else:
            total = pt.softplus(functools.reduce(log_add, map(log, odds)))
            weights = [-total, *(log(x) - total for x in odds)]
        terms = [
            weight + _within(part, self.support, method, y, *data, *inner)
            for weight, part, inner in zip(weights, self.parts, self.split(values), strict=True)
        ]
        return functools.reduce(log_add, terms)

    def logpdf(self, y: Tensor, *values: Tensor) -> Tensor:
        return self._mix("logpdf", y, values)

    def logcdf(self, y: Tensor, *values: Tensor) -> Tensor:
        return self._mix("logcdf", y, values)

    def logsf(self, y: Tensor, *values: Tensor) -> Tensor:
        return self._mix("logsf", y, values)

    def decided_logpdf(self, y: Tensor, decision: Tensor, *values: Tensor) -> Tensor:
        return self._mix("decided_logpdf", y, values, decision)

    def decided_between(self, low: Tensor, high: Tensor, decision: Tensor, *x: Tensor) -> Tensor:
        return self._mix("decided_between", low, x, high, decision)

    def _each(self, values: tuple[Array, ...]) -> Any:
        return zip(self.shares(values)[0], self.parts, self.split(values), strict=True)

    def mean(self, *values: Array) -> Any:
        return sum(weight * part.mean(*inner) for weight, part, inner in self._each(values))

    def guess(self, *values: Array) -> Any:
        return sum(weight * part.guess(*inner) for weight, part, inner in self._each(values))

    def mean_between(self, low: Array, high: Array, *values: Array) -> Array:
        total, mean = numeric.log_between(self, low, high, *values), np.zeros(())
        for weight, part, inner in self._each(values):
            share = weight * np.exp(numeric.log_between(part, low, high, *inner) - total)
            mean = mean + np.where(share == 0, 0.0, share * part.mean_between(low, high, *inner))
        return mean

    def random(self, rng: np.random.Generator, *values: Array) -> Array:
        left, y = rng.random(values[0].shape), np.zeros(values[0].shape)
        for weight, part, inner in self._each(values):
            y, left = np.where(left >= 0, part.random(rng, *inner), y), left - weight
        return y

    def resolve(self, given: dict[str, Any]) -> tuple[Distribution, dict[str, Any]]:
        """Take all the weights, the first too, as probabilities."""
        names, _ = self.choices[()]
        if not given.keys() >= set(names):
            return self, given
        weights = [np.asarray(given[name], float) for name in names]
        scale = sum(weights) if len(names) == 2 else weights[0]
        rest = {name: x for name, x in given.items() if name != names[0]}
        return self, rest | {
            name: x / scale for name, x in zip(names[1:], weights[1:], strict=True)
        }


def _within(part: Distribution, support: Support, method: str, y: Tensor, *inner: Tensor) -> Tensor:
    """Call a method of a component at a value in `support`, which may be outside its own."""
    own = part.support
    if own == support:
        return getattr(part, method)(y, *inner)
    below, above = y <= own.lower, y >= own.upper
    inside = getattr(part, method)(pt.switch(below | above, 0.5, y), *inner)
    low, high = (0.0 if method == name else _NEVER for name in ("logsf", "logcdf"))
    return pt.switch(below, low, pt.switch(above, high, inside))


class Markov(Components):
    """Each row's component depends on those of the last `lags` rows. Odds are against staying."""

    name, alias, start = "hmm", "transition", -1.5

    def __init__(
        self, parts: Sequence[Distribution], lags: int, shared: Collection[str] = ()
    ) -> None:
        self.lags, states = lags, range(len(parts))
        choices = {
            history: (
                ["transition" + "_".join(str(s + 1) for s in (*history, j)) for j in states],
                history[-1],
            )
            for history in itertools.product(states, repeat=lags)
        }
        super().__init__(parts, choices, shared)

    def moves(self, eta: Sequence[Any]) -> Array:
        """Return the transition probabilities, of (chains, steps or 1, histories, states)."""
        flat = [x for choice in self.odds(eta) for x in choice]
        logs = np.array(np.broadcast_arrays(*(0.0 if x is None else x for x in flat)))
        logs = logs.reshape(-1, len(self.parts), *logs.shape[1:])
        odds = np.exp(logs - logs.max(axis=1, keepdims=True))
        return (odds / odds.sum(axis=1, keepdims=True)).transpose(2, 3, 0, 1).copy()

    def resolve(self, given: dict[str, Any]) -> tuple[Distribution, dict[str, Any]]:
        raise OptionError(
            "In a hidden Markov model a row's distribution depends on the rows before it. "
            "Use the methods of a fit, or distreg.mixture for a single step."
        )
