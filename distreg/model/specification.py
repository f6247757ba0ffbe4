"""A model before it is fitted: formula, data, family and priors."""

import abc
import copy
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from distreg.design import Design, GroupTerm, Rows, build_design
from distreg.design.frames import as_frame, is_partitioned, select
from distreg.errors import DataError, check_choice
from distreg.families import Family, as_family
from distreg.formula import parse
from distreg.kernels.threads import one_thread
from distreg.model.choices import resolve_priors
from distreg.model.chunks import incidence
from distreg.model.draws import Variable, variables_of
from distreg.model.posterior import Posterior
from distreg.pieces import Pieces


class Specification(abc.ABC):
    """What a model is, apart from how it is fitted.

    Attributes
    ----------
    family : Family
    structure : Design
        The fitted terms, which turn data into columns.
    user_priors : dict
        The priors as they were given.
    nobs : int
        The number of rows used.
    """

    @one_thread
    def __init__(
        self,
        formula: str,
        data: Any,
        family: str | Family = "gaussian",
        *,
        priors: Mapping[str, Any] | None = None,
    ) -> None:
        self.user_priors = {} if priors is None else copy.deepcopy(priors)
        data = data if is_partitioned(data) else as_frame(data)
        self.structure, self.family, rows = build_design(formula, data, as_family(family))
        self._data: pd.DataFrame | None = None
        if not rows.remote:
            self._data = pd.DataFrame(select(data, self.structure.columns))[rows.only.keep]
        self.posterior = self._posterior(rows)
        self.nobs = self.posterior.nobs

    @classmethod
    def restore(
        cls,
        structure: Design,
        family: Family,
        user_priors: Mapping[str, Any],
        priors: pd.DataFrame,
        nobs: int,
        data: pd.DataFrame | None,
    ) -> Self:
        """Rebuild a model from its attributes, learning nothing from the data again."""
        model = cls.__new__(cls)
        model.structure, model.family, model.user_priors = structure, family, user_priors
        model.priors, model.nobs, model._data = priors, nobs, data
        return model

    def without_data(self) -> Self:
        """Return the model without its training rows."""
        state = self.structure, self.family, self.user_priors, self.priors, self.nobs
        return self.restore(*state, None)

    def __reduce__(self) -> tuple[Any, ...]:
        state = self.structure, self.family, self.user_priors, self.priors, self.nobs, self._data
        return type(self).restore, state

    def _posterior(self, rows: Pieces[Rows]) -> Posterior:
        chosen = resolve_priors(self.user_priors, self.structure, self.family)
        return Posterior(self.structure, self.family, rows, chosen)

    @cached_property
    def posterior(self) -> Posterior:
        """The log posterior, in the form that the engines use."""
        rows = self.structure.transform(self.data, response="steps", warn=False)
        return self._posterior(Pieces([rows]))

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
        """The rows and columns of the training data that the model uses."""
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
        rows = [
            (part.parameter, row.term, row.prior, row.acts_on, "user" if row.by_user else "default")
            for part in self.posterior.parts
            for row in part.prior.describe()
        ]
        table = pd.DataFrame(rows, columns=["parameter", "term", "prior", "acts_on", "source"])
        return table.set_index(["parameter", "term"])

    def design(self, parameter: str | None = None) -> pd.DataFrame:
        """Return a parameter's design matrix, in the data's units.

        Parameters
        ----------
        parameter : str, optional
            By default the family's first.

        Returns
        -------
        DataFrame
            One row for each row used. The columns of group terms are sparse.
        """
        parameter = self.family.parameters[0] if parameter is None else parameter
        check_choice("parameter", parameter, self.family.parameters)
        rows = self.structure.transform(self.data, parameters=[parameter], warn=False)
        terms, frames = self.structure.predictors[parameter].terms, []
        for term, block in zip(terms, rows.blocks[parameter], strict=True):
            assert block is not None
            if isinstance(term, GroupTerm):
                names = [f"{e} | {term.group}[{at}]" for at in term.levels for e in term.labels]
                matrix = incidence(block, len(term.levels)).tocsc()
                columns = [
                    pd.arrays.SparseArray.from_spmatrix(matrix[:, [j]]) for j in range(len(names))
                ]
                frames.append(pd.DataFrame(dict(zip(names, columns, strict=True))))
            else:
                frames.append(pd.DataFrame(block.values, columns=list(term.labels)))
        return pd.concat(frames, axis=1).set_axis(self.data.index)

    def with_data(self, data: pd.DataFrame) -> Self:
        """Return the same formula, family and priors on other data."""
        # A column that the formula names only to remove it is not among those kept.
        unused = parse(self.formula, list(self.structure.columns)).mentions.keys()
        data = data.assign(**dict.fromkeys(unused - {*self.structure.columns, *data}, np.nan))
        return type(self)(self.formula, data, self.family, priors=self.user_priors)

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
