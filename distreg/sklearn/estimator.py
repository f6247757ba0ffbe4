"""What the regressor and the classifier share: from X and y to a `Fit`, and back to arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from distreg.api import Model
from distreg.arrays import Array
from distreg.data.text import listing
from distreg.design.assignment import parse_for
from distreg.errors import (
    ColumnError,
    DataError,
    DataWarning,
    FormulaError,
    OptionError,
    UnseenLevelError,
    warn,
)
from distreg.families import Compositional, Family
from distreg.formula.specs import columns_of
from distreg.results.queries import check_groups
from distreg.sklearn import inputs
from distreg.sklearn.formulas import free_name, may_have_gaps, with_response, words_in


class Estimator(BaseEstimator):
    """A formula without its response. A subclass's ``__init__`` sets the options."""

    fit_: Any
    formula: Any
    priors: Any
    structures: Any
    method: str
    draws: int
    chains: int
    cores: int | None
    seed: Any
    progress: bool
    groups: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.non_deterministic = self.seed is None
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fit_")

    def _read(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[pd.DataFrame, pd.DataFrame, Array | None]:
        """Return the training rows that have any weight. An earlier fit is forgotten."""
        self.__dict__.pop("fit_", None)
        check_groups(self.groups)
        table = inputs.read_predictors(self, X, fitting=True)
        targets = inputs.read_targets(y, len(table))
        if (weights := inputs.read_weights(sample_weight, len(table))) is None:
            return table, targets, None
        return table[weights > 0], targets[weights > 0], weights[weights > 0]

    def _fit(
        self,
        table: pd.DataFrame,
        targets: pd.DataFrame,
        weights: Array | None,
        families: Sequence[Family],
        **options: Any,
    ) -> Any:
        """Fit a response for each family: a column of `targets` or, of a composition, them all."""
        listed = isinstance(self.formula, list | tuple)
        typed = self.formula if listed else [self.formula] * len(families)
        if len(typed) != len(families):
            raise OptionError(
                f"The list of formulas has {len(typed)}, and needs one for each response: "
                f"y has {len(families)}."
            )
        taken, self._targets = {*table.columns}.union(*map(words_in, typed)), list[str]()
        for j, name in enumerate(targets.columns):
            numbered = f"y{j}" if targets.shape[1] > 1 else "y"
            self._targets.append(free_name(name, numbered, {*taken, *self._targets}))
        data, counts = self._with_targets(table, targets), None
        if weights is not None:
            counts = free_name(None, "sample_weight", {*taken, *self._targets})
            data = data.assign(**{counts: weights})
        together = isinstance(families[0], Compositional)
        responses = [f"cbind({', '.join(self._targets)})"] if together else self._targets
        formulas = [
            with_response(*own, counts) for own in zip(typed, families, responses, strict=True)
        ]
        options |= {"priors": self.priors, "structures": self.structures}
        model = self._model(formulas, data, families, options)
        run = {name: getattr(self, name) for name in ("method", "draws", "chains", "seed")}
        return model.fit(**run, cores=self.cores, progress=self.progress)

    def _model(
        self,
        formulas: list[str],
        data: pd.DataFrame,
        families: Sequence[Family],
        options: dict[str, Any],
    ) -> Any:
        """Build the model, without any columns of a dot that add nothing to the others."""
        specs = [parse_for(*own, list(data)) for own in zip(families, formulas, strict=True)]
        used = {*columns_of(x for spec in specs for x in (spec.response, *spec.parts))}
        self._complete = sorted(used.difference(*map(may_have_gaps, formulas)))
        inputs.refuse_missing(data, self._complete)
        named = {name for spec in specs for name in spec.mentions}
        formula, family = (x if len(x) > 1 else x[0] for x in (formulas, families))

        def build(without: list[str]) -> Any:
            return Model(formula, data.drop(columns=without), family, **options)  # type: ignore[arg-type]

        try:
            return build([])
        except ColumnError as error:
            advice = self._advice_on_names(named - {*data}, data.columns)
            raise ColumnError(error.message + advice, error.formula, error.span) from None
        except DataError as error:
            refusal = error
        # Encoders make such columns, and a fold may too, so the formula cannot know to omit them.
        dotted = data[[name for name in data if name in used - named]]
        constant, dependent = inputs.constant_columns(dotted), inputs.dependent_columns(dotted)
        # A shrinkage term can keep the dependent ones.
        for redundant in filter(None, [constant, dependent and constant + dependent]):
            try:
                model = build(redundant)
            except DataError as error:
                refusal = error
                continue
            except FormulaError:  # The dot has no columns left.
                break
            warn(
                f"'.' leaves out {listing(redundant)}: in these rows each is constant, or a "
                "combination of other columns. For a OneHotEncoder, drop='first' avoids that.",
                DataWarning,
            )
            return model
        raise refusal

    def _advice_on_names(self, absent: set[str], columns: Sequence[str]) -> str:
        """Say what an earlier step of a pipeline may have done to the names that are absent."""
        if absent and not hasattr(self, "feature_names_in_"):
            return (
                " X came without names, so its columns are x0, x1 and so on. To keep the names in "
                "a Pipeline, call its set_output(transform='pandas')."
            )
        if any(column.endswith(f"__{name}") for name in absent for column in columns):
            return (
                " A ColumnTransformer puts its steps' names in front, unless it has "
                "verbose_feature_names_out=False."
            )
        return ""

    def _with_targets(self, table: pd.DataFrame, targets: pd.DataFrame) -> pd.DataFrame:
        """Add the columns of y to X, by position."""
        if targets.shape[1] != len(self._targets):
            raise DataError(
                f"y has {targets.shape[1]} columns, and had {len(self._targets)} in the fit."
            )
        named = targets.set_axis(self._targets, axis=1).set_axis(table.index)
        return pd.concat([table, named], axis=1)

    def _rows(self, X: Any) -> pd.DataFrame:
        """Return new rows as a table."""
        check_is_fitted(self)
        return inputs.read_predictors(self, X, fitting=False)

    def _ask(self, method: Any, rows: pd.DataFrame, *arguments: Any) -> Any:
        """Call a method of a fit. No row may be left without an answer for want of an input."""
        try:
            answer = method(rows, *arguments, groups=self.groups)
        except UnseenLevelError as error:
            raise DataError(
                f"{error} If a fold can lack a rare level, write the column as a group term such "
                "as (1 | g), which can predict new levels, or pool the rare ones in an earlier "
                "step: OneHotEncoder(min_frequency=10, handle_unknown='infrequent_if_exist')."
            ) from None
        if np.any(answer.isna()):
            inputs.refuse_missing(rows, self._complete)
        return answer
