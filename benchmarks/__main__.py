"""Time regressa beside its peers. Exits with 1 if one of regressa's answers is wrong; a missed target is only shown."""

import argparse
import logging
import sys
from pathlib import Path

from benchmarks import (
    adapters,
    after_fit,
    cluster,
    groups,
    memory,
    paths,
    race,
    report,
    startup,
    streaming,
    validation,
    works,
)

REPOSITORY = Path(__file__).resolve().parent.parent
PAGE = REPOSITORY / "docs" / "benchmarks.md"
MOTOR = REPOSITORY.parent / "shared" / "data" / "freMTPL2freq.parquet"
SELECTION = {"validation": validation, "paths": paths}
NAMES = [*works.catalogue(MOTOR), "startup", "groups", "cluster", *SELECTION, "after-fit", "memory", "streaming"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("works", nargs="*", metavar="WORK", help=f"any of {', '.join(NAMES)} (default: all)")
    parser.add_argument("--only", metavar="TOOL,...", help=f"any of {', '.join(adapters.MODULES)} (default: all)")
    parser.add_argument("--motor", type=Path, default=MOTOR, metavar="PATH", help="freMTPL2freq as a Parquet file")
    parser.add_argument("--rows", type=int, default=streaming.ROWS, help="the rows of the work streaming")
    parser.add_argument("--write", action="store_true", help="replace the results in docs/benchmarks.md")
    arguments = parser.parse_args()

    def select(kind: str, asked: list[str] | None, known: list[str]) -> list[str]:
        if unknown := set(asked or ()) - set(known):
            parser.error(f"unknown {kind} {min(unknown)!r}; choose from {', '.join(known)}")
        return [name for name in known if not asked or name in asked]

    arguments.works = select("work", arguments.works, NAMES)
    arguments.tools = select("tool", arguments.only and arguments.only.split(","), list(adapters.MODULES))
    if arguments.write:
        try:
            report.surroundings(PAGE)  # fail now rather than after minutes of timing
        except (OSError, ValueError) as error:
            parser.error(str(error))
    return arguments


def main() -> int:
    arguments = parse_arguments()
    logging.disable(logging.INFO)  # a peer turns it on for every library
    wanted, tools = arguments.works, arguments.tools
    catalogue = works.catalogue(arguments.motor)
    sections, notes = [], []
    if not arguments.motor.exists():
        del catalogue["motor"]
        if {"motor", "memory"} & set(wanted):
            notes.append("The motor work was skipped: give the freMTPL2freq Parquet file with `--motor`.")

    races = [race.run(work, tools) for name, work in catalogue.items() if name in wanted]
    if "startup" in wanted:
        races += startup.run(catalogue["small"], tools)
    if "groups" in wanted:
        races += [each for work in works.in_groups() for each in groups.run(work, tools)]
    if "cluster" in wanted:
        races.append(cluster.run(works.on_cluster(), tools))
    if races:
        sections.append(report.speed(races))
    if selecting := [each for name, work in SELECTION.items() if name in wanted for each in work.run(tools)]:
        sections.append(report.speed(selecting))
    if "after-fit" in wanted and adapters.OURS in tools:
        multiples = {catalogue[name].title: after_fit.run(catalogue[name]) for name in after_fit.WORKS}
        sections.append(report.after_fit_costs(multiples))
    if "memory" in wanted and adapters.OURS in tools:
        if memory.PEAK_RESET.exists():
            sections.append(report.memory_shares({w.title: memory.run(w) for w in catalogue.values() if w.large}))
        else:
            notes.append("Memory was skipped: it is measured on Linux only.")
    streamed = None
    if "streaming" in wanted and adapters.OURS in tools:
        if memory.PEAK_RESET.exists() and streaming.has_room(arguments.rows):
            sections.append(report.streamed(streamed := streaming.run(arguments.rows)))
        else:
            notes.append("Streaming was skipped: it needs Linux, and 370 bytes a row in the temporary folder.")

    results = "\n\n".join([*sections, *notes, report.conditions(tools)])
    print(results)
    if any(each.wrong for each in races + selecting) or (streamed and streamed.wrong):
        print("regressa disagrees with the converged answer, so nothing was written.", file=sys.stderr)
        return 1
    if arguments.write:
        before, after = report.surroundings(PAGE)
        PAGE.write_text(f"{before}\n{results}\n{after}", encoding="utf-8")
    return 0


if __name__ == "__main__":
    sys.exit(main())
