"""A model of several responses, before it is fitted."""

import abc
import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from distreg.arrays import Array, Indices
from distreg.copula import Unstructured
from distreg.data.frames import as_frame, as_table, column_names, is_partitioned, select
from distreg.data.imputed import as_tables, is_list
from distreg.data.pieces import Pieces
from distreg.design import RESIDUAL, Design
from distreg.draws.draws import Draws, variables_of
from distreg.errors import DataError, DataWarning, OptionError, warn
from distreg.families import Family, as_family
from distreg.formula.functions import OWN_PARAMETERS
from distreg.kernels.threads import one_thread
from distreg.model.adequacy import Verdict
from distreg.model.choices import on_residual, resolve_priors
from distreg.model.defaults import Defaults
from distreg.model.joint.guests import (
    Guest,
    added_parts,
    design_of,
    find_guests,
    guests_among,
    has_value,
    names_in_host,
    variable_of,
    with_guests_priors,
)
from distreg.model.joint.posterior import JointPosterior
from distreg.model.joint.responses import each_alone, families_for, linked, why_independent
from distreg.model.observed import Observed
from distreg.model.parts import Ingredients, Part
from distreg.model.specification import Specification, prior_table, with_unused_columns
from distreg.model.unknowns import sampler_stats
from distreg.terms.residual.term import ResidualTerm
from distreg.terms.variables import Variable


class Settled(NamedTuple):
    """What one response brings to the joint model. `rows` are positions in its table."""

    design: Design
    family: Family
    defaults: Defaults
    nobs: int
    rows: Indices


