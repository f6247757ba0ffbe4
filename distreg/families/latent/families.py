"""Families with a hidden component or state behind each row."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.errors import DataError, OptionError
from distreg.families import registry
from distreg.families.base import Family
from distreg.families.latent.mixtures import Components, Markov, Mixture
from distreg.families.response import Response, Tensor

MOST_COMPONENTS = 12
MOST_TRANSITIONS = 100


@dataclass(frozen=True, repr=False)
class Latent(Family):
    """A mixture. Make one with `distreg.mixture`.

    Attributes
    ----------
    components : tuple of Family
    """

    distribution: Components
    components: tuple[Family, ...] = ()

    @property
    def name(self) -> str:
        """The call that makes it, such as ``mixture(gaussian, 2)``."""
        names = [component.name for component in self.components]
        shown = [names[0], str(len(names))] if len(set(names)) == 1 else names
        shown += [f"shared={list(self.shared)}"] * bool(self.shared)
        return f"{self.distribution.name}({', '.join(shown)})"

    @property
    def shared(self) -> tuple[str, ...]:
        """The parameters that the components have in common."""
        return self.distribution.shared

    @property
    def synonyms(self) -> dict[str, str]:
        """Each component's name for a shared parameter."""
        numbered = enumerate(self.components, 1)
        return {f"{x}{i}": x for i, own in numbered for x in self.shared if x in own.parameters}

    @property
    def log_locations(self) -> tuple[str, ...]:
        """The components' parameters that locate log y."""
        found = (
            name
            for component, names in zip(self.components, self.distribution.own, strict=True)
            for plain, name in zip(component.parameters, names, strict=True)
            if plain in component.log_locations
        )
        return tuple(dict.fromkeys(found))

    @np.errstate(all="ignore")
    def memberships(self, eta: Sequence[Array], response: Response) -> Array:
        """Return each row's probability of each component given the data: (draws, rows, k)."""
        d, known = self.distribution, ~np.isnan(response.y)
        natural = [self.link(name).inverse(x) for name, x in zip(self.parameters, eta, strict=True)]
        # Truncation divides all components alike.
        untruncated = replace(response, lower_bound=None, upper_bound=None)
        logs = []
        for component, inner, weight in zip(
            self.components, d.split(eta), d.shares(natural)[0], strict=True
        ):
            own = np.fmax(component.kernel(untruncated).log_density(inner), -np.inf)
            logs.append(np.log(weight) + np.where(known, own, 0.0))
        odds = np.exp(np.stack(logs, axis=-1) - np.max(logs, axis=0)[..., None])
        return odds / odds.sum(axis=-1, keepdims=True)

    def state(self) -> dict[str, Any]:
        """Return JSON values from which `from_state` makes the family again."""
        components = [component.state() for component in self.components]
        own = {"components": components, "levels": self.levels, "shared": list(self.shared)}
        return {"name": self.distribution.name} | own

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, repr=False)
class Hidden(Latent):
    """A hidden Markov model. Make one with `distreg.hmm`.

    Attributes
    ----------
    sequence, time : str or None
        The columns that separate the series, and that order each.
    """

    distribution: Markov
    sequence: str | None = None
    time: str | None = None

    @property
    def coupled(self) -> bool:
        """True: the rows are steps of a series."""
        return True

    @functools.cached_property
    def step(self) -> Family:
        """The mixture that one row follows, given the rows before it."""
        return mixture(*self.components, shared=self.shared).bind(self.levels)

    def validate(self, response: Response, name: str) -> None:
        """Also refuse what has no meaning for a step of a series."""
        if any(
            x is not None for x in (response.weights, response.lower_bound, response.upper_bound)
        ):
            raise DataError("A hidden Markov model takes no weights() and no trunc().")
        super().validate(response, name)

    def kernel(self, response: Response) -> Any:
        """Return the log likelihood of whole sequences and its gradient, as NumPy functions."""
        from distreg.families.latent.markov import Steps, steps_of

        return Steps(self.distribution, self.components, response, *steps_of(response))

    def log_likelihood(self, eta: Sequence[Tensor], response: Response) -> Tensor:
        """Return each row's log density given the rows before it."""
        from distreg.families.latent.markov import log_likelihood

        return log_likelihood(self.distribution, self.components, eta, response)

    def simulate(self, eta: Sequence[Array], response: Response, rng: np.random.Generator) -> Array:
        """Draw a path of states, and a response for each step."""
        from distreg.families.latent.forward import simulate_states

        steps, d, n = self.kernel(response), self.distribution, len(response.y)
        moves = d.moves(steps.arranged([x[None] for x in eta]))
        path = simulate_states(moves, steps.age, d.lags, np.zeros(1, np.int64), rng.random((1, n)))
        states = zip(self.components, d.split(eta), strict=True)
        each = np.array([state.simulate(own, response, rng) for state, own in states])
        return each[steps.restored(path)[0], np.arange(n)]

    @np.errstate(all="ignore")
    def memberships(self, eta: Sequence[Array], response: Response) -> Array:
        """Return each row's probability of each state given its whole sequence."""
        steps = self.kernel(response)
        eta = steps.arranged(eta)
        history = steps.smooth(steps.emit(eta)[0], self.distribution.moves(eta)).history
        return steps.restored(np.stack([steps.state(history, j) for j in range(steps.k)], axis=-1))

    def state(self) -> dict[str, Any]:
        """Return JSON values from which `from_state` makes the family again."""
        chain = {"lags": self.distribution.lags, "sequence": self.sequence, "time": self.time}
        return super().state() | {"chain": chain}


