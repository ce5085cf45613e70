"""The container of a model file: a zip archive with a checksum, whose size is known before it is read."""

import json
import os
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from regressa import resources
from regressa.data.atomic import replacing
from regressa.errors import DataError, ModelFileError

DOCUMENT, CHECKSUM = "model.json", "checksum"
MAX_NESTING = 64
_HEADER_BYTES = 30  # of a zip archive, before its first member's name
_VALUE_BYTES = 100  # that a parsed and decoded value of the document may take
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))

FilePath = str | os.PathLike[str]


def checksum(members: Mapping[str, bytes]) -> bytes:
    """The lines that sha256sum prints for the other members, in order of name."""
    from hashlib import sha256

    names = sorted(members.keys() - {CHECKSUM})
    return "".join(f"{sha256(members[name]).hexdigest()}  {name}\n" for name in names).encode()


def write_members(path: FilePath, members: Mapping[str, bytes]) -> None:
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, content in {**members, CHECKSUM: checksum(members)}.items():
            archive.writestr(zipfile.ZipInfo(name), content)


def is_model(path: FilePath) -> bool:
    """Whether the file is a zip archive that begins with a model's document."""
    try:
        if not os.path.isfile(name := os.path.expanduser(path)):
            return False
        with open(name, "rb") as stream:
            start = stream.read(_HEADER_BYTES + len(DOCUMENT))
    except (OSError, TypeError, ValueError):  # writing will say what is wrong with the path
        return False
    return start.startswith(b"PK") and start[_HEADER_BYTES:] == DOCUMENT.encode()


def read_members(path: FilePath) -> dict[str, bytes]:
    try:
        name = os.path.expanduser(path)
        if os.path.exists(name) and not os.path.isfile(name):  # opening a pipe would wait for ever
            raise ValueError("it is not a regular file")
        stream = open(name, "rb")  # noqa: SIM115
    except (OSError, TypeError, ValueError) as error:
        raise ModelFileError(f"Cannot read the model '{path}': {getattr(error, 'strerror', error)}.") from None
    with stream:
        size = os.fstat(stream.fileno()).st_size
        _require_memory(path, 2 * size)
        with zipfile.ZipFile(stream) as archive:
            entries = archive.infolist()
            # Without compression or overlap, the members are no larger than the file.
            if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries):
                raise ValueError("it is compressed")
            if sum(entry.compress_size for entry in entries) > size:
                raise ValueError("it is cut short")
            return {entry.filename: archive.read(entry) for entry in entries}


def parsed(path: FilePath, document: bytes) -> Any:
    """A few bytes of JSON can make an object, or a frame of the parser's stack, so both are counted first."""
    _require_memory(path, 4 * len(document) + _VALUE_BYTES * sum(map(document.count, b",[{")))
    marks = document.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE).replace(b'""', b"")
    brackets = np.frombuffer(b"".join(marks.split(b'"')[::2]), np.int8)
    if np.cumsum((brackets & 2) - 1, dtype=np.int32).max(initial=0) > MAX_NESTING:  # only [ and { have that bit
        raise ValueError(f"it nests more than {MAX_NESTING} levels deep")
    return json.loads(document.decode())


def _require_memory(path: FilePath, needed: int) -> None:
    try:
        resources.require_memory_for(f"Loading '{path}'", needed, "Check that it is a regressa model")
    except DataError as error:
        raise ModelFileError(str(error)) from None
