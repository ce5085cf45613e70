"""Seeded simulations: intervals cover the truth, and `check` flags planted violations but not clean samples.

`python tests/test_coverage.py` prints the rates, from more samples.
"""

import numpy as np
import pytest
from scipy.special import expit

import regressa as rg

pytestmark = pytest.mark.filterwarnings("error")

NAMES = ["x", "z", "u", "v"]
SLOPES = np.array([0.5, 0.3, 0.0, -0.2])
RIGHT = " ~ " + " + ".join(NAMES)


def predictors(random, n):
    x = random.normal(size=(4, n))
    return dict(zip(NAMES, x, strict=True)), SLOPES @ x


def spread_counts(random, mu, theta):
    return random.poisson(mu * random.gamma(theta, 1 / theta, len(mu)))


def classes(random, eta):
    return np.array(["p", "q", "r"])[(np.array([0 * eta, eta, -eta]) + random.gumbel(size=(3, len(eta)))).argmax(0)]


LOG, TEN = {"link": "log"}, {"weights": "trials"}
MODELS = {
    "lm": (None, {}, lambda r, eta: eta + r.normal(size=len(eta))),
    "logistic": ("binomial", {}, lambda r, eta: r.binomial(1, expit(eta))),
    "binomial counts": ("binomial", TEN, lambda r, eta: r.binomial(10, expit(eta)) / 10),
    "small poisson": ("poisson", {}, lambda r, eta: r.poisson(np.exp(eta - 0.7))),
    "large poisson": ("poisson", {}, lambda r, eta: r.poisson(np.exp(eta + 4))),
    "negative binomial": ("negative_binomial", {}, lambda r, eta: spread_counts(r, np.exp(eta + 1.5), 2)),
    "gamma": ("gamma", LOG, lambda r, eta: r.gamma(3, np.exp(eta) / 3)),
    "inverse gaussian": ("inverse_gaussian", LOG, lambda r, eta: r.wald(np.exp(eta), 8)),
    "quasipoisson": ("quasipoisson", {}, lambda r, eta: r.negative_binomial(np.exp(eta + 1.5) / 2, 1 / 3)),
    "quasibinomial": (
        "quasibinomial",
        TEN,
        lambda r, eta: r.binomial(10, r.beta(8 * expit(eta), 8 * expit(-eta))) / 10,
    ),
    "tweedie": ("tweedie(1.5)", {}, lambda r, eta: r.gamma(r.poisson(2 * np.exp(eta / 2)), np.exp(eta / 2) / 2)),
    "multinomial": ("multinomial", {}, classes),
}
CONTINUOUS = ("lm", "gamma", "inverse gaussian")


def sample(name, random, n):
    data, eta = predictors(random, n)
    return data | {"y": MODELS[name][2](random, eta), "trials": np.full(n, 10)}


def fitted(name, data):
    family, options, _ = MODELS[name]
    if family in (None, "multinomial"):
        return (rg.multinomial if family else rg.lm)("y" + RIGHT, data)
    return rg.glm("y" + RIGHT, data, family=family, **options)


def flags(fit):
    table = fit.check()
    return {test for test, verdict in zip(table["test"], table["verdict"], strict=True) if verdict == "violated"}


def holds(table, truth):
    low, high = (table[name].to_numpy() for name in table.columns[-2:] if name != "draws")
    return np.mean((low[-len(truth) :] <= truth) & (truth <= high[-len(truth) :]))


def interval_hit(kind, random):
    """The share of one sample's intervals that hold the truth."""
    n = 900 if kind == "two-way" else 300
    data, eta = predictors(random, n)
    if kind in ("wald", "profile", "confidence", "effects"):
        fit = fitted("logistic", data | {"y": random.binomial(1, expit(eta))})
        if kind == "confidence":
            new, eta = predictors(random, 20)
            return holds(fit.predict(new, interval=kind), expit(eta))
        if kind == "effects":
            return holds(fit.marginal_effects(), SLOPES * np.mean(expit(eta) * expit(-eta)))
        return holds(fit.confint(NAMES, method=kind), SLOPES)
    noise, ways = random.normal(size=n), {"one-way": ["firm"], "two-way": ["firm", "year"]}.get(kind)
    for way in ways or ():
        data[way] = random.integers(60, size=n)
        noise += random.normal(size=60)[data[way]]
        data |= {name: data[name] + random.normal(size=60)[data[way]] / 2 for name in NAMES}
    y = SLOPES @ [data[name] for name in NAMES] + noise * (1 if ways else 0.5 + abs(data["x"]) / 2)
    fit = fitted("lm", data | {"y": y})
    if kind == "bootstrap":
        return holds(fit.bootstrap(79).tidy().drop("draws"), SLOPES)
    return holds(fit.tidy(cluster=ways) if ways else fit.tidy(vcov=kind), SLOPES)


INTERVALS = dict.fromkeys(["wald", "confidence", "effects", "HC0", "HC1", "HC2", "HC3", "one-way", "two-way"], 800)
INTERVALS |= {"profile": 400, "bootstrap": 300}


def coverage(kind, samples):
    random = np.random.default_rng(1)
    return np.mean([interval_hit(kind, random) for _ in range(samples)])


