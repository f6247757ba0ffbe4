"""The estimator for a response that is a number."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from distreg.arrays import Array
from distreg.design.design import Groups
from distreg.errors import OptionError, check_choice
from distreg.families import Compositional, Family, as_family
from distreg.results import Fit
from distreg.results.intervals import Seed
from distreg.results.joint import JointFit
from distreg.results.quantities import quantity
from distreg.sklearn import inputs
from distreg.sklearn.estimator import Estimator

SCORES = ("r2", "log_density", "neg_crps")


def _responses(fit: Fit | JointFit) -> list[Fit]:
    return [fit[name] for name in fit] if isinstance(fit, JointFit) else [fit]


class Regressor(RegressorMixin, Estimator):
    """A Bayesian distributional regression, as a scikit-learn estimator.

    Parameters
    ----------
    formula : str or list of str, default "."
        Without its response, as in ``"s(x) + g, sigma ~ w"``; ``"."`` is every column of X. Terms
        of the response follow a bar: ``"| trials(n) ~ x"``. The columns of an array are ``x0``,
        ``x1`` and so on. If y has several columns, a list gives a formula to each.
    family : str or Family, or a list of them, default "gaussian"
        A composition, such as ``dirichlet``, takes all the columns of y as one response.
    priors, structures, rescor, method, draws, chains, cores, seed
        As for `distreg.fit`.
    progress : bool, default False
        Whether a fit shows progress bars.
    what : str or float, optional
        What `predict` gives, as for `distreg.Fit.predict`. By default the mean.
    groups : bool, "average" or list of str, default True
        How predictions treat group effects, as for `distreg.Fit.predict`.
    scoring : {"r2", "log_density", "neg_crps"}, default "r2"
        What `score` gives. R² judges only `predict`; the others judge the whole distribution,
        and so can choose a family, or a formula for sigma.

    Attributes
    ----------
    fit_ : Fit or JointFit
        With its summary, plots and checks.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        If X had names.

    Examples
    --------
    >>> import distreg
    >>> engel = distreg.datasets.load("engel")
    >>> model = Regressor("log(income)", "beta", method="laplace", seed=1)
    >>> model.fit(engel[["income"]], engel["share"]).predict_quantiles(engel[["income"]]).shape
    (235, 3)
    """

    def __init__(
        self,
        formula: str | Sequence[str] = ".",
        family: str | Family | Sequence[str | Family] = "gaussian",
        *,
        priors: Mapping[str, Any] | None = None,
        structures: Mapping[str, Any] | None = None,
        rescor: bool | None = None,
        method: str = "auto",
        draws: int = 1000,
        chains: int = 4,
        cores: int | None = None,
        seed: Seed = None,
        progress: bool = False,
        what: str | float | None = None,
        groups: Groups = True,
        scoring: str = "r2",
    ) -> None:
        self.formula, self.family, self.priors, self.structures = (
            formula,
            family,
            priors,
            structures,
        )
        self.rescor, self.method, self.draws, self.chains = rescor, method, draws, chains
        self.cores, self.seed, self.progress = cores, seed, progress
        self.what, self.groups, self.scoring = what, groups, scoring

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _families(self, columns: int) -> list[Family]:
        """Return the family of each response, for a y of so many columns."""
        if isinstance(self.family, list | tuple):
            if len(families := list(map(as_family, self.family))) != columns:
                raise OptionError(
                    f"The list of families has {len(families)}, and needs one for each column of "
                    f"y, which has {columns}."
                )
        elif isinstance(family := as_family(self.family), Compositional):  # type: ignore[arg-type]
            return [family]
        else:
            families = [family] * columns
        for family in families:
            if isinstance(family, Compositional):
                raise OptionError(
                    f"The {family.name} family takes all of y: give it without a list."
                )
            if family.response_kind in ("ordered", "nominal"):
                raise OptionError(
                    f"The {family.name} family predicts categories. Use distreg.sklearn.Classifier."
                )
        return families

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Draw from the posterior.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix
        y : array-like of shape (rows,) or (rows, columns)
            It matches X by position, whatever its index.
        sample_weight : array-like, optional
            How many times each row counts. Their scale matters: doubling them doubles the data.
        """
        check_choice("scoring", self.scoring, SCORES)
        table, targets, weights = self._read(X, y, sample_weight)
        options = {} if self.rescor is None else {"rescor": self.rescor}
        fit = self._fit(table, targets, weights, self._families(targets.shape[1]), **options)
        for own in _responses(fit):  # Now, since a search would turn it into a missing score.
            quantity(own.model.wiring, self.what, "response", "observation")
        self.fit_ = fit
        return self

    def predict(self, X: Any) -> Array:
        """Return the estimate of `what` for each row, with a column for each of a wider y."""
        rows = self._rows(X)
        each = [
            self._ask(own.predict, rows, self.what)["estimate"] for own in _responses(self.fit_)
        ]
        estimates = np.column_stack(each)
        return estimates[:, 0] if estimates.shape[1] == 1 else estimates

    def predict_quantiles(self, X: Any, q: Any = (0.025, 0.5, 0.975)) -> Array:
        """Return quantiles of the posterior predictive distribution. They never cross.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix
        q : float or sequence of float
            Probabilities strictly between 0 and 1.

        Returns
        -------
        ndarray of shape (rows, quantiles)
            A single number as `q` has no axis. A y of several columns adds a last axis for them.
        """
        rows = self._rows(X)
        each = [self._ask(own.quantile, rows, q).to_numpy(float) for own in _responses(self.fit_)]
        columns = [len(self._targets)] if len(self._targets) > 1 else []
        return np.stack(each, axis=-1).reshape(len(rows), *np.shape(q), *columns)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the R² of `predict`, or the mean over the rows of another `scoring`.

        Higher is better. The arguments are as for `fit`.
        """
        check_choice("scoring", self.scoring, SCORES)
        rows = self._rows(X)
        targets = inputs.read_targets(y, len(rows))
        weights, data = (
            inputs.read_weights(sample_weight, len(rows)),
            self._with_targets(rows, targets),
        )
        if self.scoring == "log_density":
            return float(np.average(self._ask(self.fit_.log_density, data), weights=weights))
        if self.scoring == "neg_crps":
            each = np.column_stack([self._ask(own.crps, data) for own in _responses(self.fit_)])
            return -float(np.average(each.mean(axis=1), weights=weights))
        observed = targets.to_numpy(float)
        if self.what in (None, "mean") and isinstance(
            _responses(self.fit_)[0].model.family, Compositional
        ):
            observed = observed / observed.sum(axis=1, keepdims=True)  # It predicts shares.
        return float(r2_score(observed, self.predict(X), sample_weight=weights))
