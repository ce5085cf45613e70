"""Working through Polars in a forked process, where its thread pool is gone and a call would wait for ever."""

import os
import pickle
import sys
from collections.abc import Callable
from dataclasses import replace
from io import FileIO
from typing import Any, TypeVar, cast

from regressa import resources
from regressa.data.spill import Spill
from regressa.data.stored import Stored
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
    # A table too large for the answer is written to a spill that both processes have open.
    spill = Spill("the data")
    try:
        request = pickle.dumps((read, arguments, resources.current(), spill.fileno()))
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        spill.close()
        raise _refusal(str(error)) from None
    done = subprocess.run([*command, *sys.path], input=request, capture_output=True, pass_fds=[spill.fileno()])
    if done.returncode:
        spill.close()
        raise _refusal(done.stderr.decode(errors="replace").strip().rpartition("\n")[2][-300:])
    answer = pickle.loads(done.stdout)
    if isinstance(answer, RegressaError):
        spill.close()
        raise answer
    if isinstance(answer, Table):
        for column in answer.columns.values():
            for piece in column.pieces if column.spilled else ():
                piece.spill = spill  # type: ignore[attr-defined]
    return answer


def _refusal(cause: str) -> DataError:
    return DataError(
        f"Polars does not work in a forked process, and a fresh interpreter could not take this over: {cause}. "
        'Start the process with multiprocessing.get_context("spawn").'
    )


def serve() -> None:
    read, arguments, allowed, descriptor = pickle.load(sys.stdin.buffer)
    spill = Spill("the data", FileIO(descriptor, "r+"))
    try:
        with resources.options(threads=allowed.threads, memory=allowed.memory):
            answer = read(*arguments)
        if isinstance(answer, Table):
            answer.columns = {name: _portable(column, spill) for name, column in answer.columns.items()}
    except RegressaError as error:
        answer = error
    pickle.dump(answer, sys.stdout.buffer)


def _portable(column: Stored, spill: Spill) -> Stored:
    if not column.spilled:
        return replace(column, pieces=[column[:]], exact=None)
    pieces = [replace(spill.write(run), spill=cast(Spill, None)) for _, run in column.each_run()]
    return replace(column, pieces=pieces, exact=None)


def _note_fork() -> None:
    global pool_is_lost
    pool_is_lost = "polars" in sys.modules


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