def prediction_coverage(name, samples):
    random, hits = np.random.default_rng(2), []
    for _ in range(samples):
        fit, new = fitted(name, sample(name, random, 200)), sample(name, random, 200)
        hits.append(holds(fit.predict(new, interval="prediction"), new["y"]))
    return np.mean(hits)


def false_flags(name, n, samples):
    random = np.random.default_rng(3)
    return [flags(fitted(name, sample(name, random, n))) for _ in range(samples)]


@pytest.mark.parametrize("kind", INTERVALS)
def test_intervals_cover(kind):
    assert 0.93 <= coverage(kind, INTERVALS[kind]) <= 0.97


@pytest.mark.parametrize("name", list(MODELS)[:-1])
def test_prediction_intervals_cover(name):
    assert 0.93 <= prediction_coverage(name, 50) <= (0.97 if name in CONTINUOUS else 1)


@pytest.mark.parametrize("n", [50, 200, 2000])
@pytest.mark.parametrize("name", MODELS)
def test_clean_samples_are_rarely_flagged(name, n):
    assert np.mean([bool(each) for each in false_flags(name, n, 100)]) < 0.1


def normal(random, eta):
    return eta + random.normal(size=len(eta))


PLANTED = {
    "outlier": ("lm", "bonferroni", lambda r, eta, d: normal(r, eta) + 8 * (np.arange(len(eta)) == 7)),
    "outlying count": (
        "large poisson",
        "bonferroni",
        lambda r, eta, d: r.poisson(np.exp(eta + 4 + 2 * (eta == eta[7]))),
    ),
    "outlying amount": (
        "gamma",
        "bonferroni",
        lambda r, eta, d: r.gamma(3, np.exp(eta) / 3) + 20 * np.exp(eta) * (eta == eta[7]),
    ),
    "curved fit": ("lm", "reset", lambda r, eta, d: normal(r, eta + eta**2)),
    "curved term": ("lm", "curvature", lambda r, eta, d: normal(r, eta + d["u"] ** 2 / 4)),
    "rising variance": ("lm", "breusch_pagan", lambda r, eta, d: r.normal(eta, np.exp(d["x"] / 3))),
    "skew": ("lm", "shapiro_wilk", lambda r, eta, d: eta + r.gamma(3, size=len(eta))),
    "heavy tails": ("lm", "shapiro_wilk", lambda r, eta, d: eta + r.standard_t(3, len(eta))),
    "autocorrelation": (
        "lm",
        "durbin_watson",
        lambda r, eta, d: eta + np.convolve(normal(r, 0 * eta), [1, 0.4], "same"),
    ),
    "overdispersed counts": ("large poisson", "dispersion", lambda r, eta, d: spread_counts(r, np.exp(eta + 1), 4)),
    "overdispersed shares": ("binomial counts", "dispersion", lambda r, eta, d: MODELS["quasibinomial"][2](r, eta)),
    "excess zeros": (
        "large poisson",
        "zeros",
        lambda r, eta, d: r.poisson(np.exp(eta + 1)) * (r.random(len(eta)) > 0.2),
    ),
    "wrong link": ("binomial counts", "link", lambda r, eta, d: r.binomial(10, -np.expm1(-np.exp(2 * eta - 0.5))) / 10),
    "bad calibration": ("logistic", "hosmer_lemeshow", lambda r, eta, d: r.binomial(1, np.where(eta > 0, 0.9, 0.1))),
    "curved classes": ("multinomial", "hosmer_lemeshow", lambda r, eta, d: classes(r, 2 * np.sign(eta))),
}


def power(violation, samples):
    (name, test, response), random, found = PLANTED[violation], np.random.default_rng(4), []
    for _ in range(samples):
        data, eta = predictors(random, 1000)
        found.append(test in flags(fitted(name, data | {"y": response(random, eta, data), "trials": [10] * 1000})))
    return np.mean(found)


@pytest.mark.parametrize("violation", PLANTED)
def test_planted_violations_are_flagged(violation):
    assert power(violation, 10) >= 0.9


@pytest.mark.parametrize(("size", "expected"), [(0.02, set()), (0.3, {"curvature", "breusch_pagan"})])
def test_size_decides_on_a_million_rows(size, expected):
    random = np.random.default_rng(5)
    data, eta = predictors(random, 1_000_000)
    table = fitted("lm", data | {"y": random.normal(eta + size * data["u"] ** 2, np.exp(size * data["z"]))}).check()
    rows = {row["test"]: row for row in table.to_dicts()}
    assert max(rows["curvature"]["p_value"], rows["breusch_pagan"]["p_value"]) < 1e-9
    violated = {test for test, row in rows.items() if row["verdict"] == "violated"}
    assert violated >= expected if expected else not violated


if __name__ == "__main__":
    from collections import Counter

    for name in MODELS:
        for n in (50, 200, 2000):
            found = false_flags(name, n, 300)
            tests = Counter(test for each in found for test in each)
            print(f"flagged, {name}, {n} rows: {np.mean([bool(each) for each in found]):.1%}", dict(tests), flush=True)
    for violation in PLANTED:
        print(f"found, {violation}: {power(violation, 50):.0%}", flush=True)
    for name in list(MODELS)[:-1]:
        print(f"prediction, {name}: {prediction_coverage(name, 100):.1%}", flush=True)
    for kind, samples in INTERVALS.items():
        print(f"covered, {kind}: {coverage(kind, samples):.1%}", flush=True)
