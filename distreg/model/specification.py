"""A model before it is fitted: formula, data, family and priors."""

import abc
import copy
from collections.abc import Mapping
from functools import cached_property, partial
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from distreg.data.frames import as_frame, as_table, select
from distreg.data.imputed import Imputations, as_tables, is_list
from distreg.data.pieces import Pieces
from distreg.design import Design, Wiring, build_design
from distreg.design.assignment import parse_for
from distreg.design.imputed import Stacking
from distreg.design.resizing import smooths_of
from distreg.design.upgrade import as_frequencies
from distreg.draws.draws import Draws, variables_of
from distreg.errors import DataError, OptionError, check_choice
from distreg.families import Family, as_family
from distreg.kernels.threads import one_thread
from distreg.model.adequacy import Verdict, examine
from distreg.model.choices import anchored_columns, resolve_priors
from distreg.model.chunks import incidence
from distreg.model.defaults import Choices, Defaults, learn_defaults
from distreg.model.observed import Observed
from distreg.model.parts import make_parts
from distreg.model.posterior import Posterior
from distreg.priors.term import Hint
from distreg.terms.variables import Variable


def prior_table(posterior: Posterior) -> pd.DataFrame:
    """List every prior in force, by parameter and term."""
    rows = [
        (part.parameter, row.term, row.prior, row.acts_on, "user" if row.by_user else "default")
        for part in posterior.parts
        for row in part.prior.describe()
    ]
    table = pd.DataFrame(rows, columns=["parameter", "term", "prior", "acts_on", "source"])
    return table.set_index(["parameter", "term"])


def with_unused_columns(design: Design, family: Family, data: pd.DataFrame) -> pd.DataFrame:
    """Add the columns that a formula names only to remove them, which a fit does not keep."""
    named = parse_for(family, design.formula, list(design.columns)).mentions.keys()
    return data.assign(**dict.fromkeys(named - {*design.columns, *data}, np.nan))


