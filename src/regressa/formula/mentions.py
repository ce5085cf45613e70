"""The names that a call may mean as columns, before the data's own are known."""

from collections.abc import Iterator
from contextlib import suppress

from regressa.errors import FormulaError
from regressa.formula.expressions import CONSTANTS
from regressa.formula.syntax import Node, parse_expression, parse_formula


def mentioned(formula: object, *options: object) -> Iterator[str]:
    """An option is a name or an expression. What cannot be read is passed over, to be refused where it is resolved."""
    from regressa.formula.curves import names_in, self_started

    texts = [option for option in options if isinstance(option, str)]
    yield from texts
    nodes: list[Node] = []
    with suppress(FormulaError):
        nodes += filter(None, parse_formula(formula) if isinstance(formula, str) else ())
    for text in texts:
        with suppress(FormulaError):
            nodes.append(parse_expression(text))
    for node in nodes:
        yield from set(names_in(node)).difference(CONSTANTS, self_started(node))
