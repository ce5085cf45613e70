"""Time a logistic fit on a Dask cluster of two worker processes, from data that the workers already hold."""

import os
import sys
from functools import partial
from unittest import mock

from benchmarks import adapters, reference, timing
from benchmarks.adapters import OURS
from benchmarks.race import Entry, Race
from benchmarks.works import Work

PEER = "dask-glm"


@mock.patch.dict(os.environ)  # Dask leaves its one-thread and allocator settings there, for later processes to inherit
def run(work: Work, tools: list[str]) -> Race:
    import dask.dataframe as dd
    from distributed import Client, wait

    whole, race = work.frames()["pandas"], Race(work.title, work.target)
    converged = reference.converge(work, whole)
    with Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0", silence_logs=50
    ) as client:
        frame = dd.from_delayed(_dealt(client, whole), meta=whole.iloc[:0]).persist()
        fits = {OURS: partial(adapters.load(OURS).fit, work, frame)} if OURS in tools else {}
        if PEER in tools:
            fits[PEER] = partial(adapters.load(PEER).fit, work, frame, **adapters.load(PEER).SETTINGS[work.name])
        wait(frame)
        for tool, fit in fits.items():
            seconds, answer = timing.measure(fit)
            fault = converged.disagreement(answer, any_convention=tool != OURS)
            print(f"{work.name}: {tool} {seconds:.3g} s {fault or ''}", file=sys.stderr)
            race.entries[tool] = Entry((seconds,), answer.se is not None, fault)
    return race


def _dealt(client, whole) -> list:
    """Two partitions to each worker; left to itself, Dask may give one worker three."""
    size, workers = len(whole) // 4, list(client.scheduler_info()["workers"])
    return [client.scatter(whole.iloc[k * size : (k + 1) * size], workers=[workers[k % 2]]) for k in range(4)]
