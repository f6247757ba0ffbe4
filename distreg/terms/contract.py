"""The contract of a kind of term.

A kind is three classes. Its `TermSpec` reads the formula and learns from the rows. That gives a
`Term`, which makes columns, names its quantities, predicts and plots. The term makes its
`distreg.priors.term.TermPrior`, which is all that the engines see of it. Nothing outside a kind's
own folder asks which kind a term is.

A spec also defines the `calls`, `read` and `columns` of `TermSyntax`. `distreg.terms.register`
makes the kind known, with a tag for each *record*: a dataclass that a saved fit holds. The smallest
whole example is ``tests/terms/seasons.py``.
"""

# A check that a kind does not need is left empty.
# ruff: noqa: B027

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from distreg.arrays import Array
from distreg.covariates.expressions import Column, Factor
from distreg.covariates.learner import Learner
from distreg.covariates.structures import Structure
from distreg.data.frames import as_frame
from distreg.data.table import Table
from distreg.errors import DataError, OptionError
from distreg.formula import Node, PredictorSpec, Product
from distreg.formula.syntax import TermSyntax
from distreg.priors.term import TermPrior
from distreg.terms.blocks import Block
from distreg.terms.contributions import Contribution, Randomness
from distreg.terms.panels import CoefficientsPanel, Curve, EffectPanel, Panel
from distreg.terms.slots import PriorSlot, Slot
from distreg.terms.variables import TermDraws, Variable

# No group of the data can have this label, since a blank cell is a missing value.
NEW_GROUP = " "


class TermSpec(TermSyntax):
    """A term as it was typed, which can be fitted to the training rows."""

    @abstractmethod
    def fit(self, learner: Learner, part: "PredictorSpec[TermSpec]") -> "Sequence[Term]":
        """Learn from the rows. `part` is the part of the formula that it stands in.

        The rows may be in partitions, so ask the `learner`: its `number` and `factor` fit a node
        of the formula, and its `values` gives the moments and quantiles of the result.
        """

    @property
    def includes(self) -> Sequence[Product]:
        """The linear terms that it makes needless, as a group's intercept does its factor."""
        return ()

    def requires(self, learner: Learner, present: Callable[[Product], bool]) -> Sequence[Product]:
        """Return linear terms that must stand beside it. `present` knows those that do."""
        return ()

    @property
    def group_columns(self) -> tuple[str, ...]:
        """The data columns that it takes as the names of groups."""
        return ()

    def main_effects(self, learner: Learner) -> Sequence[Node]:
        """Return the variables that stand for it in the default model of an uncertain predictor."""
        nodes = (Node("column", x, text=x) for x in self.columns if x not in self.group_columns)
        return [node for node in nodes if learner.kind(node) in ("number", "date")]

    @property
    def shared_by(self) -> Product:
        """The variables that name its groups, if that model is to have an intercept for each."""
        return ()

    def check_beside(self, others: Sequence["TermSpec"], learner: Learner) -> None:
        """Refuse a clash with the other terms of the whole formula."""


def refuse_groups_as_numbers(by: Node | None, others: Sequence[TermSpec], learner: Learner) -> None:
    """Refuse to multiply a curve by the numbers that name some groups."""
    groups = {name for other in others for name in other.group_columns}
    if by is not None and learner.kind(by) == "number" and by.value in groups:
        raise by.error(
            f"{by.text} names groups, but it holds numbers, so by={by.text} would multiply one "
            f"curve by them. Write by=C({by.text}) for a curve in each group."
        )


def main_effects_inside(call: Node, main_effects: Callable[[Node], set[str]]) -> set[str]:
    """Return `TermSyntax.kept_from_dot` for a call whose first argument is a sum of terms."""
    if not call.args:
        return set()
    terms = call.args[0]
    return main_effects(terms.args[0] if terms.kind == "keyword" else terms)


class Member(NamedTuple):
    """One of the terms that share a prior, with what its own prior would be made from."""

    term: "Term"
    default: Any
    slot: PriorSlot


class Pilot(NamedTuple):
    """What a pilot fit found for a term that adapts its columns.

    Attributes
    ----------
    scales : array (draws, scales)
        In the order of its `scale_labels`.
    information : array
        The diagonal of the likelihood's information about its coefficients.
    """

    scales: Array
    information: Array


