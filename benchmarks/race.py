"""Time every tool on one work, and check each answer."""

import sys
from dataclasses import dataclass, field
from functools import partial

from benchmarks import adapters, reference, timing
from benchmarks.adapters import OURS
from benchmarks.works import Work


@dataclass(frozen=True)
class Entry:
    """One tool's result. It has a time for each frame library that it was given, and the slower counts."""

    times: tuple[float, ...]
    gives_errors: bool = True
    disagreement: str | None = None
    remark: str = ""  # such as its test error
    stopped: bool = False  # before it had an answer, so that its time is a lower bound

    @property
    def seconds(self) -> float:
        return max(self.times)


@dataclass(frozen=True)
class Race:
    title: str
    target: float | str  # a ratio; or in words, where there is no peer
    entries: dict[str, Entry] = field(default_factory=dict)
    unit: str = "s"

    @property
    def fastest_peer(self) -> str | None:
        """Among the peers whose answer is equal, or might have been."""
        peers = [tool for tool, entry in self.entries.items() if tool != OURS and not entry.disagreement]
        return min(peers, key=lambda tool: self.entries[tool].seconds, default=None)

    @property
    def wrong(self) -> bool:
        return OURS in self.entries and self.entries[OURS].disagreement is not None


def run(work: Work, tools: list[str]) -> Race:
    frames = work.frames()
    converged = reference.converge(work, frames["pandas"])
    race = Race(work.title, work.target)
    for tool in tools:
        adapter = adapters.load(tool)
        try:
            fit = partial(adapter.fit, work, **adapter.SETTINGS[work.name])
        except KeyError:  # the tool has no such model
            continue
        runs = (timing.measure(partial(fit, frames[library]), large=work.large) for library in adapter.FRAMES)
        times, answers = zip(*runs, strict=True)
        if work.many_levels:
            answers = [answer.of_first(len(work.numeric)) for answer in answers]
        faults = (converged.disagreement(answer, any_convention=tool != OURS) for answer in answers)
        entry = race.entries[tool] = Entry(times, answers[0].se is not None, next(filter(None, faults), None))
        print(f"{work.name}: {tool} {entry.seconds:.3g} s {entry.disagreement or ''}", file=sys.stderr)
    return race
