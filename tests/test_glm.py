import numpy as np
import pandas as pd
import pytest
import sklearn.linear_model as sk
from hypothesis import assume, given, strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.stats import nbinom
from support import LAYOUTS, glm_violation, layouts, regression, seeds

import linmod
from linmod import GammaRegressor, NegativeBinomialRegressor, PoissonRegressor, TweedieRegressor
from linmod._solvers.losses import Loss

# Each model, and the variance of y at a mean.
FAMILIES = {
    "poisson": (PoissonRegressor, {}, lambda m: m),
    "gamma": (GammaRegressor, {}, lambda m: m**2),
    "tweedie": (TweedieRegressor, {"power": 1.5}, lambda m: m**1.5),
    "inverse gaussian": (TweedieRegressor, {"power": 3}, lambda m: m**3),
    "normal": (TweedieRegressor, {}, lambda m: 1),
    "log normal": (TweedieRegressor, {"link": "log"}, lambda m: 1),
    "identity gamma": (TweedieRegressor, {"power": 2, "link": "identity"}, lambda m: m**2),
    "negative binomial": (NegativeBinomialRegressor, {"dispersion": 0.7}, lambda m: m + 0.7 * m**2),
}
families = st.sampled_from(sorted(FAMILIES))


def amounts(n, p, seed=0):
    X, z = regression(n, p, seed=seed, density=0.7)
    return X, np.random.default_rng(seed).gamma(8, np.exp(1 + 0.4 * (z - z.mean()) / z.std()) / 8)


def violation(model, family, X, y, weights=None, l1=0.0, l2=0.0, **bounds):
    mean, weights = model.predict(X), np.ones(len(y)) if weights is None else weights
    slope = (mean - y) / FAMILIES[family][2](mean) * (1 if family in ("normal", "identity gamma") else mean)
    return glm_violation(X, (weights * slope / weights.sum())[:, None], model, l1, l2, **bounds)


@pytest.mark.parametrize(
    ("loss", "formula"),
    [
        (Loss("logistic"), lambda y, z: np.logaddexp(0, (1 - 2 * y) * z)),
        (Loss("poisson"), lambda y, z: np.exp(z) - y * z),
        (Loss("gamma"), lambda y, z: y * np.exp(-z) + z),
        (Loss("tweedie", 1.3), lambda y, z: np.exp(0.7 * z) / 0.7 + y * np.exp(-0.3 * z) / 0.3),
        (Loss("negative_binomial", 0.2), lambda y, z: (y + 5) * np.log1p(0.2 * np.exp(z)) - y * z),
    ],
)
def test_losses_and_their_derivatives(loss, formula):
    z, ones = np.r_[np.linspace(-8, 8, 1001), -300, 300][:, None], np.ones(1003)
    y = 1.0 * (np.arange(1003) % 2)
    values = [loss.evaluate(y[[i]], ones[:1], z[[i]]).value for i in range(1003)]
    assert_allclose(values, formula(y, z[:, 0]), rtol=1e-13, atol=1e-300)
    here, right, left = (loss.evaluate(y, ones, z + h) for h in (0, 1e-5, -1e-5))
    assert_allclose(here.slopes[:, 0], (formula(y, z[:, 0] + 1e-5) - formula(y, z[:, 0] - 1e-5)) / 2e-5, 1e-6, 1e-8)
    assert_allclose(here.curvatures, (right.slopes - left.slopes) / 2e-5, 1e-6, 1e-8)


