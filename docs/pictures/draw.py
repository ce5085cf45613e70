"""Redraw the pictures that a page both saves and shows: `python docs/pictures/draw.py [PAGE...]`, by default all."""

import re
import shlex
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from matplotlib import pyplot
from PIL import Image

import regressa as rg
from regressa.cli import main

ROOT = Path(__file__).resolve().parents[2]


def draw(page: Path) -> None:
    text = page.read_text("utf-8")
    blocks = re.findall(r"^```(python|sh)\n(.*?)^```", text, re.M | re.S)
    shown = [page.parent / link for link in re.findall(r"!\[[^]]*\]\(([^)]+\.png)\)", text)]
    if not (saved := [path for path in shown if any(path.name in code for _, code in blocks)]):
        return
    with TemporaryDirectory() as folder, chdir(folder):
        names = {"rg": rg}
        for language, code in blocks:
            if language == "python":
                exec(code, names)
            for line in code.replace("\\\n", " ").splitlines() if language == "sh" else ():
                if line.startswith("regressa ") and main(shlex.split(line, comments=True)[1:]):
                    sys.exit(f"{page.name}: {line}")
        for path in saved:
            with Image.open(path.name) as picture:  # a palette makes the file a third of the size
                picture.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
    pyplot.close("all")


if __name__ == "__main__":
    pyplot.switch_backend("agg")
    for page in map(Path, sys.argv[1:] or [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]):
        draw(page.resolve())
