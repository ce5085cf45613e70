"""Running cases, and telling a refusal from a fault."""

import signal
import sys
import time
import traceback
import warnings
from pathlib import Path

import regressa as rg


class Hang(BaseException):
    """No `except Exception` in the library may take it for a refusal."""


def _stop(*_):
    raise Hang


def fault_of(work, seconds=20):
    """None for a result or a refusal, and otherwise what went wrong and where. Only processor time counts."""
    before = signal.signal(signal.SIGPROF, _stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            work()
    except (Exception, Hang) as error:
        if isinstance(error, rg.RegressaError) and "MemoryError" not in str(error):
            return None
        frames = traceback.extract_tb(error.__traceback__)
        last = next((frame for frame in reversed(frames) if "regressa" in frame.filename), frames[-1])
        return f"{type(error).__name__} at {Path(last.filename).name}:{last.lineno}", str(error)[:150]
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
    return None


def run_for_long(trial):
    """`trial(seed)` gives a case's description and its work. Prints the first case of each fault."""
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
    end, seed, seen = time.monotonic() + float(sys.argv[1]), int(sys.argv[2]), set()
    while time.monotonic() < end:
        description, work = trial(seed)
        print(seed, ascii(description)[:250], file=sys.stderr, flush=True)  # the last line names a case that crashes
        if (fault := fault_of(work, 8)) and fault[0] not in seen:
            seen.add(fault[0])
            print(seed, ascii(description)[:250], *map(ascii, fault), flush=True)
        seed += 1
    print(seed - int(sys.argv[2]), "cases")
