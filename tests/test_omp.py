import numpy as np
import pytest
import sklearn.linear_model as sk
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose
from support import layouts, regression, seeds

import linmod
from linmod import OrthogonalMatchingPursuit, orthogonal_mp, orthogonal_mp_gram


def greedy(X, y, atoms):
    """The coefficients after each step."""
    path, chosen, residual, norms = np.zeros((X.shape[1], atoms)), [], y, np.linalg.norm(X, axis=0)
    for step in range(atoms):
        chosen.append(np.argmax(np.abs(residual @ X) / norms))
        path[chosen, step] = np.linalg.lstsq(X[:, chosen] / norms[chosen], y, rcond=None)[0] / norms[chosen]
        residual = y - X @ path[:, step]
    return path


@given(st.sampled_from([(30, 8, 8), (20, 60, 10), (80, 1200, 50)]), layouts, st.sampled_from([None, 2, 40]), seeds)
def test_steps_are_greedy_whatever_the_units(shape, layout, targets, seed):
    n, p, atoms = shape
    X, y = regression(n, p, targets, seed)
    units = 10.0 ** np.random.default_rng(seed).integers(-8, 9, p)
    want = greedy(X, y[:, -1] if targets else y, atoms)
    path = orthogonal_mp(layout(X * units), y, n_nonzero_coefs=atoms, return_path=True)
    last = orthogonal_mp(layout(X * units), y, n_nonzero_coefs=atoms)
    assert_allclose((path[:, -1] if targets else path) * units[:, None], want, atol=1e-8)
    assert_allclose(last, path[..., -1], rtol=1e-7)


@pytest.mark.parametrize("p", [30, 1200])
def test_tol_stops_at_the_first_small_residual(p):
    X, y = regression(60, p)
    squares = ((y[:, None] - X @ greedy(X, y, 12)) ** 2).sum(0)
    tol = (squares[9] + squares[10]) / 2
    coef, count = orthogonal_mp(X, y, tol=tol, return_n_iter=True)
    assert count == np.count_nonzero(coef) == 11
    assert_allclose(orthogonal_mp_gram(X.T @ X, X.T @ y, tol=tol, norms_squared=y @ y), coef, atol=1e-9)
    assert not orthogonal_mp(X, y, tol=2 * y @ y).any()


def test_a_batch_warns_once_and_codes_zero_as_zero():
    X, Y = regression(20, 3, 600)
    Y[:, 5] = 0
    with pytest.warns(linmod.ConvergenceWarning, match="599 of 600") as caught:
        codes = orthogonal_mp(np.c_[X, X, np.zeros(20)], Y, n_nonzero_coefs=5)
    assert len(caught) == 1
    assert_allclose(codes[:3] + codes[3:6], np.linalg.lstsq(X, Y, rcond=None)[0], atol=1e-10)
    assert np.count_nonzero(orthogonal_mp(X, 5 * X[:, 1], n_nonzero_coefs=3)) == 1


@pytest.mark.parametrize("targets", [None, 1, 3])
@pytest.mark.parametrize("options", [{}, {"n_nonzero_coefs": 4, "return_n_iter": True}, {"tol": 30.0}])
def test_functions_match_scikit_learn(targets, options):
    X, y = regression(40, 30, targets)
    X /= np.linalg.norm(X, axis=0)
    ours, theirs = (lm.orthogonal_mp(X, y, **options) for lm in (linmod, sk))
    if options.get("return_n_iter"):
        assert ours[1] == theirs[1]
        ours, theirs = ours[0], theirs[0]
    assert ours.shape == theirs.shape
    assert_allclose(ours, theirs, atol=1e-9)


@pytest.mark.parametrize("p", [20, 900])
def test_cross_validation_finds_the_support(p):
    X, _ = regression(80, p, rho=0)
    y = X[:, :3] @ [3, -2, 2] + 7
    model = linmod.OrthogonalMatchingPursuitCV().fit(X, y)
    assert model.n_nonzero_coefs_ == 3
    assert_allclose(model.predict(X), y)
    assert_allclose(linmod.OrthogonalMatchingPursuitCV().fit(X, np.full(80, 4.0)).predict(X), 4)


def test_bad_arguments():
    X, y = regression(10, 3)
    with pytest.raises(ValueError, match="number of atoms"):
        OrthogonalMatchingPursuit(n_nonzero_coefs=4).fit(X, y)
    with pytest.raises(ValueError, match="norms_squared"):
        orthogonal_mp_gram(X.T @ X, X.T @ y, tol=1.0)
    with pytest.raises(ValueError, match=r"shape \(3, 3\)"):
        orthogonal_mp_gram(X, X.T @ y)
