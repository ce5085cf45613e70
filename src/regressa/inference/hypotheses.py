"""Linear hypotheses written as text, such as "x1 = x2" or "2 * woolB + woolB:tensionM = 1"."""

import re
from collections.abc import Sequence

import numpy as np

from regressa.arrays import Floats
from regressa.errors import FormulaError, OptionError, suggestion
from regressa.formula.calls import shortened
from regressa.formula.syntax import Node, parse_expression
from regressa.inference.distributions import f_tail, wald_columns


def wald_tests(estimate: Floats, covariance: Floats, df: float, level: float) -> dict[str, Floats]:
    """A row for each departure from a hypothesis, and a last one for all of them if there are several."""
    columns, count = wald_columns(estimate, np.sqrt(covariance.diagonal()), df, level), len(estimate)
    z = columns["statistic"]
    columns["statistic"] = z * z
    if count == 1:
        return columns
    correlation = np.nan_to_num(covariance / np.outer(columns["std_error"], columns["std_error"]))
    testable = np.linalg.eigvalsh(correlation)[0] > 1e-13  # not so with fewer clusters than equations
    wald = z @ np.linalg.solve(correlation, z) if testable else np.nan
    joint = {"statistic": wald if df == np.inf else wald / count, "p_value": f_tail(wald / count, count, df)}
    return {name: np.append(values, joint.get(name, np.nan)) for name, values in columns.items()}


def restriction(text: str, names: Sequence[str]) -> Floats:
    """The multiplier of each coefficient in left less right, then the constant."""
    if not isinstance(text, str):
        raise OptionError(f"A hypothesis is text, such as 'x1 = x2', not {shortened(repr(text))}.")
    places = {name: place for place, name in enumerate(names)}
    places |= {f"`{name}`": place for name, place in places.items() if f"`{name}`" not in places}
    # Coefficients' names hold operators and brackets, so they are taken out first, the longest before the others.
    present = sorted((name for name in places if name in text), key=len, reverse=True)
    pattern = rf"(?<![\w.])(?:{'|'.join(map(re.escape, present))})(?![\w.])" if present else "(?!)"
    sides = re.split("==?", re.sub(pattern, lambda match: f" `#{places[match[0]]}` ", text))
    text = shortened(text)  # from here on, only for messages
    try:
        if len(sides) > 2:
            raise FormulaError("more than one =")
        forms = [_linear(parse_expression(side), names, text) for side in sides]
    except FormulaError:
        raise OptionError(
            f"Cannot read the hypothesis '{text}'. Write one equation in the coefficients' names, such as "
            f"'{names[-1]} = 0'; for several, give each as its own argument."
        ) from None
    form = forms[0] - forms[1] if len(forms) == 2 else forms[0]
    if not form[:-1].any() or not np.isfinite(form).all():
        raise OptionError(f"The hypothesis '{text}' does not restrict any coefficient.")
    return form


def _linear(node: Node, names: Sequence[str], text: str) -> Floats:
    form = np.zeros(len(names) + 1)
    if node.kind == "number":
        form[-1] = float(node.value)
        return form
    if node.kind == "name" and re.fullmatch(r"#\d{1,9}", node.value) and int(node.value[1:]) < len(names):
        form[int(node.value[1:])] = 1
        return form
    if node.kind in ("name", "call", "word", "text") or ":" in node.tags:
        label = re.sub(r"`#(\d{1,9})`", lambda match: names[min(int(match[1]), len(names) - 1)], node.label)
        label = shortened(label)
        raise OptionError(f"In '{text}', '{label}' is not a coefficient. {suggestion(label, names, 'coefficients')}")
    form, *others = (_linear(operand, names, text) for operand in node.operands)
    operators = node.tags if node.kind == "chain" else ()
    for operator, other in zip(operators, others, strict=True):
        if operator in ("+", "-"):
            form = form + other if operator == "+" else form - other
        elif operator in ("*", "/") and not other[:-1].any():
            form = form * other[-1] if operator == "*" else form / other[-1]
        elif operator == "*" and not form[:-1].any():
            form = other * form[-1]
        else:
            raise OptionError(f"The hypothesis '{text}' is not linear. Use sums of coefficients times numbers.")
    if node.kind == "prefix" and node.value == "!":
        raise FormulaError("not an equation")
    return -form if node.kind == "prefix" and node.value == "-" else form
