"""scikit-learn 1.10's callbacks, through the interface that it gives to estimators of other libraries."""

from collections.abc import Callable
from typing import Any

from linmod._core.typing import Fitted, Input

Watcher = Callable[[Callable[[], Fitted]], bool]  # hears of each iteration's attributes, and says whether to stop


def _host(**attributes: Any) -> Any:
    """The mixin is borrowed and not inherited, so that importing linmod does not import scikit-learn."""
    from sklearn.callback import CallbackSupportMixin

    if not hasattr(CallbackSupportMixin, "_get_manual_callback_params"):
        raise ImportError("Callbacks need scikit-learn 1.10 or later.")
    vars(host := CallbackSupportMixin()).update(attributes)
    return host


def attach(estimator: Any, callbacks: tuple[Any, ...]) -> None:
    vars(estimator).pop("_skl_callbacks", None)
    vars(estimator).update(vars(_host().set_callbacks(*callbacks)))


def with_routing(estimator: Any, own: Any) -> Any:
    from sklearn.utils.metadata_routing import MetadataRouter

    return _host(**vars(estimator))._add_callback_routing(MetadataRouter(owner=estimator).add_self_request(own))


def fit_watched(estimator: Any, X: Input, y: Input, sample_weight: Input, params: dict[str, Any]) -> Any:
    """Fit as one task, with a subtask for each iteration that the solver reports."""
    import sklearn
    from sklearn.callback import CallbackSupportMixin, with_callbacks
    from sklearn.utils.metadata_routing import process_routing

    if sklearn.get_config()["enable_metadata_routing"]:
        routed = process_routing(
            estimator, "fit", **params, **({} if sample_weight is None else {"sample_weight": sample_weight})
        ).callback
    elif params:
        raise TypeError(f"{sorted(params)} can reach a callback only with scikit-learn's metadata routing enabled.")
    else:
        routed = _host(**vars(estimator))._get_manual_callback_params(sample_weight)

    def signal(task: Any, hook: str, fitted: Any) -> Any:
        arguments = {"X": X, "y": y, "metadata": routed[hook], "reconstruction_attributes": fitted}
        return getattr(task, f"call_{hook}")(estimator=estimator, **arguments)

    def fit(estimator: Any) -> Any:
        root = CallbackSupportMixin._init_callback_context(estimator, max_subtasks=max(estimator.max_iter, 1) + 1)
        signal(root, "on_fit_task_begin", None)
        tasks = [signal(root.subcontext(task_name="iter"), "on_fit_task_begin", None)]

        def watch(fitted: Callable[[], Fitted]) -> bool:
            if not (stop := signal(tasks.pop(), "on_fit_task_end", fitted)):
                tasks.append(signal(root.subcontext(task_name="iter"), "on_fit_task_begin", fitted))
            return stop

        estimator._checked_fit(X, y, sample_weight, watch=watch)
        for task in tasks:  # the iteration that was not needed
            task.call_on_fit_task_end(estimator=estimator)
        signal(root, "on_fit_task_end", {})
        return estimator

    return with_callbacks(fit)(estimator)
