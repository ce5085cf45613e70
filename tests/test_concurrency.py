"""Threads, forks and interruption."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import regressa as rg
from regressa import threads

posix = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and signals")
FORMULA = "y ~ ns(x, df = 3) + scale(z) * factor(g) + factor(h)"


@pytest.fixture(scope="module")
def data():
    random, rows = np.random.default_rng(0), 300_000
    x, z = random.normal(size=(2, rows))
    y = random.poisson(np.exp(0.3 * x))
    x[::1000] = np.nan
    return {"y": y, "x": x, "z": z, "g": random.integers(0, 5, rows), "h": random.integers(0, 80, rows)}


def bits(data, count):
    with rg.options(threads=count):
        fit = rg.glm(FORMULA, data, family="poisson")
        return np.asarray(fit.coef).tobytes(), fit.vcov().tobytes(), fit.predict().tobytes(), fit.aic, fit.score()


def test_results_do_not_depend_on_threads_or_on_other_fits(data):
    expected = bits(data, 1)
    with ThreadPoolExecutor(3) as pool:
        assert all(result == expected for result in pool.map(lambda count: bits(data, count), (2, 3, 8)))


def test_the_limit_of_blas_is_restored(data):
    def limits():
        return [library["num_threads"] for library in threadpool_info()]

    small = {name: values[:500] for name, values in data.items()}
    with threadpool_limits(2):
        before = limits()
        with ThreadPoolExecutor(4) as pool:
            assert len(set(pool.map(lambda _: rg.lm("y ~ x", small).deviance, range(100)))) == 1
        with pytest.raises(rg.DataError):
            rg.lm("y ~ absent", small)
        assert limits() == before


def assistants_leave():
    for thread in threading.enumerate():
        if thread.name == "regressa":
            thread.join(20)
    return not any(thread.name == "regressa" for thread in threading.enumerate())


def test_the_first_fault_is_the_one_raised():
    def work(item):
        time.sleep(0.02 * (item == 5))
        if item >= 5:
            raise ValueError(item)
        return item

    seen = []
    with rg.options(threads=4), pytest.raises(ValueError, match=r"^5$"):
        seen.extend(threads.ordered_map(work, range(100)))
    assert seen == [0, 1, 2, 3, 4]
    assert assistants_leave()


def test_an_abandoned_map_holds_no_threads(monkeypatch):
    monkeypatch.setattr(threads, "_IDLE_SECONDS", 0.01)
    with rg.options(threads=4):
        results = threads.ordered_map(abs, range(100))
        assert next(results) == 0
    assert assistants_leave()
    assert list(results) == list(range(1, 100))


def test_work_goes_on_where_no_thread_can_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with rg.options(threads=4):
        assert list(threads.ordered_map(abs, range(20))) == list(range(20))


FORKING = """
import datetime, faulthandler, os, sys
import numpy as np, pandas as pd, polars as pl, pyarrow as pa, regressa as rg

def columns(rows):
    random = np.random.default_rng(0)
    return {
        "y": random.normal(size=rows),
        "x": [None, *range(rows - 1)],
        "g": list("abcd") * (rows // 4),
        "flag": random.random(rows) < 0.5,
        "day": np.datetime64("2020-01-01") + random.integers(0, 99, rows),
    }

def results(data):
    fit = rg.lm("y ~ .", data)
    return fit.tidy()["estimate"].to_list(), fit.predict(data).tobytes(), fit.augment()["fitted"].to_list()[1:]

small, large = columns(100), columns(300_000)
frame = pl.DataFrame(large)
pl.DataFrame(small).write_csv("data.csv")
typed = frame.with_columns(pl.col("g").cast(pl.Enum(list("abcd"))), pl.col("x").cast(pl.Decimal(12, 1)))
halves = pl.concat([frame[:1000], frame[1000:]], rechunk=False)
sources = [small, pd.DataFrame(large), halves, typed, pa.table(large), pl.LazyFrame(small), "data.csv"]
expected = [results(source) for source in sources]
fit, inputs = rg.lm("y ~ x + g", small), [halves, "data.csv"]

def written(data):
    fit.predict_to(data, "out.csv", interval="confidence")
    return open("out.csv").read()

files = [written(data) for data in inputs]
if child := os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
faulthandler.dump_traceback_later(90, exit=True)
assert [results(source) for source in sources] == expected
os.remove("out.csv")
assert [written(data) for data in inputs] == files
try:
    written(pa.table(small).to_reader())
    os._exit(1)
except rg.DataError as error:
    assert "spawn" in str(error)
os._exit(0)
"""


@posix
def test_a_forked_child_fits_as_its_parent_did(tmp_path):
    done = subprocess.run([sys.executable, "-c", FORKING], cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr


# Each script says when the work that would never end has begun.
ENDLESS_TILE = """
import threading, time, regressa as rg
from regressa.threads import ordered_map

def work(item):
    if threading.current_thread() is not threading.main_thread():
        print("busy", flush=True)
    time.sleep(600 if threading.current_thread() is not threading.main_thread() else 0.01)

with rg.options(threads=2):
    list(ordered_map(work, range(1000)))
"""
ENDLESS_FITS = """
import numpy as np, regressa as rg
data = dict(zip("yabcdefgh", np.random.default_rng(0).random((9, 400_000))))
rg.glm("y ~ .", data, family="gamma")
print("busy", flush=True)
while True:
    rg.glm("y ~ .", data, family="gamma")
"""
ENDLESS_COMPILE = """
import sys, time
from regressa import cli, threads

def compile_for_ever(module):
    print("busy", flush=True)
    while True:
        try:
            time.sleep(600)
        except KeyboardInterrupt:  # as LLVM's callbacks do
            pass

threads.import_module = compile_for_ever
sys.exit(cli.main(["fit", "data.parquet", "y ~ x + factor(h)"]))
"""


@posix
@pytest.mark.parametrize(
    ("script", "status"),
    [(ENDLESS_TILE, -signal.SIGINT), (ENDLESS_FITS, -signal.SIGINT), (ENDLESS_COMPILE, 130)],
    ids=["tile", "fits", "compile"],
)
def test_ctrl_c_stops_the_work(script, status, data, tmp_path):
    pl.DataFrame(data).write_parquet(tmp_path / "data.parquet")
    heed = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"  # background jobs ignore it
    command = [sys.executable, "-c", heed + script]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "busy\n"
            time.sleep(0.05)
            process.send_signal(signal.SIGINT)
            error = process.communicate(timeout=30)[1]
        finally:
            process.kill()
    assert process.returncode == status
    assert error == "regressa: interrupted\n" if status == 130 else error.endswith("KeyboardInterrupt\n")


def test_kernels_compile_where_no_cache_folder_is_writable(monkeypatch):
    from numba.core import caching

    from regressa.compiled import compiled

    def refuse(_):
        raise PermissionError

    def double(value):
        return 2 * value

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    assert compiled("float64")(double)(1.5) == 3


@pytest.mark.parametrize("option", [{"threads": 0}, {"threads": 1.5}, {"memory": "lots"}, {"progress": "no"}])
def test_resources_that_make_no_sense(option):
    with pytest.raises(rg.OptionError, match=next(iter(option))), rg.options(**option):
        pass