class JointSpecification(abc.ABC):
    """What a model of several responses is, apart from how it is fitted.

    Attributes
    ----------
    responses : tuple of str
    user_priors : dict
    nobs : int
        The number of rows that have any response.
    rescor : ResidualTerm or None
    why_independent : str
        Why there is no `rescor`, if there is none.
    """

    _one: ClassVar[type[Specification]]
    rescor_default: Array | None = None
    ntables = 1  # imputed ones are refused
    _STATE = (
        *("responses", "user_priors", "nobs", "rescor", "why_independent", "asked_rescor"),
        *("settled", "rescor_default", "variables", "priors", "_data"),
    )

    @one_thread
    def __init__(
        self,
        formula: Sequence[str],
        data: Any,
        family: Any = "gaussian",
        *,
        priors: Mapping[str, Any] | None = None,
        structures: Mapping[str, Any] | None = None,
        rescor: bool | None = None,
    ) -> None:
        if rescor is not None and not isinstance(rescor, bool | np.bool_):
            raise OptionError(f"rescor must be True or False, not {rescor!r}.")
        self.asked_rescor = None if rescor is None else bool(rescor)
        self.user_priors = {} if priors is None else copy.deepcopy(priors)
        data, *others = as_tables(data) if is_list(data) else [as_table(data)]
        if others:
            raise DataError(
                "Several responses cannot be fitted to several imputed tables. Fit each response "
                "to the list by itself. If only responses are missing, pass the table as it was "
                "before imputation: a row counts for each response that it has."
            )
        families = families_for(formula, family)
        if is_partitioned(data):
            raise DataError("Several responses are fitted in memory: pass data.compute().")
        frame = as_frame(data)
        names, self.guests = find_guests(formula, families, column_names(frame))
        each = each_alone(
            self._one, formula, families, frame, self.user_priors, structures, self.guests
        )
        self.responses, self.why_independent = (
            tuple(names),
            why_independent(each, self.asked_rescor),
        )
        self.rescor: ResidualTerm | None = None
        if not self.why_independent:
            self.rescor = ResidualTerm("rescor", Unstructured(self.responses), None)
            self.rescor_default = self.rescor.default
            self._rescor_part()  # An impossible prior is refused here and now.
        elif RESIDUAL in self.user_priors:
            raise OptionError(f"There is no residual correlation, since {self.why_independent}.")
        rows = np.unique(np.concatenate([own.rows for own in each.values()]))
        self._alone = {x: own._replace(rows=rows.searchsorted(own.rows)) for x, own in each.items()}
        used = dict.fromkeys(x for own in each.values() for x in own.model.first_design.columns)
        self._data: pd.DataFrame | None = pd.DataFrame(select(frame, used)).iloc[rows]
        self.nobs = len(rows)
        if self.nobs < len(frame):
            warn(
                f"{len(frame) - self.nobs:,} of {len(frame):,} rows count for no response, and are "
                "dropped. Any other row counts for each response that it has.",
                DataWarning,
            )

    def state(self) -> dict[str, Any]:
        """Return all that `restore` needs."""
        self.priors  # noqa: B018 (The pilot fits may change the default of rescor.)
        return {name: getattr(self, name) for name in self._STATE}

    @classmethod
    def restore(cls, state: Mapping[str, Any]) -> Self:
        """Rebuild a model from its `state`, learning nothing from the data again."""
        model = cls.__new__(cls)
        vars(model).update(state, _alone={})
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).restore, (self.state(),)

    @cached_property
    def settled(self) -> dict[str, Settled]:
        """What each response's own pilot fits decide. They run when this is first wanted."""
        designs = linked({name: own.model.structure for name, own in self._alone.items()})
        found = {
            name: Settled(designs[name], model.family, model.defaults or {}, model.nobs, rows)
            for name, (model, _, rows) in self._alone.items()
        }
        for name, guest in self.guests.items():
            host, rows = found[guest.host].design, found[guest.host].rows
            rows = rows[has_value(variable_of(host, guest), self.data)[rows]]
            found[name] = Settled(
                design_of(host, guest, name), as_family("gaussian"), {}, len(rows), rows
            )
        return {name: found[name] for name in self.responses}

    @cached_property
    def guests(self) -> dict[str, Guest]:
        """The responses that are uncertain predictors of another."""
        return guests_among({name: own.design for name, own in self.settled.items()})

    @property
    def _factors(self) -> dict[str, Settled]:
        """The other responses, each of which has a likelihood and unknowns of its own."""
        return {name: own for name, own in self.settled.items() if name not in self.guests}

    def joint_name(self, response: str, parameter: str) -> str:
        """Name a response's parameter in the joint model."""
        if guest := self.guests.get(response):
            response, parameter = guest.host, names_in_host(guest).get(parameter, parameter)
        return f"{response}:{parameter}"

    def _rescor_part(self) -> Part | None:
        if self.rescor is None or self.rescor_default is None:
            return None
        chosen = on_residual(self.rescor, self.user_priors.get(RESIDUAL, {}))
        return Part(RESIDUAL, self.rescor, self.rescor.prior_given(self.rescor_default, chosen))

    def _join(self) -> JointPosterior:
        every = []
        for name, (design, family, defaults, _, rows) in self._factors.items():
            own = design.transform(self.data.iloc[rows], response="steps", warn=False)
            choices = resolve_priors(
                with_guests_priors(self.user_priors, name, self.guests), design, family
            )
            every.append(Ingredients(Observed(design, family, Pieces([own])), choices, defaults))
        return JointPosterior(
            every, [own.rows for own in self._factors.values()], self._rescor_part()
        )

    @cached_property
    @one_thread
    def posterior(self) -> JointPosterior:
        """The log posterior, in the form that the engines use."""
        return self._suited() if self._alone else self._join()

    @abc.abstractmethod
    def _suited(self) -> JointPosterior:
        """Join the responses, to start from their own modes, and suit the default of `rescor`."""

    @property
    def formula(self) -> list[str]:
        """The formulas as they were typed."""
        return [
            own.design.formula.removesuffix(
                added_parts(x for x in self.guests.values() if x.host == name)
            )
            for name, own in self.settled.items()
        ]

    @property
    def has_data(self) -> bool:
        """Whether the training rows are at hand; a fit may be saved without them."""
        return self._data is not None

    @property
    def data(self) -> pd.DataFrame:
        """The rows that have any response, and the columns that the model uses."""
        if self._data is None:
            raise DataError(
                "This fit has no training rows: it was saved with include_data=False. Pass the "
                "rows as new= where a method takes them."
            )
        return self._data.copy(deep=False)

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        """The named arrays of the posterior."""
        own = [
            x
            for each in self._factors.values()
            for x in variables_of(each.design, each.design.prefix)
        ]
        return (*own, *(self.rescor.reported(RESIDUAL) if self.rescor else ()))

    @cached_property
    def priors(self) -> pd.DataFrame:
        """Every prior in force, defaults too, and the scale that each acts on."""
        return self.by_response(prior_table(self.posterior))

    def owner(self, parameter: str, term: str) -> tuple[str, str]:
        """Split a parameter of the joint model into its response and its name there.

        A correlation between responses goes with the first of the two.
        """
        if parameter == RESIDUAL:
            return next(x for x in self.responses if term.startswith(f"cor({x}, ")), RESIDUAL
        name = max((x for x in self.responses if parameter.startswith(f"{x}:")), key=len)
        own = ((x, y) for x in self.guests for y in OWN_PARAMETERS)
        of_guests = (key for key in own if self.joint_name(*key) == parameter)
        return next(of_guests, (name, parameter.removeprefix(f"{name}:")))

    def by_response(self, table: pd.DataFrame) -> pd.DataFrame:
        """Give a table that is indexed by parameter and term the response as a first level."""
        keys = [(*self.owner(parameter, term), term) for parameter, term in table.index]
        order = np.argsort([self.responses.index(key[0]) for key in keys], kind="stable")
        levels = [pd.factorize(pd.Index([keys[i][j] for i in order], dtype=str)) for j in range(3)]
        codes, labels = zip(*levels, strict=True)
        index = pd.MultiIndex(labels, codes, names=["response", "parameter", "term"])
        return table.iloc[order].set_axis(index)

    def member(self, name: str, draws: Draws) -> tuple[Specification, Draws]:
        """Return one response's model and draws, under the names that it has by itself."""
        design, family, defaults, nobs, rows = self.settled[name]
        local = {self.joint_name(name, x): x for x in [*design.predictors, RESIDUAL]}
        known = {(local.get(x.parameter), x.term, x.label): x.name for x in self.variables}
        keys = {(x.parameter, x.term, x.label): x for x in variables_of(design)}
        own = [(variable, known[key]) for key, variable in keys.items() if key in known]
        # A new group's effects are drawn with those of the terms that they are linked to.
        partners = {partner for term in design.terms for partner in term.partners}
        scales = (
            x for x in self.variables if x.role == "scale" and (x.parameter, x.term) in partners
        )
        own += [(replace(variable, rows=()), variable.name) for variable in scales]
        state = {"structure": design, "family": family, "defaults": defaults, "nobs": nobs}
        state |= {
            "user_priors": self.user_priors.get(name, {}),
            "priors": self.priors.loc[name],
            "variables": tuple(variable for variable, _ in own),
            "_data": None if self._data is None else self._data.iloc[rows][[*design.columns]],
        }
        verdicts = [
            x | {"parameter": local[x["parameter"]]}
            for x in draws.notes.get("smooths", ())
            if x["parameter"] in local
        ]
        return self._one.restore(state), replace(
            draws,
            values={variable.name: draws.values[joint] for variable, joint in own},
            edf={x: draws.edf[joint] for joint, x in local.items() if joint in draws.edf},
            stats=sampler_stats(draws),
            notes=draws.notes | {"smooths": verdicts},
        )

    def examine(self, name: str, draws: Draws) -> list[Verdict]:
        """Return the tests of one response's smooths, as `Specification.examine` does."""
        if name in self.guests:  # Its host has its smooths.
            return []
        if self._alone:
            return self._alone[name].model.examine(draws)
        model, own = self.member(name, draws)
        return model.examine(own)

    def with_data(self, data: pd.DataFrame) -> Self:
        """Return the same formulas, families, priors and structures on other data."""
        every = self.settled.values()
        for own in self._factors.values():
            data = with_unused_columns(own.design, own.family, data)
        structures = {
            x.name: x for own in every for term in own.design.terms for x in term.structures
        }
        families = [own.family for own in every]
        options = {
            "priors": self.user_priors,
            "structures": structures,
            "rescor": self.asked_rescor,
        }
        return type(self)(self.formula, data, families, **options)  # type: ignore[arg-type]