class Term(ABC):
    """A fitted term: a block of columns, under a name that is unique in its parameter.

    A subclass is a frozen dataclass of arrays, JSON values and other records, since its fields are
    what a saved fit holds. It must define `columns`, `labels`, `block` and `prior`.
    """

    name: str

    # Its columns.

    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""

    @property
    @abstractmethod
    def labels(self) -> tuple[str, ...]:
        """One name for each column of its block."""

    @abstractmethod
    def block(self, table: Table) -> Block:
        """Return its columns for the rows of a table, be they training rows or new ones.

        Nothing else centres them. If they can hold a constant, they share it with the intercept.
        """

    def transform(self, frame: pd.DataFrame) -> Block:
        """Return its columns for a frame that has `columns`, with no missing values."""
        return self.block(Table.of(as_frame(frame), self.columns))

    @property
    def limited_columns(self) -> int:
        """How many columns it counts for, against the limit on one parameter's."""
        return len(self.labels)

    @property
    def effect_names(self) -> tuple[str, ...]:
        """What its columns estimate. No other term of the parameter may have one of these."""
        return self.labels

    @property
    def structures(self) -> Sequence[Structure]:
        """What it took from ``structures=``."""
        return ()

    @property
    def sparse(self) -> "SparseTerm | None":
        """The term itself if each row involves only a few of its levels, and else None."""
        return None

    @property
    def grouped(self) -> "GroupedTerm | None":
        """The term itself if it has coefficients for each of some groups, and else None."""
        return None

    @property
    def ungrouped(self) -> "Term":
        """What makes its columns without reading which group a row is in."""
        return self

    def crossings(self) -> Sequence[Sequence[Factor]]:
        """List the sets of factors of which it cannot predict a combination that it never saw."""
        return ()

    def among(self, parameter: str, terms: Mapping[str, Sequence["Term"]]) -> "Term":
        """Return the term as it stands in one parameter, once it knows all parameters' terms."""
        return self

    def across(self, parameter: str, terms: Mapping[str, Sequence["Term"]]) -> "Term":
        """Do as `among`, once it also knows the terms of other responses."""
        return self

    @property
    def partners(self) -> Sequence[tuple[str, str]]:
        """The parameters and names of the terms whose scales its predictions need."""
        return ()

    @property
    def adapts(self) -> bool:
        """Whether its columns must suit the scales that a pilot fit finds: see `adapted`."""
        return False

    def adapted(self, pilot: Pilot, slot: Slot) -> "Term":
        """Return a term whose columns suit the pilot's scales, which is itself if they do."""
        return self

    def block_like(self, other: Block) -> Block:
        """Return its columns for the rows of a block of the term that it was `adapted` from."""
        raise NotImplementedError

    def shortfall(self, pilot: Pilot, slot: Slot) -> str:
        """Say how its columns fail to suit the pilot's scales, if no others can."""
        return ""

    # Its checks of the training rows.

    def check_leaves_noise(self, n: int) -> None:
        """Object if it has a coefficient for each of `n` rows, where sigma needs residuals."""

    def check_identified(
        self, slot: Slot, terms: Sequence["Term"], anchored: Collection[str]
    ) -> None:
        """Refuse columns that the rows cannot tell from others among the parameter's `terms`.

        The labels in `anchored` are determined by the user's priors.
        """

    # Its prior.

    def default_prior(self, slot: PriorSlot) -> Any:
        """Return what its prior takes from the rows, in a form that a saved fit can hold."""
        return slot.unit

    @abstractmethod
    def prior(self, default: Any, slot: PriorSlot) -> TermPrior:
        """Combine such a default with the user's choices."""

    @property
    def link(self) -> Hashable:
        """What is equal, and not None, in terms that share one prior."""
        return None

    def priors_of(self, members: Sequence[Member]) -> list[TermPrior]:
        """Return a prior for each of the terms that have its `link`. It is the first of them."""
        return [term.prior(default, slot) for term, default, slot in members]

    # The names of its quantities.

    @property
    def scale_labels(self) -> tuple[str, ...]:
        """The summary's labels for the scales that its prior reports."""
        return ()

    @property
    def prior_names(self) -> dict[str, list[str]]:
        """Each name that takes a prior in ``priors=``, with the labels that it covers."""
        return {label: [label] for label in self.scale_labels}

    @property
    def facts(self) -> str:
        """What the printed fit should say of it that its name does not, if anything."""
        return ""

    def coefficients(self, parameter: str) -> Variable:
        """Return the variable that multiplies its columns. By default the summary leaves it out."""
        return Variable.coefficients(parameter, self.name, self.name, (), column=self.labels)

    def reported(self, parameter: str) -> list[Variable]:
        """List its variables, in the order of the summary."""
        scales = [Variable.scalar(parameter, self.name, x, "scale") for x in self.scale_labels]
        return [self.coefficients(parameter), *scales] if self.labels else scales

    def derived(self, coefficients: Any) -> list[Any]:
        """Return its "derived" variables (arrays or variables). Those of its prior follow them."""
        return []

    def slopes(self, draws: TermDraws) -> dict[str, Array]:
        """Return the draws of those of its effects that are read as regression coefficients."""
        return {}

    # Its predictions and plots.

    def contribution(self, block: Block, draws: TermDraws, randomness: Randomness) -> Contribution:
        """Return what it adds to the linear predictor of a block's rows."""
        return Contribution((block, draws.coefficients))

    def period(self, column: str) -> float | None:
        """Return the period with which it repeats along a data column, if it does."""
        return None

    def panels(self, terms: Sequence["Term"], overview: bool) -> Sequence[Panel]:
        """Describe its plots, beside the parameter's `terms`. An `overview` shows all at once."""
        if len(self.columns) not in (1, 2):
            return [CoefficientsPanel(self.name, ())]
        curve = Curve(self.name, lambda frame: self.transform(frame).values)
        return [EffectPanel(self.name, self.columns, self.columns, (curve,), centred=True)]

    # Its form in a file without the data.

    @property
    def movable_dates(self) -> Sequence[Column]:
        """The date columns whose origin can be moved with no change to its coefficients."""
        return ()

    @property
    def values_of_rows(self) -> str:
        """What of the rows it cannot do without, such as "times". Those go with the groups."""
        return ""

    def coarsened(self, coefficients: Callable[[], Array], days: float) -> dict[int, Any]:
        """Return stand-ins for its records that hold values of rows, as ``{id(old): new}``.

        The origin of dates moves back by `days`. A kind that does not say is refused, since it may
        hold such values.
        """
        raise OptionError(f"A fit with {self.name} can only be saved with its data.")


