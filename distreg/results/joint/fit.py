"""The fit of several responses, and the `Fit` of each."""

import operator
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import pandas as pd

from distreg.data.frames import is_partitioned
from distreg.data.text import join_names
from distreg.draws.draws import Draws
from distreg.errors import OptionError, check_choice
from distreg.results import summaries
from distreg.results.base import Fitted
from distreg.results.comparison import methods as comparing
from distreg.results.comparison.scores import CrossValidation
from distreg.results.fit import Fit
from distreg.results.intervals import Seed
from distreg.results.joint import rows, storage, validation, views


def _kfold(
    fit: Any,
    k: int | None = None,
    *,
    by: Any = None,
    method: str | None = None,
    draws: int | None = None,
    chains: int | None = None,
    cores: int | None = None,
    seed: Seed = None,
    progress: bool = True,
) -> CrossValidation:
    """Cross-validate by refitting all responses without some whole rows. See `Fit.kfold`."""
    name = None if fit.joint is None else fit.model.structure.response.name
    rng = comparing.fold_generator(k, seed, progress)
    options = comparing.settings(fit, method, draws, chains, cores)
    result = validation.cross_validate(fit.joint or fit, name, k, by, rng, options, progress)
    return comparing.reported(result)


class ResponseFit(Fit):
    """One response of a `JointFit`, under the joint posterior."""

    def __reduce__(self) -> tuple[Any, ...]:
        if self.joint is None:
            return Fit, (self.model, self.draws)
        return operator.getitem, (self.joint, self.model.structure.response.name)

    def loo(self) -> CrossValidation:  # type: ignore[override]
        """Score this response in each row, under the posterior without any of that row."""
        return comparing.reported_copy(validation.leave_rows_out_of_one(self))

    def true_values(
        self, name: str | None = None, new: Any = None, *, prob: float = 0.95
    ) -> pd.DataFrame:
        """Return `Fit.true_values`; by default its own, if it is an uncertain predictor."""
        if guest := self.joint.model.guests.get(self.model.structure.response.name):
            return self.joint.true_values(name or guest.name, new, prob=prob)
        return super().true_values(name, new, prob=prob)

    kfold = _kfold  # type: ignore[assignment]

    def refit(self, *args: Any, **options: Any) -> Fit:  # type: ignore[override]
        """Fit all the responses again, and return this one's part."""
        return self.joint.refit(*args, **options)[self.model.structure.response.name]

    def save(self, *args: Any, **options: Any) -> None:  # type: ignore[override]
        """Refuse: the whole fit is what is saved."""
        raise OptionError("One response cannot be saved apart from the others. Save the whole fit.")


def _side_by_side(method: str) -> Callable[..., pd.DataFrame]:
    def each(fit: "JointFit", new: Any = None, *args: Any, **options: Any) -> pd.DataFrame:
        if is_partitioned(new):
            raise OptionError(f"For a Dask DataFrame, ask one response: fit['a'].{method}(new).")
        new = fit.model.data if new is None else new
        tables = {name: getattr(fit[name], method)(new, *args, **options) for name in fit}
        if len({x.columns.nlevels if x.ndim > 1 else 0 for x in tables.values()}) > 1:
            raise OptionError(
                "Some of these responses give a column for each category. Ask one at a time: "
                f"fit[{fit.model.responses[0]!r}].{method}()."
            )
        return pd.concat(tables, axis=1, names=["response"])

    each.__name__ = each.__qualname__ = method
    each.__doc__ = f"Return `Fit.{method}` of each response, side by side under its name."
    return each


def _one_below_another(method: str) -> Callable[..., pd.DataFrame]:
    def each(fit: "JointFit", *args: Any, **options: Any) -> pd.DataFrame:
        tables = {name: getattr(fit[name], method)(*args, **options) for name in fit}
        return pd.concat(tables, names=["response"])

    each.__name__ = each.__qualname__ = method
    each.__doc__ = f"Return `Fit.{method}` of each response, under its name in the index."
    return each


class JointFit(Fitted):
    """A model of several responses, and draws from its posterior.

    `distreg.fit` returns one for a list of formulas. ``fit["a"]`` is the `Fit` of the response a,
    with all its methods and plots.

    Attributes
    ----------
    model : JointModel
    draws : Draws
    """

    model: Any

    def __init__(self, model: Any, draws: Draws) -> None:
        super().__init__(model, draws)
        self._members: dict[str, Fit] = {}

    def __getitem__(self, name: str) -> Fit:
        columns = {own.design.response.column: x for x, own in self.model.settled.items()}
        name = name if name in self.model.responses else columns.get(name, name)
        check_choice("response", name, self.model.responses)
        if name not in self._members:
            self._members[name] = ResponseFit(*self.model.member(name, self.draws))
            self._members[name].joint = self
        return self._members[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.model.responses)

    def __getattr__(self, name: str) -> Any:
        advice = ""
        if not name.startswith("_") and hasattr(Fit, name):
            advice = f" That is for one response: fit[{self.model.responses[0]!r}].{name}."
        raise AttributeError(f"A fit of several responses has no {name!r}.{advice}")

    # The posterior's own variables.
    summary = views.summary
    edf = summaries.edf
    coefficients = _one_below_another("coefficients")
    hypothesis = views.hypothesis
    r2 = _one_below_another("r2")
    correlation = views.correlation
    diagnostics = views.diagnostics
    sensitivity = views.sensitivity

    # A result for each row and response.
    predict = _side_by_side("predict")
    predict_draws = _side_by_side("predict_draws")
    quantile = _side_by_side("quantile")
    cdf = _side_by_side("cdf")
    zscore = _side_by_side("zscore")
    crps = _side_by_side("crps")
    parameters = _side_by_side("parameters")

    def true_values(
        self, name: str | None = None, new: Any = None, *, prob: float = 0.95
    ) -> pd.DataFrame:
        """Return `Fit.true_values`, of the response that has this uncertain predictor."""
        each = {
            x: own.design.uncertain
            for x, own in self.model.settled.items()
            if x not in self.model.guests
        }
        hosts = [
            x
            for x, own in each.items()
            if any(name is None or str(name) in (y.name, y.label) for y in own)
        ]
        if len(hosts) > 1:
            raise OptionError(
                f"{join_names(hosts)} each estimate their own true values. Ask one of them: "
                f"fit[{hosts[0]!r}].true_values()."
            )
        return self[hosts[0] if hosts else max(each, key=lambda x: len(each[x]))].true_values(
            name, new, prob=prob
        )

    # Whole rows.
    log_density = rows.log_density
    simulate = rows.simulate
    kfold = _kfold
    refit = comparing.refit

    def loo(self) -> CrossValidation:
        """Estimate how well all the responses of each row are predicted. See `Fit.loo`."""
        return comparing.reported_copy(validation.leave_rows_out(self))

    # Other forms of the fit.
    save = storage.save
    to_idata = views.to_idata
    idata = cached_property(views.idata)

    def __repr__(self) -> str:
        return views.overview(self).text()

    def _repr_html_(self) -> str:
        return views.overview(self).html()
