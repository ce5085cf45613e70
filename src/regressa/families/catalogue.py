"""Families and links by name."""

from regressa.errors import OptionError, suggestion
from regressa.families.base import Family
from regressa.families.continuous import Gamma, Gaussian, InverseGaussian
from regressa.families.discrete import Binomial, Poisson, QuasiBinomial, QuasiPoisson
from regressa.families.links import LINKS, Link
from regressa.families.overdispersed import NegativeBinomial, Tweedie

FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (Gaussian(), Binomial(), Poisson(), Gamma(), InverseGaussian(), QuasiBinomial(), QuasiPoisson())
} | {"negative_binomial": NegativeBinomial()}
_WITH_PARAMETER = {"tweedie": Tweedie, "negative_binomial": NegativeBinomial}


def family_of(family: str | Family) -> Family:
    if isinstance(family, Family):
        return family
    if not isinstance(family, str):
        raise OptionError(f"family must be a name, or an instance of a subclass of regressa.Family, not {family!r}.")
    name, _, parameter = family.strip().removesuffix(")").partition("(")
    name = _plain(name)
    if name in _WITH_PARAMETER and (parameter or name not in FAMILIES):
        try:
            value = float(parameter)
        except ValueError:
            raise OptionError(f"The family '{family}' needs a number in brackets, as in {name}(1.5).") from None
        return _WITH_PARAMETER[name](value)
    if parameter:
        raise OptionError(f"The family '{family}' takes nothing in brackets. Give a link as link=.")
    if name == "multinomial":
        raise OptionError("multinomial is a model of its own, not a family. Use rg.multinomial (--model multinomial).")
    if name not in FAMILIES:
        raise OptionError(f"There is no family '{family}'. {suggestion(name, [*FAMILIES, 'tweedie'], 'families')}")
    return FAMILIES[name]


def link_of(link: str | Link | None, family: Family) -> Link:
    link = family.default_link if link is None else link
    if isinstance(link, Link):
        return link
    if not isinstance(link, str):
        raise OptionError(f"link must be a name, or an instance of a subclass of regressa.Link, not {link!r}.")
    if (name := _plain(link).replace("1/mu^2", "inverse_squared")) not in LINKS:
        raise OptionError(f"There is no link '{link}'. {suggestion(name, LINKS, 'links')}")
    return LINKS[name]


def _plain(name: str) -> str:
    return name.strip().lower().replace(".", "_").replace("-", "_").replace(" ", "_")
