"""Long work shows a bar in a terminal, and nothing anywhere else."""

import io
import sys

import pytest

import regressa as rg
from regressa import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown(monkeypatch, stream, quiet, **options):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", quiet)
    monkeypatch.setattr(sys, "stderr", stream)
    with rg.options(**options):
        rg.lm("salt ~ weight", rg.examples.salt(60_000))
    return stream.getvalue()


def test_a_terminal_shows_a_bar_that_is_wiped_at_the_end(monkeypatch):
    text = shown(monkeypatch, Terminal(), 0)
    assert "regressa: pass 1 [######" in text
    assert "\n" not in text
    assert text.endswith("\r")
    assert not text.split("\r")[-2].strip()


@pytest.mark.parametrize(
    ("stream", "quiet", "options"), [(io.StringIO, 0, {}), (Terminal, 60, {}), (Terminal, 0, {"progress": False})]
)
def test_nothing_shows_when_piped_quick_or_turned_off(monkeypatch, stream, quiet, options):
    assert shown(monkeypatch, stream(), quiet, **options) == ""


def test_it_can_be_asked_for_when_piped(monkeypatch):
    assert "regressa: pass" in shown(monkeypatch, io.StringIO(), 0, progress=True)
