"""Every fit has the members that the interface promises, and they agree with one another."""

import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from matplotlib import pyplot
from matplotlib.cbook import is_math_text
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose, assert_array_equal
from plain_cases import PLAIN, ROWS, cases, table, usual

import regressa as rg
from regressa.cli import main
from regressa.plots.catalogue import kinds_of
from regressa.plots.kinds import Kind

with_coefficients = cases(lambda case: hasattr(case.fit_type, "coef"))


@with_coefficients
def test_coefficients_errors_and_their_table_agree(case):
    fit = usual(case.name)
    estimates, errors, tidy = np.asarray(fit.coef), np.asarray(fit.se), fit.tidy()
    assert list(fit.se) == list(fit.coef)
    assert_array_equal(tidy["estimate"], estimates)
    with pytest.raises(TypeError):
        fit.coef["x"] = 0
    with pytest.raises(rg.RegressaError, match="absent"):
        fit.coef["absent"]
    assert_allclose(np.sqrt(np.diag(fit.vcov())), errors, rtol=1e-9)
    if "std_error" not in tidy.columns:
        assert np.isnan(errors).all()
        return
    assert_allclose(tidy["std_error"], errors, rtol=1e-12)
    narrow = fit.tidy(level=0.5)
    assert (tidy["conf_low"] < narrow["conf_low"]).all()
    assert (narrow["conf_high"] < tidy["conf_high"]).all()


@with_coefficients
def test_each_option_of_tidy_is_honoured_or_refused(case):
    fit = usual(case.name)
    assert fit.tidy(level=0.95, vcov=None, cluster=None, exponentiate=False).equals(fit.tidy())
    assert fit.tidy(vcov="classical").equals(fit.tidy())
    assert_allclose(fit.tidy(exponentiate=True)["estimate"], np.exp(np.asarray(fit.coef)))
    for wrong in ({"level": 95}, {"vcov": "HC9"}, {"cluster": "absent"}):
        with pytest.raises(rg.RegressaError):
            fit.tidy(**wrong)
    for options in ({"vcov": "HC0"}, {"cluster": "site"}):
        try:
            errors = fit.tidy(**options)["std_error"]
        except rg.OptionError:
            with pytest.raises(rg.OptionError):
                fit.vcov(**options)
            continue
        assert not np.allclose(errors, np.asarray(fit.se), rtol=1e-6)
        assert_allclose(np.sqrt(np.diag(fit.vcov(**options))), errors, rtol=1e-9)


@cases(lambda case: case.likelihood)
def test_a_likelihood_fit_has_its_statistics(case):
    fit = usual(case.name)
    names = ("loglik", "aic", "bic", "deviance", "null_deviance", "df_residual", "dispersion")
    assert np.isfinite([getattr(fit, name) for name in names]).all()
    assert fit.converged is True
    assert 0 < fit.df_residual < 2 * ROWS
    parameters = (fit.aic + 2 * fit.loglik) / 2
    assert_allclose(fit.bic, np.log(ROWS) * parameters - 2 * fit.loglik)
    for name, value in fit.glance().row(0, named=True).items():
        assert name not in names or value == getattr(fit, name)


@cases(lambda case: case.has_intervals)
def test_an_interval_is_a_table_of_the_same_columns(case):
    fit, data = usual(case.name), table().to_pandas().set_index(np.arange(ROWS)[::-1])
    wide, narrow = (fit.predict(data, interval=case.interval, level=level) for level in (0.95, 0.5))
    assert list(wide) == ["estimate", "std_error", "lower", "upper"]
    assert wide.index.equals(data.index)
    assert_allclose(wide["estimate"], fit.predict(data), rtol=1e-9)
    assert ((wide["lower"] <= narrow["lower"]) & (narrow["upper"] <= wide["upper"])).all()
    assert fit.predict(data[:0], interval=case.interval).shape == (0, 4)
    for wrong in ({"interval": "both"}, {"interval": case.interval, "level": 95}):
        with pytest.raises(rg.OptionError):
            fit.predict(data, **wrong)


def test_a_new_process_loads_every_model(tmp_path):
    table().write_parquet(tmp_path / "rows.parquet")
    for name in PLAIN:
        usual(name).save(tmp_path / f"{name}.model")
    script = (
        "import json, pathlib, sys, regressa as rg; folder = pathlib.Path(sys.argv[1]); print(json.dumps("
        "{p.stem: rg.load(p).predict(folder / 'rows.parquet').tolist() for p in folder.glob('*.model')}))"
    )
    found = json.loads(subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, check=True).stdout)
    for name in PLAIN:
        assert_array_equal(found[name], usual(name).predict(table()), name)


@pytest.fixture
def _thumbnails(monkeypatch):
    """Every label is still drawn, but the layout and the pixels are most of a report's time."""
    save = Figure.savefig

    def quickly(figure, *arguments, **options):
        figure.set_layout_engine(None)
        save(figure, *arguments, **options | {"dpi": 30})

    monkeypatch.setattr(Figure, "savefig", quickly)


