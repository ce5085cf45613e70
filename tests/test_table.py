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


def test_every_fit_with_coefficients_has_a_column():
    plots, formula = rg.examples.germination(80), "sprouts ~ water"
    fits = {
        "lm": rg.lm(formula, plots),
        "net": rg.elastic_net(formula, plots, penalty=0.5),
        "svr": rg.svr(formula, plots, kernel="linear"),
        "dynamic": rg.dynamic(formula, plots),
        "mixture": rg.mixture(formula, plots, components=2, starts=2),
        "quantile": rg.quantile(formula, plots, q=[0.25, 0.75]),
    }
    table = rg.table(fits, intervals=True, level=0.9, digits=5)
    assert table.labels[-2:] == ["quantile q = 0.25", "quantile q = 0.75"]
    estimates, intervals = table.estimates[2:4]
    for place, name in enumerate(["lm", "net", "svr", "dynamic"]):
        assert float(estimates.cells[place].text) == pytest.approx(fits[name].coef["water"], rel=1e-4)
        assert bool(intervals.cells[place].text) == (name in ("lm", "dynamic"))
    assert "2:water" in table.text()
    assert "net, svr: penalised" in rg.table(dict(list(fits.items())[:5]), vcov="HC1").note


def test_a_curve_has_clustered_errors_as_a_line_does():
    plots = rg.examples.germination(80)
    fits = rg.lm("sprouts ~ water", plots), rg.nls("sprouts ~ a + b * water", plots, start={"a": 0, "b": 1})
    rows = rg.table(*fits, cluster="area").estimates
    assert [row.cells[0] for row in rows[:4]] == [row.cells[1] for row in rows[4:]]