class Specification(abc.ABC):
    """What a model is, apart from how it is fitted.

    Attributes
    ----------
    family : Family
    user_priors : dict
        The priors as they were given.
    nobs : int
        The number of rows used.
    first_design : Design
        As it is before any pilot fit. A restored model lacks it.
    kept : array of bool
        Marks the rows used, of one table in memory. A restored model lacks it.
    imputations : Imputations or None
        The tables, if several imputed ones are at hand. `data` and `posterior` are the first's.
    """

    imputations: Imputations | None = None

    @one_thread
    def __init__(
        self,
        formula: str,
        data: Any,
        family: str | Family = "gaussian",
        *,
        priors: Mapping[str, Any] | None = None,
        structures: Mapping[str, Any] | None = None,
    ) -> None:
        self.user_priors = {} if priors is None else copy.deepcopy(priors)
        if isinstance(family, list | tuple):
            raise OptionError("A list of families needs a list of formulas, one for each response.")
        data, *others = as_tables(data) if is_list(data) else [as_table(data)]
        imputed = Stacking([data, *others]) if others else None
        anchors = partial(anchored_columns, self.user_priors)
        design, self.family, rows = build_design(
            formula, data, as_family(family), anchors, structures, imputed
        )
        self._data: pd.DataFrame | None = None
        if imputed:
            self.imputations, self._data = imputed.imputations, imputed.imputations.table(1)
        elif not rows.remote:
            used = design.columns
            self.kept = rows.only.keep
            self._data = pd.DataFrame(select(as_frame(data, used), used))[self.kept]
        self.first_design, observed = design, Observed(design, self.family, rows)
        self.nobs, choices = observed.nobs, self._choices(design)
        defaults = learn_defaults(observed, choices)
        # An impossible prior is refused here and now.
        self._first_parts = make_parts(observed, choices, defaults)
        self._unsettled: tuple[Observed, Defaults] | None = observed, defaults
        self._restored = False
        if rows.remote:
            self.posterior = self._settled[1]  # now, while the user's Dask client is current

    def state(self) -> dict[str, Any]:
        """Return all that `restore` needs."""
        names = "structure", "family", "user_priors", "defaults", "priors", "variables", "nobs"
        return {name: getattr(self, name) for name in (*names, "_data", "imputations")}

    @classmethod
    def restore(cls, state: Mapping[str, Any]) -> Self:
        """Rebuild a model from its `state`, learning nothing from the data again."""
        model = cls.__new__(cls)
        vars(model).update(state, _restored=True, _first_parts=[])
        return model

    def without_data(self) -> Self:
        """Return the model without its training rows."""
        return self.restore(self.state() | {"_data": None, "imputations": None})

    @property
    def ntables(self) -> int:
        """The number of imputed tables at hand; 1 for ordinary data."""
        return self.imputations.count if self.imputations else 1

    def table_data(self, number: int) -> pd.DataFrame:
        """Return the `data` of one of several imputed tables, numbered from 1."""
        if not (isinstance(number, Integral) and 1 <= number <= self.ntables):
            raise OptionError(
                f"There is no table {number!r}: the model has {self.ntables}, numbered from 1."
            )
        return self.imputations.table(number) if self.imputations else self.data

    def table(self, number: int) -> Self:
        """Return the model of one imputed table, from 1, with the design and priors of all."""
        return self.restore(self.state() | {"_data": self.table_data(number), "imputations": None})

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).restore, (self.state(),)

    def _choices(self, design: Design) -> Choices:
        return resolve_priors(self.user_priors, design, self.family)

    @abc.abstractmethod
    def _settle(
        self, observed: Observed, choices: Choices, defaults: Defaults
    ) -> tuple[Design, Posterior, list[Verdict]]:
        """Suit the default bases and priors to the data. Also return the tests of the smooths."""

    @cached_property
    @one_thread
    def _settled(self) -> tuple[Design, Posterior, list[Verdict]]:
        """What the pilot fits decide. They run when one of these is first wanted."""
        assert self._unsettled is not None
        observed, defaults = self._unsettled
        settled = self._settle(observed, self._choices(observed.design), defaults)
        self._unsettled = None
        return settled

    @cached_property
    def structure(self) -> Design:
        """The fitted terms, which turn data into columns."""
        if self._unsettled is not None:
            first = self._unsettled[0].design
            adapts = first.nonlinear.trees or any(term.adapts for term in first.terms)
            if not (smooths_of(first) or adapts):
                return first
        return self._settled[0]

    @cached_property
    def wiring(self) -> Wiring:
        """How the family's parameters follow from the linear predictors."""
        return Wiring(self.structure, self.family)

    @cached_property
    @one_thread
    def posterior(self) -> Posterior:
        """The log posterior, in the form that the engines use."""
        return self._saved_posterior() if self._restored else self._settled[1]

    def examine(self, draws: Draws) -> list[Verdict]:
        """Return the tests of each smooth: those of the pilot or, once restored, of `draws`."""
        if not self._restored:
            return self._settled[2]
        if not (self.has_data and smooths_of(self.structure)):
            return []
        observed = self._saved_rows()
        return examine(observed, draws, self.variables)

    def _saved_rows(self) -> Observed:
        rows = self.structure.transform(self.data, response="steps", warn=False)
        return Observed(self.structure, self.family, Pieces([rows]))

    def _require_alone(self) -> None:
        if self.structure.prefix:
            raise OptionError(
                f"{self.structure.response.name!r} is one of several responses that were fitted "
                "together. Use the model of the whole fit, fit.model."
            )

    def _saved_posterior(self) -> Posterior:
        """Build the posterior of a restored model, under the priors that it was saved with."""
        self._require_alone()
        observed, choices = self._saved_rows(), self._choices(self.structure)
        defaults = self.defaults or learn_defaults(observed, choices, version_1=True)
        posterior = Posterior(observed, choices, defaults)
        if changed := self.priors_unlike(table := prior_table(posterior)):
            raise OptionError(
                f"This version of distreg cannot rebuild the saved prior of {changed}, which it "
                f"would take as {table['prior'].get(changed)}. To fit again under today's "
                "defaults, use fit.model.with_data(fit.model.data).fit()."
            )
        return posterior

    def priors_unlike(self, table: pd.DataFrame) -> tuple[str, str] | None:
        """Return the parameter and term of the first of `priors` that another table lacks."""
        theirs = {*table["prior"].items()}
        return next((row[0] for row in self.priors["prior"].items() if row not in theirs), None)

    @cached_property
    def defaults(self) -> Defaults | None:
        """Each term's default prior, as numbers. A file of format version 1 has none."""
        return self.posterior.defaults

    @property
    def formula(self) -> str:
        """The formula as it was typed."""
        return self.structure.formula

    @property
    def has_data(self) -> bool:
        """Whether the training rows are at hand; a fit may be saved without them."""
        return self._data is not None

    @property
    def data(self) -> pd.DataFrame:
        """The rows and columns of the training data that the model uses.

        Of imputed tables it is the first: `table_data` gives any.
        """
        if self._data is None:
            raise DataError(
                "This fit has no training rows: it was saved with include_data=False, or made "
                "from a Dask DataFrame. Pass the rows as new= where a method takes them."
            )
        return self._data.copy(deep=False)

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        """The named arrays of the posterior."""
        return variables_of(self.structure)

    @cached_property
    def priors(self) -> pd.DataFrame:
        """Every prior in force, defaults too, and the scale that each acts on."""
        return prior_table(self.posterior)

    def design(self, parameter: str | None = None) -> pd.DataFrame:
        """Return a parameter's design matrix, in the data's units.

        Parameters
        ----------
        parameter : str, optional
            By default the family's first, or the first quantity of its ``nl()``.

        Returns
        -------
        DataFrame
            One row for each row used. The columns of terms with levels, such as groups, are sparse.
        """
        parameter = next(iter(self.structure.predictors)) if parameter is None else parameter
        check_choice("parameter", parameter, self.structure.predictors)
        rows = self.structure.transform(self.data, parameters=[parameter], warn=False)
        terms, frames = self.structure.predictors[parameter].terms, []
        for term, block in zip(terms, rows.blocks[parameter], strict=True):
            assert block is not None
            if term.sparse:
                levels = term.sparse.levels
                names = [f"{effect}[{level}]" for level in levels for effect in term.effect_names]
                matrix = incidence(block, len(levels)).tocsc()
                columns = [
                    pd.arrays.SparseArray.from_spmatrix(matrix[:, [j]]) for j in range(len(names))
                ]
                frames.append(pd.DataFrame(dict(zip(names, columns, strict=True))))
            else:
                frames.append(pd.DataFrame(block.values, columns=list(term.labels)))
        return pd.concat(frames, axis=1).set_axis(self.data.index)

    def with_data(self, data: Any) -> Self:
        """Return the same formula, family, priors and structures on a DataFrame, or a list."""
        self._require_alone()
        frames = data if is_list(data) else [data]
        data = [with_unused_columns(self.structure, self.family, frame) for frame in frames]
        weighting, formula = self.structure.response.weighting, self.formula
        if weighting is not None and weighting.total is None:  # from a file of format version 1
            formula = as_frequencies(formula)
        structures = {x.name: x for term in self.structure.terms for x in term.structures}
        return type(self)(
            formula, data, self.family, priors=self.user_priors, structures=structures
        )

    @cached_property
    def hint(self) -> Hint:
        """The rough fit by which the free variables of the PyMC model are scaled."""
        return self._hint_of(self.posterior)

    @abc.abstractmethod
    def _hint_of(self, posterior: Posterior) -> Hint:
        """Find the mode, and describe it."""

    @abc.abstractmethod
    def fit(
        self,
        *,
        method: str = "auto",
        draws: int = 1000,
        chains: int = 4,
        seed: int | np.random.Generator | None = None,
        progress: bool = True,
    ) -> Any:
        """Draw from the posterior."""
