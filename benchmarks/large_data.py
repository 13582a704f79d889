"""Time `fit_batches` against `fit`, and fits on a Dask cluster against dask-ml's at equal accuracy."""

import warnings
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait
from race import seconds
from suite.data import classification, gaussian, regression

import linmod

TOLERANCES = 1e-1, 1e-2, 1e-3, 1e-4


def in_batches(model: Any, X: np.ndarray, y: np.ndarray) -> None:
    batches = [(X[i : i + 50_000], y[i : i + 50_000]) for i in range(0, len(y), 50_000)]
    whole, parts = seconds(lambda _: model.fit(X, y), 0), seconds(lambda _: linmod.fit_batches(model, batches), 0)
    name = f"`{type(model).__name__}`, {len(y):,} x {X.shape[1]}"
    print(f"| {name} | {1e3 * whole:.0f} ms | {1e3 * parts:.0f} ms | {parts / whole:.2f} | {model.n_passes_} |")


def on_cluster(name: str, X: np.ndarray, y: np.ndarray) -> None:
    import dask_ml.linear_model

    def loss(model: Any) -> float:
        coef = np.ravel(model.coef_)
        scores = X @ coef + model.intercept_
        return np.sum((y - scores) ** 2 if name == "LinearRegression" else np.logaddexp(0, scores) - y * scores)

    wait(lazy := [da.from_array(values, (len(y) // 8, -1)[: values.ndim]).persist() for values in (X, y * 1.0)])
    settings = {} if name == "LinearRegression" else {"alpha": 0}
    best, ours = loss(getattr(linmod, name)(**settings).fit(X, y)), getattr(linmod, name)(**settings)
    next(ours for ours.tol in TOLERANCES if loss(ours.fit(*lazy)) <= best * (1 + 1e-6))
    times, own = {}, seconds(lambda _: ours.fit(*lazy), 0)
    for solver in "newton", "lbfgs":  # with a penalty too small to count

        def fit(tol: float, solver: str = solver) -> Any:
            return getattr(dask_ml.linear_model, name)(solver=solver, C=1e6, tol=tol, max_iter=200).fit(*lazy)

        try:
            if tol := next((tol for tol in TOLERANCES if loss(fit(tol)) <= best * (1 + 1e-6)), None):
                times[solver] = seconds(fit, tol)
        except TypeError as error:
            print(f"<!-- {solver} does not run with these versions: {error} -->")
    peers = ", ".join(f"{solver} {1e3 * time:.0f} ms" for solver, time in times.items())
    print(f"| `{name}` | {1e3 * own:.0f} ms | {ours.n_passes_} | {peers} | {min(times.values()) / own:.1f}x |")


if __name__ == "__main__":
    print("| rows in batches of 50,000 | `fit` | `fit_batches` | ratio | passes |\n|---|--:|--:|--:|--:|")
    for n, p in (2_000_000, 10), (1_000_000, 50), (400_000, 300):
        in_batches(linmod.LinearRegression(), *regression(X := gaussian(n, p), p))
        in_batches(linmod.LogisticRegression(), *classification(X, p))
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(2, threads_per_worker=1, **addresses) as cluster,
        Client(cluster),
        warnings.catch_warnings(action="ignore"),
    ):
        X = gaussian(1_000_000, 50)
        print(
            "\n| 1,000,000 x 50 in 8 blocks | linmod | passes | dask-ml | speed-up |\n|---|--:|--:|---|--:|", flush=True
        )
        on_cluster("LinearRegression", *regression(X, 50))
        on_cluster("LogisticRegression", *classification(X, 50))
