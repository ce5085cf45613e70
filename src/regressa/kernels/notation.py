"""A covariance function from text such as "rbf + periodic(month, period = 12) * matern52". The text is never run."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats, Integers, Mask
from regressa.errors import FormulaError, OptionError, listing, suggestion
from regressa.formula import syntax
from regressa.kernels.covariances import NAMES, Atom, Combination, Node

_MOST_ATOMS = 20
_WIDEST = 1e100  # the most that a fixed value may be off the data's own scale, either way


class Inputs(NamedTuple):
    """What has a length scale: each numeric column, and each factor with all its indicators."""

    names: tuple[str, ...]
    terms: tuple[str, ...]
    units: Floats  # the standard deviations, and one for a factor
    numeric: Mask
    of_feature: Integers


class Parameter(NamedTuple):
    atom: int  # counted in the order of reading
    kind: str  # variance, length or period
    input: int  # or -1
    unit: float  # what a value of one is, in the data's units
    fixed: float | None  # in the data's units


class Notation:
    """`variance` is the response's. A product's variance is on the first factor that is given one, or its first."""

    def __init__(self, text: str, inputs: Inputs, variance: float) -> None:
        self.inputs, self.variance = inputs, variance
        self.parameters: list[Parameter] = []
        self._chosen: list[list[int]] = []
        self.node = self._read(parsed(text), True, True)

    def written(self, logs: Floats) -> str:
        """Text that fixes every hyperparameter at these values."""
        numbers = {id(atom): number for number, atom in enumerate(self.node.atoms())}

        def write(node: Node) -> str:
            if isinstance(node, Combination):
                inner = [write(part) if isinstance(part, Atom) else f"({write(part)})" for part in node.parts]
                return f" {node.operator} ".join(inner if node.operator == "*" else map(write, node.parts))
            chosen, values = self._chosen[numbers[id(node)]], dict[str, list[str]]()
            for each, log in zip(self.parameters, logs, strict=False):
                if each.atom == numbers[id(node)]:
                    values.setdefault(each.kind, []).append(f"{each.unit * np.exp(log):.12g}")
            words = [_quoted(self.inputs.names[j]) for j in chosen] * (chosen != list(range(len(self.inputs.names))))
            words += [f"{k} = {v[0] if len(v) == 1 else 'c(' + ', '.join(v) + ')'}" for k, v in values.items()]
            return f"{node.name}({', '.join(words)})"

        return write(self.node)

    def _read(self, node: syntax.Node, sized: bool, in_units: bool) -> Node:
        if node.kind == "group":
            return self._read(node.operands[0], sized, in_units)
        if node.kind != "chain":
            return self._atom(node, sized, in_units)
        if node.tags[0] == "+":
            parts = (self._read(each, sized or place > 0, in_units) for place, each in enumerate(node.operands))
            return Combination("+", tuple(parts))
        lead = next((place for place, each in enumerate(node.operands) if _has_variance(each)), 0)
        parts = (self._read(each, sized and k == lead, in_units and k == lead) for k, each in enumerate(node.operands))
        return Combination("*", tuple(parts))

    def _atom(self, node: syntax.Node, sized: bool, in_units: bool) -> Atom:
        name, inputs = node.value, self.inputs
        given = {tag: each for tag, each in zip(node.tags, node.operands, strict=True) if tag}
        named = [each for tag, each in zip(node.tags, node.operands, strict=True) if not tag]
        chosen = list(dict.fromkeys(j for each in named for j in self._inputs_of(each)))
        chosen = chosen or [j for j, numeric in enumerate(inputs.numeric) if numeric or name != "periodic"]
        if name == "periodic" and not (chosen and inputs.numeric[chosen].all()):
            factors = listing(inputs.names[j] for j in chosen or range(len(inputs.names)) if not inputs.numeric[j])
            raise OptionError(
                f"A periodic kernel needs numbers or dates, not the factor {factors}. Name another column."
            )
        self._chosen.append(chosen)
        columns = np.flatnonzero(np.isin(inputs.of_feature, chosen))
        order = np.array([chosen.index(j) for j in inputs.of_feature[columns].tolist()])
        variance, lengths, periods = -1, order[:0], order[:0]
        if sized or "variance" in given:
            variance = self._add("variance", [-1], [self.variance if in_units else 1.0], given.get("variance"))
        units = inputs.units[chosen].tolist()
        if name != "linear":
            own = [1.0] * len(chosen) if name == "periodic" else units
            lengths = order + self._add("length", chosen, own, given.get("length"))
        if name == "periodic":
            periods = order + self._add("period", chosen, units, given.get("period"))
        return Atom(name, columns, variance, lengths, periods)

    def _inputs_of(self, node: syntax.Node) -> list[int]:
        names, terms, wanted = self.inputs.names, self.inputs.terms, {node.label}
        wanted |= {node.value} if node.kind in ("name", "text") else set()
        if found := [j for j, own in enumerate(zip(names, terms, strict=True)) if wanted & set(own)]:
            return found
        raise OptionError(
            f"The kernel names {node.label}, which is not a term of the formula, or does not vary. "
            + suggestion(node.label, dict.fromkeys(terms), "terms")
        )

    def _add(self, kind: str, chosen: Sequence[int], units: Sequence[float], given: syntax.Node | None) -> int:
        """Gives the place of the first."""
        values = [None] if given is None else _values(kind, given)
        if len(values) not in (1, len(chosen)):
            raise OptionError(
                f"The kernel gives {len(values)} values of {kind} for {len(chosen)}. Give one, or one each."
            )
        for j, unit, value in zip(chosen, units, values * (len(chosen) // len(values)), strict=True):
            if value is not None and not 1 / _WIDEST < value / unit < _WIDEST:
                raise OptionError(f"The kernel's {kind} of {value:g} is too far from the data's scale, {unit:g}.")
            self.parameters.append(Parameter(len(self._chosen) - 1, kind, j, unit, value))
        return len(self.parameters) - len(chosen)


def parsed(text: str) -> syntax.Node:
    """Refuses all that can be seen to be wrong without the data."""
    example = 'such as "rbf + periodic(month, period = 12) * matern52"'
    if not isinstance(text, str) or not text.strip():
        raise OptionError(f"kernel must be text, {example}, not {text!r}.")
    try:
        tree = syntax.parse_expression(text)
    except FormulaError as error:
        raise OptionError(f"The kernel cannot be read. Write one {example}. {error}") from None

    def atoms_in(node: syntax.Node) -> int:
        if node.kind == "group" or (node.kind == "chain" and set(node.tags) in ({"+"}, {"*"})):
            return sum(map(atoms_in, node.operands))
        if node.kind not in ("name", "call"):
            raise OptionError(
                f"A kernel is made of {listing(NAMES)}, joined by + and *, and cannot have {node.label}. To fix a "
                "value, write rbf(variance = 2, length = 0.5)."
            )
        if node.value not in NAMES:
            raise OptionError(f"There is no kernel '{node.value}'. {suggestion(node.value, NAMES, 'kernels')}")
        allowed = ["variance", *["length"] * (node.value != "linear"), *["period"] * (node.value == "periodic")]
        for tag, each in zip(node.tags, node.operands, strict=True):
            if tag and (tag not in allowed or node.tags.count(tag) > 1):
                raise OptionError(f"The kernel {node.value} takes {listing(allowed)}, each once; not {tag} like this.")
            if tag:
                _values(tag, each)
        return 1

    if (count := atoms_in(tree)) > _MOST_ATOMS:
        raise OptionError(f"The kernel has {count:,} parts; the limit is {_MOST_ATOMS}. Use fewer.")
    return tree


def _values(kind: str, node: syntax.Node) -> list[float | None]:
    items = node.operands if (node.kind, node.value) == ("call", "c") and node.operands else (node,)
    if not all(each.label == "NA" or (each.kind == "number" and 0 < float(each.value) < np.inf) for each in items):
        raise OptionError(f"The kernel's {kind} must be a positive number, or c(...) of them and NA; not {node.label}.")
    return [float(each.value) if each.kind == "number" else None for each in items]


def _has_variance(node: syntax.Node) -> bool:
    if node.kind in ("name", "call"):
        return "variance" in node.tags
    return any(map(_has_variance, node.operands if "*" in node.tags else node.operands[:1]))


def _quoted(name: str) -> str:
    try:
        plain = syntax.parse_expression(name).label == name
    except FormulaError:
        plain = False
    return name if plain else syntax.quote(name)
