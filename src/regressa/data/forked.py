"""Reading through Polars in a forked process, where its thread pool is gone and a call would wait for ever."""

import os
import pickle
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from regressa.data.table import Table
from regressa.errors import DataError, RegressaError

Result = TypeVar("Result")

pool_is_lost = False


def outside_fork(read: Callable[..., Result], *arguments: Any) -> Result:
    """`read(*arguments)`, here if that is safe and otherwise in a fresh interpreter."""
    if not pool_is_lost:
        return read(*arguments)
    import subprocess

    command = [sys.executable, "-c", f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as m; m.serve()"]
    done = subprocess.run([*command, *sys.path], input=pickle.dumps((read, arguments)), capture_output=True)
    if done.returncode:
        raise DataError(f"The data cannot be read in a forked process: {done.stderr.decode(errors='replace')[-300:]}")
    answer = pickle.loads(done.stdout)
    if isinstance(answer, RegressaError):
        raise answer
    return answer


def serve() -> None:
    read, arguments = pickle.load(sys.stdin.buffer)
    try:
        answer = read(*arguments)
    except RegressaError as error:
        answer = error
    if isinstance(answer, Table):
        for name, column in answer.columns.items():
            answer.columns[name] = replace(column, pieces=[column.raw(0, len(column))], exact=None)
    pickle.dump(answer, sys.stdout.buffer)


def _note_fork() -> None:
    global pool_is_lost
    pool_is_lost = "polars" in sys.modules


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
