"""What scikit-learn's tools ask of an estimator. It is imported only inside the methods that they call."""

import copy
import html
import inspect
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

_NOT_METADATA = {"self", "X", "y", "check_input", "copy_X"}


class SklearnProtocol:
    _defaults: ClassVar[dict[str, Any]] = {}
    _estimator_type: ClassVar[str | None] = None
    _accepts_sparse: ClassVar[bool] = True

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters by name; with `deep`, also those of an estimator among them."""
        params = {name: getattr(self, name) for name in sorted(self._defaults)}
        if deep and hasattr(inner := params.get("estimator"), "get_params"):
            params |= {f"estimator__{name}": value for name, value in inner.get_params().items()}  # type: ignore[union-attr]
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. They are checked at the next `fit`."""
        for name in {name.partition("__")[0] for name in params} - self._defaults.keys():
            raise ValueError(
                f"Invalid parameter {name!r} for estimator {self}. Valid parameters are: {sorted(self._defaults)}."
            )
        for key in sorted(params):  # an estimator comes before its own parameters
            name, _, inner = key.partition("__")
            if inner:
                getattr(self, name).set_params(**{inner: params[key]})
            else:
                setattr(self, name, params[key])
        return self

    def __repr__(self) -> str:
        with np.printoptions(threshold=10):
            shown = {name: repr(value) for name, value in self.get_params(deep=False).items()}
        changed = (f"{name}={text}" for name, text in shown.items() if text != repr(self._defaults[name]))
        return f"{type(self).__name__}({', '.join(changed)})"

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"

    def __sklearn_is_fitted__(self) -> bool:
        return "n_features_in_" in vars(self) or "coef_" in vars(self)

    def __sklearn_clone__(self) -> Self:
        params = self.get_params(deep=False).items()
        other = type(self)(**{name: getattr(v, "__sklearn_clone__", partial(copy.deepcopy, v))() for name, v in params})
        vars(other).update({name: copy.deepcopy(v) for name, v in vars(self).items() if name.endswith("_config")})
        if "_skl_callbacks" in vars(self):  # shared, as scikit-learn's own clones share them
            vars(other)["_skl_callbacks"] = vars(self)["_skl_callbacks"]
        return other

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags

        return Tags(
            estimator_type=self._estimator_type,
            target_tags=TargetTags(required=self._estimator_type in ("classifier", "regressor")),
            input_tags=InputTags(sparse=self._accepts_sparse),
        )

    def _metadata(self, method: str) -> dict[str, Any]:
        """The method's metadata arguments, each with what was requested for it."""
        parameters = inspect.signature(getattr(self, method)).parameters.values() if hasattr(self, method) else ()
        names = [p.name for p in parameters if p.name not in _NOT_METADATA and p.kind != p.VAR_KEYWORD]
        return dict.fromkeys(names) | vars(self).get("_request_config", {}).get(method, {})

    def get_metadata_routing(self) -> Any:
        """Return the metadata that this estimator asks scikit-learn's routers for."""
        from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

        request = MetadataRequest(owner=type(self).__name__)
        for method in ("fit", "partial_fit", "predict", "score"):
            for name, alias in self._metadata(method).items():
                getattr(request, method).add_request(param=name, alias=alias)
        if hasattr(splitter := getattr(self, "cv", None), "get_metadata_routing"):
            for name, alias in get_routing_for_object(splitter).split.requests.items():
                request.fit.add_request(param=name, alias=alias)
        return request

    def _request(self, method: str, requests: dict[str, Any]) -> Self:
        from sklearn.utils.metadata_routing import UNCHANGED

        known = self._metadata(method)
        if unknown := requests.keys() - known.keys():
            raise TypeError(f"{type(self).__name__}.{method} takes {sorted(known)}, not {sorted(unknown)}.")
        known.update({name: alias for name, alias in requests.items() if alias != UNCHANGED})
        self._request_config = {**vars(self).get("_request_config", {}), method: known}
        return self

    def set_fit_request(self, **requests: bool | str | None) -> Self:
        """Say which metadata scikit-learn's routers should pass to `fit`."""
        return self._request("fit", requests)

    def set_partial_fit_request(self, **requests: bool | str | None) -> Self:
        """Say which metadata scikit-learn's routers should pass to `partial_fit`."""
        return self._request("partial_fit", requests)

    def set_predict_request(self, **requests: bool | str | None) -> Self:
        """Say which metadata scikit-learn's routers should pass to `predict`."""
        return self._request("predict", requests)

    def set_score_request(self, **requests: bool | str | None) -> Self:
        """Say which metadata scikit-learn's routers should pass to `score`."""
        return self._request("score", requests)
