"""The columns of the model matrix: their names and order in R, and their arrangement in blocks."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from math import prod
from typing import NamedTuple, TypeAlias

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.data.output import unique_names
from regressa.errors import DataError
from regressa.formula.terms import Term, limit_names, uses_contrasts

INTERCEPT = "(Intercept)"
MAX_COLUMNS = 200_000
MAX_CELLS = 10_000_000  # combinations of levels, which can far outnumber the columns that contrasts leave
_DIAGONAL_FROM = 64  # levels, from which the largest factor is eliminated apart

Product: TypeAlias = tuple[tuple[int, int], ...]  # variables, and which of each one's columns; empty for the constant


class Variable(NamedTuple):
    label: str
    factor: bool = False
    levels: tuple[str, ...] = ()  # a factor's levels, or the names of a matrix's columns
    contrast: str = "treatment"  # "numbered" is the same, with columns named by the levels' places
    base: str | None = None

    def width(self, contrasts: bool) -> int:
        return len(self.levels) - contrasts if self.factor else max(len(self.levels), 1)


class Block(NamedTuple):
    """One column for each combination of some factors' levels, in which a row has one entry."""

    factors: tuple[int, ...]
    cells: int
    number: int  # the product that gives the entries, or -1 where they are ones
    start: int


@dataclass(frozen=True, eq=False)
class Layout:
    """The working order is the dense products, then every cell of every block, reference levels too."""

    variables: tuple[Variable, ...]
    names: tuple[str, ...]
    term_of: Integers  # -1 for the intercept
    products: tuple[Product, ...]
    dense: int
    blocks: tuple[Block, ...]
    position: Integers  # of each column in the working order
    number_of: Integers  # the product in each column, or -1 for an indicator
    contrasts: dict[int, Floats]  # for factors that act as numbers: a row for each column

    hidden = 0  # the leading columns that belong to absorbed factors
    iterative = False  # whether those are too many to cross-tabulate

    @cached_property
    def working_size(self) -> int:
        return self.dense + sum(block.cells for block in self.blocks)

    @cached_property
    def core_size(self) -> int:
        """The working columns before the diagonal block."""
        return self.blocks[-1].start if self.blocks and self.blocks[-1].cells >= _DIAGONAL_FROM else self.working_size


@lru_cache(maxsize=8)
def term_widths(variables: tuple[Variable, ...], terms: tuple[Term, ...], intercept: bool) -> list[int]:
    """How many columns each term has, found without making any."""
    coded = uses_contrasts(terms, {place for place, each in enumerate(variables) if each.factor}, intercept)
    return [prod(variables[v].width(v in chosen) for v in term) for term, chosen in zip(terms, coded, strict=True)]


@lru_cache(maxsize=8)
def lay_out(variables: tuple[Variable, ...], terms: tuple[Term, ...], intercept: bool) -> Layout:
    coded = uses_contrasts(terms, {place for place, each in enumerate(variables) if each.factor}, intercept)
    _limit(variables, terms, term_widths(variables, terms, intercept))
    names, term_of = [INTERCEPT] * intercept, [-1] * intercept
    dense: list[Product] = [()] * intercept
    homes = [(-1, 0)] * intercept  # each column's block, or -1, and its place there
    keys: dict[tuple[int, tuple[int, ...], Product], int] = {}
    contrasts: dict[int, Floats] = {}
    for index, (term, chosen) in enumerate(zip(terms, coded, strict=True)):
        if len(term) == 1 and not (variable := variables[term[0]]).levels and not variable.factor:  # most of wide data
            names.append(variable.label)
            term_of.append(index)
            homes.append((-1, len(dense)))
            dense.append(((term[0], 0),))
            continue
        choices = []
        for place in term:
            variable = variables[place]
            if place in chosen and variable.contrast not in ("treatment", "numbered"):
                contrasts[place], suffixes = _contrast(variable)
                choices.append([(place, False, k, suffix) for k, suffix in enumerate(suffixes)])
            elif variable.factor:
                base = variable.base if variable.base in variable.levels else variable.levels[0]
                levels = [(k, level) for k, level in enumerate(variable.levels) if place not in chosen or level != base]
                numbered = place in chosen and variable.contrast == "numbered"
                choices.append([(place, True, k, str(k + 1) if numbered else level) for k, level in levels])
            else:
                suffixes = variable.levels if len(variable.levels) > 1 else ("",)
                choices.append([(place, False, k, suffix) for k, suffix in enumerate(suffixes)])
        for backwards in product(*reversed(choices)):  # the first variable varies fastest
            names.append(":".join(variables[place].label + suffix for place, _, _, suffix in reversed(backwards)))
            term_of.append(index)
            numbers = tuple((place, k) for place, coded_, k, _ in reversed(backwards) if not coded_)
            factors, cell = [], 0
            for place, is_code, k, _ in backwards:
                if is_code:
                    factors.append(place)
                    cell = cell * len(variables[place].levels) + k
            if factors:
                homes.append((keys.setdefault((index, tuple(factors), numbers), len(keys)), cell))
            else:
                homes.append((-1, len(dense)))
                dense.append(numbers)
    products, blocks, start = list(dense), {}, len(dense)
    sizes = {key: prod(len(variables[place].levels) for place in key[1]) for key in keys}
    if (cells := sum(sizes.values())) > MAX_CELLS:
        raise DataError(
            f"The model's factors have {cells:,} combinations of levels; the limit is {MAX_CELLS:,}. Cross fewer."
        )
    for key in sorted(keys, key=sizes.__getitem__):
        blocks[keys[key]] = Block(key[1], sizes[key], len(products) if key[2] else -1, start)
        products += [key[2]] * bool(key[2])
        start += sizes[key]
    return Layout(
        variables,
        tuple(unique_names(names)),
        np.array(term_of, np.intp),
        tuple(products),
        len(dense),
        tuple(blocks.values()),
        np.array([place if block < 0 else blocks[block].start + place for block, place in homes], np.intp),
        np.array([place if block < 0 else blocks[block].number for block, place in homes], np.intp),
        contrasts,
    )


def _limit(variables: tuple[Variable, ...], terms: tuple[Term, ...], widths: list[int]) -> None:
    if (count := sum(widths)) > MAX_COLUMNS:
        raise DataError(f"The model has {count:,} coefficients; the limit is {MAX_COLUMNS:,}. Use fewer terms.")
    lengths = [len(each.label) + sum(map(len, each.levels)) // max(len(each.levels), 1) for each in variables]
    limit_names(sum(width * lengths[place] for term, width in zip(terms, widths, strict=True) for place in term))


def _contrast(variable: Variable) -> tuple[Floats, tuple[str, ...]]:
    count = len(variable.levels)
    if count > (limit := 95 if variable.contrast == "poly" else 1000):
        raise DataError(f"{variable.label} has {count:,} levels, and these contrasts allow {limit:,}. Use treatment.")
    level, column = np.arange(count), np.arange(1, count)[:, None]
    numbered = tuple(map(str, range(1, count)))
    if variable.contrast == "sum":
        return (level == column - 1) * 1.0 - (level == count - 1), numbered
    if variable.contrast == "helmert":
        return (level == column) * column - 1.0 * (level < column), numbered
    basis = np.full((1, count), count**-0.5)
    for _ in range(1, count):
        raised = basis[-1] * (level - level.mean())
        for _ in range(2):
            raised -= basis @ raised @ basis
        basis = np.vstack([basis, raised / np.linalg.norm(raised)])
    return basis[1:], (".L", ".Q", ".C", *(f"^{k}" for k in range(4, count)))[: count - 1]