@given(
    families,
    st.sampled_from([(80, 5), (30, 300), (3000, 80)]),
    layouts,
    st.sampled_from([0, 0.5, 1]),
    st.booleans(),
    st.booleans(),
    seeds,
)
def test_default_fit_is_the_optimum(family, shape, layout, ratio, weighted, constrained, seed):
    assume(family != "identity gamma" or shape[0] > shape[1])
    (X, y), rng, (estimator, params, _) = amounts(*shape, seed), np.random.default_rng(seed), FAMILIES[family]
    weights, factor, bounds = rng.integers(0, 3, len(y)) * 1.0 if weighted else None, np.ones(shape[1]), {}
    if constrained:
        factor[:2], bounds = [0, 3], {"lower": rng.choice([-np.inf, -0.01, 0], shape[1]), "upper": 0.05}
    model = estimator(alpha=0.03, l1_ratio=ratio, penalty_factor=factor, **params)
    model.set_params(**{f"{side}_bounds": bound for side, bound in bounds.items()}).fit(layout(X), y, weights)
    assert violation(model, family, X, y, weights, 0.03 * ratio * factor, 0.03 * (1 - ratio) * factor, **bounds) < 1e-4


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("solver", ["newton-cholesky", "newton-cg", "newton-cd", "newton-cd-gram", "lbfgs", "proximal"])
def test_all_solvers_agree(family, solver):
    (X, y), (estimator, params, _) = amounts(200, 8), FAMILIES[family]
    for ratio in (0, 0.7) if "cd" in solver or solver == "proximal" else (0,):
        model = estimator(alpha=0.01, l1_ratio=ratio, solver=solver, tol=1e-7, max_iter=3000, **params).fit(X, y)
        assert model.solver_ == solver
        assert_allclose(
            model.coef_, estimator(alpha=0.01, l1_ratio=ratio, tol=1e-9, **params).fit(X, y).coef_, atol=1e-6
        )


@pytest.mark.parametrize("layout", LAYOUTS.values())
@pytest.mark.parametrize("estimator", [PoissonRegressor, GammaRegressor])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_do_not_matter(layout, estimator, unit):
    X, y = amounts(300, 4)
    scales, plain = np.array([1e7, 1e-5, 1, 1e3]), estimator(alpha=0).fit(X, y)
    model = estimator(alpha=0).fit(layout(X * scales + [1.7e9, 0, 2000, 0]), unit * y)
    assert_allclose(model.coef_ * scales, plain.coef_, atol=1e-6)
    standard = estimator(alpha=0.1, standardize=True).fit(layout(X * scales), y).coef_ * scales
    assert_allclose(standard * X.std(0), estimator(alpha=0.1).fit(X / X.std(0), y).coef_, atol=1e-6)


@pytest.mark.parametrize("layout", LAYOUTS.values())
@pytest.mark.parametrize("ratio", [0, 1])
def test_exposure_and_offset_equal_weighted_rates(layout, ratio):
    X, rate = amounts(200, 4)
    exposure = np.r_[0, np.random.default_rng(0).uniform(0.1, 3, 199)]
    y, params = np.round(rate * exposure), {"alpha": 0.01, "l1_ratio": ratio, "warm_start": True}
    rates = PoissonRegressor(alpha=0.01 * 199 / exposure.sum(), l1_ratio=ratio).fit(
        X[1:], y[1:] / exposure[1:], exposure[1:]
    )
    exposed, logged = layout(np.c_[X, exposure]), layout(np.c_[X[1:], np.log(exposure[1:])])
    model, shifted = PoissonRegressor(exposure_feature=4, **params), PoissonRegressor(offset_feature=-1, **params)
    for _ in range(2):
        assert_allclose(model.fit(exposed, y).coef_, [*rates.coef_, 1], atol=1e-6)
        assert_allclose(shifted.fit(logged, y[1:]).coef_, model.coef_, atol=1e-6)
    assert model.n_iter_ <= 2
    assert_allclose(model.predict(exposed), rates.predict(X) * exposure, rtol=1e-5)
    assert_allclose(model.score(exposed, y), shifted.score(logged, y[1:]))


