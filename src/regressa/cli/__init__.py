"""The command line."""

import io
import os
import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Sequence
from typing import Any, NoReturn

import regressa
from regressa.cli import commands
from regressa.cli.flags import add_flags, given, in_flags, options_of
from regressa.examples import EXAMPLES
from regressa.models.catalogue import MODELS
from regressa.selection import comparison
from regressa.threads import importing

_DATA = "a CSV, TSV, Parquet or xlsx file; or a folder or a quoted glob of them"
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
  ~ a + b                no response: the density of a and b
  y ~ `net income`       backticks for odd names; then put the formula in single quotes

examples:
  regressa fit cars.csv "dist ~ speed"
  regressa fit tanks.xlsx "cbind(alive, dead) ~ food" --family binomial --json
  regressa fit policies.parquet "claims ~ region + offset(log(years))" --family poisson --save claims.model"""


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}. See {self.prog} --help.\n")


def _parser() -> ArgumentParser:
    style: dict[str, Any] = {"formatter_class": RawDescriptionHelpFormatter, "allow_abbrev": False}
    parser = _Parser(prog="regressa", description=_OVERVIEW, **style)
    parser.add_argument("--version", action="version", version=f"regressa {regressa.__version__}")
    choices = parser.add_subparsers(title="commands", metavar="COMMAND")

    def command(run: Any, purpose: str, epilog: str | None = None) -> ArgumentParser:
        sub = choices.add_parser(
            run.__name__, help=purpose, description=f"{purpose.capitalize()}.", epilog=epilog, **style
        )
        sub.set_defaults(run=run)
        return sub

    fit = command(commands.fit, "fit a model to a file, and print its summary", _FORMULAS)
    fit.add_argument("data", metavar="DATA", help=_DATA)
    fit.add_argument("formula", metavar="FORMULA", help='an R formula in quotes, such as "y ~ x + factor(g)"')
    fit.add_argument("--model", choices=MODELS, help="by default the first of these that takes the options given")
    fit.add_argument("--save", metavar="MODEL", help="write the fitted model to this file")
    fit.add_argument("--report", metavar="OUT.html", help="write a page with the summary, checks and plots")
    fit.add_argument("--json", action="store_true", help="print the coefficients and statistics as JSON")
    add_flags(fit, "the model", list(MODELS.values()))
    add_flags(fit, "the inference", [regressa.GlmFit.tidy, regressa.GlmFit.summary])

    predict = command(commands.predict, "add a saved model's predictions to the rows of a file")
    score = command(commands.score, "measure a saved model's error on a file that has the response")
    for sub in (predict, score):
        sub.add_argument("model", metavar="MODEL", help="a file written by fit --save")
        sub.add_argument("data", metavar="DATA", help=_DATA)
    predict.add_argument("--output", metavar="FILE", help="a CSV, TSV, Parquet or xlsx file; by default CSV is printed")
    add_flags(predict, "the predictions", commands.members("predict"))
    score.add_argument("--json", action="store_true", help="print the scores as JSON")
    add_flags(score, "the scores", commands.members("score"))

    sample = command(commands.sample, "draw new rows from a saved density")
    sample.add_argument("model", metavar="MODEL", help="a file written by fit --save")
    sample.add_argument("rows", metavar="ROWS", type=int, help="how many")
    sample.add_argument("--output", metavar="FILE", help="a CSV, TSV, Parquet or xlsx file; by default CSV is printed")
    add_flags(sample, "the draws", [regressa.DistributionFit.sample])

    compare = command(commands.compare, "cross-validate models or formulas on the same folds, and rank them")
    compare.add_argument("data", metavar="DATA", help=_DATA)
    compare.add_argument("formulas", metavar="FORMULA", nargs="+", help="one or more R formulas, each in quotes")
    compare.add_argument("--models", metavar="A,B,...", help=f"any of {', '.join(MODELS)}; by default as for fit")
    compare.add_argument("--plot", metavar="OUT.png", help="draw the comparison to a PNG, SVG or PDF file")
    compare.add_argument("--json", action="store_true", help="print the table as JSON")
    add_flags(compare, "the validation", [comparison.compare])
    add_flags(compare, "the models that take them", list(MODELS.values()), {"by", *options_of(comparison.compare)})

    for sub in (fit, predict, score, compare):
        add_flags(sub, "reading the file, where it is ambiguous", [regressa.File])
        add_flags(sub, "resources", [regressa.options])

    example = command(commands.example, "fit a bundled example, simulated from known coefficients")
    example.add_argument("name", choices=EXAMPLES)
    example.add_argument("--output", metavar="FILE", help="write the example's data to this file too")
    return parser


def main(words: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    parser = _parser()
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
        message = in_flags(str(error), [regressa.glm, regressa.GlmFit.predict, comparison.compare])
        print(f"regressa: error: {message or 'Out of memory.'}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("regressa: interrupted", file=sys.stderr, flush=True)
        if importing():  # an orderly exit would wait for the compiler
            os._exit(130)
        return 130
    return 0
