"""Every example in the manual runs, and every link between its pages leads somewhere."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from matplotlib import pyplot

import regressa as rg
from regressa.cli import main
from regressa.models.catalogue import MODELS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@every_page
def test_the_examples_run_and_print_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    """A text block that directly follows an example is its output."""
    pyplot.switch_backend("agg")
    monkeypatch.chdir(tmp_path)
    names = {"rg": rg}
    blocks = re.findall(r"^```(python|sh)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", page.read_text(), re.M | re.S)
    for language, code, shown in blocks:
        capsys.readouterr()
        if language == "python":
            exec(code, names)
        for line in code.replace("\\\n", " ").splitlines() if language == "sh" else ():
            if line.startswith("regressa "):
                assert main(shlex.split(line, comments=True)[1:]) == 0, line
        if shown:
            assert shown.split() == capsys.readouterr().out.split()
    pyplot.close("all")


@every_page
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_api_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "api.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "run python docs/api.py"


def test_every_model_is_among_the_choices():
    page = (ROOT / "docs" / "choosing.md").read_text()
    assert [model for model in MODELS if f"`{model}`" not in page] == []
