"""The laws that a user can give as priors, and their notation as text."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass, fields
from numbers import Real
from typing import ClassVar

from regressa.errors import OptionError, suggestion

EVERY_SLOPE = "."
_ENTRY = re.compile(r"\s*(?:(.+?)\s*[=~]\s*)??([A-Za-z_]+)\s*\(([^()]*)\)\s*(?:[,;]|$)")
_LONGEST = 20_000


@dataclass(frozen=True)
class Law:
    name: ClassVar[str]

    def __post_init__(self) -> None:
        for field in fields(self):
            value, signed = getattr(self, field.name), field.name == "location"
            if not (isinstance(value, Real) and (-1e150 if signed else 1e-150) < float(value) < 1e150):
                kind = "finite" if signed else "positive, finite"
                raise OptionError(f"The {field.name} of a {self.name} prior must be a {kind} number, not {value!r}.")

    def __str__(self) -> str:
        return f"{self.name}({', '.join(f'{value:.4g}' for value in astuple(self))})"


@dataclass(frozen=True)
class Normal(Law):
    """A normal prior for a coefficient, in its own units."""

    location: float = 0.0
    scale: float = 1.0
    name = "normal"


@dataclass(frozen=True)
class StudentT(Law):
    """A Student-t prior for a coefficient, in its own units. With one degree of freedom it is Cauchy's."""

    df: float
    location: float = 0.0
    scale: float = 1.0
    name = "student_t"


@dataclass(frozen=True)
class Exponential(Law):
    """A prior for sigma, the root of the dispersion, or for the negative binomial's theta."""

    rate: float = 1.0
    name = "exponential"


@dataclass(frozen=True)
class InverseGamma(Law):
    """A prior for the square of sigma, or for theta."""

    shape: float
    scale: float
    name = "inverse_gamma"


_LAWS: dict[str, Callable[..., Law]] = {law.name: law for law in (Normal, StudentT, Exponential, InverseGamma)}
_LAWS["cauchy"] = lambda location=0.0, scale=1.0: StudentT(1, location, scale)


def laws_by_name(prior: object) -> dict[str, Law]:
    if isinstance(prior, str):
        return _parsed(prior)
    if isinstance(prior, Law):
        return {EVERY_SLOPE: prior}
    if not isinstance(prior, Mapping):
        raise OptionError(
            f'prior must be "evidence", "ard", a law such as rg.Normal(0, 1), or laws by term; not {prior!r}.'
        )
    laws = {}
    for name, given in prior.items():
        law = _parsed(given).get(EVERY_SLOPE) if isinstance(given, str) else given
        if not isinstance(law, Law):
            raise OptionError(f"The prior of {name} must be a law such as rg.Normal(0, 1), not {given!r}.")
        laws[str(name)] = law
    return laws


def _parsed(text: str) -> dict[str, Law]:
    laws: dict[str, Law] = {}
    text, place = " ".join(text.split()), 0
    while place < len(text) or not laws:
        if len(text) > _LONGEST or not (found := _ENTRY.match(text, place)):
            raise OptionError(
                f"Cannot read the prior {text[place : place + 60]!r}. Write evidence, ard, one law for every slope, as "
                "in normal(0, 1), or laws by term, as in x = normal(0, 1), g = student_t(3, 0, 2)."
            )
        name, kind, place = found[1] or EVERY_SLOPE, found[2].lower(), found.end()
        if kind not in _LAWS:
            raise OptionError(f"There is no prior '{kind}'. {suggestion(kind, _LAWS, 'priors')}")
        if name in laws:
            raise OptionError(f"The prior gives {'every slope' if name == EVERY_SLOPE else name} two laws. Give one.")
        try:
            numbers = [float(part) for part in found[3].split(",")] if found[3].strip() else []
        except ValueError:
            numbers = [math.nan] * 9
        try:
            laws[name] = _LAWS[kind](*numbers)
        except TypeError:
            raise OptionError(
                f"The prior {kind}({found[3]}) needs plain numbers: normal(location, scale), student_t(df, location, "
                "scale), cauchy(location, scale), exponential(rate) or inverse_gamma(shape, scale)."
            ) from None
    return laws
