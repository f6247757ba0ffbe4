"""The estimator for a response that is a category."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from distreg.arrays import Array
from distreg.design.design import Groups
from distreg.errors import DataError, OptionError
from distreg.families import Compositional, Family, as_family
from distreg.results.intervals import Seed
from distreg.sklearn.estimator import Estimator


class Classifier(ClassifierMixin, Estimator):
    """A Bayesian regression of categories, as a scikit-learn estimator. `score` is the accuracy.

    Parameters
    ----------
    formula : str, default "."
        Without its response, as for `Regressor`.
    family : str or Family, optional
        By default ``bernoulli`` for two classes. For more it is ``cumulative`` if y is an ordered
        Categorical, and otherwise ``categorical``. An ordinal family also takes numbers.
    priors, structures, method, draws, chains, cores, seed, progress, groups
        As for `Regressor`.

    Attributes
    ----------
    classes_ : ndarray
        The labels of the training rows. They are sorted, as scikit-learn's scores expect, even if
        an ordinal model has them in another order.
    fit_ : Fit
        With its summary, plots and checks.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        If X had names.
    """

    def __init__(
        self,
        formula: str = ".",
        family: str | Family | None = None,
        *,
        priors: Mapping[str, Any] | None = None,
        structures: Mapping[str, Any] | None = None,
        method: str = "auto",
        draws: int = 1000,
        chains: int = 4,
        cores: int | None = None,
        seed: Seed = None,
        progress: bool = False,
        groups: Groups = True,
    ) -> None:
        self.formula, self.family, self.priors, self.structures = (
            formula,
            family,
            priors,
            structures,
        )
        self.method, self.draws, self.chains, self.seed = method, draws, chains, seed
        self.cores, self.progress, self.groups = cores, progress, groups

    def _family(self, ordered: bool) -> Family:
        usual = (
            "bernoulli" if len(self.classes_) == 2 else "cumulative" if ordered else "categorical"
        )
        family = as_family(usual if self.family is None else self.family)
        if family.response_kind == "number" or isinstance(family, Compositional):
            raise OptionError(
                f"The {family.name} family predicts numbers. Use distreg.sklearn.Regressor, or a "
                f"family of categories such as {usual!r}."
            )
        return family

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Draw from the posterior. y has a label for each row; the rest is as for `Regressor`."""
        table, targets, weights = self._read(X, y, sample_weight)
        # This refuses several columns, and warns of one that is not flat.
        labels = column_or_1d(targets if np.asarray(y).ndim > 1 else targets.iloc[:, 0], warn=True)
        check_classification_targets(labels)
        self.classes_ = np.unique(labels)
        if len(self.classes_) < 2:
            raise DataError(f"y has only one class, {labels[0]}, in the rows that have any weight.")
        dtype = targets.dtypes.iloc[0]
        declared = isinstance(dtype, pd.CategoricalDtype) and dtype.ordered
        family = self._family(declared)
        order = pd.Index(family.levels or (dtype.categories if declared else self.classes_))
        if len(unknown := pd.Index(self.classes_).difference(order)):
            raise DataError(f"y has {unknown[0]!r}, which is not among the family's levels.")
        levels = order[order.isin(self.classes_)]
        ordered = declared or bool(family.levels) or labels.dtype.kind in "biuf"
        response = pd.Categorical(labels, levels, ordered=ordered)
        self._places = levels.get_indexer(self.classes_)
        self.fit_ = self._fit(
            table, pd.DataFrame({targets.columns[0]: response}), weights, [family]
        )
        return self

    def predict_proba(self, X: Any) -> Array:
        """Return the posterior predictive probability of each of `classes_`: (rows, classes)."""
        rows = self._rows(X)
        shares = self._ask(self.fit_.predict, rows)["estimate"].to_numpy()
        if shares.ndim == 1:  # of the second level
            shares = np.column_stack([1 - shares, shares])
        return shares[:, self._places]

    def predict_log_proba(self, X: Any) -> Array:
        """Return the log of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> Array:
        """Return the most probable class of each row."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]
