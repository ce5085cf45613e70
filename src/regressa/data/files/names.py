"""The names of a file's columns, whose letter case and spacing often change from one export to the next."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

INVISIBLE = "\u200b\u200e\u200f\u202a\u202b\u202c\u2060\ufeff"
"""Marks of no width that copying from a page, or joining files, leaves at the ends of a cell."""


class FileNames(list[str]):
    """Names from a file's header. Unlike a frame's, they can be asked for in another letter case."""


def respellings(names: Sequence[str], expected: Iterable[str]) -> dict[str, str]:
    """For those of a file's names that alone could be meant by an expected one that is absent, that one."""
    asked = set(expected)
    if not (absent := asked.difference(names)):
        return {}
    spellings = Counter(map(_folded, {*names, *asked}))
    meant = {_folded(name): name for name in absent if spellings[_folded(name)] == 2}
    return {name: meant[_folded(name)] for name in names if name not in asked and _folded(name) in meant}


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFD", name).strip(INVISIBLE).casefold().split())
