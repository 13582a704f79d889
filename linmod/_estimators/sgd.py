"""Stochastic gradient descent, the perceptron and passive-aggressive learning."""

import math
from dataclasses import field
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from linmod._core.base import Data, Declared
from linmod._core.classifier import Classifier, ClassWeight, Labels, class_factors, encode
from linmod._core.inputs import is_dask
from linmod._core.linear import Regressor
from linmod._core.metrics import r2
from linmod._core.params import BOOL, INFINITY, NONE, SHARE, RandomState, integer, number, one_of
from linmod._core.prediction import log_probabilities, predict_rows
from linmod._core.typing import Array, Fitted, Input
from linmod._design.passes import cross
from linmod._estimators.online import Task, _Online
from linmod._estimators.penalised import Alpha, LowerBounds, UpperBounds
from linmod._matrix import Matrix
from linmod._solvers.online import LABEL, State
from linmod._solvers.penalty import make_penalty
from linmod._solvers.sgd import Examples, Rule

_SCHEDULES = "constant", "optimal", "invscaling", "adaptive"
_REGRESSION_LOSSES = "squared_error", "huber", "epsilon_insensitive", "squared_epsilon_insensitive"
_PROBABILITY_LINKS = {"log_loss": "ovr", "modified_huber": "modified_huber"}
Eta0 = Annotated[float, number(0)("The first learning rate, unless that is 'optimal'. For 'pa1' and 'pa2', their C.")]
PowerT = Annotated[float, number()("The 'invscaling' rate is eta0 / t**power_t.")]
Average = Annotated[int, (BOOL | integer(0))("Whether to average the iterates; or from which update to do so.")]
Epsilon = Annotated[float, number(0)("The width of the huber and epsilon-insensitive losses.")]
PenaltyName = Annotated[str | None, (one_of("l2", "l1", "elasticnet") | NONE)("The kind of penalty.")]
Schedule = Annotated[
    str,
    one_of(*_SCHEDULES, "pa1", "pa2")(
        "'optimal' is 1 / (alpha (t + t0)), 'adaptive' falls fivefold at each stall, and 'pa' is passive-aggressive."
    ),
]
Aggressiveness = Annotated[float, number(0, above=True)("The longest step, or for a squared loss its softness.")]


class _Supervised(_Online):
    early_stopping: Annotated[bool, BOOL("Whether to stop by the score on some rows that are set aside.")] = False
    validation_fraction: Annotated[float, SHARE("Their share.")] = 0.1
    n_iter_no_change: Annotated[int, integer(1)("How many epochs in a row may fail to improve.")] = 5

    def fit(
        self, X: Input, y: Input, coef_init: Input = None, intercept_init: Input = None, sample_weight: Input = None
    ) -> Self:
        """Fit the model, from zeros or from the given start."""
        return self._checked_fit(X, y, sample_weight, coef_init=coef_init, intercept_init=intercept_init)

    def _validation(self, task: Task, examples: Examples, seed: int) -> tuple[Examples, Any]:
        """Set aside every so-manyth row of a shuffle that is sorted by class."""
        if not self.early_stopping:
            return examples, None
        rows, classifies = np.random.default_rng(seed).permutation(examples.rows), isinstance(self, Classifier)
        rows = rows[np.argsort(task.y[rows], kind="stable")] if classifies else rows
        count = max(math.ceil(self.validation_fraction * len(rows)), 1 if classifies else 2)
        if count >= len(rows):
            raise ValueError(
                f"validation_fraction={self.validation_fraction} leaves none of n_samples={len(rows)} to train on."
            )
        chosen = ((np.arange(count) + 0.5) * len(rows) / count).astype(int)
        held = np.sort(rows[chosen])
        X, y, weights = (
            Matrix(examples.X.source[held]),
            task.y[held],
            None if task.weights is None else task.weights[held],
        )

        def validate(state: State) -> Array:
            coef, bias = state.parameters()
            scores = np.hstack([cross(X.T, np.ascontiguousarray(column[:, None])) for column in coef.T]) + bias
            if classifies:
                return np.average((scores > 0) == (y[:, None] == state.outputs[:, LABEL]), 0, weights)
            return np.array([r2(y, scores[:, 0], weights)])

        return examples._replace(rows=np.sort(np.delete(rows, chosen))), validate


