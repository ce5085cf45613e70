"""Time regressa beside its peers. Exits with 1 if one of regressa's answers is wrong; a missed target is only shown."""

import argparse
import logging
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from benchmarks import adapters, after_fit, cluster, everywhere, groups, memory, race, report, startup, streaming, works
from benchmarks.race import Race

PAGE = Path(__file__).resolve().parent.parent / "docs" / "benchmarks.md"

# Each is a module with run(tools) -> list[Race], and has a block of the page.
TOPICS = (
    "validation",
    "paths",
    "robust",
    "trees",
    "svr",
    "smoothers",
    "gp",
    "curves",
    "bayes",
    "neural",
    "mixed",
    "gmm",
    "dynamic",
    "regimes",
)
GLMS = [*works.catalogue(works.MOTOR), "startup"]
LEVELS = ["absorbed-linear", "absorbed-poisson", "levels"]
BLOCKS = ["glm", "many-levels", "groups", "cluster", "after-fit", "memory", "streaming", *TOPICS, "everywhere"]


class Tools(list[str]):
    """Those that were asked for; if none was, all."""

    def __contains__(self, tool: object) -> bool:
        return not self or super().__contains__(tool)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    names = f"any of {', '.join(BLOCKS)} (default: all), or of the first two's parts: {', '.join(GLMS)}"
    parser.add_argument("works", nargs="*", metavar="WORK", help=names)
    parser.add_argument("--only", metavar="TOOL,...", help="as the results name them (default: all)")
    parser.add_argument("--motor", type=Path, default=works.MOTOR, metavar="PATH", help="freMTPL2freq as Parquet")
    parser.add_argument("--housing", type=Path, default=works.HOUSING, metavar="PATH", help="California housing as CSV")
    parser.add_argument("--rows", type=int, default=streaming.ROWS, help="the rows of the work streaming")
    parser.add_argument("--write", action="store_true", help="replace these works' results in docs/benchmarks.md")
    arguments = parser.parse_args()
    arguments.works = arguments.works or BLOCKS
    if unknown := set(arguments.works) - {*BLOCKS, *GLMS}:
        parser.error(f"unknown work {min(unknown)!r}; choose {names}")
    if arguments.write and (arguments.only or set(arguments.works) & set(GLMS)):
        parser.error("--write needs whole blocks, with all their tools")
    for name in arguments.works * arguments.write:
        try:
            report.with_block(PAGE.read_text(encoding="utf-8"), name, "")  # fail now rather than after minutes
        except (OSError, ValueError) as error:
            parser.error(str(error))
    return arguments


def measured(name: str, arguments: argparse.Namespace) -> list[Race] | tuple[str, bool]:
    """Races; or a table of regressa alone, and whether its answer was wrong."""
    tools, catalogue = Tools(arguments.only.split(",") if arguments.only else ()), works.catalogue(arguments.motor)
    fitters = [tool for tool in adapters.MODULES if tool in tools]
    if not arguments.motor.exists() and name in ("glm", "motor", "memory"):
        print("The motor work is skipped: give the freMTPL2freq Parquet file with --motor.", file=sys.stderr)
        del catalogue["motor"]
    if name in ("glm", "many-levels", *GLMS):
        wanted = {"glm": catalogue.keys() - LEVELS, "many-levels": LEVELS}.get(name, [name])
        races = [race.run(work, fitters) for each, work in catalogue.items() if each in wanted]
        return races + (startup.run(catalogue["small"], fitters) if name in ("glm", "startup") else [])
    if name in TOPICS:
        return import_module(f"benchmarks.{name}").run(tools)
    if name in ("memory", "streaming") and not memory.PEAK_RESET.exists():
        return "Skipped: memory is measured on Linux only.", False
    if name == "streaming" and not streaming.has_room(arguments.rows):
        return "Skipped: it needs 370 bytes a row in the temporary folder.", False
    others: dict[str, Callable[[], list[Race] | tuple[str, bool]]] = {
        "groups": lambda: [each for work in works.in_groups() for each in groups.run(work, fitters)],
        "cluster": lambda: [cluster.run(works.on_cluster(), fitters)],
        "after-fit": lambda: (
            report.after_fit_costs({catalogue[each].title: after_fit.run(catalogue[each]) for each in after_fit.WORKS}),
            False,
        ),
        "memory": lambda: (
            report.memory_shares({w.title: memory.run(w) for w in catalogue.values() if w.large}),
            False,
        ),
        "streaming": lambda: (report.streamed(found := streaming.run(arguments.rows)), found.wrong),
        "everywhere": everywhere.run,
    }
    return others[name]()


def main() -> int:
    arguments, failed = parse_arguments(), False
    works.HOUSING = arguments.housing
    logging.disable(logging.INFO)  # a peer turns it on for every library
    for name in arguments.works:
        if isinstance(found := measured(name, arguments), tuple):
            (text, wrong), tools = found, [adapters.OURS]
        else:
            text, wrong = report.speed(found), any(each.wrong for each in found)
            tools = [tool for each in found for tool in each.entries]
        print(text := f"{text}\n\n{report.conditions(tools)}", end="\n\n", flush=True)
        if wrong:
            print(f"regressa's answer in {name} is not accurate enough, so it was not written.", file=sys.stderr)
        elif arguments.write:
            page = report.with_block(PAGE.read_text(encoding="utf-8"), name, text)
            PAGE.write_text(report.with_block(page, "tally", report.tally(page)), encoding="utf-8")
        failed |= wrong
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
