import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.linear_model as sk
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from support import LAYOUTS, glm_violation, layouts, regression, seeds

import linmod
from linmod import HuberRegressor, QuantileRegressor, RANSACRegressor, TheilSenRegressor

MODELS = [
    HuberRegressor(alpha=0),
    QuantileRegressor(alpha=0),
    RANSACRegressor(random_state=0),
    TheilSenRegressor(random_state=0),
]


def spoilt(n, p, seed=0):
    X, y = regression(n, p, seed=seed, density=0.8)
    return X, y + 15 * (np.random.default_rng(seed).random(n) < 0.15)


def coef_of(model):
    return getattr(model, "estimator_", model).coef_


@given(
    st.sampled_from([(40, 3), (300, 20), (6000, 60)]), layouts, st.sampled_from([1.1, 1.35, 3]), st.booleans(), seeds
)
def test_huber_is_the_joint_optimum(shape, layout, epsilon, intercept, seed):
    (X, y), w = spoilt(*shape, seed), np.random.default_rng(seed).integers(0, 3, shape[0])
    model = HuberRegressor(epsilon=epsilon, alpha=0.5, fit_intercept=intercept).fit(layout(X), y, w)
    scaled = (model.predict(X) - y) / model.scale_
    clipped = np.clip(scaled, -epsilon, epsilon)
    assert glm_violation(X, (w * clipped)[:, None], model, 0, 0.5) < 1e-4
    assert_allclose(np.average(clipped**2, weights=w), 1, rtol=1e-6)
    assert_array_equal(model.outliers_, np.abs(scaled) > epsilon)


def test_huber_matches_scikit_learn():
    X, y = spoilt(100, 4)
    ours, theirs = HuberRegressor().fit(X, y), sk.HuberRegressor(tol=1e-9, max_iter=1000).fit(X, y)
    assert_allclose(
        [*ours.coef_, ours.intercept_, ours.scale_], [*theirs.coef_, theirs.intercept_, theirs.scale_], atol=1e-3
    )


@given(
    st.sampled_from([(20, 2), (150, 8), (15, 25)]),
    layouts,
    st.sampled_from([0.05, 0.5, 0.75]),
    st.sampled_from([0, 0.02, 1]),
    st.booleans(),
    st.booleans(),
    seeds,
)
def test_quantile_ends_on_an_optimal_vertex(shape, layout, quantile, alpha, intercept, tied, seed):
    (X, y), w = spoilt(*shape, seed), np.random.default_rng(seed).integers(0, 3, shape[0]) + 0.0
    X, y, w[0] = (np.round(X), np.round(y), 1) if tied else (X, y, 1)
    params = {"quantile": quantile, "alpha": alpha, "fit_intercept": intercept}

    def objective(model):
        r = y - model.predict(X)
        return np.average(np.maximum(quantile * r, (quantile - 1) * r), weights=w) + alpha * np.abs(model.coef_).sum()

    ours, best = (
        QuantileRegressor(**params).fit(layout(X), y, w),
        objective(sk.QuantileRegressor(**params).fit(X, y, w)),
    )
    assert_allclose(objective(ours), best, atol=1e-8)
    assert_allclose(objective(QuantileRegressor(solver="highs", **params).fit(layout(X), y, w)), best, atol=1e-7)
    assert (np.abs(y - ours.predict(X))[w > 0] < 1e-8).sum() >= np.count_nonzero(ours.coef_) + intercept


@pytest.mark.parametrize("kind", ["plain", "spread", "rare", "tied"])
@pytest.mark.parametrize(("quantile", "alpha", "intercept"), [(0.5, 0, True), (0.97, 0, True), (0.3, 0.02, False)])
def test_pooling_many_rows_keeps_the_quantile_optimum(kind, quantile, alpha, intercept):
    rng = np.random.default_rng(0)
    X, w = rng.normal(size=(9000, 4)), rng.integers(1, 4, 9000)
    if kind == "rare":
        X[:, 1] = np.arange(9000) < 5
    y = X.sum(1) + rng.standard_t(2, 9000) * (np.exp(X[:, 0]) if kind == "spread" else 1)
    X, y = (np.round(X), np.round(y)) if kind == "tied" else (X, y)

    def fit(stored):
        model = QuantileRegressor(quantile=quantile, alpha=alpha, fit_intercept=intercept).fit(stored, y, w)
        r = y - model.predict(X)
        assert (np.abs(r) < 1e-8).sum() >= np.count_nonzero(model.coef_) + intercept
        return np.average(np.maximum(quantile * r, (quantile - 1) * r), weights=w) + alpha * np.abs(model.coef_).sum()

    assert_allclose([fit(X), fit(np.asfortranarray(X))], fit(sp.csr_array(X)), rtol=1e-9)  # sparse rows are not pooled


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("layout", LAYOUTS.values())
def test_units_do_not_matter(model, layout):
    (X, y), scales = spoilt(200, 3), np.array([1e7, 1e-5, 1])
    plain = coef_of(model.fit(X, y))
    assert_allclose(
        coef_of(model.fit(layout(X * scales + [1.7e9, 0, 2000]), 1e-8 * y)) * scales * 1e8, plain, atol=1e-4
    )


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_exact_lines_and_mostly_equal_targets(model):
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(0, 4, 120), rng.random(120) < 0.1, np.ones(120)]
    X = np.c_[X, 2 * X[:, 0]]
    line = 2 + 3 * X[:, 0] - X[:, 1]
    assert_allclose(model.fit(X, line).predict(X), line, atol=1e-7)
    assert_allclose(model.fit(X, np.where(np.arange(120) % 7 == 0, rng.normal(size=120), 5)).predict(X), 5, atol=1e-5)