class _OnlineClassifier(_Supervised, Classifier):
    class_weight: ClassWeight = None

    def partial_fit(self, X: Input, y: Input, classes: Input = None, sample_weight: Input = None) -> Self:
        """Learn from these rows once. The first call needs all the `classes`."""
        quick = self.__dict__.get("_quick")
        if quick and classes is sample_weight is None and quick.learn(X, y):
            return self
        return self._partial_fit(X, y, sample_weight, classes)

    def _task(self, data: Data, classes: Input, partial: bool) -> Task:
        labels = self._known_labels(data, classes) if partial else self._labels(data)
        k, factors = len(labels.classes), class_factors(self.class_weight, labels, data.weights)
        if k > 2:  # one against the rest, in which only the one is weighted
            task = Task(labels.codes, data.weights, np.arange(k), 1.0 if factors is None else factors)
        else:
            weights = (
                data.weights
                if factors is None
                else factors[labels.codes] * (1 if data.weights is None else data.weights)
            )
            task = Task(labels.codes, weights, np.ones(1))
        task.fitted["classes_"] = labels.classes
        return task

    def _known_labels(self, data: Data, classes: Input) -> Labels:
        known = vars(self).get("classes_")
        if self.class_weight == "balanced":
            raise ValueError(
                "class_weight 'balanced' is not supported for partial_fit, which sees only part of y. Give a dict."
            )
        if classes is not None:
            classes = encode(np.asarray(classes).ravel()).classes
            if known is not None and not np.array_equal(classes, known):
                raise ValueError(f"`classes={classes}` is not the same as on last call to partial_fit, was: {known}")
        elif (classes := known) is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if len(classes) < 2:
            raise ValueError(f"The number of classes has to be greater than one; got {len(classes)} class.")
        present, codes = encode(data.y)
        places = {label: i for i, label in enumerate(classes.tolist())}
        mapped = np.array([places.get(label, -1) for label in present.tolist()])[codes]
        if (mapped < 0).any():
            raise ValueError(
                f"y has {data.y[mapped.argmin()]} at row {mapped.argmin()}, which is not one of the classes."
            )
        return Labels(classes, mapped)


class _OnlineRegressor(_Supervised, Regressor):
    _target_dimensions: ClassVar[tuple[int, ...]] = (1,)

    def partial_fit(self, X: Input, y: Input, sample_weight: Input = None) -> Self:
        """Learn from these rows once."""
        quick = self.__dict__.get("_quick")
        if quick and sample_weight is None and quick.learn(X, y):
            return self
        return self._partial_fit(X, y, sample_weight)

    def _task(self, data: Data, classes: Input, partial: bool) -> Task:
        return Task(data.y, data.weights, np.zeros(1))

    def _shape(self, coef: Array, intercept: Array) -> tuple[Array, Array]:
        return coef[0] if isinstance(coef, np.ndarray) and coef.ndim == 2 else coef, intercept


class _Penalised(Declared):
    penalty: PenaltyName = "l2"
    alpha: Alpha = 1e-4
    l1_ratio: Annotated[float | None, (NONE | number(0, 1))("The L1 share of the 'elasticnet' penalty.")] = 0.15

    def _strengths(self) -> dict[str, Any]:
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError("l1_ratio must be set when penalty is 'elasticnet'")
        share = {"l2": 0.0, "l1": 1.0}.get(self.penalty or "", self.l1_ratio or 0.0)
        strength = self.alpha if self.penalty else 0.0
        return {"alpha": self.alpha, "l1": strength * share, "l2": strength * (1 - share)}


def _checked_rule(rule: Rule) -> Rule:
    if rule.schedule == "optimal" and not rule.alpha:
        raise ValueError(
            "alpha must be > 0 since learning_rate is 'optimal'. alpha is used to compute the optimal learning rate."
        )
    if rule.schedule != "optimal" and not rule.eta0:
        raise ValueError(f"eta0 must be > 0 since learning_rate is {rule.schedule!r}.")
    needed = "hinge" if rule.classifies else "epsilon_insensitive"
    if rule.schedule in ("pa1", "pa2") and (rule.loss != needed or rule.batch_size > 1):
        raise ValueError(f"Learning rate {rule.schedule!r} only works with loss {needed!r}, and batch_size=1.")
    return rule


