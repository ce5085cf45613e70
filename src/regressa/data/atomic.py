"""Writing a file so that it appears whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from regressa.errors import OutputError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A stream whose content replaces `path` when the block ends without an error."""
    target = writable(path)
    draft = target.with_name(f".regressa-{os.urandom(6).hex()}.part")
    try:
        with draft.open("xb") as stream:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    except OSError as error:
        raise OutputError(f"Cannot write '{path}': {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def writable(path: str | os.PathLike[str]) -> Path:
    """The file that `path` leads to, if it can be one."""
    try:
        target = Path(os.path.realpath(os.path.expanduser(path)))
        if target.exists() and not target.is_file():
            raise OutputError(f"Cannot write '{path}': it exists and is not a regular file. Give a file's name.")
        if target.exists() and not os.access(target, os.W_OK):  # a rename would pay no heed
            raise OutputError(f"Cannot write '{path}': it is read-only. Write to another file.")
        if not target.parent.is_dir():
            raise OutputError(f"Cannot write '{path}': the folder '{target.parent}' does not exist.")
    except (OSError, TypeError, ValueError) as error:
        raise OutputError(f"Cannot write '{path}': {getattr(error, 'strerror', error)}.") from None
    return target


def same_file(one: str | os.PathLike[str], other: str | os.PathLike[str]) -> bool:
    """Whether both paths lead to one existing file, by whatever links."""
    try:
        return os.path.samefile(os.path.expanduser(one), os.path.expanduser(other))
    except (OSError, TypeError, ValueError):
        return False
