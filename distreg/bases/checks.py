"""The check of an option that penalised and unpenalised splines share."""

from numbers import Real

from distreg.errors import OptionError

# Time grows with the cube of the number of columns, here and in every engine.
MAX_COLUMNS = 1000


def whole_number(name: str, value: object, least: int, most: int = MAX_COLUMNS) -> int:
    """Return an option as an integer, or raise an `OptionError` that gives its range."""
    if isinstance(value, bool) or not isinstance(value, Real) or float(value) % 1 != 0:
        raise OptionError(f"{name} must be a whole number, not {value!r}.")
    number = int(float(value))
    if not least <= number <= most:
        raise OptionError(f"{name} must be at least {least} and at most {most}, not {number}.")
    return number