class _SGD(_Penalised, _Online):
    epsilon: Epsilon = 0.1
    eta0: Eta0 = 0.01
    average: Average = False
    batch_size: Annotated[int, integer(1)("How many rows' gradients are averaged in each update.")] = 1
    l1_update: Annotated[
        str,
        one_of("cumulative", "truncated", "subgradient")("How the L1 penalty is applied. The first two give zeros."),
    ] = "cumulative"
    truncation_period: Annotated[int, integer(1)("For 'truncated': the number of updates between truncations.")] = 1
    truncation_threshold: Annotated[
        float, (number(0) | INFINITY)("For 'truncated': a coefficient larger than this is not shrunk.")
    ] = math.inf
    lower_bounds: LowerBounds = None
    upper_bounds: UpperBounds = None

    def _bounds(self, data: Data) -> tuple[Any, Any]:
        return make_penalty(data.X.shape[1], data.names, None, self.lower_bounds, self.upper_bounds, False, False)[1:3]

    def _rule(self) -> Rule:
        own, truncated = vars(self), self.l1_update == "truncated"
        rule = Rule(
            own["loss"], own["learning_rate"], self.eta0, epsilon=self.epsilon, power_t=own["power_t"],
            average=int(self.average), intercept=self.fit_intercept, classifies=isinstance(self, Classifier),
            batch_size=self.batch_size, l1_update=self.l1_update, period=self.truncation_period,
            threshold=self.truncation_threshold if truncated else math.inf, **self._strengths(),
        )  # fmt: skip
        return _checked_rule(rule)


class SGDClassifier(_SGD, _OnlineClassifier):
    """A linear classifier fitted by stochastic gradient descent, each class against the rest.

    Minimises ``mean(loss) + alpha * (l1_ratio * |w|₁ + (1 - l1_ratio) * |w|² / 2)``.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (1, n_features) for two classes, and otherwise (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,)
    n_iter_ : int
        The most epochs that a class took.
    t_ : float
        One more than the number of updates.
    """

    loss: Annotated[
        str,
        one_of("hinge", "log_loss", "modified_huber", "squared_hinge", "perceptron", *_REGRESSION_LOSSES)("The loss."),
    ] = field(default="hinge", kw_only=False)
    learning_rate: Schedule = "optimal"
    power_t: PowerT = 0.5

    def _links(self) -> tuple[str, str | None]:
        return "class", _PROBABILITY_LINKS.get(self.loss)

    def _chances(self, X: Input) -> Array:
        return self._predict(X, _PROBABILITY_LINKS[self.loss])

    def _log_chances(self, X: Input) -> Array:
        if is_dask(X):
            return self._lazily("predict_log_proba", X)
        if self.loss == "log_loss":
            return log_probabilities(self.decision_function(X), one_vs_rest=True)
        with np.errstate(divide="ignore"):
            return np.log(self._chances(X))

    def _if_probabilistic(self, method: Any) -> Any:
        if self.loss not in _PROBABILITY_LINKS:
            raise AttributeError(f"probability estimates are not available for loss={self.loss!r}")
        return method

    @property
    def predict_log_proba(self) -> Any:
        """Return the logarithm of each class's probability. Only the log_loss and modified_huber losses have it."""
        return self._if_probabilistic(self._log_chances)

    @property
    def predict_proba(self) -> Any:
        """Return each class's probability. Only the log_loss and modified_huber losses have it."""
        return self._if_probabilistic(self._chances)

    _chances.__name__, _log_chances.__name__ = "predict_proba", "predict_log_proba"  # scikit-learn's scorers read these


class SGDRegressor(_SGD, _OnlineRegressor):
    """Linear regression by stochastic gradient descent.

    The objective and attributes are those of `SGDClassifier`, but `coef_` has shape (n_features,).
    """

    loss: Annotated[str, one_of(*_REGRESSION_LOSSES)("The loss.")] = field(default="squared_error", kw_only=False)
    learning_rate: Schedule = "invscaling"
    power_t: PowerT = 0.25


class Perceptron(_Penalised, _OnlineClassifier):
    """`SGDClassifier` with the perceptron loss and a constant rate: it learns only from its mistakes."""

    penalty: PenaltyName = None
    eta0: Annotated[float, number(0, above=True)("The learning rate.")] = 1.0
    random_state: RandomState = 0

    def _rule(self) -> Rule:
        return Rule(
            "perceptron", "constant", self.eta0, intercept=self.fit_intercept, classifies=True, **self._strengths()
        )


