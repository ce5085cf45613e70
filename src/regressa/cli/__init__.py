"""The command line."""

import io
import os
import re
import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Sequence
from typing import Any, NoReturn

import regressa
from regressa.cli import commands
from regressa.cli.flags import add_flags, given, in_flags, options_of
from regressa.cli.results import TABLES
from regressa.examples import EXAMPLES
from regressa.models.catalogue import MODELS
from regressa.threads import importing

_DATA = "a CSV, TSV, Parquet or xlsx file; or a folder or a quoted glob of them"
_MODEL = "a file written by fit --save"
_OUTPUT = "a CSV, TSV, Parquet or xlsx file; by default CSV is printed"
_OVERVIEW = """\
Regression from R-style formulas.

a first session:
  regressa example germination --output plots.csv
  regressa fit plots.csv "sprouts ~ water + offset(log(area))" --family poisson --save plots.model
  regressa predict plots.model plots.csv --output predicted.csv
  regressa score plots.model plots.csv

Results go to standard output and messages to standard error. Bad input exits with 2."""
_FORMULAS = """\
formulas, as in R:
  y ~ a + b              two terms and an intercept; text columns are factors
  y ~ . - id             every other column except id
  y ~ a * b              a, b and their interaction a:b
  log(y) ~ I(x^2)        arithmetic goes inside I()
  y ~ factor(zip)        numbers as levels
  y ~ ns(age, df = 4)    a natural spline; also poly(), bs(), cut() and scale()
  y ~ x + (1 | g)        a random intercept for each g: a mixed model
  y ~ x | firm           an absorbed factor
  ~ a + b                no response: the density of a and b
  y ~ `net income`       backticks for odd names; then put the formula in single quotes

examples:
  regressa fit cars.csv "dist ~ speed"
  regressa fit tanks.xlsx "cbind(alive, dead) ~ food" --family binomial --json
  regressa fit policies.parquet "claims ~ region + offset(log(years))" --family poisson --save claims.model"""


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}. See {self.prog} --help.\n")


def _parser(wanted: str | None) -> ArgumentParser:
    """Only the `wanted` command gets its arguments, since making all the models' flags takes time."""
    style: dict[str, Any] = {"formatter_class": RawDescriptionHelpFormatter, "allow_abbrev": False}
    parser = _Parser(prog="regressa", description=_OVERVIEW, **style)
    parser.add_argument("--version", action="version", version=f"regressa {regressa.__version__}")
    choices = parser.add_subparsers(title="commands", metavar="COMMAND")
    for run, (purpose, usage, declare) in _COMMANDS.items():
        name, usage = run.__name__, f"%(prog)s {usage} [options]"
        command = choices.add_parser(name, help=purpose, description=f"{purpose.capitalize()}.", usage=usage, **style)
        command.set_defaults(run=run)
        if name == wanted:
            declare(command)
    return parser


def _fit(command: ArgumentParser) -> None:
    _one_model(command)
    command.add_argument("--save", metavar="MODEL", help="write the fitted model to this file")
    command.add_argument("--report", metavar="OUT.html", help="write a page with the summary, checks and plots")
    command.add_argument(
        "--table",
        action="append",
        default=[],
        choices=TABLES,
        metavar="NAME",
        help=f"print a further table: {', '.join(TABLES)}; repeatable",
    )
    command.add_argument("--json", action="store_true", help="print the coefficients and statistics as JSON")
    add_flags(command, "the inference", [regressa.GlmFit.tidy, regressa.GlmFit.summary])
    add_flags(command, "the model", list(MODELS.values()))
    _reading(command)


def _predict(command: ArgumentParser) -> None:
    command.add_argument("model", metavar="MODEL", help=_MODEL)
    command.add_argument("data", metavar="DATA", help=_DATA)
    command.add_argument("--output", metavar="FILE", help=_OUTPUT)
    add_flags(command, "the predictions", commands.members("predict"))
    _reading(command)


def _score(command: ArgumentParser) -> None:
    command.add_argument("model", metavar="MODEL", help=_MODEL)
    command.add_argument("data", metavar="DATA", help=_DATA)
    command.add_argument("--json", action="store_true", help="print the scores as JSON")
    add_flags(command, "the scores", commands.members("score"))
    _reading(command)


