"""The named arrays of a posterior, and how a term finds its own among the draws."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from distreg.arrays import Array
from distreg.priors.prior import legal

type Role = Literal["coefficients", "scale", "derived"]
type Coords = Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class Variable:
    """One named array of the posterior.

    Attributes
    ----------
    name : str
        Its name in `Draws.values`, in the ArviZ tree and in the PyMC model.
    parameter, term : str
        What it belongs to.
    label : str
        Its name within the parameter.
    role : {"coefficients", "scale", "derived"}
        What multiplies the term's columns; a hyperparameter, such as an sd or a correlation; or a
        function of those.
    coords : mapping
        The labels along each dimension after chain and draw.
    rows : tuple of str
        Its rows in the summary, one for each entry; none if the summary leaves it out.
    """

    name: str
    parameter: str
    term: str
    label: str
    role: Role
    coords: Coords
    rows: tuple[str, ...]

    @classmethod
    def scalar(cls, parameter: str, term: str, label: str, role: Role) -> "Variable":
        """Make a single number, which is a row of the summary."""
        return cls(variable_name(parameter, label), parameter, term, label, role, {}, (label,))

    @classmethod
    def coefficients(
        cls, parameter: str, term: str, label: str, rows: tuple[str, ...], **axes: tuple[str, ...]
    ) -> "Variable":
        """Make a term's coefficients, with the labels along each axis."""
        name = variable_name(parameter, label)
        coords = {f"{stem(name)}_{axis}": labels for axis, labels in axes.items()}
        return cls(name, parameter, term, label, "coefficients", coords, rows)


def variable_name(parameter: str, label: str) -> str:
    """Name a variable."""
    return legal(f"{parameter}_{label}")


def stem(name: str) -> str:
    """Make a name fit to begin that of a dimension, which nutpie would split at any comma."""
    return name.replace(",", ";")


class TermDraws:
    """The draws of one term of one parameter, found by their roles.

    `variables` are those of the model, and `values` their draws, each of shape (draws, ...).
    """

    def __init__(
        self, variables: Sequence[Variable], values: Mapping[str, Array], parameter: str, term: str
    ) -> None:
        self._own = [v for v in variables if v.parameter == parameter and v.term == term]
        self._variables, self._values = variables, values

    def of(self, parameter: str, term: str) -> "TermDraws":
        """Return the draws of another term."""
        return TermDraws(self._variables, self._values, parameter, term)

    def _having(self, role: Role) -> list[Array]:
        return [self._values[variable.name] for variable in self._own if variable.role == role]

    @property
    def coefficients(self) -> Array:
        """Of shape (draws, columns), or for a sparse term (draws, levels, columns)."""
        return self._having("coefficients")[0]

    @property
    def scales(self) -> Array:
        """Of shape (draws, scales), in the order of the term's `scale_labels`."""
        return np.stack(self._having("scale"), axis=-1)

    @property
    def derived(self) -> list[Array]:
        """Its other variables, in the order in which it reports them."""
        return self._having("derived")
