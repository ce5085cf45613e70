"""The adapters, under scikit-learn's own checks and in its tools."""

import pickle
import sys
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import regressa as rg
from regressa.sklearn import Classifier, FormulaTransformer, Regressor

random = np.random.default_rng(3)
X = pd.DataFrame({"x": random.uniform(-2, 2, 200), "y": random.normal(size=200), "g": random.choice(list("abc"), 200)})
COUNTS = random.poisson(np.exp(2 - X["x"] ** 2))


@pytest.mark.parametrize(
    "estimator",
    [Regressor(), Regressor(rg.glm), Classifier(), FormulaTransformer()],
    ids=["lm", "glm", "classifier", "transformer"],
)
def test_scikit_learns_checks(estimator):
    check_estimator(estimator, on_skip=None)


@pytest.mark.parametrize("data", [X, pl.DataFrame(X.to_dict("list"))])
def test_a_regressor_is_the_models_own_fit(data):
    weights = np.arange(200) % 3 + 0.5
    wrapped = clone(Regressor(partial(rg.glm, family="poisson"))).fit(data, COUNTS, sample_weight=weights)
    own = rg.glm("n ~ x + y + g", X.assign(n=COUNTS), family="poisson", weights=weights)
    assert pickle.loads(pickle.dumps(wrapped)).predict(data) == pytest.approx(own.predict())


def test_a_search_varies_the_formula_and_the_options():
    grid = {"formula": ["x", "poly(x, 2)"], "options__family": ["gaussian", "poisson"]}
    search = GridSearchCV(Regressor("glm"), grid, cv=3).fit(X, COUNTS)
    assert search.best_params_ == {"formula": "poly(x, 2)", "options__family": "poisson"}


@pytest.mark.parametrize("classes", [["no", "Yes"], [3, 10, 20]])
def test_probabilities_follow_the_classes(classes):
    y = np.array(classes)[COUNTS % len(classes)]
    wrapped, own = Classifier(formula="~ x + g").fit(X, y), rg.multinomial("c ~ x + g", X.assign(c=y))
    order = [own.levels.index(str(each)) for each in wrapped.classes_]
    assert wrapped.predict_proba(X) == pytest.approx(own.predict()[:, order])


def test_rows_between_separated_classes_get_a_class():
    points = np.random.default_rng(4).normal(size=(90, 2)) + np.repeat([[0, 0], [12, 0], [0, 12]], 30, axis=0)
    assert cross_val_score(Classifier(), points, np.repeat(list("abc"), 30), error_score="raise").min() > 0.9


def test_more_columns_than_rows_give_the_least_norm():
    wide, y = np.random.default_rng(5).normal(size=(20, 25)), COUNTS[:10]
    expected = LinearRegression().fit(wide[:10], y).predict(wide)
    assert Regressor().fit(wide[:10], y).predict(wide) == pytest.approx(expected)


def test_the_transformer_gives_the_models_columns():
    terms = "~ ns(x, df = 3) + g * scale(y)"
    pipeline = make_pipeline(FormulaTransformer(terms), LinearRegression()).fit(X[:150], COUNTS[:150])
    own = rg.lm(f"n {terms}", X.assign(n=COUNTS)[:150])
    assert pipeline.predict(X[150:]) == pytest.approx(own.predict(X[150:]))
    assert dict(zip(pipeline[0].get_feature_names_out(), pipeline[1].coef_, strict=True)) == pytest.approx(
        dict(list(own.coef.items())[1:])
    )


@pytest.mark.parametrize(
    ("estimator", "words"),
    [
        (Regressor(formula="log(n) ~ x"), "TransformedTargetRegressor"),
        (Regressor("glm", options={"famly": "poisson"}), "Did you mean 'family'"),
        (Regressor("lmm"), "Did you mean 'lm'"),
        (Classifier("glm"), "Only binary"),
        (FormulaTransformer("~ x | g"), "make no columns"),
    ],
)
def test_refusals(estimator, words):
    with pytest.raises(rg.RegressaError, match=words):
        estimator.fit(X, COUNTS)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("regressa.sklearn")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    with pytest.raises(ImportError, match=r"pip install 'regressa\[sklearn\]'"):
        import regressa.sklearn  # noqa: F401


@pytest.mark.parametrize("estimator", [Regressor("tree"), Classifier("tree")], ids=repr)
def test_scikit_learns_checks_of_trees(estimator):
    # scikit-learn's weights are frequencies, and a random fold holds a repeated row's copies apart.
    check_estimator(
        estimator, on_skip=None, expected_failed_checks={"check_sample_weight_equivalence_on_dense_data": ""}
    )


def test_a_forest_takes_arrays_with_missing_values():
    x = np.where(X["y"] > 1, np.nan, X["x"])[:, None]
    wrapped = Classifier("forest", options={"trees": 20}).fit(x, COUNTS > 2)
    own = rg.forest("y ~ x", {"x": x[:, 0], "y": COUNTS > 2}, trees=20)
    assert wrapped.predict_proba(x)[:, 1] == pytest.approx(own.predict())
