import numpy as np
import pytest
import sklearn.linear_model as sk
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from support import layouts, regression, seeds

import linmod
from linmod import ARDRegression, BayesianRidge


@given(
    st.sampled_from([BayesianRidge, ARDRegression]), st.sampled_from([(50, 8), (15, 30)]), layouts, st.booleans(), seeds
)
def test_posterior_and_evidence_have_their_closed_forms(estimator, shape, layout, intercept, seed):
    X, y = regression(*shape, seed=seed)
    priors = {"alpha_1": 2, "alpha_2": 0.3, "lambda_1": 1e-4, "lambda_2": 1e-5}
    model = estimator(fit_intercept=intercept, compute_score=True, max_iter=5000, **priors).fit(layout(X), y)
    kept = np.broadcast_to(model.lambda_ < 1e4, shape[1]) | (estimator is BayesianRidge)
    Z, t = (X - intercept * X.mean(0))[:, kept], y - intercept * y.mean()
    noise, precisions = model.alpha_, np.broadcast_to(model.lambda_, shape[1])[kept]
    sigma = np.linalg.inv(noise * Z.T @ Z + np.diag(precisions))
    assert_allclose(model.sigma_, sigma, atol=1e-9)
    assert_allclose(model.coef_[kept], noise * sigma @ Z.T @ t, atol=1e-9)
    assert not model.coef_[~kept].any()
    assert_allclose(model.predict(layout(X), return_std=True)[1] ** 2, ((Z @ sigma) * Z).sum(1) + 1 / noise)
    own = precisions if estimator is ARDRegression else model.lambda_
    prior = 2 * np.log(noise) - 0.3 * noise + np.sum(1e-4 * np.log(own) - 1e-5 * own)
    evidence = multivariate_normal(cov=np.eye(len(t)) / noise + Z / precisions @ Z.T).logpdf(t)
    assert_allclose(model.scores_[-1], evidence + prior, atol=1e-8)


@pytest.mark.parametrize("name", ["BayesianRidge", "ARDRegression"])
def test_matches_scikit_learn(name):
    X, y = regression(200, 20)
    ours, theirs = (getattr(lm, name)(compute_score=True).fit(X, y) for lm in (linmod, sk))
    assert len(ours.scores_) == len(theirs.scores_)
    for attribute in ("coef_", "intercept_", "alpha_", "lambda_", "sigma_", "n_iter_"):
        assert_allclose(getattr(ours, attribute), getattr(theirs, attribute), rtol=1e-6, atol=1e-10)


def test_weights_equal_repeated_rows():
    X, y = regression(30, 5)
    counts = np.arange(30) % 3
    weighted, repeated = BayesianRidge().fit(X, y, counts), BayesianRidge().fit(X.repeat(counts, 0), y.repeat(counts))
    assert_allclose(weighted.sigma_, repeated.sigma_)
    assert_allclose(weighted.coef_, repeated.coef_)


@pytest.mark.parametrize("estimator", [BayesianRidge, ARDRegression])
def test_large_units_exact_fits_and_constant_targets(estimator):
    X, y = regression(100, 5)
    assert estimator().fit(X, 1e9 * y).score(X, 1e9 * y) > 0.9
    twice = np.c_[X, X]
    assert_allclose(estimator().fit(twice, 1e6 * X[:, 0]).predict(twice), 1e6 * X[:, 0], atol=1e-3)
    assert_allclose(estimator().fit(X, np.full(100, 0.1)).predict(X), 0.1)
    with pytest.warns(linmod.ConvergenceWarning):
        estimator(max_iter=1).fit(X, y)
