"""Results as Markdown, and their place in the manual."""

import os
import platform
import re
from datetime import date
from importlib.metadata import distributions
from pathlib import Path

from benchmarks import after_fit, memory, streaming
from benchmarks.adapters import OURS
from benchmarks.race import Entry, Race

_BLOCK = "<!-- {0} -->\n(?s:.*?)<!-- /{0} -->"


def speed(races: list[Race]) -> str:
    def peers(race: Race) -> str:
        ranked = sorted((each for each in race.entries.items() if each[0] != OURS), key=lambda each: each[1].seconds)
        return "; ".join(f"{tool} {_cell(entry, race.unit)}" for tool, entry in ranked)

    rows = [[race.title, _cell(race.entries.get(OURS), race.unit), peers(race), *_standing(race)] for race in races]
    faults: dict[tuple[str, str], str] = {}  # several rows may share one fit
    for race in races:
        for tool, entry in race.entries.items():
            if entry.disagreement:
                faults.setdefault((tool, entry.disagreement), f"‡ {tool} on {race.title}: {entry.disagreement}.")
    return "\n\n".join([table(["Work", OURS, "Peers", "Ratio", "Target", "Result"], rows), *faults.values()])


def tally(page: str) -> str:
    """How many of the page's targets are met, and which are not."""
    met, missed = [], []
    for found in re.findall(r"(?:^\|.*\n)+", page, re.MULTILINE):
        header, _, *rows = (line.strip("| ").split(" | ") for line in found.splitlines())
        measure = "the memory of " * header[0].startswith("Extra memory")
        met += [row for row in rows if row[-1] == _verdict(True)]
        missed += [measure + row[0] for row in rows if row[-1] == _verdict(False)]
    return f"{len(met)} of the {len(met) + len(missed)} rows below meet their targets." + (
        f" These do not: {'; '.join(missed)}." if missed else ""
    )


def after_fit_costs(multiples: dict[str, list[float]]) -> str:
    rows = [
        [title, *(f"{m:.2f}" for m in row), f"at most {after_fit.TARGET}", _verdict(max(row) <= after_fit.TARGET)]
        for title, row in multiples.items()
    ]
    return table(["Time, in fits", *after_fit.STEPS, "Target", "Result"], rows)


def memory_shares(shares: dict[str, list[float]]) -> str:
    rows = [
        [title, *(f"{share:.2f}" for share in row), f"under {memory.TARGET}", _verdict(max(row) < memory.TARGET)]
        for title, row in shares.items()
    ]
    return table(["Extra memory / columns used", *(f"from {x}" for x in memory.LIBRARIES), "Target", "Result"], rows)


def streamed(result: streaming.Result) -> str:
    ratio = result.seconds / result.loaded_seconds
    met = result.peak < streaming.PEAK_TARGET and ratio <= streaming.TIME_TARGET
    row = [
        f"Poisson, {result.rows:,} x {streaming.COLUMNS}",
        f"{result.peak / 1e9:.2f} GB",
        f"{result.seconds:.2f} s",
        f"{result.loaded_seconds:.2f} s",
        f"{ratio:.2f}x",
        f"under {streaming.PEAK_TARGET / 1e9:g} GB, at most {streaming.TIME_TARGET:g}x",
        "**wrong answer**" if result.wrong else _verdict(met),
    ]
    return table(["Streamed from Parquet", "Peak memory", "Time", "From a frame", "Ratio", "Target", "Result"], [row])


def conditions(tools: list[str]) -> str:
    """The date, the hardware and the versions."""
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    processor = named[1] if named else platform.processor()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    installed = {each.name.lower(): each.version for each in distributions()}
    names = dict.fromkeys(name.lower() for name in [*tools, "numpy", "numba", "pandas", "polars"])
    versions = ", ".join(f"{name} {installed[name]}" for name in names if name in installed)
    return (
        f"Measured on {date.today()} with {cores} cores of {processor} ({platform.system()}, {platform.machine()}): "
        f"Python {platform.python_version()}, {versions}."
    )


def with_block(page: str, name: str, text: str) -> str:
    """The page with new results between a topic's markers."""
    replaced, found = re.subn(_BLOCK.format(name), lambda _: f"<!-- {name} -->\n{text}\n<!-- /{name} -->", page)
    if found != 1:
        raise ValueError(f"The page needs one line <!-- {name} --> and then one line <!-- /{name} -->.")
    return replaced


def _standing(race: Race) -> list[str]:
    peer, ours = race.fastest_peer, race.entries.get(OURS)
    if isinstance(race.target, str):
        return ["-", race.target, "**wrong answer**" if race.wrong else "met"]
    if peer is None or ours is None:
        return ["-", "-", "**wrong answer**" if race.wrong else "-"]
    ratio = race.entries[peer].seconds / ours.seconds
    verdict = "**wrong answer**" if race.wrong else _verdict(ratio >= race.target)
    return ["over " * race.entries[peer].stopped + f"{ratio:.2f}x", f"{race.target:g}x", verdict]


def _cell(entry: Entry | None, unit: str) -> str:
    if entry is None:
        return "-"
    scale, unit = (1000, "ms") if entry.seconds < 0.1 and unit == "s" else (1, unit)
    marks = ("" if entry.gives_errors else " †") + (" ‡" if entry.disagreement else "")
    remark = f" ({entry.remark})" if entry.remark else ""
    times = " / ".join(f"{scale * each:.3g}" for each in entry.times)
    return "stopped at " * entry.stopped + f"{times} {unit}{marks}{remark}"


def _verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
