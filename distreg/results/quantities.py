"""What a user can ask for by name: the mean, a parameter, or a quantile."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array, Mask
from distreg.covariates.inverse import Inverse, inverse_of
from distreg.design import Wiring
from distreg.errors import OptionError, check_choice
from distreg.families import Compositional, Family, Latent
from distreg.families.links import domain
from distreg.results.conditional import Conditional
from distreg.results.estimates import estimate
from distreg.results.intervals import probabilities
from distreg.results.survival.beyond import checked_mean

AS_TYPED = Inverse()


@dataclass(frozen=True)
class Quantity:
    """A function of each row's distribution.

    Attributes
    ----------
    label : str
    draws : callable
        From a `Conditional` to (draws, rows), or to (draws, categories, rows).
    needs : dict
        Keywords for `Fitted._query`.
    categories : tuple or None
    kind : {"mean", "quantile", "parameter"}
    exponential : tuple of str
        The parameters in whose linear predictors it may grow exponentially.
    bounded, angle : bool
        Whether it has a finite range, and whether it is a direction.
    back : Inverse
        From the response as the formula writes it to the quantity's own scale.
    """

    label: str
    draws: Callable[[Conditional], Array]
    needs: dict[str, Any] = field(default_factory=dict)
    categories: tuple[Any, ...] | None = None
    kind: str = "parameter"
    exponential: tuple[str, ...] = ()
    bounded: bool = False
    angle: bool = False
    back: Inverse = AS_TYPED

    @np.errstate(all="ignore")
    def depends_on(self, c: Conditional, parameter: str) -> Mask:
        """Mark the rows where it changes with a parameter. A gaussian mean ignores sigma."""
        if parameter not in c.eta:  # as in the mixture that stands for a hidden Markov model
            return np.ones(c.shape[1], bool)
        central = c.central()
        # In proportion too, since a quantity of nl() may have any units.
        eta = central.eta[parameter]
        moved = replace(central, eta=central.eta | {parameter: eta + 0.1 + 1e-3 * np.abs(eta)})
        same = np.isclose(self.draws(moved), self.draws(central), rtol=1e-9, atol=0)
        return ~same.reshape(-1, c.shape[1]).all(axis=0)

    def heavy(self, c: Conditional) -> Mask:
        """Mark the rows whose posterior mean a few draws would rule.

        An unseen group's effect is normal given its sd, and the posterior of an sd has a tail that
        falls only as a power. The exponential of such an effect has no mean, and nor has that of a
        smooth beyond the data.
        """
        marks = np.zeros(c.shape[1], bool)
        for parameter, rows in c.from_prior.items():
            if parameter in self.exponential:
                marks |= rows & self.depends_on(c, parameter)
        return marks

    def describe(self, c: Conditional, interval: Array) -> Array:
        """Stack its estimate, sd and interval at each row."""
        kinds = {"bounded": self.bounded, "angle": self.angle}
        return estimate(self.draws(c), interval, heavy=self.heavy(c), **kinds)


def categories_of(family: Family) -> tuple[Any, ...] | None:
    """Return the categories of a family that predicts a probability for each."""
    return family.levels if family.response_kind in ("ordered", "nominal") else None


def derived_names(family: Family) -> list[str]:
    """Name the further quantities that a family computes from its parameters."""
    return list(family.derived(**dict.fromkeys(family.parameters, np.full((1, 1), np.nan))))


def _sources(family: Family, derived: str) -> list[str]:
    """Name the parameters without which a derived quantity is unknown."""
    known = dict.fromkeys(family.parameters, np.full(1, 0.5))
    without = {name: family.derived(**known | {name: np.full(1, np.nan)}) for name in known}
    return [name for name, values in without.items() if np.isnan(values[derived]).all()]


def linked(model: Wiring, parameter: str) -> str:
    """Name a parameter's linear predictor, such as "log(sigma)"."""
    link = model.links[parameter]
    return parameter if link == "identity" else f"{link}({parameter})"


def require_order(family: Family, subject: str) -> None:
    """Refuse what has no meaning for categories without an order."""
    if isinstance(family, Compositional):
        raise OptionError(
            f"The {family.name} family has several columns, which together have no {subject}. "
            "quantile() and plot_centiles() give those of each."
        )
    if family.response_kind == "nominal":
        raise OptionError(
            f"The categories of the {family.name} family have no order, so they have no "
            f"{subject}. Use predict() for their probabilities, or log_density() for a score."
        )


def way_back(model: Wiring, scale: str) -> Inverse:
    """Return what takes the response, as the formula writes it, to a `scale` of the user's."""
    check_choice("scale", scale, ("response", "original"))
    family = model.family
    if scale == "response" or family.levels is not None:
        return AS_TYPED
    back = inverse_of(model.y)
    if back.steps and (family.discrete or family.angles):
        raise OptionError(
            f"scale='original' is for a continuous response on a line, and the {family.name} "
            f"family does not take {model.y.label} for one."
        )
    return back


