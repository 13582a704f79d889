"""Logistic regression."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import field
from functools import partial
from itertools import product
from numbers import Integral
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np

from linmod import _backend
from linmod._core import callbacks
from linmod._core.base import Data
from linmod._core.classifier import Classifier, ClassWeight, Labels, Sparsifiable, with_class_weights
from linmod._core.inputs import as_weights, is_dask
from linmod._core.metrics import Scoring, comparable, make_scorer
from linmod._core.params import (
    ARRAY,
    BOOL,
    FOLDS,
    INFINITY,
    NONE,
    RandomState,
    WarmStart,
    as_sequence,
    draw_seed,
    integer,
    number,
    one_of,
)
from linmod._core.prediction import log_probabilities, predict_rows
from linmod._core.progress import map_with_progress
from linmod._core.selection import CvRule, choose
from linmod._core.splits import make_folds
from linmod._core.threads import parallel, serial_blas, threads_for
from linmod._core.typing import Array, Fitted, Input
from linmod._estimators.generalized import Plan, _Generalized, parameter_attributes
from linmod._matrix import Matrix
from linmod._solvers.glm import SOLVERS, Fitter, Guide, design_for
from linmod._solvers.losses import Loss
from linmod._solvers.objective import Limits, Objective, Result, Status
from linmod.exceptions import _warn

_POSITIVE = number(0, above=True) | INFINITY
PenaltyName = Annotated[
    str | None,
    (one_of("auto", "l2", "l1", "elasticnet") | NONE)("The kind of penalty, or None. 'auto' follows the L1 ratio."),
]
_BINARY = Loss("logistic")


class _Logistic(_Generalized, Sparsifiable, Classifier):
    solver: Annotated[
        str,
        one_of(*SOLVERS, "sag", "saga", "liblinear")(
            "The method. 'auto' picks a Newton method, and takes any penalty. 'liblinear' is that library's objective."
        ),
    ] = "auto"
    penalty: PenaltyName = "auto"
    multi_class: Annotated[
        str, one_of("auto", "multinomial", "ovr")("'ovr' fits each class against the rest. 'auto' is multinomial.")
    ] = "auto"
    class_weight: ClassWeight = None
    intercept_scaling: Annotated[
        float, number(0, above=True)("For 'liblinear', whose intercept is a penalised column of this value.")
    ] = 1
    dual: Annotated[bool, BOOL("For 'liblinear'. Its dual has the same optimum, which is found the same way.")] = False
    random_state: RandomState = None

    _unbounded: ClassVar[str] = (
        "a class has no weight, or the classes are separable by unpenalised columns, which need a penalty"
    )

    def _limits(self) -> Limits:
        return Limits(
            self.tol, self.max_iter, draw_seed(self.random_state) if self.solver in ("sag", "saga") else 0, self.verbose
        )

    def _l1_ratios(self, ratios: Array | None, name: str) -> Array:
        """Reconcile `penalty` with the L1 ratios, which are None if not given."""
        implied = {"l2": 0.0, "l1": 1.0}.get(self.penalty or "")
        if ratios is None and self.penalty == "elasticnet":
            raise ValueError(f"penalty='elasticnet' needs {name}.")
        if ratios is not None and implied is not None and (ratios != implied).any():
            raise ValueError(f"penalty={self.penalty!r} contradicts {name}={getattr(self, name)}. Give only one.")
        return np.array([implied or 0.0]) if ratios is None else ratios

    def _one_vs_rest(self, classes: int) -> bool:
        if self.solver == "liblinear" and self.multi_class == "multinomial":
            raise ValueError("Solver liblinear does not support a multinomial backend.")
        if self.dual and self.solver != "liblinear":
            raise ValueError(f"Solver {self.solver} supports only dual=False, got dual=True.")
        return classes > 2 and (self.multi_class == "ovr" or self.solver == "liblinear")

    def _plan(self, data: Data, l1_ratio: float, labels: Labels | None = None) -> Plan:
        labels = labels or self._labels(data)
        X, k, penalty, intercept = data.X, len(labels.classes), self._penalty(data), self.fit_intercept
        if self.solver == "liblinear" and intercept:
            X, penalty, intercept = _with_constant(X, self.intercept_scaling), penalty.with_column(X.shape[1]), False
        weights = with_class_weights(self.class_weight, labels, data.weights)
        design = design_for(X, weights, intercept, l1_ratio > 0 and self.solver != "saga")
        if one_vs_rest := self._one_vs_rest(k):
            targets, loss = [labels.codes == c for c in range(k)], _BINARY
        else:
            targets, loss = [labels.codes], Loss("softmax", outputs=k) if k > 2 else _BINARY
        objectives = [Objective(design, y.astype(float), loss, penalty, intercept) for y in targets]
        return Plan(data, objectives, 1.0, [], {"classes_": labels.classes, "_ovr": one_vs_rest})

    def _attributes(self, plan: Plan, results: Sequence[Result]) -> Fitted:
        theta, p = results[0].point.theta, plan.data.X.shape[1]
        if len(results) > 1:
            theta = np.hstack([result.point.theta for result in results])
        if len(theta) > p + 1:  # liblinear's intercept is a column
            theta = np.vstack([theta[:-2], theta[-2] * self.intercept_scaling])
        fitted = parameter_attributes(plan.data, plan.objectives[0].design.centre[:p], theta, False)
        if plan.objectives[0].loss.outputs > 1:  # of the intercepts that give these probabilities, those that sum to 0
            fitted["intercept_"] -= fitted["intercept_"].mean()
        fitted.update(plan.fitted)
        return fitted

    def predict_log_proba(self, X: Input) -> Array:
        """Return the logarithm of each class's probability. It is finite however small that is."""
        if is_dask(X):
            return self._lazily("predict_log_proba", X)
        return log_probabilities(self.decision_function(X), vars(self).get("_ovr", False))

    def predict_proba(self, X: Input) -> Array:
        """Return each class's probability, in the order of `classes_`."""
        link = "ovr" if (state := self.__dict__).get("_ovr") else "softmax"
        return self._predict(X, link) if (chances := predict_rows(state, X, link)) is None else chances

    def _links(self) -> tuple[str, str | None]:
        return "class", "ovr" if vars(self).get("_ovr") else "softmax"


