"""The refusals that regressa raises, and the phrases that they share."""

from collections.abc import Iterable

_QUOTED = 600


class RegressaError(Exception):
    """The base of every refusal. The message names what is at fault and the remedy."""

    def __str__(self) -> str:
        """A message may quote input of any length. The cause is at its start, and the remedy at its end."""
        text = super().__str__()
        return text if len(text) <= 2 * _QUOTED else f"{text[:_QUOTED]} ... {text[-_QUOTED:]}"


class FormulaError(RegressaError, ValueError):
    """A formula cannot be read, or asks for something that has no meaning."""


class DataError(RegressaError, ValueError):
    """The data cannot be read, or do not suit the formula or the model."""


class OptionError(RegressaError, ValueError):
    """An option has a value that is not allowed."""


class ConvergenceError(RegressaError):
    """The solver did not reach an optimum."""


class ModelFileError(RegressaError):
    """A model file cannot be read."""


class OutputError(RegressaError):
    """A file cannot be written."""


def listing(items: Iterable[object], limit: int = 8) -> str:
    """The items separated by commas, cut short after `limit`."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - limit:,} more" if len(words) > limit else ""
    return ", ".join(words[:limit]) + rest


def suggestion(name: str, known: Iterable[str], plural: str) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    from difflib import get_close_matches

    choices = list(known)
    folded = {choice.strip().casefold(): choice for choice in choices}
    close = get_close_matches(typed := name.strip().casefold(), folded)
    nearest = [each for each in close if sorted(each) == sorted(typed)] or close  # letters are often swapped
    if nearest:
        return f"Did you mean '{folded[nearest[0]]}'?"
    return f"The {plural} are: {listing(choices, 20)}."
