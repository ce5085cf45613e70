"""A tree against a brute-force search, and its pruning against plain recursion."""

import itertools
import re

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import regressa as rg
from regressa.trees import growing


def squares(y, w):
    return w.dot((y - np.average(y, weights=w)) ** 2)


def partitions(column):
    """Every way to send rows left, in the order that ties are settled in."""
    if column.dtype == object:
        levels = list(dict.fromkeys(column))
        for size in range(1, len(levels)):
            yield from (
                np.array([each in chosen for each in column]) for chosen in itertools.combinations(levels, size)
            )
        return
    missing = np.isnan(column)
    for with_missing in (False, True)[: 1 + missing.any()]:
        yield from ((column <= cut) | (missing & with_missing) for cut in np.unique(column[~missing]))


def brute(columns, y, w, rows, depth, least, out):
    out[rows] = np.average(y[rows], weights=w[rows])
    if not depth or np.ptp(y[rows]) == 0:
        return
    best, chosen, whole = np.inf, None, squares(y[rows], w[rows])
    for left in (each for column in columns for each in partitions(column[rows])):
        if least <= left.sum() <= len(rows) - least:
            error = sum(squares(y[side], w[side]) for side in (rows[left], rows[~left]))
            best, chosen = (error, left) if error < best - 1e-11 * whole else (best, chosen)
    for side in () if chosen is None else (rows[chosen], rows[~chosen]):
        brute(columns, y, w, side, depth - 1, least, out)


def awkward(seed, rows):
    random = np.random.default_rng(seed)
    a, b = random.standard_cauchy(rows), random.integers(6, size=rows) * 1.0
    c = np.where(random.random(rows) < 0.25, np.nan, random.normal(size=rows).round(1))
    g = random.choice(np.array(["p", "q", "r", "s", None], object), rows)
    y = np.arctan(a) + (b == 3) + np.nan_to_num(c, nan=random.normal()) + (g == "q") + random.normal(size=rows)
    return {"a": a, "b": b, "c": c, "g": g, "y": y, "w": random.uniform(0.2, 3, rows)}


@pytest.mark.parametrize("seed", range(24))
def test_it_agrees_with_a_brute_force_search(seed):
    rows, depth = (12, 30, 70, 250)[seed % 4], (9, 9, 5, 3)[seed % 4]
    data, least = awkward(seed, rows), (1, 1, 4)[seed % 3]
    names = "abcg" if least == 1 else "abc"  # with larger leaves, the best set of levels need not follow their means
    w, expected = data["w"] if seed % 2 else np.ones(rows), np.empty(rows)
    brute([data[name] for name in names], data["y"], w, np.arange(rows), depth, least, expected)
    fit = rg.tree(f"y ~ {' + '.join(names)}", data, max_depth=depth, min_leaf=least, prune=False, weights=w)
    assert_allclose(fit.predict(), expected, rtol=1e-12, atol=1e-12)
    assert fit.nobs == rows


def test_growing_in_pieces_changes_nothing(monkeypatch):
    data = awkward(0, 3000)
    whole = rg.tree("y ~ . - w", data, prune=False)
    monkeypatch.setattr(growing, "_PIECE", 200)
    assert rg.tree("y ~ . - w", data, prune=False).tidy().equals(whole.tidy())


@pytest.mark.parametrize(
    ("low", "high", "middle"),
    [(1, 4, 2.5), (1.0, np.nextafter(1.0, 2), 1.0), (-1.7e308, 1.7e308, 0), (1e9 + 1e-6, 1e9 + 3e-6, 1e9 + 2e-6)],
)
def test_the_threshold_is_midway(low, high, middle):
    fit = rg.tree("y ~ x", {"x": [low, high], "y": [0, 1]}, min_leaf=1, prune=False)
    assert fit.tidy()["threshold"][0] == pytest.approx(middle, rel=2e-16, abs=0)
    assert fit.predict().tolist() == [0, 1]
    assert low <= float(fit.tidy()["condition"][1].split()[-1]) < high


@pytest.mark.parametrize(("shift", "unit"), [(1e9, 1.0), (0, 1e-200), (0, 1e200)])
def test_the_responses_units_change_no_split(shift, unit):
    data = awkward(1, 300)
    data["y"] = (data["y"] * 1024).round() / 1024
    fits = [rg.tree("y ~ . - w", data | {"y": y}, prune=False) for y in (data["y"], data["y"] * unit + shift)]
    assert_array_equal(fits[0].leaves(), fits[1].leaves())


def test_ties_go_to_the_earlier_term():
    data = awkward(2, 200)
    data |= {"u": np.exp(data["b"]), "v": -data["b"]}
    for order in itertools.permutations("buv"):
        assert set(rg.tree(f"y ~ {' + '.join(order)}", data, prune=False).tidy()["split"]) == {order[0], None}


def test_a_good_split_is_found_below_a_useless_one():
    a, b = np.tile([[0, 0, 1, 1], [0, 1, 0, 1]], 50)
    data = {"a": a, "b": b, "y": (a ^ b) * 1.0}
    assert_array_equal(rg.tree("y ~ a + b", data).predict(), data["y"])
    assert rg.tree("y ~ a + b", data, min_gain=0.01).n_leaves == 1


