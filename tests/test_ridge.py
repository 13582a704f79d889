import math
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.linear_model as sk
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import LAYOUTS, enet_violation, layouts, regression, seeds

import linmod
from linmod import LinearRegression, Ridge, RidgeClassifier, RidgeClassifierCV, RidgeCV

BALANCED = {"class_weight": "balanced"}
shapes = st.sampled_from([(40, 6), (9, 9), (8, 20), (3000, 12)])


def exact(X, y, alpha=0):
    """Ridge coefficients with an intercept, in rational arithmetic."""
    A = np.vectorize(Fraction)(np.c_[X, y].astype(float))
    A -= A.sum(0) / len(A)
    M, p = A[:, :-1].T @ A, X.shape[1]
    M[range(p), range(p)] += Fraction(alpha)
    for i in range(p):
        M[i] /= M[i, i]
        M[np.arange(p) != i] -= np.outer(M[np.arange(p) != i, i], M[i])
    return M[:, -1].astype(float)


@given(shapes, layouts, st.sampled_from([0, 1e-12, 1, 1e4]), st.booleans(), st.booleans(), st.booleans(), seeds)
def test_closed_form_with_dependent_columns_and_zero_weights(
    shape, layout, alpha, intercept, weighted, dependent, seed
):
    X, Y = regression(*shape, targets=2, seed=seed, density=0.8)
    if dependent:
        X[:, 1], X[:, 2], X[:, 3] = 2 * X[:, 0], X[:, 4] - X[:, 5], 0.1 * intercept
    counts = np.random.default_rng(seed).integers(0, 3, len(X)) + (np.arange(len(X)) < 2) if weighted else None
    A, B = (M if counts is None else M.repeat(counts, 0) for M in (X, Y))
    U, s, Vt = np.linalg.svd(A - intercept * A.mean(0), full_matrices=False)
    kept = s > 1e-11 * s[0]
    want = (B - intercept * B.mean(0)).T @ U[:, kept] * (s / (s**2 + alpha + ~kept))[kept] @ Vt[kept]
    model = (
        (Ridge(alpha) if alpha else LinearRegression()).set_params(fit_intercept=intercept).fit(layout(X), Y, counts)
    )
    assert_allclose(model.coef_, want, atol=1e-8 * np.abs(want).max())
    assert_allclose(model.intercept_, intercept * (B.mean(0) - want @ A.mean(0)), atol=1e-7 * np.abs(want).max())
    if hasattr(model, "rank_"):
        assert (model.rank_, len(model.singular_)) == (kept.sum(), min(shape))
        assert_allclose(model.singular_[: model.rank_], s[kept], rtol=1e-7)


def hard_problem(kind):
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(1, 50, 60), rng.normal(size=(60, 4))
    X = {
        "mixed units": noise * [1e10, 1e-6, 1, 1e3],
        "Unix times": noise + np.array([1.7e9, 1.7e12, 0, 0]),
        "powers 5": x[:, None] ** np.arange(1, 6),
        "powers 9": x[:, None] ** np.arange(1, 10),
        "float32": (noise + 1e4).astype("f4"),
    }[kind]
    return X, ((X - X[0]) / X.std(0)).astype(float).sum(1) + 1e-7 * rng.normal(size=60) + 1e3


@pytest.mark.parametrize("layout", LAYOUTS.values())
@pytest.mark.parametrize("kind", ["mixed units", "Unix times", "powers 5", "powers 9", "float32"])
@pytest.mark.parametrize(
    "model",
    [LinearRegression(), LinearRegression(positive=True), Ridge(1e-3), Ridge(1e-3, solver="svd"), RidgeCV([1e-3])],
    ids=repr,
)
def test_hard_problems_get_the_exact_solution(layout, kind, model):
    X, y = hard_problem(kind)
    want = exact(X, y, 0 if isinstance(model, LinearRegression) else 1e-3)
    assert_allclose(model.fit(layout(X), y).coef_ * X.std(0), want * X.std(0), atol=2e-7)


@pytest.mark.parametrize("model", [Ridge(), Ridge(solver="svd"), RidgeCV([1.0])], ids=repr)
def test_wide_with_one_huge_column(model):
    X, y = regression(8, 14)
    X[:, 9] *= 1e10
    assert_allclose(model.fit(X, y).coef_, exact(X, y, 1), rtol=1e-8)


def test_copies_of_a_huge_column_share_its_weight():
    X, y = hard_problem("mixed units")
    want = exact(X, y)
    assert_allclose(LinearRegression().fit(np.c_[X, X[:, 0]], y).coef_, np.r_[want[0] / 2, want[1:], want[0] / 2])


def test_ill_conditioned_rows_are_reduced_in_blocks_across_threads():
    x = np.random.default_rng(0).uniform(1, 3, 50_000)
    X = x[:, None] ** np.arange(1, 10)
    assert_allclose(LinearRegression(n_jobs=3).fit(X, X.sum(1), x).coef_, 1, rtol=1e-4)


