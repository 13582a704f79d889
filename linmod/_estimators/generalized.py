"""What logistic regression and the other generalized linear models share."""

from typing import Annotated, Any

import numpy as np

from linmod._core.base import Data
from linmod._core.inputs import as_floats, check_finite
from linmod._core.linear import LinearModel, linear_attributes
from linmod._core.params import MaxIter, Verbose, number, one_of
from linmod._core.typing import Array, Fitted
from linmod._design.design import Design
from linmod._estimators.penalised import _PerColumnPenalty
from linmod._solvers.glm import SOLVERS
from linmod._solvers.objective import Limits, Status
from linmod.exceptions import ConvergenceWarning, _warn


class _Generalized(_PerColumnPenalty, LinearModel):
    solver: Annotated[str, one_of(*SOLVERS)("The method. 'auto' picks a Newton method, and takes any penalty.")] = (
        "auto"
    )
    max_iter: MaxIter = 100
    tol: Annotated[float, number(0)("Stop when a step would gain less than tol² of the objective.")] = 1e-4
    verbose: Verbose = 0

    def _limits(self) -> Limits:
        return Limits(self.tol, self.max_iter)

    def _report(self, statuses: list[Status], unbounded: str) -> None:
        """`unbounded` says what it means for this model that the optimum is at infinity."""
        name = type(self).__name__
        if short := [status for status in statuses if not status.converged and not status.diverging]:
            advice = "Raise max_iter." if short[0].n_iter >= self.max_iter else "Its line search found no better point."
            _warn(f"{name} failed to converge after {short[0].n_iter} iterations. {advice}", ConvergenceWarning)
        elif any(status.diverging for status in statuses):
            _warn(
                f"{name} has no finite optimum: {unbounded}. The coefficients stopped growing where the loss stopped "
                "falling.",
                ConvergenceWarning,
            )
        if self.verbose:
            print(f"{name}: {sum(status.n_iter for status in statuses)} iterations in {len(statuses)} solves")


def parameter_attributes(data: Data, centre: Array, theta: Array, flat: bool) -> Fitted:
    """`coef_` and `intercept_` from the solver's parameters."""
    shaped: Any = data._replace(y=np.empty((0,) if flat else (0, 0)), centred=True)
    return linear_attributes(shaped, theta[:-1].T, centre, theta[-1], flat)


def previous_parameters(model: LinearModel, design: Design, outputs: int) -> Array | None:
    """The fitted model as parameters on this design, for a warm start."""
    if not getattr(model, "warm_start", False) or not hasattr(model, "coef_"):
        return None
    coef = np.atleast_2d(as_floats(model.coef_, "coef_"))
    if coef.shape != (shape := (outputs, len(design.centre))):
        raise ValueError(f"A warm start needs coef_ of shape {shape}, but it has {coef.shape}.")
    check_finite(coef, "coef_")
    return np.vstack([coef.T, model.intercept_ + coef @ design.centre])