def _with_constant(X: Matrix, value: float) -> Matrix:
    column = np.full((X.shape[0], 1), value, X.source.dtype)
    if not X.sparse:
        return Matrix(np.hstack([X.source, column]))
    return Matrix(_backend.sparse.hstack([X.source, type(X.source)(column)], X.source.format))


def _either(name: str, value: Any, default: Any, inverse_name: str, inverse: Any) -> Any:
    """The strength of the penalty, which may be given as such or as its inverse."""
    if inverse is None:
        return value
    given = np.shape(value) != () or value != default
    if given and (np.shape(value) != np.shape(inverse) or not np.allclose(value, inverse, rtol=1e-9, atol=0)):
        raise ValueError(f"{name}={value} contradicts {inverse_name}, which must be its inverse. Give only one.")
    return inverse


class LogisticRegression(_Logistic):
    """Logistic regression, binary or multinomial.

    Minimises ``sum(log loss) + alpha * (l1_ratio * |w|₁ + (1 - l1_ratio) * |w|² / 2)``, where the sum is weighted and
    ``alpha = 1 / C``.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (1, n_features) for two classes, and otherwise (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,)
    n_iter_ : ndarray of shape (1,), or (n_classes,) for one-vs-rest
    solver_ : str
        The method that was used.
    """

    penalty: PenaltyName = field(default="auto", kw_only=False)
    alpha: Annotated[float, number(0)("The strength of the penalty.")] = 1.0
    C: Annotated[float | None, (NONE | _POSITIVE)("1 / alpha, for those who prefer it.")] = None
    l1_ratio: Annotated[
        float | None, (NONE | number(0, 1))("The L1 share of the penalty: 1 is the lasso, and 0 is ridge.")
    ] = 0.0
    warm_start: WarmStart = False

    def fit(self, X: Input, y: Input, sample_weight: Input = None, **params: Any) -> Self:
        """Fit the model. `params` are routed to callbacks."""
        if "_skl_callbacks" in self.__dict__:
            return callbacks.fit_watched(self, X, y, sample_weight, params)
        if params:
            raise TypeError(f"fit passes {sorted(params)} on to callbacks, but none are set.")
        return self._checked_fit(X, y, sample_weight)

    def set_callbacks(self, *listeners: Any) -> Self:
        """Attach callbacks of scikit-learn 1.10 or later. Only solver="lbfgs" tells them of each iteration."""
        if listeners and self.solver != "lbfgs":
            _warn(f"With solver={self.solver!r}, callbacks hear only of a fit's start and end. Use 'lbfgs' for more.")
        return self._set_callbacks(listeners)

    def _set_callbacks(self, listeners: Any) -> Self:
        """scikit-learn's meta-estimators pass theirs on by this name."""
        callbacks.attach(self, tuple(listeners))
        return self

    def get_metadata_routing(self) -> Any:
        """Return the metadata that this estimator and its callbacks ask scikit-learn's routers for."""
        own = super().get_metadata_routing()
        return callbacks.with_routing(self, own) if "_skl_callbacks" in vars(self) else own

    def _alpha(self) -> float:
        alpha = _either("alpha", self.alpha, 1.0, f"C={self.C}", None if self.C is None else 1 / self.C)
        if self.penalty is None and alpha not in (0, 1):
            raise ValueError("penalty=None contradicts the alpha or C that is given.")
        return alpha if self.penalty else 0.0

    def _l1_share(self) -> float:
        given = self.l1_ratio or (self.l1_ratio == 0 and self.penalty == "elasticnet")
        return float(self._l1_ratios(np.array([self.l1_ratio], float) if given else None, "l1_ratio")[0])

    def _settings_for(self, alpha: float) -> dict[str, Any]:
        return {"alpha": alpha, "C": None}

    def _fit(self, data: Data, watch: callbacks.Watcher | None = None, **options: Any) -> Fitted:
        alpha, l1_ratio = self._alpha(), self._l1_share()
        with serial_blas(data.X.size):
            plan = self._plan(data, l1_ratio)
            if watch and len(plan.objectives) == 1:
                plan = plan._replace(watch=lambda result: watch(lambda: self._attributes(plan, [result])))
            results, fitted = next(self._follow(plan, np.array([alpha], float), l1_ratio))
        self._report([result.status for result in results])
        fitted["n_iter_"] = np.array([result.status.n_iter for result in results], np.int32)
        return fitted | self._attributes(plan, results)