@given(shapes, layouts, st.sampled_from(["cholesky", "svd", "sparse_cg", "lsqr"]), seeds)
def test_solvers_agree_with_an_alpha_for_each_target(shape, layout, solver, seed):
    X, Y = regression(*shape, targets=3, seed=seed)
    w, alphas = np.random.default_rng(seed).uniform(0, 2, len(X)), [0.5, 30, 0.5]
    model = Ridge(alphas, solver=solver, tol=1e-11).fit(layout(X), Y, w)
    assert model.solver_ == solver
    assert_allclose(model.coef_, [Ridge(a).fit(X, y, w).coef_ for a, y in zip(alphas, Y.T, strict=True)], atol=1e-8)


@given(shapes, layouts, st.sampled_from([0, 2.0]), st.sampled_from(["auto", "lbfgs"]), seeds)
def test_positive_meets_the_optimality_conditions(shape, layout, alpha, solver, seed):
    X, y = regression(*shape, seed=seed)
    model = Ridge(alpha, positive=True, solver=solver).fit(layout(X), y)
    assert (
        enet_violation(X, y, model.coef_, model.intercept_, 0, alpha / len(y), lower=0)
        < (1e-11, 1e-5)[solver != "auto"]
    )


@pytest.mark.parametrize("shape", [(5000, 1600), (1600, 3000)])
@pytest.mark.parametrize("model", [Ridge(0.1), LinearRegression(), Ridge(0.1, positive=True)], ids=repr)
def test_large_sparse_in_mixed_units(shape, model):
    rng = np.random.default_rng(0)
    X = sp.hstack([sp.random(*shape, 0.005, random_state=0), 1e6 * rng.normal(3, 1, (shape[0], 1))]).tocsr()
    y = X[:, :-1] @ rng.normal(size=shape[1]) + rng.normal(size=shape[0])
    model.fit(X, y)
    l2, lower = getattr(model, "alpha", 0) / len(y), 0 if model.positive else -np.inf
    assert enet_violation(X.toarray(), y, model.coef_, model.intercept_, 0, l2, lower=lower) < 2e-5


def test_large_dense_tries_conjugate_gradients():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(800, 1000)), rng.normal(size=800)
    for alpha, solver in [(1e5, "sparse_cg"), (1, "cholesky")]:
        model = Ridge(alpha).fit(X, y)
        assert model.solver_ == solver
        assert_allclose(model.coef_, Ridge(alpha, solver="cholesky").fit(X, y).coef_, atol=1e-7 * model.coef_.max())
    with pytest.warns(linmod.ConvergenceWarning, match="2 iterations"):
        Ridge(solver="sparse_cg", max_iter=2).fit(X, y)


@given(
    st.sampled_from([(25, 4), (9, 9), (8, 20)]),
    layouts,
    st.booleans(),
    st.booleans(),
    st.sampled_from([None, "svd"]),
    seeds,
)
def test_leave_one_out_equals_refitting(shape, layout, intercept, weighted, mode, seed):
    X, Y = regression(*shape, targets=2, seed=seed)
    n, alphas = len(X), [1e-9, 0.3, 50]
    X[:, 0] = np.arange(n) == 3  # a row with leverage 1
    w = np.r_[0, np.random.default_rng(seed).uniform(0.5, 2, n - 1)] if weighted else np.ones(n)
    model = RidgeCV(alphas, fit_intercept=intercept, gcv_mode=mode, store_cv_results=True, scoring="r2")
    model.fit(layout(X), Y, w)
    for i, j in [(0, 0), (3, 1), (5, 0), (n - 1, 2)]:
        refit = Ridge(alphas[j], fit_intercept=intercept).fit(X, Y, w * (np.arange(n) != i))
        assert_allclose(model.cv_results_[i, :, j], refit.predict(X)[i], rtol=1e-5, atol=1e-6)
    assert_allclose(model.coef_, Ridge(model.alpha_, fit_intercept=intercept).fit(X, Y, w).coef_, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("targets", [None, 1, 3])
@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("LinearRegression", {}),
        ("Ridge", {}),
        ("RidgeCV", {"store_cv_results": True}),
        ("RidgeCV", {"alpha_per_target": True, "alphas": np.logspace(-2, 1, 9)}),
        ("RidgeCV", {"scoring": "neg_mean_absolute_error", "store_cv_results": True}),
        ("RidgeCV", {"cv": 3}),
        ("RidgeCV", {"cv": 3, "scoring": "explained_variance", "alphas": np.logspace(-2, 1, 9)}),
    ],
)
def test_regressors_match_scikit_learn(name, params, targets):
    X, y = regression(40, 6, targets)
    w = np.linspace(1, 2, 40)
    ours, theirs = (getattr(lm, name)(**params).fit(X, y, w) for lm in (linmod, sk))
    for attribute in {"coef_", "intercept_", "singular_", "alpha_", "best_score_", "cv_results_"} & set(vars(theirs)):
        assert np.shape(getattr(ours, attribute)) == np.shape(getattr(theirs, attribute)), attribute
        assert_allclose(getattr(ours, attribute), getattr(theirs, attribute), atol=1e-9, err_msg=attribute)