def quantity(model: Wiring, what: Any, scale: str = "response", *others: str) -> Quantity:
    """Look up `what`. `others` are further names that the caller takes, for the error to list.

    None stands for what the family is fitted for: the mean, or a quantile regression's quantile.
    """
    check_choice("scale", scale, ("response", "link", "original"))
    family, derived = model.family, derived_names(model.family)
    what = family.synonyms.get(what, what) if isinstance(what, str) else what
    if what is not None and not isinstance(what, Real):
        check_choice("what", what, ["mean", "median", *others, *model.links, *derived])
    if scale == "original" and what in (*model.links, *derived):
        raise OptionError(
            f"scale='original' is for the response, and {what!r} is a parameter of "
            f"{model.y.label}. Write what='mean', 'median' or a probability."
        )
    # A parameter may stand for odds, and lend its name to the probability that follows from them.
    if what in model.links and (scale == "link" or what not in derived):
        return _parameter(model, what) if scale == "response" else _predictor(model, what)
    if scale == "link":
        raise OptionError(
            f"scale='link' is for a parameter, and {what or 'mean'!r} has no link. "
            f"Write what={family.parameters[0]!r}."
        )
    if what in derived:
        return _derived(family, what)
    back = way_back(model, scale)
    if what == "median" or isinstance(what, Real):
        require_order(family, "quantiles")
        (q,) = probabilities("A quantile's probability", 0.5 if what == "median" else what)
        level = back.level(q)
        return _of_response(
            model, f"{q:g} quantile", lambda c: back(c.quantile(level)), back, thin=True
        )
    if what is None and (target := family.distribution.target_quantile):
        # The rest of such a distribution is a working model, so groups' quantiles are averaged.
        own = _averaged(lambda c: back(c.quantile(target)))
        return _of_response(model, f"{back.level(target):g} quantile", own, back)
    if back.steps:
        own = _averaged(lambda c: c.mean_of(back))
        return replace(_of_response(model, "mean", own, back, thin=True), kind="mean")
    return _mean(model)


type _Draws = Callable[[Conditional], Array]


def _averaged(function: _Draws) -> _Draws:
    return lambda c: c.expect(function)


def _predictor(model: Wiring, name: str) -> Quantity:
    def value(c: Conditional) -> Array:
        return np.broadcast_to((c.linked if name in c.linked else c.confined)[name], c.shape)

    # An expression is not linear in the groups' effects, so its average is not its value at zero.
    draws = _averaged(value) if name in model.nonlinear.trees else value
    return Quantity(linked(model, name), draws, {"parameters": [name], "response": "none"})


def _parameter(model: Wiring, name: str) -> Quantity:
    family, errors = model.family, model.errors
    # The residual beside known errors goes by the name of the scale, as in the summary.
    apart = name not in family.parameters or bool(
        errors and errors.residual and name == errors.scale
    )

    def value(c: Conditional) -> Array:
        own = model.link(name).inverse(c.linked[name]) if apart else c.parameters[name]
        return np.broadcast_to(own, c.shape)

    def direction(c: Conditional) -> Array:
        return np.angle(c.expect(lambda group: np.exp(1j * value(group))))

    return Quantity(
        name,
        direction if name in family.angles else _averaged(value),
        {"parameters": [name], "response": "none"},
        exponential=_exponential(model, [name], [name] * (model.links[name] == "log")),
        bounded=bool(
            np.isfinite(domain(family.distribution.links.get(name, model.links[name]))).all()
        ),
        angle=name in family.angles,
    )


def _exponential(model: Wiring, names: Sequence[str], logged: Sequence[str]) -> tuple[str, ...]:
    """Return the predictors behind the `logged`, and behind the logged quantities of `names`."""
    reached = model.nonlinear.reached(names)
    return model.sources(*logged, *(x for x in reached if model.nonlinear.links.get(x) == "log"))


def _derived(family: Family, name: str) -> Quantity:
    return Quantity(
        name,
        _averaged(lambda c: np.broadcast_to(family.derived(**c.parameters)[name], c.shape)),
        {"parameters": _sources(family, name), "response": "none"},
        bounded=isinstance(family, Latent),  # whose derived quantities are probabilities
    )


def _of_response(
    model: Wiring, label: str, draws: _Draws, back: Inverse = AS_TYPED, **needs: Any
) -> Quantity:
    """Return a quantity in the units of y: by default a quantile."""
    family = model.family
    support = family.distribution.support
    bounded = family.needs_trials or bool(np.isfinite([support.lower, support.upper]).all())
    # The precision of a proportion has a log link, but cannot make the proportion explode.
    exponential = [
        name
        for name in family.exponential
        if not bounded or domain(family.distribution.links[name]) == (0, 1)
    ]
    if back.exponential and not bounded:
        exponential = list(family.parameters)
    sources = _exponential(model, () if bounded else family.parameters, exponential)
    bounded |= bool(np.isfinite(back(np.array([support.lower, support.upper]))).all())
    return Quantity(label, draws, needs, None, "quantile", sources, bounded, back=back)


def _mean(model: Wiring) -> Quantity:
    family = model.family
    if categories := categories_of(family):
        each = _averaged(Conditional.probabilities)
        needs = {"response": "none"} if isinstance(family, Compositional) else {}
        return Quantity("probability", each, needs, categories, kind="mean", bounded=True)
    if family.angles:
        return Quantity(
            "mean", lambda c: np.angle(c.expect(Conditional.resultant)), kind="mean", angle=True
        )
    return replace(_of_response(model, "mean", checked_mean), kind="mean")


def as_response(family: Family, table: pd.DataFrame) -> pd.DataFrame:
    """Turn a table of category codes into the data's own labels. True and False stay 1 and 0."""
    if family.levels is None:
        return table
    codes = np.nan_to_num(table.to_numpy(), nan=-1).astype(int)
    if all(isinstance(level, Real) for level in family.levels):
        return pd.DataFrame(np.array([*family.levels, np.nan])[codes], table.index, table.columns)
    dtype = pd.CategoricalDtype(family.levels, ordered=family.response_kind == "ordered")
    columns = {j: pd.Categorical.from_codes(x, dtype=dtype) for j, x in enumerate(codes.T)}
    return pd.DataFrame(columns, table.index).set_axis(table.columns, axis=1)
