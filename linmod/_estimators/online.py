"""What the stochastic estimators share: `fit`, `partial_fit`, and reading a model while it learns."""

from contextlib import nullcontext
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from linmod import _backend
from linmod._core import threads
from linmod._core.base import Data
from linmod._core.classifier import Sparsifiable
from linmod._core.inputs import as_floats, as_matrix, as_weights, check_finite
from linmod._core.params import BOOL, NONE, RandomState, Verbose, WarmStart, draw_seed, integer, number
from linmod._core.prediction import predict_checked
from linmod._core.progress import progress
from linmod._core.typing import Array, Fitted, Input
from linmod._design.passes import by_row
from linmod._matrix import Matrix
from linmod._solvers.online import LABEL, PACE, POSITIVE_WEIGHT, OnlineModel, Spread, State, T, Units
from linmod._solvers.sgd import (
    Epochs,
    Examples,
    Rule,
    choose_units,
    in_units,
    may_change_units,
    spread_of,
    train,
    units_for,
)
from linmod.exceptions import ConvergenceWarning, _warn


class Task:
    """The targets as the kernel takes them, and for each output its label and the extra weight of that class."""

    def __init__(self, y: Array, weights: Array | None, labels: Array, positive: Array | float = 1.0) -> None:
        self.y, self.weights, self.labels, self.positive = np.ascontiguousarray(y, float), weights, labels, positive
        self.fitted: Fitted = {}
        self.very_sparse = False