@cases()
@pytest.mark.usefixtures("_thumbnails")
def test_users_text_stays_text_in_every_page_and_plot(case, tmp_path):
    names = {"x": "$x_$", "g": "<script>"}
    data = table().with_columns(pl.col("g", "kind", "site").replace({"b": "$b_$", "c": "<script>", "top": "$t_$"}))
    formula = case.formula.replace("x", "`$x_$`").replace("g", "`<script>`").replace('"b"', '"$b_$"')
    own = {key: names.get(value, value) for key, value in case.options.items() if isinstance(value, str)}
    case, data = case._replace(formula=formula, options=case.options | own), data.rename(names)
    data.write_csv(file := tmp_path / "rows.csv")
    assert main(["fit", str(file), formula, f"--model={case.name}", *case.flags, f"--report={tmp_path}/page.html"]) == 0
    fit = case.fit(data)
    assert "$x_$" in str(fit)
    for page in (fit._repr_html_(), (tmp_path / "page.html").read_text()):
        assert "$x_$" in page
        assert "<script>" not in page
    for name, kind in kinds_of(fit).items():
        if isinstance(kind, Kind) and not kind.section:  # the report has drawn the others
            pyplot.close(figure := fit.plot(name))
            for text in figure.findobj(Text):
                assert not ("_$" in text.get_text() and text.get_parse_math() and is_math_text(text.get_text())), name
    with pytest.raises(rg.OptionError, match="diagnostics"):
        fit.plot("absent")


@cases(lambda case: case.takes("by"))
def test_by_gives_each_group_its_own_fit(case, tmp_path):
    data = table().with_columns(half=pl.when(pl.col("t") > 60).then(pl.lit("late")).otherwise(pl.lit("early")))
    fits = case.fit(data.to_pandas(), by="half", weights=data["w"].to_numpy())
    alone = [case.fit(part, weights="w") for part in (data[:60], data[60:])]
    assert list(fits) == ["early", "late"]
    assert_allclose(fits.tidy()["estimate"], np.concatenate([np.asarray(each.coef) for each in alone]), rtol=1e-8)
    assert fits.glance()["nobs"].tolist() == [60, 60]
    assert_allclose(fits["late"].predict(), alone[1].predict(), rtol=1e-8)
    fits.save(tmp_path / "model")
    loaded = rg.load(tmp_path / "model")
    assert str(loaded) == str(fits)
    if alone[0].predict().ndim == 1:
        assert_allclose(fits.predict(), np.concatenate([each.predict() for each in alone]), rtol=1e-8)
        assert_allclose(loaded.predict(data), fits.predict(), rtol=1e-8)


@pytest.mark.parametrize("kind", ["file", "stream", "lazy"])
def test_by_reads_any_input_and_reports_a_group_that_fails(kind, tmp_path):
    data = table().select("x", "y", part=pl.col("t") // 60).with_columns(y=pl.when(pl.col("part") < 2).then("y"))
    data.write_csv(file := tmp_path / "rows.csv")
    given = {"file": file, "stream": data.to_arrow().to_reader(), "lazy": data.lazy()}[kind]
    fits = rg.bayes("y ~ .", given, by="part")
    assert (list(fits), list(fits.errors)) == ([0, 1], [2])
    assert dict(fits[0].coef) == pytest.approx(dict(rg.bayes("y ~ x", data[:59]).coef))
    assert fits.glance()["method"].to_list() == ["exact", "exact", None]
    assert list(rg.bayes("y ~ . - part", data, by="part")) == [0, 1]
    with pytest.raises(rg.FormulaError, match="same throughout"):
        rg.student("y ~ x + part", data, by="part")
    with pytest.raises(rg.DataError, match="5 values"):
        rg.student("y ~ x", data, by="part", weights=np.ones(5))
    with pytest.raises(rg.OptionError, match="one q"):
        rg.quantile("y ~ x", data, by="part", q=[0.2, 0.8])


@pytest.mark.parametrize("options", [{"cluster": "site"}, {"cluster": "site + w"}, {"cluster": "site", "vcov": "HC0"}])
def test_clustered_errors_of_a_curve_and_a_broken_line_are_lms_where_they_are_linear(options):
    data, weights = table(), {"weights": "z", "freq_weights": "w"}
    expected = rg.lm("y ~ x + pmax(x - 0.5, 0)", data, **weights).tidy(**options).drop("term").to_numpy()
    curve = rg.nls("y ~ a + b * x + k * pmax(x - 0.5, 0)", data, start={"a": 1, "b": 1, "k": 1}, **weights)
    for fit in (curve, rg.piecewise("y ~ x", data, breaks=[0.5], **weights)):
        assert_allclose(fit.tidy(**options).drop("term").to_numpy(), expected, rtol=1e-6)
        assert "clustered" in str(fit.summary(**options))


@pytest.mark.parametrize(
    ("family", "response"), [("gaussian", "y"), ("poisson", "w"), ("binomial", "cbind(w, 2 + 0 * w)")]
)
@pytest.mark.parametrize("base", ["1", "1 + offset(z)", "0 + offset(z)"])
def test_a_null_model_is_glms(family, response, base):
    data, formula = table(), f"{response} ~ {base} + x"
    null = rg.glm(f"{response} ~ {base}", data, family=family)
    for fit in (rg.mixture(formula, data, family=family, components=1), rg.hmm(formula, data, family=family, states=1)):
        assert fit.null_deviance == pytest.approx(-2 * null.loglik)
    drifting = rg.dynamic(formula, data, family=family, drift=0.01)
    assert drifting.null_deviance == pytest.approx(null.deviance)


@cases(lambda case: hasattr(case.fit_type, "confint"))
def test_confint_takes_some_terms_in_any_order(case):
    fit = usual(case.name)
    every = fit.confint()
    assert fit.confint(every["term"].gather([1, 0]).to_list()).equals(every[[1, 0]])
    with pytest.raises(rg.OptionError, match="no coefficient 'other'"):
        fit.confint("other")