@pytest.mark.parametrize("classes", [["no", "yes"], [7, 3, 5]])
@pytest.mark.parametrize(
    ("name", "params"),
    [("RidgeClassifier", BALANCED), ("RidgeClassifierCV", BALANCED), ("RidgeClassifierCV", {"cv": 4})],
)
def test_classifiers_match_scikit_learn(classes, name, params):
    X, z = regression(61, 6)
    y = np.array(classes)[np.searchsorted(np.quantile(z, [0.3, 0.8][: len(classes) - 1]), z)]
    ours, theirs = (getattr(lm, name)(**params).fit(X, y) for lm in (linmod, sk))
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-10)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert_allclose(getattr(ours, "best_score_", 0), getattr(theirs, "best_score_", 0))


def test_balanced_weights_equal_repeated_rows_and_scorers_see_labels():
    X, z = regression(40, 5)
    y, counts = np.where(z > np.median(z), "a", "b"), 1 + 3 * (z > z.mean())
    weighted = RidgeClassifier(class_weight="balanced").fit(X, y, counts)
    assert_allclose(
        weighted.coef_, RidgeClassifier(class_weight="balanced").fit(X.repeat(counts, 0), y.repeat(counts)).coef_
    )
    right = [RidgeClassifier().fit(np.delete(X, i, 0), np.delete(y, i)).predict(X)[i] == y[i] for i in range(40)]
    for scoring in ("accuracy", lambda model, X, y: np.mean(model.predict(X) == y)):
        assert math.isclose(RidgeClassifierCV([1.0], scoring=scoring).fit(X, y).best_score_, np.mean(right))


def test_ridge_regression_function():
    X, y = regression(30, 4)
    assert_allclose(linmod.ridge_regression(X, y, 2.0), np.linalg.solve(X.T @ X + 2 * np.eye(4), X.T @ y))
    coef, n_iter, intercept = linmod.ridge_regression(
        X, y, 2.0, solver="lsqr", return_n_iter=True, return_intercept=True
    )
    assert_allclose(X @ coef + intercept, Ridge(2.0).fit(X, y).predict(X), atol=1e-5)
    assert n_iter.shape == (1,)


@pytest.mark.parametrize("model", [Ridge(), LinearRegression()], ids=repr)
def test_a_column_that_dominates_y_does_not_stop_iteration_early(model):
    rng = np.random.default_rng(0)
    X = sp.hstack([sp.random(6000, 1600, 0.004, random_state=0), rng.lognormal(11, 1, (6000, 1))]).tocsr()
    y = X @ np.r_[rng.normal(size=1600), 1] + 0.1 * rng.normal(size=6000)
    assert_allclose(
        model.fit(X, y).coef_, Ridge(getattr(model, "alpha", 0), solver="cholesky").fit(X, y).coef_, atol=1e-4
    )


def test_leave_one_out_with_a_sentinel_value():
    X, y = regression(60, 5)
    X[7, 0] = 999_999
    error = y[7] - Ridge().fit(np.delete(X, 7, 0), np.delete(y, 7)).predict(X)[7]
    assert_allclose(RidgeCV([1.0], store_cv_results=True).fit(X, y).cv_results_[7], error**2, rtol=1e-3)


def test_scores_that_cannot_be_compared_or_weighted():
    X, y = regression(20, 3)
    with pytest.raises(ValueError, match="Every score is NaN"):
        RidgeCV(cv=15).fit(X, y)
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        assert RidgeCV([1e6, 1], scoring="neg_max_error", cv=3).fit(X, y, np.ones(20)).alpha_ == 1


@pytest.mark.parametrize("solver, alpha", [("sag", 0), ("sparse_cg", 1e-16)])
def test_iterative_solvers_find_the_least_norm(solver, alpha):
    X, y = regression(8, 20)
    X *= np.linspace(1, 2, 20)
    model = linmod.Ridge(alpha, solver=solver, fit_intercept=False, tol=1e-12, max_iter=10**5, random_state=0)
    assert_allclose(model.fit(sp.csr_array(X) if alpha else X, y).coef_, np.linalg.pinv(X) @ y, atol=1e-7)


@given(st.sampled_from([(40, 25), (40, 40), (35, 90)]), layouts, st.booleans(), st.booleans(), st.booleans(), seeds)
def test_leave_one_out_for_few_alphas_equals_the_svd(shape, layout, intercept, weighted, per_target, seed):
    (X, Y), rng = regression(*shape, targets=2, seed=seed), np.random.default_rng(seed)
    X, w = layout(X + 100 * intercept), rng.uniform(0.1, 5, len(Y)) if weighted else None
    params = {"fit_intercept": intercept, "store_cv_results": True, "alpha_per_target": per_target}
    ours, exact = (RidgeCV(gcv_mode=mode, **params).fit(X, Y, w) for mode in (None, "svd"))
    for name in "cv_results_", "alpha_", "best_score_", "coef_", "intercept_":
        assert_allclose(getattr(ours, name), getattr(exact, name), rtol=1e-6, atol=1e-8)
