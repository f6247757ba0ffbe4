"""What a term is told about its place in a model, to check itself and to make its prior."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from distreg.data.pieces import Pieces
from distreg.data.points import Points
from distreg.families import Default, Family, Link, Response
from distreg.terms.rows import Rows, block_points


@dataclass(frozen=True)
class Slot:
    """One term's place in a model, with the training rows.

    Attributes
    ----------
    family : Family
    parameter : str
    place : int
        Its position among the parameter's terms. The linear term is at 0.
    rows : Pieces of Rows
    n : int
        The number of rows.
    """

    family: Family
    parameter: str
    place: int
    rows: Pieces[Rows]
    n: int

    @property
    def implied_intercept(self) -> bool:
        """Whether another parameter is this one's intercept, as a threshold is."""
        return self.parameter in self.family.intercept_in

    def points(self) -> Points:
        """Return the term's columns, as weighted rows."""
        return block_points(self.rows, self.parameter, self.place)


@dataclass(frozen=True)
class PriorSlot(Slot):
    """A `Slot`, with what a prior may depend on.

    Attributes
    ----------
    link : Link
        That of the parameter, or of the quantity in its place.
    response : Response
        Condensed, if there are many rows.
    guesses : mapping of Default
        The family's rough estimate of each parameter.
    chosen : mapping
        The user's priors in this parameter, by their labels in the summary. A float fixes a value.
    intercept : {"own", "elsewhere", "pinned", "none"}
        Where the parameter's intercept is: in its linear term; in another parameter; in another
        that the user has given a prior, and that must therefore not be shifted; or nowhere.
    mean_offset : float
        The mean over the rows of the parameter's offsets.
    version_1 : bool
        Whether to find the defaults of a file of format version 1 again, which has no numbers for
        them. Far rows were never trimmed there, and the user's priors had a say in the defaults.
    """

    link: Link
    response: Response
    guesses: Mapping[str, Default]
    chosen: Mapping[str, Any]
    intercept: str
    mean_offset: float
    version_1: bool = False

    @property
    def unit(self) -> float:
        """The size of a substantial effect on this parameter, on its link scale."""
        return self.guesses[self.parameter].unit

    @property
    def may_shift_intercept(self) -> bool:
        """Whether a term may centre its columns: not behind the back of the user's prior."""
        by_default = self.intercept == "own" and "Intercept" not in self.chosen
        return by_default or self.intercept == "elsewhere"

    @property
    def robust(self) -> bool:
        """Whether a default must also suit the rows that are left when far ones are trimmed."""
        return self.guesses[self.parameter].yields and not self.version_1
