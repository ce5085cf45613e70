"""Results as Markdown, and their place in the manual."""

import os
import platform
import re
from datetime import date
from importlib.metadata import version
from pathlib import Path

from benchmarks import after_fit, memory, streaming
from benchmarks.adapters import OURS
from benchmarks.race import Entry, Race

START, END = "<!-- results -->", "<!-- /results -->"


def speed(races: list[Race]) -> str:
    tools = sorted(dict.fromkeys(tool for race in races for tool in race.entries), key=lambda tool: tool != OURS)
    header = ["Work", *tools, "Fastest peer", "Ratio", "Target", "Result"]
    rows = [[race.title, *(_cell(race.entries.get(tool)) for tool in tools), *_standing(race)] for race in races]
    legend = (
        f"Two times for {OURS} are from pandas and from Polars; the ratio uses the slower. "
        "† Without standard errors. A dash: the tool cannot fit the work, or is not compared on it."
    )
    faults = [
        f"‡ {tool} on {race.title}: {entry.disagreement}."
        for race in races
        for tool, entry in race.entries.items()
        if entry.disagreement
    ]
    return "\n\n".join([_table(header, rows), legend, *faults])


def after_fit_costs(multiples: dict[str, list[float]]) -> str:
    rows = [
        [title, *(f"{m:.2f}" for m in row), f"at most {after_fit.TARGET}", _verdict(max(row) <= after_fit.TARGET)]
        for title, row in multiples.items()
    ]
    return _table(["Time, in fits", *after_fit.STEPS, "Target", "Result"], rows)


def memory_shares(shares: dict[str, list[float]]) -> str:
    rows = [
        [title, *(f"{share:.2f}" for share in row), f"under {memory.TARGET}", _verdict(max(row) < memory.TARGET)]
        for title, row in shares.items()
    ]
    return _table(["Extra memory / columns used", *(f"from {x}" for x in memory.LIBRARIES), "Target", "Result"], rows)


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
    return _table(["Streamed from Parquet", "Peak memory", "Time", "From a frame", "Ratio", "Target", "Result"], [row])


def conditions(tools: list[str]) -> str:
    """The date, the hardware and the versions."""
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    processor = named[1] if named else platform.processor()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    versions = ", ".join(f"{name} {version(name)}" for name in [*tools, "numpy", "scipy", "numba", "pandas", "polars"])
    return (
        f"Measured on {date.today()} with {cores} cores of {processor} ({platform.system()}, {platform.machine()}): "
        f"Python {platform.python_version()}, {versions}."
    )


def surroundings(page: Path) -> tuple[str, str]:
    """The page's text up to and from its markers, which the results go between."""
    before, _, rest = page.read_text(encoding="utf-8").partition(START)
    _, found, after = rest.partition(END)
    if not found:
        raise ValueError(f"{page} needs a {START} line followed by a {END} line.")
    return before + START, END + after


def _standing(race: Race) -> list[str]:
    peer, target = race.fastest_peer, f"{race.target:g}x"
    if peer is None or OURS not in race.entries:
        return [peer or "-", "-", target, "-"]
    ratio = race.entries[peer].seconds / race.entries[OURS].seconds
    return [peer, f"{ratio:.2f}x", target, "**wrong answer**" if race.wrong else _verdict(ratio >= race.target)]


def _cell(entry: Entry | None) -> str:
    if entry is None:
        return "-"
    scale, unit = (1000, "ms") if entry.seconds < 0.1 else (1, "s")
    marks = ("" if entry.gives_errors else " †") + (" ‡" if entry.disagreement else "")
    return f"{' / '.join(f'{scale * seconds:.2f}' for seconds in entry.times)} {unit}{marks}"


def _verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
