"""Formulas and the other small languages, from a grammar and by mutation, through whole fits."""

import random
import re
import tempfile
from functools import cache
from pathlib import Path

from numpy.testing import assert_array_equal
from saved.cases import CASES, rows

import regressa as rg
from fuzz.trials import run_for_long
from regressa.formula.calls import FUNCTIONS

ROWS, NEW = (
    rows(n) | {"digits": ["1", "20"] * (n // 2), "when": ["2020-01-01", "2021-05-05"] * (n // 2)} for n in (60, 70)
)
NUMERIC, FACTORS = ["x", "z", "u", "positive", "w"], ["g", "flag", "factor(w)"]
CONSTANTS = [
    "0",
    "1",
    "2",
    "3",
    "-1",
    "0.5",
    "1e308",
    "1e-320",
    "1e999",
    "99999",
    "2L",
    "0x10",
    "Inf",
    "NaN",
    "NA",
    "NULL",
]
CONSTANTS += [
    "TRUE",
    "F",
    "pi",
    '"a"',
    '""',
    '"sum"',
    '"2020-02-01"',
    "NA_character_",
    "1:3",
    "c(0.2, 0.6)",
    'c("a", "b")',
]
CONSTANTS += ["c(-Inf, 0.5, Inf)", "c(-1e308, 1e308)", "c(NA, 1)", "1:3", "c(0.2, 0.6)", 'c("a", "b")']
OPERATORS = ["+", "-", "*", "/", "^", "%%", "%/%", "%in%", ":", "<", "==", "!=", "&", "|", "||"]
TAGS = "x df degree knots raw levels labels ref base k center scale breaks right sep probs by each length Boundary"
NOISE = [*"()~`'\"\\,=.#%$[;\n\0", "::", "**", "\u202e", "\ud800", "\u0663", "\u00b2", "\u00a0", "\U0001f600", "\\u{0}"]
NOISE += ["__import__('os')", "9" * 400]


def expression(dice, depth):
    roll = dice.random()
    if depth <= 0 or roll < 0.15:
        return dice.choice(dice.choice([NUMERIC, NUMERIC, NUMERIC, [*FACTORS, "day", "digits", "when"], CONSTANTS]))
    if roll < 0.35:
        return f"({expression(dice, depth - 1)} {dice.choice(OPERATORS)} {expression(dice, depth - 1)})"
    if roll < 0.4:
        return dice.choice("-+!") + expression(dice, depth - 1)
    name = dice.choice(dice.choice([sorted(FUNCTIONS), sorted(name for name in FUNCTIONS if FUNCTIONS[name].learn)]))
    arguments = [expression(dice, depth - 1)]
    for _ in range(dice.choice([0, 0, 0, 1, 1, 2])):
        tag = f"{dice.choice(TAGS.split())} = " * (dice.random() < 0.2)
        arguments.append(tag + (dice.choice(CONSTANTS) if dice.random() < 0.7 else expression(dice, depth - 1)))
    return f"{name}({', '.join(arguments)})"


def terms(dice, depth, wild=0.3):
    roll = dice.random()
    if depth <= 0 or roll < 0.2:
        if dice.random() < wild:
            return dice.choice([f"I({expression(dice, 2)})", expression(dice, 2), expression(dice, 1), ".", "0", "1"])
        return dice.choice(NUMERIC + FACTORS)
    if roll < 0.3:
        return f"({terms(dice, depth - 1, wild)})" + dice.choice(["", "", "^2", "^3", "^1e300" if wild else ""])
    operator = dice.choice(["+", "+", "+", "+", "-", "*", ":", "/", "%in%"])
    return f"{terms(dice, depth - 1, wild)} {operator} {terms(dice, depth - 1, wild)}"


def mutated(dice, text):
    tokens = re.findall(r"[\w.]+|\S", text)
    for _ in range(dice.choice([1, 1, 2])):
        place = dice.randrange(len(tokens))
        if tokens[place][:1].isalnum() and dice.random() < 0.7:
            called = tokens[place + 1 : place + 2] == ["("]
            tokens[place] = dice.choice(sorted(FUNCTIONS) if called else [*CONSTANTS, expression(dice, 1)])
        else:
            tokens[place] = dice.choice(["", tokens[place] * 2, dice.choice(NOISE), dice.choice(OPERATORS)])
    return "".join(tokens)


@cache
def _line():
    return rg.lm("y ~ x * g + z", ROWS)


def _case(dice):
    one, curve = expression(dice, 2), re.sub(r"\b[zu]\b", "b", expression(dice, 2))
    saved = dice.choice([case for case in CASES.values() if case.model in ("lm", "glm", "nls", "mixed", "multinomial")])
    kernel = "matern52(x, z) + periodic(day, period = 7) * rbf(x, length = 2)"
    prior = "x = normal(1, 0.5), z = student_t(3, 0, 1); cauchy(0, 2)"
    return dice.choice(
        [
            ("lm", f"y ~ I({expression(dice, 3)})", {}),
            ("lm", f"y ~ {one}", {}),
            ("lm", f"y ~ {expression(dice, 1)}", {}),
            ("lm", f"y ~ {terms(dice, 3)}", {}),
            ("lm", f"{one} ~ x", {}),
            ("lm", f"y ~ x | {terms(dice, 1)}", {}),
            ("lm", "y ~ x", {dice.choice(["weights", "freq_weights", "offset"]): one}),
            ("glm", f"{one} ~ x", {"family": dice.choice(["binomial", "poisson"])}),
            ("glm", "count ~ x", {"family": mutated(dice, dice.choice(["tweedie(1.5)", "negative_binomial(2)"]))}),
            ("mixed", f"y ~ x + ({terms(dice, 0)} {dice.choice(['|', '||'])} {terms(dice, dice.randrange(2))})", {}),
            ("nls", f"y ~ a * x + b * z + {curve}", {"start": {"a": 1, "b": 1}}),
            ("gmm", f"~ {terms(dice, 1, 0.8)}", {"components": 1}),
            ("gp", "y ~ x + z + day", {"kernel": mutated(dice, kernel)}),
            ("bayes", "y ~ x + z", {"prior": mutated(dice, prior), "method": "laplace"}),
            ("hypothesis", mutated(dice, "2 * x + x:gb / 3 = 1 - z"), {}),
            *[(saved.model, mutated(dice, saved.formula), saved.options or {})] * 2,
        ]
    )


def _survives_saving(fit, path):
    fit.save(path)
    try:
        loaded = rg.load(path)
    except rg.ModelFileError as error:
        raise AssertionError(str(error).partition("model (")[2]) from None
    assert_array_equal(loaded.predict(NEW, unseen="nan"), fit.predict(NEW, unseen="nan"))


def trial(seed, folder):
    model, text, options = case = _case(random.Random(seed))

    def work():
        if model == "hypothesis":
            _line().hypothesis(text)
            return
        fit = getattr(rg, model)(text, ROWS, **options)
        str(fit)
        _survives_saving(fit, Path(folder) / "fuzzed.model")

    return case, work


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        run_for_long(lambda seed: trial(seed, scratch))
