"""The temporary file that holds the columns of an input too large to load, and the sizes that decide on it."""

import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from io import FileIO
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from regressa import progress, resources
from regressa.arrays import Array
from regressa.errors import OutputError
from regressa.threads import ordered_map

Result = TypeVar("Result")

_TRIAL_VALUES = 64


def load_limit() -> int:
    """The bytes of decoded columns up to which an input is simply held in memory."""
    return min(resources.current().memory // 16, 2**28)


def chunk_bytes() -> int:
    """The bytes of an input that are decoded at a time."""
    return max(min(resources.current().memory // 64, 2**25), 8)


def each_chunk(jobs: Iterable[Callable[[], Result]]) -> list[Result]:
    """The one loop over the chunks of an input. A job decodes a chunk and puts it away.

    Three run at once, so that the decoders have work while one writes. More would only take memory, as those have
    threads of their own.
    """
    results: list[Result] = []
    waiting = iter(jobs)
    # A job that is made on demand may hold its chunk's input already.
    ahead = len(jobs) if isinstance(jobs, list) else 2
    while some := list(islice(waiting, ahead)):
        with resources.options(threads=3 if resources.current().threads > 1 else 1):
            for result in progress.track(ordered_map(lambda job: job(), some), len(some), "reading"):
                results.append(result)
        del some
    return results


class Spill:
    """A file without a name, so that the system reclaims it however the process ends. It is made on first use.

    It is read by copying, since the pages of a mapping would count as the process's own memory.
    """

    def __init__(self, subject: str, file: FileIO | None = None) -> None:
        self._subject = subject
        self._file = file
        self._size = 0
        self._lock = threading.Lock()

    def fileno(self) -> int:
        with self._lock:
            return self._opened().fileno()

    def write(self, *parts: Array) -> "Spilled":
        """Arrays of one type, end to end."""
        with self._lock:
            file, offset = self._opened(), self._size
            with suppress(AttributeError, OSError):  # it only saves time, a third of the write's on ext4
                os.posix_fallocate(file.fileno(), offset, sum(part.nbytes for part in parts))
            try:
                file.seek(offset)
                for part in parts:
                    rest = np.ascontiguousarray(part).view(np.uint8)
                    while len(rest):
                        rest = rest[file.write(rest.data) :]
            except OSError as error:
                raise self._refusal(error) from error
            self._size = file.tell()
        return Spilled(self, offset, parts[0].dtype, sum(map(len, parts)))

    def read_into(self, values: Array, offset: int) -> None:
        file, rest = self._file, values.view(np.uint8)
        while len(rest):
            assert file is not None
            if hasattr(os, "preadv"):
                count = os.preadv(file.fileno(), [rest.data], offset)
            else:
                with self._lock:
                    file.seek(offset)
                    count = file.readinto(rest.data)
            if not count:
                raise OutputError(f"The temporary copy of {self._subject} was cut short. Run this again.")
            rest, offset = rest[count:], offset + count

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    __del__ = close

    def _opened(self) -> FileIO:
        if self._file is None:
            import tempfile

            try:
                self._file = tempfile.TemporaryFile(buffering=0, prefix="regressa-", dir=_folder())  # noqa: SIM115
            except OSError as error:
                raise self._refusal(error) from error
        return self._file

    def _refusal(self, error: OSError) -> OutputError:
        return OutputError(
            f"Cannot write a temporary copy of {self._subject} in '{_folder()}': {error.strerror or error}. "
            "Free some space there, or name another folder in the environment variable TMPDIR."
        )


def _folder() -> str:
    import tempfile

    # tempfile reads the variable only once, and passes over a folder that it cannot use in silence.
    return os.environ.get("TMPDIR") or tempfile.gettempdir()


@dataclass(slots=True)
class Spilled:
    """A piece that lies in a spill."""

    spill: Spill
    offset: int
    dtype: np.dtype[Any]
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, rows: slice) -> Array:
        start, stop, _ = rows.indices(self.length)
        values = np.empty(max(stop - start, 0), self.dtype)
        self.spill.read_into(values, self.offset + start * self.dtype.itemsize)
        return values


def narrowed(parts: list[Array]) -> list[Array]:
    """Arrays of one type, in the smallest type that gives back every bit of them."""
    for dtype in map(np.dtype, ("i1", "i2", "i4", "f4")):
        promising = dtype.itemsize < parts[0].itemsize and _cast([parts[0][:_TRIAL_VALUES]], dtype)
        if promising and (narrow := _cast(parts, dtype)):
            return narrow
    return parts


def _cast(parts: list[Array], dtype: np.dtype[Any]) -> list[Array] | None:
    result, bits = [], f"u{parts[0].itemsize}"
    if parts[0].dtype.kind != "f" and dtype.kind == "f":
        return None
    with np.errstate(all="ignore"):
        for part in parts:
            narrow = part.astype(dtype)
            wrapped = part.dtype.kind == "u" and (narrow < 0).any()
            if wrapped or not np.array_equal(narrow.astype(part.dtype).view(bits), part.view(bits)):
                return None
            result.append(narrow)
    return result