@pytest.mark.parametrize(
    "model", [RANSACRegressor(residual_threshold=1, random_state=1), TheilSenRegressor(random_state=1)], ids=repr
)
def test_a_rare_column_is_not_biased_and_threads_change_nothing(model):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=20_000), rng.random(20_000) < 0.03]
    y = X @ [1, 5] + 0.2 * rng.normal(size=20_000) + 30 * (rng.random(20_000) < 0.05)
    one = coef_of(model.set_params(n_jobs=1).fit(X, y))
    assert_allclose(one, [1, 5], atol=0.1)
    assert_allclose(coef_of(model.set_params(n_jobs=3).fit(X, y)), one, rtol=1e-12)


def test_theil_sen_is_the_median_slope_or_least_squares():
    X, y = spoilt(41, 1)
    kept = X[:, 0] != 0
    assert_allclose(TheilSenRegressor(fit_intercept=False).fit(X, y).coef_, np.median(y[kept] / X[kept, 0]))
    assert_allclose(TheilSenRegressor(n_subsamples=41).fit(X, y).coef_, linmod.LinearRegression().fit(X, y).coef_)
    assert_allclose(
        TheilSenRegressor(n_subsamples=40).fit(X, y).coef_, linmod.LinearRegression().fit(X, y).coef_, atol=0.2
    )
    assert_allclose(TheilSenRegressor().fit(X, y).breakdown_, sk.TheilSenRegressor().fit(X, y).breakdown_)


@pytest.mark.parametrize(
    "params",
    [{"estimator": sk.LinearRegression()}, {"is_data_valid": lambda X, y: True}, {"loss": lambda a, b: abs(a - b)}],
)
def test_ransac_takes_the_same_trials_in_python(params):
    X, y = spoilt(150, 3)
    compiled, general = RANSACRegressor(random_state=0).fit(X, y), RANSACRegressor(random_state=0, **params).fit(X, y)
    assert general.inlier_mask_.sum() <= compiled.inlier_mask_.sum() <= general.inlier_mask_.sum() + 10
    assert general.n_trials_ == compiled.n_trials_


def test_ransac_weights_searches_and_failure():
    X, y = spoilt(100, 2)
    w = 1.0 * (np.arange(100) % 3 > 0)
    weighted, subset = (
        RANSACRegressor(random_state=0).fit(X, y, w),
        RANSACRegressor(random_state=0).fit(X[w > 0], y[w > 0]),
    )
    assert_allclose(coef_of(weighted), coef_of(subset))
    assert not weighted.inlier_mask_[w == 0].any()
    search = GridSearchCV(
        RANSACRegressor(linmod.Ridge(), min_samples=5, random_state=0), {"estimator__alpha": [0.1, 1e6]}
    )
    assert search.fit(X, regression(100, 2, density=0.8)[1]).best_estimator_.estimator_.alpha == 0.1
    with pytest.raises(ValueError, match="is_model_valid"):
        RANSACRegressor(is_model_valid=lambda *_: False).fit(X, y)


@given(
    layouts, st.sampled_from([0.2, 0.5]), st.sampled_from([1e-6, 1e-4, 0.05, 5]), st.booleans(), st.booleans(), seeds
)
def test_wide_quantile_equals_the_simplex_method(layout, quantile, alpha, intercept, tied, seed):
    (X, y), w = spoilt(20, 400 if seed % 2 else 60, seed), np.random.default_rng(seed).integers(1, 3, 20)
    X, y = (np.round(X), np.round(y)) if tied else (X, y)

    def objective(**solver):
        model = QuantileRegressor(quantile=quantile, alpha=alpha, fit_intercept=intercept, **solver)
        r = y - model.fit(layout(X), y, w).predict(X)
        return np.average(np.maximum(quantile * r, (quantile - 1) * r), weights=w) + alpha * np.abs(model.coef_).sum()

    assert_allclose(objective(), objective(solver="highs"), rtol=1e-6, atol=1e-9)
