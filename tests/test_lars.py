import numpy as np
import pytest
import sklearn.linear_model as sk
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import hadamard
from scipy.optimize import nnls
from support import LAYOUTS, enet_objective, enet_violation, layouts, regression, seeds

import linmod
from linmod import Lars, LassoLars, LassoLarsIC, lars_path, lars_path_gram

shapes = st.sampled_from([(40, 8), (16, 15), (12, 40), (32, 900)])


def design(kind, n, p, seed):
    rng = np.random.default_rng(seed)
    X, y = regression(n, p, seed=seed)
    if kind == "tied":
        X = rng.integers(-1, 2, (n, p)).astype(float)
        y = X[:, :4] @ [2, 2, -2, 1] + rng.integers(0, 2, n)
    elif kind == "factorial":
        X = hadamard(64)[rng.permutation(64)[:n]][:, rng.integers(0, 64, p)].astype(float)
        y = X[:, :5] @ [1, 1, 1, -1, 2]
    elif kind == "low rank":
        X = X[:, :5] @ rng.integers(-1, 2, (5, p))
    elif kind == "mixed units":
        X *= 10.0 ** rng.integers(-5, 6, p)
    return X, y


kinds = st.sampled_from(["random", "tied", "factorial", "low rank", "mixed units"])


@given(kinds, shapes, layouts, st.booleans(), seeds)
def test_the_lasso_path_is_optimal_at_and_between_knots(kind, shape, layout, positive, seed):
    X, y = design(kind, *shape, seed)
    alphas, active, coefs = lars_path(layout(X), y, method="lasso", positive=positive, max_iter=np.inf)
    assert alphas[-1] == 0
    assert np.all(np.diff(alphas) < 0)
    assert set(np.flatnonzero(coefs[:, -1])) <= set(active)
    middles = zip((alphas[1:] + alphas[:-1]) / 2, (coefs.T[1:] + coefs.T[:-1]) / 2, strict=True)
    for alpha, coef in [*zip(alphas, coefs.T, strict=True), *middles]:
        assert enet_violation(X, y, coef, 0, alpha, lower=0 if positive else -np.inf) < 1e-9
    alpha, coef = alphas[len(alphas) // 2], coefs[:, len(alphas) // 2]
    descent = linmod.Lasso(alpha, fit_intercept=False, positive=positive).fit(X, y).coef_
    assert_allclose(*(enet_objective(X, y, w, 0, alpha) for w in (coef, descent)), atol=1e-9 * np.mean(y**2))


@given(kinds, shapes, seeds)
def test_lar_keeps_correlations_equal_and_ends_at_least_squares(kind, shape, seed):
    X, y = design(kind, *shape, seed)
    alphas, _, coefs = lars_path(X, y)
    slack = 1e-8 * np.linalg.norm(X, axis=0)[:, None] * np.linalg.norm(y)
    excess = np.abs(X.T @ (y[:, None] - X @ coefs)) - len(y) * alphas
    assert np.all(excess <= slack)
    assert np.all((excess >= -slack) | (coefs == 0))
    assert alphas[-1] == 0


def test_positive_path_ends_at_non_negative_least_squares():
    X, y = regression(50, 12)
    assert_allclose(LassoLars(0, positive=True, fit_intercept=False).fit(X, y).coef_, nnls(X, y)[0], atol=1e-10)
    with pytest.raises(ValueError, match="method='lasso'"):
        lars_path(X, y, positive=True)


@pytest.mark.parametrize("shape", [(40, 8), (20, 900)])
@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-30, 1), (1, 1e-30), (1e30, 1e-12)])
def test_rescaling_rescales_the_path(shape, x_unit, y_unit):
    X, y = regression(*shape)
    plain, scaled = LassoLars(0).fit(X, y), LassoLars(0).fit(X * x_unit, y * y_unit)
    assert_allclose(scaled.alphas_ / x_unit / y_unit, plain.alphas_, atol=1e-10)
    assert_allclose(scaled.coef_path_ * x_unit / y_unit, plain.coef_path_, atol=1e-9)


@pytest.mark.parametrize("layout", LAYOUTS.values())
def test_working_set_gives_the_path_of_the_whole_gram_matrix(layout):
    X, y = regression(150, 1500, rho=0.1, density=0.3)
    screened, whole = (
        lars_path(layout(X), y, method="lasso"),
        lars_path_gram(X.T @ y, X.T @ X, n_samples=150, method="lasso"),
    )
    assert screened[1] == whole[1]
    assert_allclose(screened[2], whole[2], atol=1e-8)