def test_it_stops_where_the_predictors_are_identical():
    fit = rg.tree("y ~ x + g", {"x": [1] * 9, "g": ["a"] * 9, "y": range(9)}, min_leaf=1)
    assert fit.rules() == ("1: y = 4 (9 rows)",)


def best_subtree(table, node, cost):
    """Its cost and its leaves."""
    own = table["squared_error"][node - 1] + cost, [node]
    below = [
        best_subtree(table, child + 1, cost) for child in np.flatnonzero(table["parent"].to_numpy() == node).tolist()
    ]
    split = sum(each[0] for each in below), [leaf for each in below for leaf in each[1]]
    return split if below and split[0] < own[0] else own


@pytest.mark.parametrize("complexity", [0.0005, 0.002, 0.004, 0.01, 0.05, 0.9])
def test_pruning_finds_the_best_subtree(complexity):
    data = awkward(3, 400)
    table = rg.tree("y ~ . - w", data, min_leaf=2, prune=False, weights="w").tidy()
    leaves = best_subtree(table, 1, complexity * table["squared_error"][0])[1]
    fit = rg.tree("y ~ . - w", data, min_leaf=2, complexity=complexity, weights="w")
    assert_allclose(np.unique(fit.predict()), np.unique(table["prediction"].to_numpy()[np.array(leaves) - 1]))
    assert fit.n_leaves == len(leaves)


def test_the_pruning_table_is_that_of_refitting():
    data = pl.DataFrame(awkward(4, 60) | {"g": 0})
    fit = rg.tree("y ~ a + b + c", data, folds=60, min_leaf=3)
    table, whole = fit.pruning, data["y"].var() * 59
    assert table.filter("chosen")["leaves"][0] == fit.n_leaves == table["leaves"][table["test_error"].arg_min()]
    for row in (1, 3):
        middle = (table["complexity"][row - 1] * table["complexity"][row]) ** 0.5
        own = rg.tree("y ~ a + b + c", data, min_leaf=3, complexity=middle)
        assert (own.n_leaves, 1 - own.score()["r2"]) == pytest.approx((table["leaves"][row], table["train_error"][row]))
        errors = [
            rg.tree("y ~ a + b + c", data.filter(np.arange(60) != k), min_leaf=3, complexity=middle).score(data[k])[
                "mse"
            ]
            for k in range(60)
        ]
        assert table["test_error"][row] == pytest.approx(sum(errors) / whole)
        assert table["std_error"][row] == pytest.approx(np.std(errors) * 60**0.5 / whole)


def test_noise_is_pruned_away():
    random = np.random.default_rng(0)
    data = {"x": random.random(2000), "z": random.random(2000)}
    fit = rg.tree("y ~ .", data | {"y": (data["x"] > 0.5) + random.normal(size=2000)}, rule="1se")
    assert fit.n_leaves == 2


def test_frequencies_are_repeated_rows():
    data = pl.DataFrame(awkward(5, 80) | {"g": np.arange(80) % 4})
    repeated = data[np.repeat(np.arange(80), data["g"])]
    fits = rg.tree("y ~ a + c", data, freq_weights="g", prune=False), rg.tree("y ~ a + c", repeated, prune=False)
    assert_allclose(fits[0].predict(data), fits[1].predict(data))
    assert fits[0].tidy()["rows"].equals(fits[1].tidy()["rows"])


def test_a_missing_value_that_training_lacked_follows_most_rows():
    data = {"x": [1, 2, 3, 4, 5], "g": list("aabbb"), "y": [0, 0, 7, 7, 7]}
    for name in "xg":
        fit = rg.tree(f"y ~ {name}", data, min_leaf=1, prune=False)
        assert fit.predict({name: [None, data[name][0]]}).tolist() == [7, 0]
    with pytest.raises(rg.DataError, match="level 'z'"):
        fit.predict({"g": ["z"]})
    assert np.isnan(fit.predict({"g": ["z"]}, unseen="nan")).all()


def test_a_factor_of_many_levels_is_split_exactly():
    random = np.random.default_rng(0)
    g, high = np.arange(6000) % 1500, random.random(1500) < 0.5
    fit = rg.tree("y ~ factor(g)", {"g": g, "y": 1.0 * high[g]}, prune=False)
    assert (fit.n_leaves, fit.score()["mse"]) == (2, 0)


def test_the_rules_select_their_leaves_rows():
    data = awkward(6, 300)
    fit = rg.tree("y ~ . - w", data, prune=False, min_leaf=4)

    def holds(text):
        name = re.search(r"\b[abcg]\b", text)[0]
        column = data[name]
        missing = np.array([each is None or each != each for each in column])
        if text.endswith(("is missing", "is present")):
            return missing == text.endswith("missing")
        if name == "g":
            found = np.isin(column.astype(str), re.findall(r"\b[pqrs]\b", text))
        else:
            low, high = re.search(r"([-\d.e]+) < |> ([-\d.e]+)", text), re.search(r"<= ([-\d.e]+)", text)
            found = (column > float(low[1] or low[2]) if low else True) & (column <= float(high[1]) if high else True)
        return found | (missing & ("or missing" in text))

    assert len(fit.rules()) == fit.n_leaves > 40
    for rule in fit.rules():
        number, conditions = re.match(r"(\d+): if (.*) then y = ", rule).groups()
        assert_array_equal(
            np.all([holds(each) for each in conditions.split(" and ")], axis=0), fit.leaves() == int(number)
        )