class PassiveAggressiveClassifier(_OnlineClassifier):
    """Takes the shortest step that gives each row a margin of 1 (Crammer and others, 2006).

    It is `SGDClassifier` with no penalty and the learning rate "pa1", or for the squared hinge "pa2".
    """

    C: Aggressiveness = 1.0
    loss: Annotated[str, one_of("hinge", "squared_hinge")("PA-I or PA-II.")] = "hinge"
    average: Average = False

    def _rule(self) -> Rule:
        schedule = "pa1" if self.loss == "hinge" else "pa2"
        return Rule("hinge", schedule, self.C, average=int(self.average), intercept=self.fit_intercept, classifies=True)


class PassiveAggressiveRegressor(_OnlineRegressor):
    """Takes the shortest step that predicts each row to within `epsilon` (Crammer and others, 2006).

    The attributes are those of `SGDRegressor`.
    """

    C: Aggressiveness = 1.0
    loss: Annotated[str, one_of(*_REGRESSION_LOSSES[2:])("PA-I or PA-II.")] = "epsilon_insensitive"
    epsilon: Epsilon = 0.1
    average: Average = False

    def _rule(self) -> Rule:
        schedule, average = "pa1" if self.loss == "epsilon_insensitive" else "pa2", int(self.average)
        return Rule(
            "epsilon_insensitive", schedule, self.C, epsilon=self.epsilon, average=average, intercept=self.fit_intercept
        )


class SGDOneClassSVM(_Online):
    """A linear one-class SVM for finding outliers, by stochastic gradient descent.

    Minimises ``mean(max(0, offset - X w)) + nu * (|w|² / 2 - offset)``.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
    offset_ : ndarray of shape (1,)
    n_iter_, t_
        As in `SGDClassifier`.
    """

    nu: Annotated[float, number(0, 1, above=True)("About the share of rows that will count as outliers.")] = field(
        default=0.5, kw_only=False
    )
    learning_rate: Annotated[str, one_of(*_SCHEDULES)("As in `SGDClassifier`.")] = "optimal"
    eta0: Eta0 = 0.01
    power_t: PowerT = 0.5
    average: Average = False

    _estimator_type: ClassVar[str] = "outlier_detector"
    _published: ClassVar[tuple[str, str]] = "coef_", "offset_"

    def fit(
        self, X: Input, y: Input = None, coef_init: Input = None, offset_init: Input = None, sample_weight: Input = None
    ) -> Self:
        """Fit the model, from zeros or from the given start."""
        return self._checked_fit(X, y, sample_weight, coef_init=coef_init, intercept_init=offset_init)

    def partial_fit(self, X: Input, y: Input = None, sample_weight: Input = None) -> Self:
        """Learn from these rows once."""
        return self._partial_fit(X, y, sample_weight)

    def _targets(self, y: Input, n_samples: int) -> Array:
        return np.ones(n_samples)

    def _task(self, data: Data, classes: Input, partial: bool) -> Task:
        return Task(data.y, data.weights, np.ones(1))

    def _rule(self) -> Rule:
        rule = Rule(
            "hinge", self.learning_rate, self.eta0, self.nu, 0, self.nu, power_t=self.power_t, average=int(self.average)
        )
        return _checked_rule(rule._replace(intercept=self.fit_intercept, classifies=True, one_class=True))

    def _shape(self, coef: Array, intercept: Array) -> tuple[Array, Array]:
        return coef[0] if isinstance(coef, np.ndarray) and coef.ndim == 2 else coef, 1 - intercept

    def _links(self) -> tuple[str, str | None]:
        return "inlier", None

    def _linear_state(self, features: Array | None = None) -> Fitted:
        state = super()._linear_state(features)
        return state | {"intercept_": state["intercept_"] - 1}

    def decision_function(self, X: Input) -> Array:
        """Return X w - offset, which is negative for outliers."""
        own = self.__dict__.copy()
        own["intercept_"] = np.negative(own["offset_"]) if "offset_" in own else None
        return self._predict(X, "decision") if (scores := predict_rows(own, X, "decision")) is None else scores

    def score_samples(self, X: Input) -> Array:
        """Return X w."""
        return self.decision_function(X) + self.offset_

    def predict(self, X: Input) -> Array:
        """Return -1 for outliers, and 1 for the others."""
        return np.where(self.decision_function(X) >= 0, 1, -1)

    def fit_predict(self, X: Input, y: Input = None, **params: Any) -> Array:
        """`fit`, then `predict`."""
        return self.fit(X, **params).predict(X)
