"""One battery over every family and link."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import regressa as rg
from regressa.families.base import Family
from regressa.families.catalogue import FAMILIES, family_of, link_of
from regressa.families.links import LINKS, Link
from regressa.families.special import digamma_gap, log_factorial, stirling_error

ALL = [*FAMILIES.values(), rg.NegativeBinomial(0.3), rg.NegativeBinomial(1e6), *map(rg.Tweedie, (0, 1, 1.4, 2, 3.5))]
MEANS = np.array([0.03, 0.2, 0.45, 0.7, 0.96])
every_family = pytest.mark.parametrize("family", ALL, ids=lambda family: family.name)
every_link = pytest.mark.parametrize("link", LINKS.values(), ids=LINKS)


def slope_of(function, x):
    step = 1e-5 * abs(x)
    return (function(x + step) - function(x - step)) / (2 * step)


@every_link
def test_a_links_parts_agree(link):
    eta = link.link(MEANS)
    assert_allclose(link.inverse(eta), MEANS, rtol=1e-13)
    assert_allclose(link.slope(eta, MEANS), slope_of(link.inverse, eta), rtol=1e-7)
    assert_allclose(link.bend(eta, MEANS), Link.bend(link, eta, MEANS), rtol=1e-6, atol=1e-8)
    assert_allclose(link.tails(eta), Link.tails(link, eta), rtol=1e-11)


@pytest.mark.parametrize(
    ("name", "law", "reach"),
    [
        ("logit", stats.logistic, 600),
        ("probit", stats.norm, 300),
        ("cloglog", stats.gumbel_l, 200),
        ("cauchit", stats.cauchy, 1e5),
    ],
)
def test_tails_keep_their_digits(name, law, reach):
    eta = np.array([-reach, -40, -9, 9, 40, reach], float)
    log_mean, log_complement, rise, fall = LINKS[name].tails(eta)
    assert_allclose([log_mean, log_complement], [law.logcdf(eta), law.logsf(eta)], rtol=1e-9, atol=1e-15)
    assert_allclose(rise, np.exp(law.logpdf(eta) - law.logcdf(eta)), rtol=1e-8, atol=1e-300)
    assert_allclose(fall[:4], np.exp(law.logpdf(eta) - law.logsf(eta))[:4], rtol=1e-8, atol=1e-300)


@every_family
@every_link
def test_the_score_and_curvatures_are_the_deviances_derivatives(family, link):
    eta = link.link(MEANS)
    for y in (np.array([0.5, 0.1, 0.9, 0.3, 0.6]), np.array([1.0, 0, 1, 0, 1])):
        if not family.allows(y).all():
            continue
        deviance, score, observed = family.terms(link, y, eta, "observed")
        assert_allclose(deviance, family.deviance(y, MEANS), rtol=1e-9)
        assert_allclose(-2 * score, slope_of(lambda at, y=y: family.terms(link, y, at, None).deviance, eta), rtol=1e-5)
        bend = slope_of(lambda at, y=y: family.terms(link, y, at, None).score, eta)
        assert_allclose(observed, -bend, rtol=1e-5, atol=1e-7)
        expected = family.terms(link, y, eta, "expected").curvature
        assert_allclose(expected, link.slope(eta, MEANS) ** 2 / family.variance(MEANS), rtol=1e-11)


@every_family
def test_the_deviance_is_least_at_the_response(family):
    assert_allclose(family.deviance(MEANS, MEANS), 0, atol=1e-14)
    assert (family.deviance(MEANS, MEANS * np.array([[0.99], [1.01]])) > 0).all()
    assert_allclose(family.variance_slope(MEANS), Family.variance_slope(family, MEANS), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(
    ("family", "dispersion", "log_density"),
    [
        ("gaussian", 4, lambda y, mu: stats.norm.logpdf(y, mu, 2)),
        ("poisson", 1, stats.poisson.logpmf),
        ("gamma", 0.25, lambda y, mu: stats.gamma.logpdf(y, 4, scale=mu / 4)),
        ("gamma", 1e-6, lambda y, mu: stats.gamma.logpdf(y, 1e6, scale=mu / 1e6)),
        ("inverse_gaussian", 0.5, lambda y, mu: stats.invgauss.logpdf(y, mu / 2, scale=2)),
        ("negative_binomial(3)", 1, lambda y, mu: stats.nbinom.logpmf(y, 3, 3 / (3 + mu))),
    ],
)
def test_the_likelihood_is_the_distributions(family, dispersion, log_density):
    family, y, mu = family_of(family), np.array([1.0, 2, 7, 5000]), np.array([0.3, 2, 11, 4900])
    found = family.saturated_loglik(y, dispersion) - family.deviance(y, mu) / (2 * dispersion)
    assert_allclose(found, log_density(y, mu), rtol=1e-8)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial(2)", "tweedie(1)", "tweedie(1.5)", "binomial"])
def test_a_mean_that_underflows_has_finite_terms(family):
    family, eta = family_of(family), np.array([-500.0, -800, -1e9])
    with np.errstate(all="ignore"):
        terms = family.terms(link_of(None, family), np.zeros(3), eta, "observed")
    assert_allclose(terms, 0, atol=1e-100)


def test_series_meet_the_direct_formulas():
    x = np.array([0.01, 5, 299, 301, 2000])
    stirling = (x - 0.5) * np.log(x) - x + np.log(2 * np.pi) / 2
    assert_allclose(stirling_error(x), special.gammaln(x) - stirling, atol=1e-11)
    assert_allclose(digamma_gap(x), [np.log(x) - special.digamma(x), special.polygamma(1, x) - 1 / x], rtol=1e-10)
    for counts in (np.arange(2048.0), np.arange(2049.0)):
        assert_allclose(log_factorial(counts), special.gammaln(counts + 1))


def test_rs_spellings_are_understood():
    assert family_of("Gamma") is FAMILIES["gamma"]
    assert link_of("1/mu^2", family_of("inverse.gaussian")) is LINKS["inverse_squared"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "poison"}, "poisson"),
        ({"family": "tweedie"}, "number in brackets"),
        ({"family": "tweedie(0.5)"}, "at least 1"),
        ({"family": "negative_binomial(-1)"}, "positive"),
        ({"family": "binomial(probit)"}, "link="),
        ({"family": rg.Tweedie}, "instance"),
        ({"link": "logti"}, "logit"),
        ({"family": "gamma", "firth": True}, "binomial or Poisson"),
    ],
)
def test_a_wrong_family_or_link_is_refused(options, message):
    with pytest.raises(rg.OptionError, match=message):
        rg.glm("y ~ 1", {"y": [1, 2]}, **options)