class _Solved(NamedTuple):
    """The model at one alpha. The lists have an entry for each binary or multinomial solve."""

    fitted: Fitted
    statuses: list[Status]
    guides: list[Guide]


class LogisticRegressionCV(_Logistic):
    """`LogisticRegression`, with the alpha and L1 ratio that score best in cross-validation.

    Attributes
    ----------
    alpha_, C_, l1_ratio_ : float
        The chosen values.
    alpha_min_, alpha_1se_ : float
        What each `cv_rule` would choose, at the best L1 ratio.
    alphas_, Cs_, l1_ratios_ : ndarray
        The values that were tried.
    scores_, n_iter_ : ndarray of shape (n_folds, n_l1_ratios, n_alphas)
    coefs_paths_ : ndarray of shape (n_folds, n_l1_ratios, n_alphas, 1 or n_classes, n_features + fit_intercept)
    classes_, coef_, intercept_, solver_
        As in `LogisticRegression`.
    """

    alphas: Annotated[Any, (integer(1) | ARRAY)("The strengths of penalty, or how many to take from 1e4 to 1e-4.")] = 10
    Cs: Annotated[Any, (NONE | integer(1) | ARRAY)("Their inverses, or their number, for those who prefer it.")] = None
    l1_ratios: Annotated[Any, (NONE | ARRAY)("The L1 shares of the penalty to choose from.")] = (0.0,)
    cv: Annotated[Any, FOLDS("The folds. A number keeps the classes' shares in each; None gives 5.")] = None
    scoring: Scoring = None
    cv_rule: CvRule = "min"
    use_legacy_attributes: Annotated[
        bool, BOOL("Whether to shape the attributes as scikit-learn did up to 1.9, with dicts by class.")
    ] = False
    refit: Annotated[bool, BOOL("Whether to refit on all rows. Otherwise the folds' best models are averaged.")] = True

    def fit(self, X: Input, y: Input, sample_weight: Input = None, **params: Any) -> Self:
        """Choose the penalty, by accuracy unless `scoring` is set. `params`, such as `groups`, go to the splitter."""
        return self._checked_fit(X, y, sample_weight, **params)

    def _grid(self) -> tuple[Array, Array]:
        inverse = self.Cs
        if ARRAY.accepts(inverse):
            if not all(map(_POSITIVE.accepts, np.ravel(inverse).tolist())):
                raise ValueError(f"Cs must all be positive, not {inverse}.")
            inverse = 1 / np.asarray(inverse, float)
        alphas = _either("alphas", self.alphas, 10, f"Cs={self.Cs}", inverse)
        if self.penalty is None:
            raise ValueError("penalty=None leaves LogisticRegressionCV nothing to choose. Use LogisticRegression.")
        given = self.l1_ratios is not None and (np.any(self.l1_ratios) or self.penalty == "elasticnet")
        ratios = self._l1_ratios(as_sequence(self.l1_ratios, "l1_ratios", 1) if given else None, "l1_ratios")
        return np.logspace(4, -4, int(alphas)) if isinstance(alphas, Integral) else as_sequence(
            alphas, "alphas"
        ), ratios

    def _fit(self, data: Data, **params: Any) -> Fitted:
        (alphas, ratios), labels = self._grid(), self._labels(data)
        folds, order = make_folds(self.cv, data, stratify=True, **params), np.argsort(-alphas, kind="stable")
        scorer, shape = make_scorer(self.scoring or "accuracy"), (len(folds), len(ratios), len(alphas))
        scores, n_iter, (n, p) = np.empty(shape), np.empty(shape, np.int32), data.X.shape
        paths = np.empty((*shape, len(labels.classes) if len(labels.classes) > 2 else 1, p + 1), data.X.source.dtype)
        reports: list[Status] = []

        def solve(rows: Data, ratio: float, guides: list[list[Guide]] | None) -> Iterator[_Solved]:
            plan = self._plan(rows, ratio, labels)
            fitters, threads = self._fitters(plan), threads_for(data.X.size * len(plan.objectives))
            for i, (l1, l2) in enumerate(plan.strengths(alphas[order], ratio)):
                for fitter, guide in zip(fitters, guides[i] if guides else (), strict=False):
                    fitter.learn_from(guide)
                results = parallel(partial(Fitter.fit, l1=l1, l2=l2), fitters, threads)
                fitted = self._attributes(plan, results) | {"solver_": self._method(fitters[0])}
                learnt = [] if guides else [fitter.guide() for fitter in fitters]
                yield _Solved(fitted, [result.status for result in results], learnt)

        def validate(job: tuple[int, int]) -> None:
            fold, ratio = folds[job[0]], job[1]
            train, test = data._replace(weights=fold.train_weights(data.weights, n)), fold.test_data(data)
            path = list(solve(train, ratios[ratio], [whole.guides for whole in wholes[ratio]]))
            for i, solved in enumerate(path[place] for place in order.argsort()):
                scores[job][i] = scorer(self._with(solved.fitted), *test)
                n_iter[job][i] = max(status.n_iter for status in solved.statuses)
                paths[job][i] = np.column_stack([solved.fitted["coef_"], solved.fitted["intercept_"]])
                reports.extend(solved.statuses)

        with serial_blas(data.X.size):
            # The path on all rows is the refit, and gives each fold a start and a Hessian that are nearly right.
            wholes = [list(solve(data, ratio, None)) for ratio in ratios]
            jobs = list(product(range(len(folds)), range(len(ratios))))
            map_with_progress(validate, jobs, data.X.size * scores.size, "fold", self.verbose)
        choice = choose(-scores.transpose(1, 2, 0), alphas)
        ratio, best = np.array([choice.ratio]), np.array([choice.by(self.cv_rule)])
        if not self.refit and self.cv_rule == "min":  # each fold has its own best
            ratio, best = np.divmod(comparable(scores).reshape(len(folds), -1).argmax(1), len(alphas))
        fitted, statuses, _ = wholes[ratio[0]][order.argsort()[best[0]]]
        if self.refit:
            reports += statuses
        else:
            average = paths[np.arange(len(folds)), ratio, best].mean(0)
            fitted.update(coef_=average[:, :-1].copy(), intercept_=average[:, -1].copy())
        self._report(reports)
        fitted.update(choice.attributes(alphas, self.cv_rule))
        with np.errstate(divide="ignore"):
            fitted.update(alpha_=float(alphas[best].mean()), C_=float(1 / alphas[best].mean()), Cs_=1 / alphas)
        fitted.update(alphas_=alphas, l1_ratios_=ratios, l1_ratio_=float(ratios[ratio].mean()))
        fitted.update(scores_=scores, n_iter_=n_iter, coefs_paths_=paths[..., : p + self.fit_intercept])
        return fitted | self._by_class(fitted) if self.use_legacy_attributes else fitted

    def _by_class(self, fitted: Fitted) -> Fitted:
        def turned(values: Array) -> Array:
            """To folds x alphas x L1 ratios; or without the last, if none were given."""
            return values[:, 0] if self.l1_ratios is None else values.swapaxes(1, 2)

        labels = fitted["classes_"][-len(fitted["coef_"]) :].tolist()
        return {name: np.full(len(labels), fitted[name]) for name in ("C_", "l1_ratio_")} | {
            "scores_": dict.fromkeys(labels, turned(fitted["scores_"])),
            "coefs_paths_": {label: turned(fitted["coefs_paths_"][:, :, :, c]) for c, label in enumerate(labels)},
            "n_iter_": turned(fitted["n_iter_"])[None],
        }

    def score(self, X: Input, y: Input, sample_weight: Input = None) -> float:
        """Return the score that `scoring` names, by default the accuracy."""
        if self.scoring is None:
            return super().score(X, y, sample_weight)
        plain = copy.copy(self)
        plain.scoring = None  # a scorer may call `score` itself
        return make_scorer(self.scoring)(plain, X, np.asarray(y), as_weights(sample_weight, len(y)))
