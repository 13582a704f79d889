import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.linear_model as sk
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import LAYOUTS, enet_objective, enet_violation, layouts, regression, seeds

import linmod
from linmod import ElasticNet, Lasso, MultiTaskElasticNet, MultiTaskLasso

# The whole Gram matrix, and a working set.
shapes = st.sampled_from([(30, 5), (12, 30), (1500, 340), (40, 700)])
alphas = st.sampled_from([1e-3, 0.03, 0.5])
ratios = st.sampled_from([1.0, 0.5, 0.05, 0.0])


@given(shapes, layouts, alphas, ratios, st.booleans(), st.booleans(), st.booleans(), seeds)
def test_default_fit_is_the_optimum(shape, layout, alpha, ratio, intercept, weighted, constrained, seed):
    X, y = regression(*shape, seed=seed, density=0.7)
    rng, p = np.random.default_rng(seed), shape[1]
    weights = rng.integers(0, 4, len(y)) * 0.7 if weighted else None
    factor, lower, upper = 1.0, -np.inf, np.inf
    if constrained:
        factor = np.r_[0, 0, rng.choice([0.3, 1, 4], p - 2)]
        lower, upper = rng.choice([-np.inf, -0.1, 0, 0.01], p), rng.choice([np.inf, 0.3, 0.01], p)
    model = ElasticNet(
        alpha, l1_ratio=ratio, fit_intercept=intercept, penalty_factor=factor, lower_bounds=lower, upper_bounds=upper
    ).fit(layout(X), y, sample_weight=weights)
    l1, l2 = alpha * ratio * factor, alpha * (1 - ratio) * factor
    assert enet_violation(X, y, model.coef_, model.intercept_, l1, l2, weights, lower, upper) < 1e-11
    mean_residual = np.average(y - model.predict(X), weights=weights)
    assert abs(mean_residual) < 1e-10 if intercept else model.intercept_ == 0


@pytest.mark.parametrize("layout", LAYOUTS.values())
@pytest.mark.parametrize("estimator", [ElasticNet, MultiTaskElasticNet])
@pytest.mark.parametrize("selection", ["cyclic", "random"])
def test_dual_gap_bounds_the_excess_on_a_large_support(layout, estimator, selection):
    X, y = regression(150, 2500, 3 if estimator is MultiTaskElasticNet else None, rho=0, density=0.1)
    params = {"alpha": 0.02, "l1_ratio": 0.02, "selection": selection, "random_state": 0}
    loose, tight = (estimator(tol=tol, max_iter=10**4, **params).fit(layout(X), y) for tol in (1e-3, 1e-12))
    loose_value, best = (enet_objective(X, y, m.coef_, m.intercept_, 0.02, 0.02) for m in (loose, tight))
    assert -1e-14 <= loose_value - best <= loose.dual_gap_ + 1e-14 <= 1e-3 * y.var(0).sum()
    reference = getattr(sk, estimator.__name__)(0.02, l1_ratio=0.02, tol=1e-12, max_iter=10**4).fit(X, y)
    assert_allclose(tight.coef_, reference.coef_, atol=2e-5)


@given(shapes, layouts, alphas, ratios.filter(bool), st.booleans(), seeds)
def test_multi_task_optimality(shape, layout, alpha, ratio, weighted, seed):
    X, Y = regression(*shape, targets=3, seed=seed, density=0.7, rho=0.2)
    w = np.random.default_rng(seed).integers(1, 4, len(Y)) if weighted else np.ones(len(Y))
    alpha *= 10
    model = MultiTaskElasticNet(alpha, l1_ratio=ratio, tol=1e-11, max_iter=10**5).fit(layout(X), Y, w)
    pull = (w[:, None] * (Y - model.predict(X))).T @ X / w.sum() - alpha * (1 - ratio) * model.coef_
    sizes = np.linalg.norm(model.coef_, axis=0)
    assert np.linalg.norm(pull, axis=0).max() <= alpha * ratio + 1e-5
    assert_allclose(
        pull[:, sizes > 0], alpha * ratio * (model.coef_ / np.where(sizes, sizes, 1))[:, sizes > 0], atol=1e-5
    )


@given(shapes, layouts, st.booleans(), seeds)
def test_weights_equal_repeated_rows(shape, layout, standardize, seed):
    X, y = regression(*shape, seed=seed)
    counts = np.random.default_rng(seed).integers(0, 4, len(y))
    weighted = ElasticNet(0.05, standardize=standardize).fit(layout(X), y, counts)
    repeated = ElasticNet(0.05, standardize=standardize).fit(X.repeat(counts, 0), y.repeat(counts))
    assert_allclose(weighted.coef_, repeated.coef_, atol=1e-9)
    assert_allclose(weighted.intercept_, repeated.intercept_, atol=1e-8)


