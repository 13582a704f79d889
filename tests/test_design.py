"""The passes over X, against NumPy, at sizes that cross the edges of vectors, tiles and threads."""

import numpy as np
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose
from support import layouts, regression, seeds

from linmod._core import threads
from linmod._core.inputs import as_matrix
from linmod._design.design import Design
from linmod._design.moments import moments_of
from linmod._design.passes import stored_by
from linmod._solvers.working_set import WorkingSet

shapes = st.tuples(st.integers(1, 300), st.integers(1, 70)) | st.sampled_from([(3000, 300), (130, 6000)])
dtypes = st.sampled_from([np.float32, np.float64])


def sample(shape, layout, dtype, weighted, seed):
    X, Y = regression(*shape, targets=3, seed=seed, density=0.6)
    X[:, 0] += 1e6
    X = X.astype(dtype)
    weights = np.random.default_rng(seed).integers(0, 3, len(X)) + np.eye(len(X))[-1] if weighted else None
    X64 = X.astype(float)
    return as_matrix(layout(X))[0], X64, Y, weights, np.ones(len(X)) if weights is None else weights


def centred(A, w):
    A = A - A[-1]
    return A - np.average(A, 0, w)


@given(shapes, layouts, dtypes, st.booleans(), st.integers(1, 35), st.integers(1, 3), seeds)
def test_products(shape, layout, dtype, weighted, k, n_jobs, seed):
    matrix, X, _, weights, w = sample(shape, layout, dtype, weighted, seed)
    rng, Z = np.random.default_rng(seed), centred(X, w)
    V, W = rng.normal(size=(shape[0], k)), rng.normal(size=(shape[1], k))
    with threads.using(n_jobs):
        design = Design(matrix, weights, True)
        assert_allclose(design.mean, np.average(X, 0, w), atol=1e-12)
        assert_allclose(design.squares, w @ Z**2, atol=1e-9)
        assert_allclose(design.correlate(V), Z.T @ (w[:, None] * V), atol=1e-6)
        assert_allclose(design.apply(W), Z @ W, atol=1e-6)


@given(shapes.filter(lambda s: s[1] < 1000), layouts, dtypes, st.booleans(), seeds)
def test_moments_merge_to_those_of_all_rows(shape, layout, dtype, weighted, seed):
    matrix, X, Y, weights, w = sample(shape, layout, dtype, weighted, seed)
    Z, T = centred(X, w), centred(Y, w)
    candidates = [moments_of(matrix, Y, weights)]
    first, second = np.array_split(np.random.default_rng(seed).permutation(len(X)), 2)
    if w[first].any() and w[second].any():
        candidates.append(moments_of(matrix, Y, weights, first).merge(moments_of(matrix, Y, weights, second)))
    for moments in candidates:
        assert_allclose(moments.x_mean, np.average(X, 0, w), atol=1e-12)
        assert_allclose(moments.xx, Z.T @ (w[:, None] * Z), atol=1e-6)
        assert_allclose(moments.yx, T.T @ (w[:, None] * Z), atol=1e-6)
        assert_allclose(moments.yy, w @ T**2, atol=1e-6)


@given(st.sampled_from([(1, 40), (50, 90), (400, 900)]), layouts, dtypes, st.booleans(), seeds)
def test_working_set_keeps_its_gram_matrix_true(shape, layout, dtype, weighted, seed):
    matrix, X, _, weights, w = sample(shape, layout, dtype, weighted, seed)
    rng, Z = np.random.default_rng(seed), centred(X, w)
    working = WorkingSet(Design(stored_by(matrix, column=True), weights, True))
    for step in range(4):
        wanted = rng.choice(shape[1], rng.integers(2, shape[1] // 2), replace=False)
        working.admit(wanted, rng.random(len(working.members)) < 0.5)
        assert working.inside[wanted].all()
        if step == 2:
            working.keep(np.arange(len(working.members)) % 2 == 0)
        A = Z[:, working.members]
        assert_allclose(working.gram(), A.T @ (w[:, None] * A), atol=1e-6)
