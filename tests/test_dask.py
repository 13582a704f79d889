"""Fits and predictions on a real cluster of two worker processes."""

import os

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_worker
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from test_batches import ONE_PASS, PASSES, N, assert_same_fit, cut, problem

import linmod

CHUNKS = (70, 0, 1, 100, 29, 100)


@pytest.fixture(scope="module")
def client():
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(2, threads_per_worker=1, silence_logs=50, **addresses) as cluster, Client(cluster) as client:
        yield client


def test_the_local_scheduler_and_errors():
    X, y = problem("real")
    lazy = da.from_array(X, (CHUNKS, 3))
    assert_same_fit(linmod.Ridge().fit(lazy, y, 2.0), linmod.Ridge().fit(X, y, 2.0), X, 1e-8)
    for call, message in [
        (lambda: linmod.QuantileRegressor().fit(lazy, y), "cannot be fitted"),
        (lambda: linmod.PathCV().fit(lazy, y), "cannot be fitted"),
        (lambda: linmod.lars_path(lazy, y), "X is a Dask collection"),
        (lambda: linmod.Ridge().fit(X, da.from_array(y)), "y is a Dask collection"),
        (lambda: linmod.Ridge().fit(X, y).score(lazy, y), "X is a Dask collection"),
        (lambda: linmod.Ridge().fit(lazy[lazy[:, 0] > 0], y), "sizes of the blocks are unknown"),
        (lambda: linmod.Ridge().fit(lazy, y[1:]), "inconsistent"),
        (lambda: linmod.Ridge().fit(da.where(lazy == X[72, 1], np.nan, lazy), y), "Block 3: X contains NaN at row 1"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


@pytest.mark.parametrize("case", ["ridge", "ridge classes", "cv", "lars", "softmax", "poisson", "huber"])
def test_arrays_of_unknown_chunks(client, case):
    estimator, kind = (ONE_PASS | PASSES)[case]
    X, y = problem(kind)
    kept = da.from_array(np.arange(N) % 9 > 0, (CHUNKS,))
    lazy_X, lazy_y = da.from_array(X, (CHUNKS, 4))[kept], da.from_array(y, (CHUNKS, *y.shape[1:]))[kept]
    got, (X, y) = clone(estimator).fit(lazy_X, lazy_y), dask.compute(lazy_X, lazy_y)
    want = linmod.fit_batches(clone(estimator), [(X, y)]) if case == "cv" else clone(estimator).fit(X, y)
    assert_same_fit(got, want, X, 1e-8 if case in ONE_PASS else 1e-5)
    for method in ("predict", "predict_proba", "predict_log_proba", "decision_function"):
        if hasattr(got, method):
            lazy = getattr(got, method)(lazy_X)
            assert isinstance(lazy, da.Array)
            assert_allclose(lazy.compute(), getattr(got, method)(X), atol=1e-8, strict=True)


def test_data_frames(client):
    X, y = problem(3)
    frame = pd.DataFrame(X, columns=list("abcdefg")).assign(
        label=np.array(["x", "yy", "z"])[y], weight=np.arange(N) % 3
    )
    lazy, columns = dd.from_pandas(frame, 5), list("abcdefg")
    got = linmod.LogisticRegression(penalty_factor={"a": 0}).fit(lazy[columns], lazy.label, lazy.weight)
    want = clone(got).fit(frame[columns], frame.label, frame.weight)
    assert_same_fit(got, want, X, 1e-5)
    predictions, got.coef_ = got.predict(lazy[columns]), 0 * got.coef_
    assert_array_equal(predictions.compute(), want.predict(frame[columns]))


def test_epochs(client):
    (X, y), model = problem(3), linmod.SGDClassifier(max_iter=2, tol=None, random_state=0)
    want = linmod.fit_batches(clone(model), cut(np.cumsum(CHUNKS), X, y))
    assert_array_equal(model.fit(da.from_array(X, (CHUNKS, -1)), y).coef_, want.coef_)


def test_a_killed_worker_changes_nothing(client, tmp_path):
    def block(values, fatal):
        """The third time that one block is read, in the middle of the fit, its worker dies."""
        get_worker()
        if fatal and len(reads := list(tmp_path.iterdir())) < 3:
            (tmp_path / str(len(reads))).touch()
            if len(reads) == 2:
                os.kill(os.getpid(), 9)
        return values

    X, y = problem(2)
    parts = [da.from_delayed(dask.delayed(block)(X[i : i + 50], i == 100), (50, 7), float) for i in range(0, N, 50)]
    before = set(client.run(os.getpid).values())
    got = linmod.LogisticRegression().fit(da.concatenate(parts), y)
    client.wait_for_workers(2)
    assert set(client.run(os.getpid).values()) != before
    assert_array_equal(got.coef_, linmod.LogisticRegression().fit(da.concatenate(parts), y).coef_)
    assert_same_fit(got, linmod.LogisticRegression().fit(X, y), X, 1e-5)
