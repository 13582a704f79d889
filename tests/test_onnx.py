"""Exported graphs, run in onnxruntime against the scorer."""

import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import linmod

rng = np.random.default_rng(0)
X = np.column_stack([rng.normal(size=(120, 4)), rng.uniform(0.5, 2, 120)])
Y = X[:, :3] + 0.3 * rng.normal(size=(120, 3))
VALUES, COUNTS, TWO, THREE = Y[:, 0], rng.poisson(np.exp(X[:, 0]) * X[:, 4]), (Y[:, 0] > 0) * 1, Y.argmax(1)


def sgd(loss):
    return linmod.SGDClassifier(loss=loss, alpha=0.1, random_state=0)


def scaled(model):
    return make_pipeline(StandardScaler(), model)


MODELS = {
    "one target": (linmod.Ridge(), VALUES),
    "a column": (linmod.LinearRegression(), Y[:, :1]),
    "three targets": (linmod.Ridge(), Y),
    "zero coefficients": (linmod.Lasso(100), VALUES),
    "log": (linmod.PoissonRegressor(), COUNTS),
    "exposure": (linmod.PoissonRegressor(exposure_feature=4), COUNTS),
    "multilabel": (linmod.RidgeClassifier(), (Y > 0) * 1),
    "inlier": (linmod.SGDOneClassSVM(random_state=0), None),
    "scaled values": (scaled(linmod.Ridge()), VALUES),
    "scaled classes": (scaled(linmod.LogisticRegression()), THREE),
} | {
    f"{name} of {y.max() + 1}": (model, y)
    for y in (TWO, THREE)
    for name, model in {
        "class": linmod.RidgeClassifier(),
        "softmax": linmod.LogisticRegression(),
        "ovr": sgd("log_loss"),
        "modified_huber": sgd("modified_huber"),
    }.items()
}


@pytest.fixture(params=MODELS)
def scorer(request):
    model, y = MODELS[request.param]
    return linmod.freeze(model.fit(X, y))


def run(model, X):
    proto = linmod.to_onnx(model, X.dtype)
    onnx.checker.check_model(proto, full_check=True)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    return session.run(None, {"X": X})


def assert_agrees(scorer, X):
    expected = [scorer.predict(X), *([scorer.predict_proba(X)] if scorer.probability_link else [])]
    for result, wanted in zip(run(scorer, X), expected, strict=True):
        assert result.shape == wanted.shape
        assert result.dtype == (X.dtype if wanted.dtype.kind == "f" else np.int64)
        assert_allclose(result, wanted, rtol=1e3 * np.finfo(X.dtype).eps, atol=1e-14)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rows", [1, 120])
def test_agrees_with_the_scorer(scorer, dtype, rows):
    assert_agrees(scorer, X[:rows].astype(dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_an_invalid_row_is_marked_and_spoils_no_other(scorer, value, dtype):
    clean = X.astype(dtype)
    spoilt = clean.copy()
    np.fill_diagonal(spoilt, value)  # each column, in one of the first five rows
    for result, expected in zip(run(scorer, spoilt), run(scorer, clean), strict=True):
        assert_array_equal(result[5:], expected[5:])
        assert_array_equal(result[:5], np.nan if result.dtype == dtype else -2 if scorer.link == "inlier" else -1)


def test_exposure_may_be_zero_but_not_negative():
    model = linmod.PoissonRegressor(exposure_feature=4).fit(X, COUNTS)
    assert_array_equal(run(model, np.array([[1.0, 1, 1, 1, 0], [1, 1, 1, 1, -1]]))[0], [0, np.nan])


@pytest.mark.parametrize(
    ("classes", "invalid"),
    [
        (np.array([3, 2**60 + 1, 7]), -1),
        (np.array([-2, -1, 1], np.int8), -3),
        (np.array([0, 255], np.uint8), -1),
        (np.array([False, True]), -1),
        (np.array([-1.0, 0.0, 2.0]), np.nan),
        (np.array(["no", "sí"]), ""),
        (np.array(["", "?", "yes"], object), "??"),
    ],
)
def test_labels(classes, invalid):
    model = linmod.RidgeClassifier().fit(X, classes[TWO if len(classes) == 2 else THREE])
    (labels,) = run(model, np.vstack([X, np.full(5, np.nan)]))
    np.testing.assert_equal(labels.tolist(), [*model.predict(X).tolist(), invalid])
    assert {entry.key: entry.value for entry in linmod.to_onnx(model).metadata_props} == {"invalid_label": str(invalid)}


@pytest.mark.parametrize("loss", ["hinge", "log_loss", "modified_huber"])
@pytest.mark.parametrize("y", [TWO, THREE])
@pytest.mark.parametrize("intercept", [0, -5, -2000, 2000])
def test_ties_and_far_tails(loss, y, intercept):
    model = sgd(loss).fit(X, y)
    model.intercept_ = np.full_like(model.intercept_, intercept)
    assert_agrees(linmod.freeze(model), np.vstack([X, np.zeros(5)]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("model", [linmod.Ridge(), scaled(linmod.Ridge())])
def test_unix_times(model, dtype):
    times = (X * [1e4, 1, 1, 1, 1] + [1.7e9, 0, 0, 0, 0]).astype(dtype)
    exact = times.astype(float)
    assert_allclose(run(model.fit(exact, VALUES), times)[0], model.predict(exact), rtol=np.finfo(dtype).eps, atol=1e-9)


@pytest.mark.parametrize(("dtype", "code"), [(np.float32, onnx.TensorProto.FLOAT), (float, onnx.TensorProto.DOUBLE)])
def test_interface(dtype, code):
    proto = linmod.to_onnx(linmod.LogisticRegression().fit(X.astype(dtype), TWO))
    assert (proto.ir_version, proto.opset_import[0].version) == (8, 17)
    assert [(value.name, value.type.tensor_type.elem_type) for value in proto.graph.input] == [("X", code)]
    assert [value.name for value in proto.graph.output] == ["prediction", "probabilities"]


def test_errors(monkeypatch):
    model = linmod.Ridge().fit(X, VALUES)
    with pytest.raises(ValueError, match="float32 or float64, not int32"):
        linmod.to_onnx(model, np.int32)
    with pytest.raises(linmod.NotFittedError):
        linmod.to_onnx(linmod.Ridge())
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"linmod\[onnx\]"):
        linmod.to_onnx(model)
