"""The result of cross-validation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array
from distreg.families import Response
from distreg.model.specification import Specification
from distreg.results.pages import Page, Section


@np.errstate(all="ignore")
def total(scores: Array, weights: Array, clusters: Any = None) -> tuple[float, float]:
    """Return the weighted sum of the scores that are not NaN, and its standard error.

    A row of weight 2 counts as two independent rows. Given the code of each row's cluster, the
    clusters are what is independent.
    """
    weights = np.where(np.isnan(scores), 0.0, weights)
    scores = np.where(weights > 0, scores, 0.0)
    deviations = scores - weights @ scores / weights.sum()
    squares, count = weights @ deviations**2, float(weights.sum())
    if clusters is not None:
        sums = np.bincount(clusters, weights * deviations)
        squares, count = sums @ sums, len(np.unique(clusters[weights > 0]))
    # ArviZ divides by n - 1, which weights that sum to one would make zero.
    return float(weights @ scores), float(np.sqrt(squares * count / max(count - 1, count / 2)))


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """How well a model predicts rows that it did not see. It prints as a report.

    Attributes
    ----------
    kind : {"loo", "kfold"}
    pointwise : DataFrame
        For each training row: its ``weight``; the log predictive density of one copy of it, held
        out (``elpd``, NaN if it could not be) and not (``lpd``); and its ``pareto_k`` or ``fold``,
        which is 0 for the early rows that a study of the future only fits.
    problems : tuple of str
        Why the estimate cannot be trusted, and what to do. Empty if it can.
    model : Model
    response : Response
        What was scored.
    k : int or None
        The number of folds.
    clusters : ndarray or None
        The code of each row's group, if whole groups were held out.
    good_k : float or None
        The Pareto k above which importance sampling is unreliable, for this number of draws.
    """

    kind: str
    pointwise: pd.DataFrame
    problems: tuple[str, ...]
    model: Specification
    response: Response
    k: int | None = None
    clusters: Any = None
    good_k: float | None = None

    @property
    def units(self) -> Any:
        """The code of each row's independent unit; None if that is each copy of a row."""
        response = self.model.structure.response
        if self.clusters is None and response.weights and not response.repeats_rows:
            return np.arange(len(self.pointwise))
        return self.clusters

    def _total(self, scores: pd.Series) -> tuple[float, float]:
        return total(scores.to_numpy(), self.pointwise["weight"].to_numpy(), self.units)

    @property
    def elpd(self) -> float:
        """The expected log predictive density, summed over the rows. Higher is better."""
        return self._total(self.pointwise["elpd"])[0]

    @property
    def se(self) -> float:
        """The standard error of `elpd`."""
        return self._total(self.pointwise["elpd"])[1]

    @property
    def p(self) -> float:
        """The effective number of parameters: how much better the rows score when not held out."""
        return self._total(self.pointwise["lpd"] - self.pointwise["elpd"])[0]

    @property
    def elpd_i(self) -> pd.Series:
        """Each row's share of `elpd`, its weight included."""
        return (self.pointwise["elpd"] * self.pointwise["weight"]).rename("elpd_i")

    @property
    def pareto_k(self) -> pd.Series | None:
        """Each row's Pareto k, for `loo`."""
        return self.pointwise.get("pareto_k")

    @property
    def warning(self) -> bool:
        """Whether there are `problems`."""
        return bool(self.problems)

    @property
    def each(self) -> "dict[str, CrossValidation]":
        """By response, a result whose model and response are that one's."""
        return {self.model.structure.response.name: self}

    def _page(self) -> Page:
        rows, scored = len(self.pointwise), int(self.pointwise["elpd"].count())
        facts = {
            "Formula": "; ".join(" ".join(x.model.formula.split()) for x in self.each.values()),
            "Scores": ", ".join(self.each),
            "Rows": f"{scored:,} of {rows:,}" if scored < rows else f"{scored:,}",
        }
        if tables := self.model.imputations:
            facts["Tables"] = f"the mean over {tables.count:,} imputed"
            if tables.imputed(self.model.structure.response.y.columns).to_numpy().any():
                facts["Tables"] += "; an imputed response is not scored"
        if self.pareto_k is None:
            title, fine = "K-fold cross-validation", "Every refit passed its checks."
            facts["Folds"] = f"{self.k:,}"
            if self.pointwise["fold"].min() == 0:
                facts["Folds"] += ", each a period that is predicted from its past"
            if self.clusters is not None:
                facts["Folds"] += f", of {self.clusters.max() + 1:,} whole groups"
        else:
            title = "Leave-one-out cross-validation, by importance sampling"
            fine = (
                f"Reliable: the largest Pareto k is {self.pareto_k.max():.2f}, and the limit "
                f"{self.good_k:.2f}."
            )
        numbers = [
            ["elpd (higher is better)", f"{self.elpd:,.1f}", f"{self.se:,.1f}"],
            ["p (effective parameters)", f"{self.p:,.1f}", ""],
        ]
        # With whole groups held out, p is mostly the loss from not knowing their effects.
        section = Section("", ["estimate", "se"], numbers if self.clusters is None else numbers[:1])
        return Page(title, facts, not self.problems, self.problems or [fine], [section])

    def __repr__(self) -> str:
        return self._page().text()

    def _repr_html_(self) -> str:
        return self._page().html()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class JointValidation(CrossValidation):
    """The scores of all the responses of each row. `model` and `response` are the first one's."""

    responses: dict[str, CrossValidation]

    @property
    def each(self) -> dict[str, CrossValidation]:  # noqa: D102
        return self.responses