@given(shapes, layouts, st.sampled_from([1e-60, 1e-8, 1e8, 1e60]), seeds)
def test_units_do_not_matter(shape, layout, unit, seed):
    X, y = regression(*shape, seed=seed)
    scales = 10.0 ** np.random.default_rng(seed).integers(-9, 9, shape[1])
    assert_allclose(Lasso(0.05 * unit**2).fit(layout(X * unit), y * unit).coef_, Lasso(0.05).fit(X, y).coef_, atol=1e-9)
    standard = Lasso(0.05).fit(X / X.std(0), y).coef_ / X.std(0)
    assert_allclose(Lasso(0.05, standardize=True).fit(layout(X * scales), y).coef_ * scales, standard, atol=1e-9)


@pytest.mark.parametrize("layout", LAYOUTS.values())
@pytest.mark.parametrize("shape", [(300, 8), (60, 700)])
@pytest.mark.parametrize(("dtype", "offset"), [(np.float64, 1.7e9), (np.float32, 1e4)])
def test_a_large_mean_costs_no_digits(layout, shape, dtype, offset):
    X, y = regression(*shape)
    X = (X + offset * (np.arange(shape[1]) < 3)).astype(dtype)
    model = Lasso(0.02).fit(layout(X), y)
    assert model.coef_.dtype == model.intercept_.dtype == dtype
    assert_allclose(model.coef_, Lasso(0.02).fit(X - X[0].astype(float), y).coef_, atol=1e-6)


@pytest.mark.parametrize("layout", LAYOUTS.values())
@pytest.mark.parametrize("shape", [(50, 8), (500, 450)])
def test_no_penalty_is_least_squares(layout, shape):
    X, y = regression(*shape)
    want = np.linalg.lstsq(X - X.mean(0), y - y.mean(), rcond=None)[0]
    assert_allclose(Lasso(0).fit(layout(X), y).coef_, want, atol=1e-8)


@pytest.mark.parametrize("layout", LAYOUTS.values())
@pytest.mark.parametrize("copies", [2, 150])
def test_equal_and_constant_columns(layout, copies):
    A, y = regression(30, 6)
    X = np.c_[np.tile(A, copies), np.full(30, 0.1), np.zeros(30)]
    model = Lasso(0.01).fit(layout(X), y)
    assert_allclose(model.predict(X), Lasso(0.01).fit(A, y).predict(A), atol=1e-9)
    assert not model.coef_[-2:].any()


@pytest.mark.parametrize("p", [3, 900])
def test_constant_target_and_single_row(p):
    X, _ = regression(20, p)
    for rows in (1, 20):
        model = Lasso(0.1).fit(X[:rows], np.full(rows, 0.1))
        assert not model.coef_.any()
        assert model.intercept_ == 0.1


@pytest.mark.parametrize("shape", [(40, 10), (20, 900)])
@pytest.mark.parametrize("targets", [2, 150])
def test_targets_are_independent(shape, targets):
    X, Y = regression(*shape, targets=targets)
    Y[:, 0] = 0
    model = ElasticNet(0.05).fit(X, Y)
    assert model.dual_gap_.shape == model.intercept_.shape == (len(model.n_iter_),) == (targets,)
    assert not model.coef_[0].any()
    assert_allclose(model.coef_[-1], ElasticNet(0.05).fit(X, Y[:, -1]).coef_, atol=1e-10)


def test_per_column_settings_by_name():
    X, y = regression(50, 4)
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = Lasso(100, penalty_factor={"a": 0, "b": np.inf}, lower_bounds={"c": 0.5}).fit(frame, y)
    assert_allclose(model.coef_, [np.polyfit(X[:, 0], y - 0.5 * X[:, 2], 1)[0], 0, 0.5, 0])
    assert_array_equal(Lasso(0.01, positive=True).fit(X, y).coef_, Lasso(0.01, lower_bounds=0).fit(X, y).coef_)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"penalty_factor": {"z": 1}}, "penalty_factor names 'z'"),
        ({"penalty_factor": [1, -1, 1]}, "negative for column 1"),
        ({"penalty_factor": [1, 1]}, "each of 3 columns"),
        ({"upper_bounds": [1, np.nan, 1]}, "NaN for column 1"),
        ({"lower_bounds": 1, "upper_bounds": [2, 2, 0]}, "no value for column 2"),
        ({"positive": True, "upper_bounds": -1}, "no value for column 0"),
        ({"precompute": np.eye(3)}, "did not pass validation"),
    ],
)
def test_bad_settings_are_named(params, message):
    with pytest.raises(ValueError, match=message):
        Lasso(**params).fit(*regression(10, 3))