@pytest.mark.parametrize(
    "options", [{}, {"max_iter": 3}, {"alpha_min": 0.3}, {"alpha_min": 1e3}, {"return_path": False}]
)
def test_path_matches_scikit_learn(options):
    X, y = regression(60, 8, rho=0.2)
    X, y = X - X.mean(0), y - y.mean()
    ours, theirs = (lm.lars_path(X, y, method="lasso", return_n_iter=True, **options) for lm in (linmod, sk))
    for mine, other in zip(ours, theirs, strict=True):
        assert np.shape(mine) == np.shape(other)
        assert_allclose(mine, other, atol=1e-10)


@pytest.mark.parametrize(
    ("name", "params", "targets", "attributes"),
    [
        ("Lars", {"n_nonzero_coefs": 3}, None, "alphas_ active_ coef_path_ n_iter_"),
        ("Lars", {"n_nonzero_coefs": 3}, 2, "alphas_ active_ coef_path_ n_iter_"),
        ("LassoLars", {"alpha": 0.1}, 1, "alphas_ active_ coef_path_"),
        ("LassoLars", {"alpha": 0.1, "fit_path": False}, 40, "alphas_ n_iter_"),
        ("LarsCV", {}, None, "alpha_ cv_alphas_ mse_path_"),
        ("LassoLarsCV", {"max_n_alphas": 10}, None, "alpha_ cv_alphas_ mse_path_ active_"),
        ("LassoLarsIC", {}, None, "alpha_ alphas_ criterion_ noise_variance_ n_iter_"),
        ("LassoLarsIC", {"criterion": "bic", "noise_variance": 2.0}, None, "alpha_ criterion_"),
    ],
)
def test_estimators_match_scikit_learn(name, params, targets, attributes):
    X, y = regression(200, 8, targets, rho=0)
    ours, theirs = (getattr(lm, name)(**params).fit(X, y) for lm in (linmod, sk))
    for attribute in ["coef_", "intercept_", *attributes.split()]:
        assert np.shape(getattr(ours, attribute)) == np.shape(getattr(theirs, attribute))
        assert_allclose(getattr(ours, attribute), getattr(theirs, attribute), atol=1e-9)


def test_wide_cross_validation_equals_separate_fits():
    X, y = regression(30, 900)
    model = linmod.LassoLarsCV(cv=[(np.arange(20), np.arange(20, 30)), (np.arange(10, 30), np.arange(10))]).fit(X, y)
    for i in (5, len(model.cv_alphas_) // 2, -1):
        fit = linmod.Lasso(model.cv_alphas_[i]).fit(X[:20], y[:20])
        assert_allclose(model.mse_path_[i, 0], np.mean((fit.predict(X[20:]) - y[20:]) ** 2))


@pytest.mark.parametrize("name", ["Lars", "LassoLars", "LarsCV", "LassoLarsCV", "LassoLarsIC"])
@pytest.mark.parametrize("p", [4, 900])
def test_constant_target(name, p):
    X, _ = regression(30, p)
    model = LassoLarsIC(noise_variance=1.0) if (name, p) == ("LassoLarsIC", 900) else getattr(linmod, name)()
    assert_allclose(model.fit(X, np.full(30, 0.1)).predict(X), 0.1)


def test_float32_jitter_eps_and_max_iter():
    X, y = regression(50, 6)
    single = Lars().fit(X.astype("f4"), y)
    assert single.coef_.dtype == single.coef_path_.dtype == np.float32
    assert_allclose(single.coef_, Lars().fit(X, y).coef_, atol=1e-5)
    assert not np.allclose(Lars(jitter=1.0, random_state=0).fit(X, y).coef_, single.coef_)
    near_copy = np.c_[X, X[:, 0] + 1e-3 * np.random.default_rng(1).normal(size=50)]
    assert [len(Lars(eps=eps).fit(near_copy, y).active_) for eps in (1e-12, 1e-4)] == [7, 6]
    with pytest.warns(linmod.ConvergenceWarning, match="max_iter=2"):
        assert LassoLars(1e-4, max_iter=2).fit(X, y).n_iter_ == 2


@pytest.mark.parametrize("name", ["LassoLarsIC", "LassoLarsCV", "OrthogonalMatchingPursuitCV"])
def test_a_huge_signal_does_not_hide_a_small_one(name):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 20))
    assert getattr(linmod, name)().fit(X, 1e8 * X[:, 0] + X[:, 1] + rng.normal(size=300)).coef_[1] > 0.7
