"""The side-by-side table."""

import pytest

import regressa as rg


def test_numbers():
    fit = rg.lm("y ~ 1", {"y": [9, 10, 11]})
    assert rg.table(fit).text().split()[2:5] == ["(Intercept)", "10.000**", "(0.577)"]
    assert "[7.52, 12.48]" in rg.table(fit, intervals=True).text()


@pytest.mark.parametrize(
    ("name", "html", "markdown", "latex"),
    [
        ("<script>", "&lt;script&gt;", r"\<script\>", r"\textless{}script\textgreater{}"),
        ("$x_$", "$x_$", r"\$x\_\$", r"\$x\_\$"),
        ("a|b", "a|b", r"a\|b", r"a\textbar{}b"),
        ("%&`\n", r"%&amp;`\n", r"%\&\`\\n", r"\%\&\textasciigrave{}\textbackslash{}n"),
    ],
)
def test_names_stay_text(name, html, markdown, latex):
    table = rg.table({name: rg.lm("y ~ 0 + g", {"y": [1, 2, 4, 6], "g": [name, name, "z", "z"]})})
    assert [table.html().count(html), table.markdown().count(markdown), table.latex().count(latex)] == [2, 2, 2]
