"""A scorer as a graph of standard ONNX operators. The ONNX-ML ones have no float64 kernels."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from linmod._core.typing import Array
from linmod._scorer import Scorer, freeze


def to_onnx(model: Any, dtype: DTypeLike | None = None) -> Any:
    """Return an `onnx.ModelProto` (opset 17) that predicts as the model does.

    Its input is "X", of shape (n_samples, n_features). Its outputs are "prediction" and, if the model has them,
    "probabilities". Labels are int64 (booleans too, as 0 and 1), float64 or strings.

    A graph cannot raise an error, so it marks each row that has NaN, infinity or a negative exposure, and leaves the
    others alone. That row's floating outputs are NaN. Its label is the first of -1, -2, ... or of "", "?", "??", ...
    that the model never predicts. The metadata holds this label as "invalid_label".

    Parameters
    ----------
    model : estimator, Pipeline or Scorer
        Anything that `freeze` takes.
    dtype : float32 or float64, optional
        Of X, and of the predicted values and probabilities. The default is that of the coefficients. Sums are always
        in float64, but a float32 X has only 7 digits: too few for Unix times.
    """
    try:
        import onnx
    except ModuleNotFoundError as error:
        raise ImportError('to_onnx needs the onnx package: pip install "linmod[onnx]".') from error

    scorer = freeze(model)
    dtype = np.dtype(scorer.coef_.dtype if dtype is None else dtype)
    if dtype not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {dtype}.")
    helper, op, code = onnx.helper, _Graph(onnx), onnx.helper.np_dtype_to_tensor_dtype
    X = op("Cast", "X", to=onnx.TensorProto.DOUBLE)
    scores, flaw = _scores(op, scorer, X)
    outputs, metadata = [], {}

    def output(name: str, value: str, kind: np.dtype, shape: tuple[int, ...]) -> None:
        op.nodes.append(helper.make_node("Cast", [value], [name], to=code(kind)))
        outputs.append(helper.make_tensor_value_info(name, code(kind), ["n_samples", *shape]))

    if scorer.link in ("identity", "log"):
        prediction, kind = op("Add", _values(op, scorer, X, scores), flaw), dtype
    else:
        labels = _labels(scorer)
        index = op("Where", op("IsNaN", flaw), len(labels) - 1, _choices(op, scorer, scores))
        prediction, kind = op("Gather", labels, index), labels.dtype
        metadata["invalid_label"] = str(labels[-1])
    shape = () if scorer.link == "class" else scorer.coef_.shape[:-1]
    output("prediction", prediction if shape else op("Squeeze", prediction, [1]), kind, shape)
    if scorer.probability_link:
        chances = op("Add", _probabilities(op, scorer, scores), flaw)
        output("probabilities", chances, dtype, (max(len(scorer.intercept_), 2),))

    inputs = [helper.make_tensor_value_info("X", code(dtype), ["n_samples", scorer.n_features_in_])]
    graph = helper.make_graph(op.nodes, "linear model", inputs, outputs, op.constants)
    proto = helper.make_model(graph, producer_name="linmod", ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    helper.set_model_props(proto, metadata)
    return proto


class _Graph:
    """A call adds an operator and returns the name of its result. Operands that are not names become constants."""

    def __init__(self, onnx: Any) -> None:
        self.onnx = onnx
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in operands]
        result = f"{operator}_{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(operator, names, [result], **attributes))
        return result

    def _constant(self, value: Any) -> str:
        name, value = f"constant_{len(self.constants)}", np.asarray(value)
        value = value.astype(np.int64) if value.dtype.kind == "i" else value  # NumPy 1 has int32 on Windows
        self.constants.append(self.onnx.numpy_helper.from_array(value, name))
        return name


def _scores(op: _Graph, scorer: Scorer, X: str) -> tuple[str, str]:
    """The scores, and a column that is 0 where they are finite and NaN elsewhere."""
    W, intercept = np.atleast_2d(scorer.coef_).T.astype(float), scorer.intercept_
    if scorer.exposure_column is not None:
        W[scorer.exposure_column] = 0
    if scorer.link == "class" and len(intercept) == 1:  # a score for each class, so that two are no special case
        signs = [0 if scorer.probability_link == "softmax" else -1, 1]
        W, intercept = W * signs, intercept * signs
    scores = op("Gemm", X, W, intercept)
    return scores, op("ReduceSum", op("Sub", scores, scores), [1])


def _values(op: _Graph, scorer: Scorer, X: str, scores: str) -> str:
    values = op("Exp", scores) if scorer.link == "log" else scores
    if scorer.exposure_column is None:
        return values
    exposure = op("Gather", X, [scorer.exposure_column], axis=1)
    return op("Where", op("Less", exposure, 0.0), np.nan, op("Mul", values, exposure))


def _choices(op: _Graph, scorer: Scorer, scores: str) -> str:
    """Indices into `_labels`."""
    if scorer.link == "class":
        return op("ArgMax", scores, axis=1)
    return op("Where", op("Greater" if scorer.link == "labels" else "GreaterOrEqual", scores, 0.0), 1, 0)


def _labels(scorer: Scorer) -> Array:
    """What the model can predict, and then the label of an invalid row."""
    classes = np.asarray({"labels": [0, 1], "inlier": [-1, 1]}.get(scorer.link, scorer.classes_))
    known = classes.tolist()
    kind = (np.array(known) if classes.dtype == object else classes).dtype.kind
    spare = range(len(known) + 1)
    if kind in "biu":
        return np.array([*known, next(~i for i in spare if ~i not in known)], np.int64)
    if kind == "U":
        return np.array([*known, next("?" * i for i in spare if "?" * i not in known)], object)
    if kind == "f":
        return np.array([*known, np.nan], float)
    raise TypeError(f"ONNX labels must be numbers, booleans or strings, not {classes[0]!r}.")


def _probabilities(op: _Graph, scorer: Scorer, scores: str) -> str:
    if scorer.probability_link == "modified_huber":
        weights = op("Add", op("Clip", scores, -1.0, 1.0), 1.0)
        weights = op("Where", op("Greater", op("ReduceSum", weights, [1]), 0.0), weights, 1.0)
        return op("Div", weights, op("ReduceSum", weights, [1]))
    if scorer.probability_link == "ovr":  # by the logistic function's logarithm, which cannot underflow
        tail = op("Exp", op("Neg", op("Abs", scores)))
        scores = op("Sub", op("Min", scores, 0.0), op("Log", op("Add", tail, 1.0)))
    return op("Softmax", scores, axis=1)