def test_precomputed_gram():
    X, y = regression(50, 8)
    Z, want = X - X.mean(0), Lasso(0.05).fit(X, y).coef_
    for precompute in (True, Z.T @ Z):
        assert_allclose(Lasso(0.05, precompute=precompute).fit(X, y).coef_, want, atol=1e-10)
    with pytest.warns(UserWarning, match="recomputing"):
        assert_allclose(Lasso(0.05, precompute=X.T @ X).fit(X, y).coef_, want, atol=1e-10)


@pytest.mark.parametrize("shape", [(100, 40), (50, 700)])
def test_warm_start_and_max_iter(shape):
    X, y = regression(*shape, rho=0.9)
    model = Lasso(0.003, warm_start=True).fit(X, y)
    cold, coef = model.n_iter_, model.coef_
    assert model.fit(X, y).n_iter_ < cold
    assert_allclose(model.coef_, coef, atol=1e-10)
    with pytest.warns(linmod.ConvergenceWarning, match="max_iter=2"):
        short = Lasso(0.003, max_iter=2).fit(X, y)
    values = [enet_objective(X, y, m.coef_, m.intercept_, 0.003) for m in (short, model)]
    assert short.n_iter_ == 2
    assert 0 < values[0] - values[1] <= short.dual_gap_


@pytest.mark.parametrize("name", ["Lasso", "ElasticNet", "MultiTaskLasso", "MultiTaskElasticNet"])
@pytest.mark.parametrize("targets", [None, 1, 3])
def test_attributes_match_scikit_learn(name, targets):
    X, y = regression(50, 8, targets)
    if name.startswith("MultiTask") and not targets:
        with pytest.raises(ValueError, match="mono-task"):
            MultiTaskLasso().fit(X, y)
        return
    ours, theirs = (getattr(lm, name)(0.1, tol=1e-12).fit(X, y) for lm in (linmod, sk))
    for attribute in ("coef_", "intercept_", "dual_gap_"):
        assert np.shape(getattr(ours, attribute)) == np.shape(getattr(theirs, attribute))
        assert_allclose(getattr(ours, attribute), getattr(theirs, attribute), atol=1e-6)
    assert_allclose(ours.predict(sp.csr_array(X)), theirs.predict(X), atol=1e-6)
    assert_allclose(ours.score(X, y), theirs.score(X, y))


@pytest.mark.filterwarnings("ignore::linmod.ConvergenceWarning")
@given(st.sampled_from([(10, 100), (40, 100), (150, 20)]), st.sampled_from([0, 1e-8, 1e-4]), seeds)
def test_nearly_dependent_columns_do_not_blow_up(shape, alpha, seed):
    rng = np.random.default_rng(seed)
    X, y = np.exp(-30 * (rng.random((shape[0], 1)) - np.linspace(0, 1, shape[1])) ** 2), rng.normal(size=shape[0])
    assert Lasso(alpha).fit(X, y).score(X, y) > 0


def test_what_the_gram_matrix_cannot_see_is_solved_or_reported():
    year = np.linspace(2000, 2020, 80)
    X, y = year[:, None] ** np.arange(1, 5), np.sin(year / 3)
    assert_allclose(Lasso(0).fit(X, y).predict(X), linmod.LinearRegression().fit(X, y).predict(X), atol=1e-5)
    with pytest.warns(linmod.ConvergenceWarning, match="nearly dependent"):
        Lasso(1e-9).fit(X, y)


def test_a_tiny_alpha_on_wide_data_keeps_a_small_support():
    rng = np.random.default_rng(10)
    assert np.count_nonzero(Lasso(1e-9).fit(rng.normal(size=(40, 1300)), rng.normal(size=40)).coef_) < 40


def test_an_uncentred_gram_matrix_keeps_the_intercept():
    X, y = regression(40, 5)
    with pytest.warns(UserWarning, match="recomputing"):
        model = linmod.Lasso(0.1, precompute=X.T @ X).fit(X, y)
    assert model.intercept_ == pytest.approx(np.mean(y - X @ model.coef_))


def test_a_warm_start_at_the_optimum_takes_no_iteration():
    model = linmod.ElasticNet(0.01, warm_start=True).fit(*regression(40, 60))
    assert model.n_iter_ > 0 == model.fit(*regression(40, 60)).n_iter_