def test_dates_and_classes_read_as_the_data_has_them():
    days = np.datetime64("2024-02-25") + np.arange(12)
    fit = rg.tree("late ~ day", {"day": days, "late": ["no"] * 5 + ["yes"] * 7}, prune=False)
    assert fit.rules()[0] == "2: if day <= 2024-02-29 then P(late = yes) = 0 (5 rows)"
    assert fit.predict(scale="class").tolist() == ["no"] * 5 + ["yes"] * 7


def test_the_diagram_shows_each_node_and_keeps_names_as_text(tmp_path):
    data = {"$x_<b>": np.arange(40), "y": np.arange(40) // 10}
    fit = rg.tree("y ~ .", data)
    texts = fit.plot(ax=Figure().add_subplot()).axes[0].texts
    assert sum(text.get_gid() == "node" for text in texts) == 7
    assert all(
        "$x_<b>" in text.get_text() and not text.get_parse_math() for text in texts if text.get_gid() == "condition"
    )
    fit.report(tmp_path / "page.html")
    assert "<b>" not in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ 1", {}, "needs a predictor"),
        ("y ~ a + offset(b)", {}, "no offset"),
        ("g ~ a", {}, "4 levels"),
        ("y ~ log(b)", {}, "is infinite in row"),
        ("y ~ sqrt(c)", {}, "has no value in row"),
        ("y ~ factor(a)", {}, "identifier"),
        ("y ~ a", {"min_leaf": 0}, "min_leaf"),
        ("y ~ a", {"min_gain": 2}, "min_gain"),
        ("y ~ a", {"prune": 0.01}, "complexity="),
        ("y ~ a", {"prune": False, "rule": "1se"}, "turns off"),
    ],
)
def test_refusals(formula, options, words):
    with pytest.raises(rg.RegressaError, match=words):
        rg.tree(formula, awkward(0, 200), **options)


def test_a_tree_that_would_not_fit_is_refused():
    with rg.options(memory="50KB"), pytest.raises(rg.DataError, match=r"rg\.forest"):
        rg.tree("y ~ a", awkward(0, 200))


def test_frequencies_too_large_to_count_are_refused():
    with pytest.raises(rg.DataError, match="as weights"):
        rg.tree("y ~ x", {"x": [1, 1, 1], "y": [1, 2, 3]}, freq_weights=np.full(3, 1e17))


def test_a_table_of_frequencies_is_pruned_as_its_rows_would_be():
    table = pl.DataFrame({"a": [0, 0, 1, 1] * 2, "b": [0, 1] * 4, "y": [0, 5, 5, 0, 1, 6, 6, 1], "n": [50] * 8})
    fit = rg.tree("y ~ a + b", table, freq_weights="n")
    assert_allclose(fit.predict(), [0.5, 5.5, 5.5, 0.5] * 2)
    assert fit.pruning["test_error"][-1] == pytest.approx(0.25 / 6.5)
    assert rg.tree("y ~ a + b", table[:4], freq_weights="n").n_leaves == 4


def test_a_wide_tree_grows_in_pieces_that_ctrl_c_can_come_between(monkeypatch):
    x, sizes, piece = np.random.default_rng(0).normal(size=(1500, 2000)), [], growing._piece
    monkeypatch.setattr(
        growing, "_piece", lambda soil, rows, *rest: sizes.append(len(rows)) or piece(soil, rows, *rest)
    )
    fit = rg.tree("y ~ .", {f"x{j}": each for j, each in enumerate(x)} | {"y": x[7]}, max_depth=2, prune=False)
    assert set(fit.tidy()["split"]) == {"x7", None}
    assert len(sizes) == 3


@pytest.mark.parametrize("response", ["I(y > 1)", "(y > 1)", "y > 1", "I(y > 1 & w > 0)"])
def test_a_condition_is_a_response_of_two_classes(response):
    data = awkward(0, 100)
    expected = rg.tree("high ~ a", data | {"high": data["y"] > 1}).score()
    assert rg.tree(f"{response} ~ a", data).score() == pytest.approx(expected)


def test_a_row_midway_between_two_goes_left_in_any_units():
    for unit, origin in [(unit, origin) for unit in (1, 0.1, 0.3, 1e-4, 7e5) for origin in range(0, 200, 7)]:
        low, middle, high = (unit * (origin + step) for step in (1, 2, 3))
        fit = rg.tree("y ~ x", {"x": [low, high], "y": [0, 1]}, min_leaf=1, prune=False)
        assert fit.predict({"x": [middle]}) == 0