def test_dispersion_is_the_maximum_likelihood_one():
    X, mean = amounts(500, 3)
    y = np.random.default_rng(0).negative_binomial(2, 2 / (2 + mean))

    def loss(t):
        return -nbinom.logpmf(y, 1 / t[4], 1 / (1 + t[4] * np.exp(X @ t[:3] + t[3]))).mean()

    model = NegativeBinomialRegressor(alpha=0).fit(X, y)
    best = minimize(loss, [0, 0, 0, 1, 1], bounds=[(-5, 5)] * 4 + [(0.01, 5)], tol=1e-15, jac="3-point").x
    assert_allclose([*model.coef_, model.intercept_, model.dispersion_], best, atol=1e-5)
    assert NegativeBinomialRegressor().fit(X, 3 + np.arange(500) % 2).dispersion_ == 0


@pytest.mark.parametrize(
    ("name", "params"), [("PoissonRegressor", {}), ("GammaRegressor", {}), ("TweedieRegressor", {"power": 1.7})]
)
@pytest.mark.parametrize("intercept", [True, False])
def test_matches_scikit_learn(name, params, intercept):
    (X, y), w = amounts(100, 5), np.linspace(1, 2, 100)
    ours = getattr(linmod, name)(fit_intercept=intercept, **params).fit(X, y, w)
    theirs = getattr(sk, name)(fit_intercept=intercept, solver="newton-cholesky", tol=1e-10, **params).fit(X, y, w)
    assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-5)
    assert_allclose(ours.score(X, y, w), theirs.score(X, y, w), rtol=1e-5)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (PoissonRegressor(), [1, -1, 2], "y >= 0, but row 1"),
        (GammaRegressor(), [1, 2, 0], "y > 0, but row 2"),
        (PoissonRegressor(exposure_feature="time"), [1, 2, 3], "exposure is 0, but row 1"),
        (PoissonRegressor(exposure_feature="x"), [1, 2, 3], "negative, but row 0"),
        (PoissonRegressor(offset_feature="z"), [1, 2, 3], "'z' is not a column"),
        (TweedieRegressor(exposure_feature="time"), [1, 0, 3], "log link"),
        (PoissonRegressor(solver="lbfgs", l1_ratio=0.5), [1, 2, 3], "only 'l2'"),
        (PoissonRegressor(solver="newton-cg", positive=True), [1, 2, 3], "bounds"),
    ],
)
def test_bad_input_is_named(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(pd.DataFrame({"x": [-1, 2, 3], "time": [1, 0, 2]}), y)


def test_a_group_of_zeros_warns_without_a_penalty():
    X, y = np.c_[np.arange(40) < 5, np.arange(40) % 3], np.r_[np.zeros(5), np.arange(35) % 4]
    with pytest.warns(linmod.ConvergenceWarning, match="no finite optimum"):
        assert PoissonRegressor(alpha=0).fit(X, y).predict(X)[:5].max() < 1e-5
    with pytest.warns(linmod.ConvergenceWarning, match="no finite optimum"):
        assert PoissonRegressor().fit(X, np.zeros(40)).predict(X).max() < 1e-10


@pytest.mark.parametrize("layout", LAYOUTS.values())
def test_proximal_gradient_fits_the_elastic_net(layout):
    X, Y = regression(60, 10, 2)
    params = {"alpha": 0.05, "upper_bounds": 0.5, "standardize": True, "tol": 1e-10}
    model = linmod.ElasticNet(solver="proximal", **params).fit(layout(X), Y)
    assert_allclose(model.predict(X), linmod.ElasticNet(**params).fit(X, Y).predict(X), atol=1e-4)
    assert np.all(model.dual_gap_ <= 1e-10 * Y.var(0))
    assert min(model.n_iter_) > 20


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
def test_a_bad_warm_start_is_dropped(solver):
    X, y = amounts(200, 4)
    model = PoissonRegressor(alpha=0.01, solver=solver, warm_start=True).fit(X, y).fit(30 * X, y)
    assert_allclose(model.coef_, PoissonRegressor(alpha=0.01).fit(30 * X, y).coef_, atol=1e-5)