def _whole(name: str, value: Any, least: int, most: int) -> int:
    if (
        not isinstance(value, Integral)
        or isinstance(value, bool)
        or not least <= int(value) <= most
    ):
        raise OptionError(f"{name} must be a whole number from {least} to {most}, not {value!r}.")
    return int(value)


def _names_to_share(shared: Any) -> tuple[str, ...]:
    names = [shared] if isinstance(shared, str) else () if shared is None else shared
    if not isinstance(names, list | tuple | set) or not all(isinstance(x, str) for x in names):
        raise OptionError(f"shared= takes names of parameters, as in ['sigma'], not {shared!r}.")
    return tuple(names)


def _changed_links(d: Components, components: Sequence[Family]) -> tuple[tuple[str, str], ...]:
    links: dict[str, str] = {}
    for component, names in zip(components, d.own, strict=True):
        for name, link in zip(names, component.links.values(), strict=True):
            if links.setdefault(name, link) != link:
                raise OptionError(f"{name} is shared, so it needs one link in all components.")
    return tuple((name, link) for name, link in links.items() if link != d.links[name])


def mixture(*families: Any, k: int | None = None, shared: Sequence[str] = ()) -> Latent:
    """Return a finite mixture, as ``mixture(family, k)`` or ``mixture(family1, family2, ...)``.

    Its parameters are numbered: ``mu1``, ``sigma2``, ``weight2``. In a formula, ``mu`` stands for
    every component's, each with its own coefficients, and ``weight`` for the log odds of each
    component against the first.

    Parameters
    ----------
    *families : str or Family
        One family and the number of components, or the family of each.
    k : int, optional
        That number, by keyword.
    shared : sequence of str
        Parameters that all components have in common, such as ``["sigma"]``. Each has no number,
        and one formula with one set of coefficients.

    Examples
    --------
    >>> mixture("gaussian", 2).parameters
    ('mu1', 'sigma1', 'mu2', 'sigma2', 'weight2')
    >>> mixture("gaussian", 2, shared=["sigma"]).parameters
    ('mu1', 'sigma', 'mu2', 'weight2')
    """
    if k is None and len(families) == 2 and isinstance(families[1], int | float | np.number):
        return mixture(families[0], k=families[-1], shared=shared)
    if (len(families) == 1) == (k is None):
        raise OptionError("Write mixture('gaussian', 2), or mixture('gaussian', 'student').")
    count = _whole(
        "The number of components", len(families) if k is None else k, 2, MOST_COMPONENTS
    )
    components = tuple(map(registry.as_family, families)) * (count // len(families))
    d = Mixture([component.distribution for component in components], _names_to_share(shared))
    return Latent(d, _changed_links(d, components), components=components)


def hmm(
    family: Any,
    k: int,
    lags: int = 1,
    sequence: str | None = None,
    time: str | None = None,
    *,
    shared: Sequence[str] = (),
) -> Hidden:
    """Return a hidden Markov model.

    Its parameters are numbered by state: ``mu1``, ``sigma2``, and ``transition1_2`` for the move
    from state 1 to 2. In a formula, ``mu`` stands for every state's, and ``transition`` for the
    log odds of each move against staying.

    Parameters
    ----------
    family : str or Family
        The distribution of the response in each state.
    k : int
        The number of states.
    lags : {1, 2, 3}
        How many earlier states the next depends on. The first `lags` are uniform a priori.
    sequence : str, optional
        A column whose values separate independent series.
    time : str, optional
        A column of numbers or dates that orders each series; by default the rows' own order.
    shared : sequence of str
        Parameters that all states have in common, as for `mixture`.
    """
    k, lags = _whole("k", k, 2, MOST_COMPONENTS), _whole("lags", lags, 1, 3)
    if (count := k**lags * (k - 1)) > MOST_TRANSITIONS:
        raise OptionError(
            f"{k} states with lags={lags} make {count} transition parameters; the limit is "
            f"{MOST_TRANSITIONS}. Use fewer states or lags."
        )
    for name, column in (("sequence", sequence), ("time", time)):
        if not isinstance(column, str | None):
            raise OptionError(f"{name}= takes the name of a column, not {column!r}.")
    components = (registry.as_family(family),) * k
    d = Markov([component.distribution for component in components], lags, _names_to_share(shared))
    return Hidden(
        d, _changed_links(d, components), components=components, sequence=sequence, time=time
    )


def to_state(family: Family) -> dict[str, Any]:
    """Return `Family.state`, marked so that `from_state` tells own families from built-in ones."""
    if not isinstance(family, Latent):
        return registry.to_state(family)
    return family.state() | {"components": [registry.to_state(x) for x in family.components]}


def from_state(state: Mapping[str, Any], given: Any = None) -> Family:
    """Make a family again from its `Family.state`.

    Parameters
    ----------
    state : dict
        What `Family.state` or `to_state` returned.
    given : Family or Distribution, optional
        The user's own family, if the state is of one that is not registered, or has it as a part.
    """
    if "components" not in state:
        return registry.from_state(state, given)
    own = getattr(given, "components", [] if given is None else [registry.as_family(given)])
    by_name = {component.name: component for component in own}
    components = [registry.from_state(x, by_name.get(x["name"])) for x in state["components"]]
    shared = state.get("shared", ())
    if "chain" in state:
        chain = hmm(components[0], len(components), **state["chain"], shared=shared)
        return chain.bind(state["levels"])
    return mixture(*components, shared=shared).bind(state["levels"])