def _sample(command: ArgumentParser) -> None:
    command.add_argument("model", metavar="MODEL", help=_MODEL)
    command.add_argument("rows", metavar="ROWS", type=int, help="how many")
    command.add_argument("--output", metavar="FILE", help=_OUTPUT)
    add_flags(command, "the draws", [regressa.DistributionFit.sample])


def _holdout(command: ArgumentParser) -> None:
    _one_model(command)
    command.add_argument("--json", action="store_true", help="print the training and test scores as JSON")
    add_flags(command, "the split", [regressa.holdout])
    add_flags(command, "the model", list(MODELS.values()), {"by", *options_of(regressa.holdout)})
    _reading(command)


def _compare(command: ArgumentParser) -> None:
    command.epilog = _models()
    command.add_argument("data", metavar="DATA", help=_DATA)
    command.add_argument("formulas", metavar="FORMULA", nargs="+", help="one or more R formulas, each in quotes")
    command.add_argument(
        "--models", metavar="A,B,...", help="any of those below with a response; by default as for fit"
    )
    command.add_argument("--plot", metavar="OUT.png", help="draw the comparison to a PNG, SVG or PDF file")
    command.add_argument("--json", action="store_true", help="print the table as JSON")
    add_flags(command, "the validation", [regressa.compare])
    add_flags(command, "the models that take them", list(MODELS.values()), {"by", *options_of(regressa.compare)})
    _reading(command)


def _example(command: ArgumentParser) -> None:
    command.add_argument("name", choices=EXAMPLES, metavar="NAME", help=", ".join(EXAMPLES))
    command.add_argument("--output", metavar="FILE", help="write the example's data to this file too")


def _one_model(command: ArgumentParser) -> None:
    command.epilog = f"{_models()}\n\n{_FORMULAS}"
    command.add_argument("data", metavar="DATA", help=_DATA)
    command.add_argument("formula", metavar="FORMULA", help='an R formula in quotes, such as "y ~ x + factor(g)"')
    command.add_argument(
        "--model",
        choices=MODELS,
        metavar="NAME",
        help="one of those below; by default the first that suits the formula and takes the options given",
    )


def _reading(command: ArgumentParser) -> None:
    add_flags(command, "reading the file, where it is ambiguous", [regressa.File])
    add_flags(command, "resources", [regressa.options])


def _models() -> str:
    """Each with the first clause of its docstring."""
    ends = re.compile(r"[.:]| [(]|, (?:as|for|wh|with)")
    clauses = {name: ends.split((model.__doc__ or "").removeprefix("Fit "))[0] for name, model in MODELS.items()}
    return "\n".join(["models:", *(f"  {name:13}{text[:1].lower()}{text[1:]}" for name, text in clauses.items())])


_COMMANDS = {
    commands.fit: ("fit a model to a file, and print its summary", "DATA FORMULA", _fit),
    commands.predict: ("add a saved model's predictions to the rows of a file", "MODEL DATA", _predict),
    commands.score: ("measure a saved model's error on a file that has the response", "MODEL DATA", _score),
    commands.sample: ("draw new rows from a saved density", "MODEL ROWS", _sample),
    commands.holdout: ("fit a model to some rows, and score it on the others", "DATA FORMULA", _holdout),
    commands.compare: (
        "cross-validate models or formulas on the same folds, and rank them",
        "DATA FORMULA...",
        _compare,
    ),
    commands.example: ("fit a bundled example, simulated from known coefficients", "NAME", _example),
}


def main(words: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    words = sys.argv[1:] if words is None else words
    parser = _parser(next((word for word in words if not word.startswith("-")), None))
    arguments = parser.parse_args(words)
    if not hasattr(arguments, "run"):
        parser.print_help(sys.stderr)
        return 2
    try:
        with regressa.options(**given(arguments, regressa.options)):
            arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (regressa.RegressaError, OSError, MemoryError) as error:
        functions = [*MODELS.values(), *commands.members("predict"), regressa.GlmFit.tidy, regressa.compare]
        functions += [regressa.holdout, regressa.File, regressa.options]
        message = in_flags(str(error), functions, {name for each in functions for name in given(arguments, each)})
        print(f"regressa: error: {message or 'Out of memory.'}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("regressa: interrupted", file=sys.stderr, flush=True)
        if importing():  # an orderly exit would wait for the compiler
            os._exit(130)
        return 130
    return 0
