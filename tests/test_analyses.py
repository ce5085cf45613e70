"""Steps of whole analyses that join several parts: test rows in plots, and unlike fits in one table."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import regressa as rg
from regressa.cli import main

POLICIES, STUDY = rg.examples.claims(6000), rg.examples.sleep()


def lines_of(fit, *what, data=None):
    ax = Figure().add_subplot()
    fit.plot(*what, data=data, ax=ax)
    return [np.asarray(line.get_ydata(), float) for line in ax.lines]


def test_actual_against_expected_on_test_rows(tmp_path):
    rg.glm("claims ~ age + offset(log(exposure))", POLICIES[:4000], family="poisson").save(tmp_path / "m")
    fit, test = rg.load(tmp_path / "m"), POLICIES[4000:]
    groups = test.select("region", "claims", expected=fit.predict(test)).group_by("region").mean().sort("region")
    lines = lines_of(fit, "actual_expected", "region", data=test)
    for name in ("claims", "expected"):
        assert any(len(line) == 4 and np.allclose(line, groups[name]) for line in lines)
    for kind in ("calibration", "actual_predicted"):
        assert lines_of(fit, kind, data=test)
    with pytest.raises(rg.RegressaError, match="no column 'claims'"):
        lines_of(fit, "calibration", data=test.drop("claims"))
    with pytest.raises(rg.RegressaError, match="not what the model was fitted to"):
        lines_of(fit, "leverage", data=test)


def test_the_effect_of_a_capped_factor_is_an_unbroken_line():
    fit = rg.glm("claims ~ factor(pmin(car_age, 3))", POLICIES, family="poisson")
    curve = lines_of(fit, "effect", "car_age")[0]
    assert np.isfinite(curve).all()
    assert_allclose(curve[:4], fit.predict({"car_age": [0, 1, 2, 3]}))


def test_a_table_of_plain_mixed_and_bayesian_fits():
    formula = "reaction ~ day"
    plain, bayes, mixed = rg.lm(formula, STUDY), rg.bayes(formula, STUDY), rg.mixed(f"{formula} + (day|subject)", STUDY)
    table = rg.table({"a": plain, "b": bayes, "c": mixed}, cluster="subject")
    rows = {label: [cell.text for cell in cells] for label, cells in table.statistics}
    spreads = [rows[f"SD {name}"][2] for name in ("(Intercept) | subject", "day | subject", "residual")]
    assert_allclose(np.array(spreads, float), mixed.variance_components()["std_dev"], rtol=5e-3)
    assert rows["Corr. (Intercept), day | subject"] == ["", "", f"{mixed.correlations()['correlation'][0]:.2f}"]
    assert rows["AIC"][2] == rows["AIC (REML)"][0] == ""
    errors = [float(cell.text.strip("()")) for cell in table.estimates[3].cells]
    assert_allclose(
        errors, [plain.tidy(cluster="subject")["std_error"][1], bayes.se["day"], mixed.se["day"]], rtol=5e-3
    )
    assert [cell.stars for cell in table.estimates[2].cells] == ["***", "", "***"]
    assert "clustered by subject in a." in table.note
    with pytest.raises(rg.RegressaError, match="Leave out vcov"):
        rg.table(bayes, vcov="HC1")


def test_models_with_their_own_formulas_need_no_other():
    models = {"flat": (rg.lm, "reaction ~ 1"), "line": (rg.lm, "reaction ~ day")}
    assert rg.compare(models, data=STUDY).best == "line"
    with pytest.raises(rg.RegressaError, match="needs a formula"):
        rg.compare([rg.lm], data=STUDY)
    with pytest.raises(rg.RegressaError, match="data="):
        rg.compare(models, STUDY)


def test_a_holdout_of_counts_prints_its_gini_index():
    assert "gini:" in repr(rg.holdout(lambda f, rows: rg.glm(f, rows, family="poisson"), "claims ~ age", POLICIES))


def test_explanations_print_every_row():
    fit = rg.lm("claims ~ age + bonus", POLICIES)
    assert len(repr(rg.partial_dependence(fit, "age", values=list(range(20, 50)))).splitlines()) == 33
    assert repr(rg.permutation_importance(fit)).splitlines()[2].split() == ["predictor", "importance", "std_dev"]


def test_a_failed_plot_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(_, stream, **__):
        stream.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Figure, "savefig", fail)
    STUDY.write_csv("study.csv")
    (tmp_path / "old.png").write_bytes(b"old")
    assert main(["compare", "study.csv", "reaction ~ day", "--plot", "old.png"]) == 2
    assert (tmp_path / "old.png").read_bytes() == b"old"
    assert len(list(tmp_path.iterdir())) == 2
