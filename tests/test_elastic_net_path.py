import numpy as np
import pytest
import sklearn.linear_model as sk
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit
from support import LAYOUTS, enet_violation, layouts, regression, seeds

import linmod
from linmod import ElasticNet, ElasticNetCV, LassoCV, enet_path, lasso_path


@given(st.sampled_from([(60, 10), (30, 800)]), layouts, st.sampled_from([1.0, 0.6]), st.booleans(), seeds)
def test_every_point_of_a_path_is_optimal(shape, layout, ratio, positive, seed):
    X, y = regression(*shape, seed=seed, density=0.5)
    alphas, coefs, gaps = enet_path(layout(X), y, l1_ratio=ratio, alphas=40, positive=positive, tol=1e-12)
    assert not coefs[:, 0].any()
    assert coefs[:, 1].any() or positive
    assert gaps.max() <= 1e-12 * np.mean(y**2)
    for alpha, coef in zip(alphas, coefs.T, strict=True):
        assert (
            enet_violation(X, y, coef, 0, alpha * ratio, alpha * (1 - ratio), lower=0 if positive else -np.inf) < 2e-6
        )


@pytest.mark.parametrize("targets", [None, 3])
@pytest.mark.parametrize("shape", [(60, 10), (30, 800)])
def test_path_matches_scikit_learn(targets, shape):
    X, y = regression(*shape, targets, rho=0)
    X -= X.mean(0)
    ours = lasso_path(X, y, eps=0.02, tol=1e-12, max_iter=10**5, return_n_iter=True)
    assert_allclose(ours[0][[0, -1]], np.linalg.norm(np.atleast_2d(y.T @ X), axis=0).max() / len(y) * np.r_[1, 0.02])
    assert_allclose(ours[1], sk.lasso_path(X, y, alphas=ours[0], tol=1e-12, max_iter=10**5)[1], atol=1e-5)
    assert len(ours[3]) == 100


@pytest.mark.parametrize("layout", LAYOUTS.values())
@pytest.mark.parametrize("shape", [(60, 8), (30, 800)])
@pytest.mark.parametrize(
    "cv", [KFold(3, shuffle=True, random_state=0), ShuffleSplit(2, random_state=0), TimeSeriesSplit(2)]
)
def test_cv_equals_separate_fits(layout, shape, cv):
    X, y = regression(*shape)
    X[:, 1] += 1.7e9
    w = np.random.default_rng(0).uniform(0.5, 2, len(y))
    shared = {"standardize": True, "penalty_factor": {0: 0}, "upper_bounds": 0.8, "tol": 1e-12}
    model = ElasticNetCV(l1_ratio=[0.5, 1], alphas=4, eps=0.02, cv=cv, **shared).fit(layout(X), y, w)
    X[:, 1] -= 1.7e9
    for fold, (train, test) in enumerate(cv.split(X)):
        for (i, j), alpha in np.ndenumerate(model.alphas_):
            fit = ElasticNet(alpha, l1_ratio=[0.5, 1][i], **shared).fit(X[train], y[train], w[train])
            error = np.average((y[test] - fit.predict(X[test])) ** 2, weights=w[test])
            assert_allclose(model.mse_path_[i, j, fold], error, rtol=1e-5)
    refit = ElasticNet(model.alpha_, l1_ratio=model.l1_ratio_, **shared).fit(X, y, w)
    assert_allclose(model.coef_, refit.coef_, atol=1e-7)


@pytest.mark.parametrize("shape", [(60, 8), (30, 800)])
@pytest.mark.parametrize("params", [{}, {"positive": True}, {"penalty_factor": {0: 0, 1: 3}, "standardize": True}])
def test_grid_starts_where_the_first_penalised_column_enters(shape, params):
    X, y = regression(*shape)
    top = LassoCV(**params).fit(X, y).alphas_[0]
    first = 1 if "penalty_factor" in params else 0
    assert not linmod.Lasso(top * (1 + 1e-10), **params).fit(X, y).coef_[first:].any()
    assert linmod.Lasso(top * 0.999, **params).fit(X, y).coef_[first:].any()


@pytest.mark.parametrize("name", ["LassoCV", "ElasticNetCV", "MultiTaskLassoCV", "MultiTaskElasticNetCV"])
def test_cv_matches_scikit_learn(name):
    X, y = regression(50, 8, 2 if name.startswith("Multi") else None)
    params = {"tol": 1e-11, "max_iter": 10**5} | ({"l1_ratio": [0.3, 0.9]} if "Net" in name else {})
    ours, theirs = (getattr(lm, name)(**params).fit(X, y) for lm in (linmod, sk))
    for attribute in ("alpha_", "alphas_", "mse_path_", "coef_", "intercept_"):
        assert np.shape(getattr(ours, attribute)) == np.shape(getattr(theirs, attribute))
        assert_allclose(getattr(ours, attribute), getattr(theirs, attribute), rtol=1e-5, atol=1e-7)
    assert hasattr(ours, "l1_ratio_") == hasattr(theirs, "l1_ratio_")


def test_constant_target_and_ridge_grid():
    X, y = regression(30, 5)
    assert_allclose(LassoCV().fit(X, np.full(30, 4.0)).predict(X), 4)
    assert ElasticNetCV(l1_ratio=0, eps=1e-6).fit(X, y).score(X, y) > 0.9


def test_groups_reach_the_splitter():
    X, y = regression(30, 5)
    groups = np.arange(30) % 4
    listed = LassoCV(cv=list(GroupKFold(4).split(X, y, groups))).fit(X, y)
    assert_allclose(LassoCV(cv=GroupKFold(4)).fit(X, y, groups=groups).mse_path_, listed.mse_path_)
    with pytest.raises(TypeError, match="groups"):
        LassoCV().fit(X, y, groups=groups)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"cv": 11}, "n_samples=10"),
        ({"cv": [([0, 1], [10])]}, "Fold 0 of cv names a row outside"),
        ({"cv": [([0, 1], [])]}, "non-empty"),
        ({"cv": iter([])}, "no folds"),
        ({"alphas": [1, -1]}, r"alphas\[1\]"),
        ({"l1_ratio": [0.5, 2]}, r"l1_ratio\[1\]"),
    ],
)
def test_bad_settings_are_named(params, message):
    with pytest.raises(ValueError, match=message):
        ElasticNetCV(**params).fit(*regression(10, 3))


def test_only_verbose_prints(capsys):
    LassoCV().fit(*regression(30, 5))
    assert capsys.readouterr() == ("", "")
    LassoCV(verbose=True).fit(*regression(30, 5))
    assert "5/5" in capsys.readouterr().err
