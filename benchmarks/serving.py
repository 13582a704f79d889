"""Time single predictions, small fits and a cold start, and watch memory over many calls."""

import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import scipy.sparse as sp
import sklearn.linear_model
from suite.data import classification, counts, gaussian, regression

import linmod

FORMS = {
    "array": np.asarray,
    "float32": partial(np.asarray, dtype=np.float32),
    "CSR": sp.csr_matrix,
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x"),
    "polars": pl.DataFrame,
}
RESIDENT = "int(open('/proc/self/statm').read().split()[1]) * 4096 / 1e6"


def microseconds(call: Callable[[], Any]) -> float:
    call()
    number = max(int(0.02 / timeit.timeit(call, number=1)), 1)
    return min(timeit.repeat(call, number=number, repeat=9)) / number * 1e6


def predictions() -> None:
    X = gaussian(2000, 50)
    print("| one row of 50 features, µs |", *(f"{form} |" for form in FORMS), "onnxruntime |")
    print("|---|" + "--:|" * (len(FORMS) + 1))
    for name, method, y in [
        ("Ridge", "predict", regression(X, 10)[1]),
        ("PoissonRegressor", "predict", counts(X, 10)[1]),
        ("LogisticRegression", "predict", classification(X, 10, 10)[1]),
        ("LogisticRegression", "predict_proba", classification(X, 10, 10)[1]),
    ]:
        cells = []
        for form in FORMS.values():
            models = [getattr(library, name)().fit(form(X), y) for library in (linmod, sklearn.linear_model)]
            ours, theirs = (microseconds(partial(getattr(model, method), form(X[:1]))) for model in models)
            cells.append(f"{ours:.2g} ({theirs:.0f})")
        session = onnxruntime.InferenceSession(linmod.to_onnx(models[0]).SerializeToString())
        output = ["probabilities" if method == "predict_proba" else "prediction"]
        print(
            f"| `{name}.{method}` |",
            " | ".join(cells),
            f"| {microseconds(partial(session.run, output, {'X': X[:1]})):.2g} |",
        )
    frame = FORMS["pandas"](X[:, :5])
    scorer, row = linmod.freeze(linmod.LogisticRegression().fit(frame, X[:, 0] > 0)), frame.iloc[0].to_dict()
    for method in (scorer.predict_one, scorer.predict_proba_one):
        print(f"{method.__name__} on a dict of five: {microseconds(partial(method, row)):.2g} µs")


def other_calls() -> None:
    X, y = regression(gaussian(100, 10), 3)
    for name, settings, target in [("Lasso", {"alpha": 0.01}, y), ("Ridge", {}, y), ("LogisticRegression", {}, y > 0)]:
        fits = [
            partial(getattr(library, name)(**settings).fit, X, target) for library in (linmod, sklearn.linear_model)
        ]
        print(f"{name}.fit on 100 x 10: {microseconds(fits[0]):.0f} µs ({microseconds(fits[1]):.0f})")
    X, y = classification(gaussian(100_000, 50), 10, 10)
    models = [library.LogisticRegression().fit(X[:2000], y[:2000]) for library in (linmod, sklearn.linear_model)]
    session = onnxruntime.InferenceSession(linmod.to_onnx(models[0]).SerializeToString())
    calls = [partial(model.predict_proba, X) for model in models] + [partial(session.run, ["probabilities"], {"X": X})]
    print(
        "predict_proba on 100,000 x 50: {:.2g} ms ({:.3g}; onnxruntime {:.3g})".format(
            *(microseconds(call) / 1e3 for call in calls)
        )
    )


def in_new_process(code: str) -> list[float]:
    return [float(word) for word in subprocess.check_output([sys.executable, "-c", code]).split()]


def processes(path: Path) -> None:
    linmod.save(linmod.LogisticRegression().fit(*classification(gaussian(100, 10), 3)), path)
    cold = f"""if 1:
        import numpy, time
        start, size = time.perf_counter(), {RESIDENT}
        import linmod
        linmod.load({str(path)!r}).predict(numpy.ones((1, 10)))
        print(1000 * (time.perf_counter() - start), {RESIDENT} - size)"""
    print(
        "import, load and predict, beyond NumPy: {:.0f} ms, {:.1f} MB".format(
            *min(in_new_process(cold) for _ in range(7))
        )
    )
    steady = f"""if 1:
        import numpy, linmod
        X, model = numpy.random.default_rng(0).normal(size=(100, 10)), linmod.load({str(path)!r})
        row, scorer = X[:1], linmod.freeze(model)
        for share in 100, 1:
            size = {RESIDENT}
            for _ in range(10**7 // share):
                model.predict_proba(row), scorer.predict_one(X[0])
            for _ in range(10**4 // share):
                model.fit(X, X[:, 0] > 0), linmod.Lasso(0.01).fit(X, X[:, 0])
        print({RESIDENT} - size)"""
    print("growth over ten million predictions and ten thousand fits: {:.2f} MB".format(*in_new_process(steady)))


if __name__ == "__main__":
    print("scikit-learn's figures are in brackets.\n")
    predictions()
    other_calls()
    if sys.platform == "linux":
        with tempfile.TemporaryDirectory() as folder:
            processes(Path(folder) / "model")