class SparseTerm(Term):
    """A term with one set of coefficients for each of its `levels`, of which a row has few.

    Its block has codes, and its prior may link the levels.
    """

    levels: tuple[str, ...]

    @property
    def sparse(self) -> "SparseTerm":  # noqa: D102
        return self

    @property
    def independent(self) -> bool:
        """Whether neither a row nor the prior links two of its levels."""
        return False

    @property
    def limited_columns(self) -> int:
        """None of them: its columns are sparse."""
        return 0

    def coefficients(self, parameter: str) -> Variable:  # noqa: D102
        axes = {"level": self.levels, "column": self.labels}
        return Variable.coefficients(parameter, self.name, self.name, (), **axes)

    @property
    def level_names(self) -> tuple[str, ...]:
        """The names by which `Fit.group_effects` finds it, if any, the usual one first."""
        return ()

    def level_effects(self, draws: TermDraws) -> tuple[Sequence[str], dict[str, Array]]:
        """Return some levels, and the draws of each effect that users see: (draws, levels)."""
        return self.levels, dict(
            zip(self.labels, np.moveaxis(draws.coefficients, 2, 0), strict=True)
        )


class GroupedTerm(SparseTerm):
    """A term with one set of coefficients for each group. ``groups=False`` leaves it out.

    Attributes
    ----------
    group : str
        Such as ``g`` or ``a:b``.
    levels : tuple of str
        The groups of the training rows.
    withheld : int
        The number of groups, if the fit was saved without them. It then has no `levels`.
    """

    group: str
    withheld: int

    @property
    def grouped(self) -> "GroupedTerm":  # noqa: D102
        return self

    @property
    @abstractmethod
    def ungrouped(self) -> Term:  # noqa: D102
        ...

    @property
    @abstractmethod
    def group_columns(self) -> tuple[str, ...]:
        """The data columns whose own labels name the groups."""

    @property
    def count(self) -> int:
        """The number of groups in the training rows."""
        return self.withheld or len(self.levels)

    @property
    def independent(self) -> bool:  # noqa: D102
        return True

    @property
    def normal(self) -> bool:
        """Whether its population of effects is normal, so that it can be averaged over."""
        return True

    @property
    def effect_names(self) -> tuple[str, ...]:  # noqa: D102
        return tuple(f"{label} | {self.group}" for label in self.labels)

    @property
    def level_names(self) -> tuple[str, ...]:  # noqa: D102
        return (self.group,)

    def level_effects(self, draws: TermDraws) -> tuple[Sequence[str], dict[str, Array]]:  # noqa: D102
        self.require_effects()
        return super().level_effects(draws)

    def in_new_group(self, block: Block) -> Block:
        """Return a block with all its rows moved to a group that nothing is known about."""
        return Block(block.values, np.full(len(block.values), len(self.levels)), (NEW_GROUP,))

    def without_levels(self) -> Self:
        """Return the term as it is saved without its groups."""
        return replace(self, levels=(), withheld=self.count)  # type: ignore[type-var]

    def require_effects(self) -> None:
        """Raise a `DataError` if the groups were not saved."""
        if self.withheld:
            raise DataError(
                f"This fit was saved without the labels and effects of the groups in {self.name}. "
                "Predict with groups=False for a typical group, or groups='average' for the "
                "population; or save the full fit again with include_groups=True."
            )
