"""What logistic regression and the other generalized linear models share."""

from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, ClassVar, NamedTuple

import numpy as np

from linmod._core.base import Data
from linmod._core.inputs import as_floats, check_finite
from linmod._core.linear import LinearModel, linear_attributes
from linmod._core.params import Verbose, integer, number, one_of
from linmod._core.threads import parallel, threads_for
from linmod._core.typing import Array, Fitted
from linmod._design.design import Design
from linmod._estimators.penalised import _PerColumnPenalty
from linmod._solvers.glm import SOLVERS, Fitter
from linmod._solvers.objective import Limits, Objective, Result, Status
from linmod.exceptions import ConvergenceWarning, _warn


class Plan(NamedTuple):
    """What an estimator minimises on some data: one objective, or for one-vs-rest one for each class."""

    data: Data
    objectives: list[Objective]
    strength: float  # of the penalty at alpha = 1, beside a sum over the rows
    fixed: list[int]  # the columns whose coefficient is 1
    fitted: Fitted  # the attributes that no alpha changes
    watch: Callable[[Result], bool] | None = None  # as in `Limits`

    def strengths(self, alphas: Array, l1_ratio: float) -> list[tuple[float, float]]:
        return [(self.strength * alpha * l1_ratio, self.strength * alpha * (1 - l1_ratio)) for alpha in alphas.tolist()]


class _Generalized(_PerColumnPenalty, LinearModel):
    solver: Annotated[str, one_of(*SOLVERS)("The method. 'auto' picks a Newton method, and takes any penalty.")] = (
        "auto"
    )
    max_iter: Annotated[int, integer(0)("The most iterations of the solver.")] = 100
    tol: Annotated[float, number(0)("Stop when a step would gain less than tol² of the objective.")] = 1e-4
    verbose: Verbose = 0

    _unbounded: ClassVar[str]  # what it means for this model that the optimum is at infinity

    def _limits(self) -> Limits:
        return Limits(self.tol, self.max_iter)

    def _plan(self, data: Data, l1_ratio: float) -> Plan:
        raise NotImplementedError

    def _fitters(self, plan: Plan) -> list[Fitter]:
        """One for each objective, which starts from the last fit if `warm_start` is set."""
        solver, limits = "auto" if self.solver == "liblinear" else self.solver, self._limits()
        limits = limits._replace(watch=plan.watch) if plan.watch else limits
        fitters = [Fitter(objective, solver, limits) for objective in plan.objectives]
        design, outputs = plan.objectives[0].design, len(fitters) * plan.objectives[0].loss.outputs
        widened = len(design.centre) > plan.data.X.shape[1]
        if not widened and (previous := previous_parameters(self, design, outputs)) is not None:
            previous[-1] -= design.centre[plan.fixed] @ previous[plan.fixed]
            for fitter, theta in zip(fitters, np.hsplit(previous, len(fitters)), strict=True):
                fitter.start_at(theta)
        return fitters

    def _method(self, fitter: Fitter) -> str:
        return "liblinear" if self.solver == "liblinear" else fitter.method

    def _attributes(self, plan: Plan, results: Sequence[Result]) -> Fitted:
        raise NotImplementedError

    def _follow(self, plan: Plan, alphas: Array, l1_ratio: float) -> Iterator[tuple[Sequence[Result], Fitted]]:
        """At each alpha, the result for each objective, and the attributes that those do not give."""
        fitters, strengths = self._fitters(plan), plan.strengths(alphas, l1_ratio)
        paths, threads = [fitter.follow(strengths) for fitter in fitters], threads_for(plan.data.X.size * len(fitters))
        for _ in strengths:
            results = parallel(next, paths, threads) if len(paths) > 1 else [next(paths[0])]
            yield results, {"solver_": self._method(fitters[0])}

    def _report(self, statuses: list[Status]) -> None:
        name = type(self).__name__
        if short := [status for status in statuses if not status.converged and not status.diverging]:
            advice = "Raise max_iter." if short[0].n_iter >= self.max_iter else "Its line search found no better point."
            _warn(f"{name} failed to converge after {short[0].n_iter} iterations. {advice}", ConvergenceWarning)
        elif any(status.diverging for status in statuses):
            _warn(
                f"{name} has no finite optimum: {self._unbounded}. The coefficients stopped growing where the loss "
                "stopped falling.",
                ConvergenceWarning,
            )
        if self.verbose:
            print(f"{name}: {sum(status.n_iter for status in statuses)} iterations in {len(statuses)} solves")


def parameter_attributes(data: Data, centre: Array, theta: Array, flat: bool) -> Fitted:
    """`coef_` and `intercept_` from the solver's parameters."""
    shaped = Data(data.X, theta[0] if flat else theta, None, None, True)  # y's dimensions decide the intercept's
    return linear_attributes(shaped, theta[:-1].T, centre, theta[-1].copy(), flat)


def previous_parameters(model: LinearModel, design: Design, outputs: int) -> Array | None:
    """The fitted model as parameters on this design, for a warm start."""
    if not getattr(model, "warm_start", False) or not hasattr(model, "coef_"):
        return None
    coef = np.atleast_2d(as_floats(model.coef_, "coef_"))
    if coef.shape != (shape := (outputs, len(design.centre))):
        raise ValueError(f"A warm start needs coef_ of shape {shape}, but it has {coef.shape}.")
    check_finite(coef, "coef_")
    return np.vstack([coef.T, model.intercept_ + coef @ design.centre])