class _Online(Sparsifiable):
    """`coef_` and `intercept_` are made from the model's state when they are asked for, and kept until it learns."""

    max_iter: Annotated[int, integer(1)("The most epochs of `fit`.")] = 1000
    tol: Annotated[
        float | None, (NONE | number(0))("An epoch must improve the objective by this to count. None runs all epochs.")
    ] = 1e-3
    shuffle: Annotated[bool, BOOL("Whether each epoch takes the rows in a new random order.")] = True
    verbose: Verbose = 0
    random_state: RandomState = None
    warm_start: WarmStart = False

    _published: ClassVar[tuple[str, str]] = "coef_", "intercept_"

    def _rule(self) -> Rule:
        raise NotImplementedError

    def _task(self, data: Data, classes: Input, partial: bool) -> Task:
        raise NotImplementedError

    def _task_of(self, data: Data, classes: Input, partial: bool) -> Task:
        task = self._task(data, classes, partial)
        task.very_sparse = 50 * data.X.size < data.X.shape[0] * data.X.shape[1]
        return task

    def _bounds(self, data: Data) -> tuple[Any, Any]:
        return -np.inf, np.inf

    def _validation(self, task: Task, examples: Examples, seed: int) -> tuple[Examples, Any]:
        return examples, None

    def _shape(self, coef: Array, intercept: Array) -> tuple[Array, Array]:
        """The published attributes, from outputs x features and the biases. It is its own inverse, up to shape."""
        return coef, intercept

    def __getattr__(self, name: str) -> Any:
        if "_model" not in vars(self) or name not in (*self._published, "t_"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        model = vars(self)["_model"]
        with model.lock:
            if name == "t_":
                return float(model.state.outputs[0, T])
            vars(self).pop("_quick", None)
            for key, value in zip(self._published, self._shape(*model.parameters()), strict=True):
                vars(self).setdefault(key, value)
            return vars(self)[name]

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self).pop("_quick", None)  # it has the old parameters built in
        if name == "t_" and "_model" in vars(self):
            state = vars(self)["_model"].state
            state.outputs[:, T] = value
        else:
            super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        model = vars(self).get("_model")
        with nullcontext() if model is None else model.lock:
            state = {name: value for name, value in vars(self).copy().items() if name not in ("_quick", "_model")}
            return state if model is None else state | {"_online": model.as_data()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if online := vars(self).pop("_online", None):
            classes = len(state["classes_"]) if self._estimator_type == "classifier" else 1
            vars(self)["_model"] = OnlineModel.from_data(online, state["n_features_in_"], classes if classes > 2 else 1)

    def _linear_state(self, features: Array | None = None) -> Fitted:
        """With `features`, that for X as `_compact` cuts it."""
        model = vars(self).get("_model")
        with nullcontext() if model is None else model.lock:
            if model is None or not vars(self).keys().isdisjoint(self._published):
                coef, intercept = self._shape(*(getattr(self, name) for name in self._published))
            else:
                coef, intercept = model.parameters(features)
        coef = self._shape(as_floats(coef, "coef_", keep_single=True), intercept)[0]
        return {"coef_": coef, "intercept_": intercept, "n_features_in_": np.shape(coef)[-1]}

    def _predict_checked(self, X: Matrix, link: str) -> Array:
        model, features = vars(self).get("_model"), None
        with nullcontext() if model is None else model.lock:
            if model and model.units is None and _is_narrow(X) and vars(self).keys().isdisjoint(self._published):
                features, X = _compact(X)
            state = self._linear_state(features)
        return predict_checked(X, state, link)

    def _given(self, values: tuple[Input, ...], names: tuple[str, str], p: int, k: int) -> tuple[Array, Array]:
        """Published or initial attributes, as features x outputs and biases. None means zeros."""

        def checked(value: Input, name: str, shape: tuple[int, ...]) -> Array:
            array = as_floats(value, name)
            if array.shape != shape and (k > 1 or array.shape != shape[1:]):
                raise ValueError(f"Provided {name} does not match dataset: its shape is {array.shape}, not {shape}.")
            check_finite(array, name)
            return array.reshape(shape)

        coef = np.zeros((p, k)) if values[0] is None else checked(values[0], names[0], (k, p)).T.copy()
        return coef, self._shape(coef, np.zeros(k) if values[1] is None else checked(values[1], names[1], (k,)))[1]

    def _fit(self, data: Data, coef_init: Input = None, intercept_init: Input = None, **options: Any) -> Fitted:
        if self.warm_start and self.__sklearn_is_fitted__():
            coef_init = self.coef_ if coef_init is None else coef_init
            intercept_init = getattr(self, self._published[1]) if intercept_init is None else intercept_init
        task = self._task_of(data, None, partial=False)
        if task.weights is not None and not task.weights.any():
            raise ValueError("class_weight and sample_weight leave no row with a non-zero weight.")
        names = "coef_init", self._published[1] + "init"
        model = self._new_model(
            data,
            units_for(data.X, task.weights, self._rule()),
            *self._given((coef_init, intercept_init), names, data.X.shape[1], len(task.labels)),
        )
        epochs = Epochs(self.max_iter, self.tol, getattr(self, "n_iter_no_change", 5), draw_seed(self.random_state))
        model.state, n_iter, stopped = self._train(model.state, model.units, data, task, epochs, validated=True)
        if self.tol is not None and not stopped:
            _warn("Maximum number of iteration reached before convergence. Raise max_iter or tol.", ConvergenceWarning)
        published = dict(zip(self._published, self._shape(*model.parameters()), strict=True))
        return task.fitted | published | {"_model": model, "_quick": None, "n_iter_": n_iter}

    def _new_model(self, data: Data, units: Units | None, coef: Array, bias: Array) -> OnlineModel:
        state = State.of(*(units.inward(coef, bias) if units else (coef, bias)))
        return OnlineModel(state, units, data.X.source.dtype, seed=draw_seed(None) if self.random_state is None else 0)

    def _review(
        self, model: OnlineModel, state: State, data: Data, task: Task
    ) -> tuple[State, Units | None, Spread | None]:
        """Choose a stream's units once it has 16 rows; and if they were changed, again each time it has doubled."""
        fresh, rule = state.outputs[0, T] == 1, self._rule()
        if (
            not (model.spread or fresh)
            or not may_change_units(rule)
            or _is_narrow(data.X)
            or (task.weights is not None and not task.weights.any())
        ):
            return state, model.units, model.spread
        spread = spread_of(data.X, task.weights)
        spread, before = (model.spread.merge(spread), model.spread.count) if model.spread else (spread, 0)
        if spread.count < 16 or spread.count.bit_length() == before.bit_length():
            return state, model.units, spread
        units = choose_units(spread._replace(count=max(spread.count, 1000)), rule, data.X.sparse)
        if units or model.units:
            coef, bias = model.units.outward(*state.parameters()) if model.units else state.parameters()
            state = State.of(*(units.inward(coef, bias) if units else (coef, bias)), state.outputs[0, T])
        return state, units, spread if units else None

    def _terms(self, data: Data, rule: Rule, units: Units | None) -> Array | None:
        """The kernel's table for each feature, unless one rule fits all."""
        lower, upper = self._bounds(data)
        if (
            not units
            and np.isinf(lower).all()
            and np.isinf(upper).all()
            and not (rule.l1 and rule.l1_update != "cumulative")
        ):
            return None
        scale = units.scale if units else np.ones(data.X.shape[1])
        return np.array([1 / scale, 1 / scale**2, lower * scale, upper * scale])

    def _train(
        self, state: State, units: Units | None, data: Data, task: Task, epochs: Epochs, validated: bool
    ) -> tuple[State, int, bool]:
        rule, n = self._rule(), len(task.y)
        rule = rule._replace(
            damping=units.damping if units else 1, batch_size=min(rule.batch_size, n), cautious=not validated
        )
        if rule.classifies and task.very_sparse:
            # Every row moves the intercept, and few move a given weight: at full pace its noise would swamp them.
            rule = rule._replace(bias_pace=0.01)
        X = in_units(data.X, units) if units else by_row(data.X)
        present = np.arange(n) if task.weights is None else np.flatnonzero(task.weights)
        examples, validate = Examples(X, task.y, task.weights, present), None
        if validated:
            examples, validate = self._validation(task, examples, epochs.seed or 0)
        outputs = state.outputs.copy()
        outputs[:, LABEL], outputs[:, POSITIVE_WEIGHT] = task.labels, task.positive
        debts = None if not rule.average else np.zeros_like(state.weights) if state.debts is None else state.debts
        if len(examples.rows) < n:
            check_finite(data.X.source, "X")  # otherwise a NaN is sure to show in the loss
        try:
            with progress(epochs.most, "epoch", self.verbose and validated) as advance:
                epochs = epochs._replace(seed=epochs.seed if self.shuffle else None)
                return train(
                    State(state.weights, debts, outputs),
                    examples,
                    rule,
                    self._terms(data, rule, units),
                    epochs,
                    validate,
                    advance,
                )
        except FloatingPointError as error:
            check_finite(data.X.source, "X")
            raise ValueError(
                f"Floating-point under-/overflow occurred at epoch #{error}: the fit diverged. "
                "Lower eta0, or scale X and y."
            ) from None

    def _partial_fit(
        self, X: Input, y: Input, sample_weight: Input, classes: Input = None, names: Array | None = None
    ) -> Self:
        """With `names`, X is an array whose columns have been checked against them."""
        checked, model = self._checked(), vars(self).get("_model")
        if getattr(self, "early_stopping", False):
            raise ValueError("early_stopping should be False with partial_fit")
        if model is None:
            data = self._checked_data(X, y, sample_weight)
            data = data if names is None else data._replace(names=names)
        elif np.ndim(sample_weight) == 1 and not np.any(sample_weight):
            return self
        else:
            X, names = self._checked_input(X) if names is None else as_matrix(X)[0], vars(self).get("feature_names_in_")
            y, weights = self._targets(y, X.shape[0]), as_weights(sample_weight, X.shape[0])
            data = Data(X, y, weights, names, self.fit_intercept)
        task, rule, p = checked._task_of(data, classes, partial=True), checked._rule(), data.X.shape[1]
        task.fitted |= {"n_features_in_": p} | ({} if data.names is None else {"feature_names_in_": data.names})
        if model is None:
            known = tuple(vars(self).get(name) for name in self._published)
            model = self._new_model(data, None, *self._given(known, self._published, p, len(task.labels)))
        with model.turn, threads.using(checked.n_jobs):
            vars(self).pop("_quick", None)
            state, units, spread = checked._review(model, self._current(model), data, task)
            features, unchanged = None, state is model.state and (state.debts is not None) == bool(rule.average)
            if unchanged and _is_narrow(data.X) and checked._terms(data, rule, units) is None:
                features, compacted = _compact(data.X)
                data, state = data._replace(X=compacted), state.with_spare(features)
            source = model.seed if self.random_state is None else self.random_state
            seed = draw_seed(source) + int(state.outputs[0, T]) - 1 if len(task.y) > 1 else 0
            state = checked._train(state, units, data, task, Epochs(1, None, 1, seed), validated=False)[0]
            with model.lock:
                model.commit(state, features)
                model.units, model.spread = units, spread
                for name in self._published:
                    vars(self).pop(name, None)
                vars(self).update(task.fitted, _model=model, n_iter_=1)
                vars(self)["_fitted_names"] = (*{*vars(self).get("_fitted_names", ()), *task.fitted},)
                if len(task.y) == 1 and not data.X.sparse and data.names is None and units is spread is None:
                    checked._prepare_quick(vars(self), model, data, rule)
        return self

    def _current(self, model: OnlineModel) -> State:
        """The model's state, or a new one if the user has changed `coef_` or the intercept."""
        if vars(self).keys().isdisjoint(self._published) or "_model" not in vars(self):
            return model.state
        shown = self._given(
            tuple(getattr(self, name) for name in self._published), self._published, *model.state.weights.shape
        )
        own = self._given(self._shape(*model.parameters()), self._published, *model.state.weights.shape)
        if all(map(np.array_equal, shown, own)):
            return model.state
        return State.of(*(model.units.inward(*shown) if model.units else shown), model.state.outputs[0, T])

    def _prepare_quick(self, attributes: dict[str, Any], model: OnlineModel, data: Data, rule: Rule) -> None:
        """Let the next single row be learnt in one compiled call. It holds the GIL, so no reader can come between."""
        if getattr(self, "class_weight", None) is None:
            model.state = model.state.part(slice(None), "F")
            model.state.outputs[:, PACE] = 1
            trainer = _backend.sgd.Trainer(rule._replace(batch_size=1), model.state, self._terms(data, rule, None))
            codes = (
                {label: code for code, label in enumerate(attributes["classes_"].tolist())}
                if rule.classifies and not rule.one_class
                else None
            )
            attributes["_quick"] = _backend.sgd.Quick(trainer, model.lock, codes)


def _is_narrow(X: Matrix) -> bool:
    """Whether X is sparse and touches few of its columns."""
    return X.sparse and 4 * X.size < X.shape[1]


def _compact(X: Matrix) -> tuple[Array, Matrix]:
    """The columns that X touches, and X on those and one more, which is empty."""
    check_finite(X.source, "X")  # while its columns have their own numbers
    source = by_row(X).source
    features, indices = np.unique(source.indices[: X.size], return_inverse=True)
    return features, Matrix(
        _backend.sparse.csr_array((source.data[: X.size], indices, source.indptr), (X.shape[0], len(features) + 1))
    )
