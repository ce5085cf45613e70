"""Time a new process that imports, reads a small CSV, fits and prints the summary."""

import os
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import timing
from benchmarks.adapters import OURS
from benchmarks.race import Entry, Race
from benchmarks.works import Work

TARGET = 2
SCRIPTS = {
    OURS: """
import regressa as rg
print(rg.glm({formula!r}, "data.csv", family="binomial"))
""",
    # Importing the one class is quicker than importing statsmodels.formula.api.
    "statsmodels": """
import pandas as pd
from statsmodels.discrete.discrete_model import Logit
print(Logit.from_formula({formula!r}, pd.read_csv("data.csv")).fit().summary())
""",
}


def run(work: Work, tools: list[str]) -> list[Race]:
    """The first run and the later ones. `work` is a small logistic one, whose answers its own race checks."""
    first, later = Race("new process, first run", TARGET), Race("new process, later runs", TARGET)
    for tool in filter(SCRIPTS.__contains__, tools):
        with TemporaryDirectory() as folder:
            work.load().write_csv(Path(folder, "data.csv"))
            process = partial(
                subprocess.run,
                [sys.executable, "-c", SCRIPTS[tool].format(formula=work.formula)],
                cwd=folder,
                env=os.environ | {"NUMBA_CACHE_DIR": str(Path(folder, "numba"))},
                stdout=subprocess.DEVNULL,
                check=True,
            )
            times = [timing.once(process)[0] for _ in range(1 + timing.REPEATS)]
        first.entries[tool] = Entry((times[0],))
        later.entries[tool] = Entry((statistics.median(times[1:]),))
    return [first, later]
