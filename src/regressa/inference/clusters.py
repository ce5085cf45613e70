"""What the option cluster= means."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from regressa.design.recipe import PerRow
from regressa.errors import FormulaError, OptionError
from regressa.formula.syntax import Node, parse_expression

Cluster: TypeAlias = Sequence[str] | PerRow  # a column, an expression or an array; or a list of two


def ways_of(cluster: Cluster, rows: int) -> dict[str, Any]:
    """Each way of clustering, under the name that messages use for it."""
    ways: list[Any] = [] if cluster is None else [cluster]
    if isinstance(cluster, list | tuple) and (len(cluster) != rows or len(cluster) <= 2):
        ways = [each for way in cluster for each in (_terms(way) if isinstance(way, str) else [way])]
    elif isinstance(cluster, str):
        ways = _terms(cluster)
    if cluster is not None and (not 0 < len(ways) <= 2 or any(way is None for way in ways)):
        raise OptionError(
            f"cluster takes one or two columns, or a value for each of the {rows:,} rows. "
            f"It has {len(ways):,} items{', with None' * any(way is None for way in ways)}."
        )
    return dict(zip(("cluster", "second cluster"), ways, strict=False))


def _terms(text: str) -> list[str]:
    """As in a formula, "firm + year" is two ways and not a sum. Any other text may be a column's name."""
    bare = text.strip().removeprefix("~")
    try:
        node = parse_expression(bare)
    except FormulaError:
        return [text]
    if node.kind == "chain" and set(node.tags) == {"+"}:
        return [_combined(operand) or operand.label for operand in node.operands]
    return [_combined(node) or (bare if "~" in text else text)]


def _combined(node: Node) -> str | None:
    """As after a formula's bar, firm:year and firm^year have a cluster for each combination."""
    if node.kind != "chain" or not set(node.tags) <= {":", "^"}:
        return None
    parts = [operand.label if operand.kind == "name" else _combined(operand) for operand in node.operands]
    return f"interaction({', '.join(filter(None, parts))})" if all(parts) else None
