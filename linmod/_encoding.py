"""Models as JSON plus arrays, and back. docs/model-file.md is the specification."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

import linmod
from linmod import _backend
from linmod._core.inputs import as_matrix, is_sparse
from linmod._core.typing import Array

PLAIN_KINDS = "biufUSMm"  # of the dtypes that are stored as bytes
_BIT_GENERATORS = "MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"
_ATTRIBUTE = re.compile(
    r"[A-Za-z]\w*_|link|probability_link|exposure_column"
    r"|_(online|ovr|multilabel|exposed|family|terms|fitted_names|request_config|sklearn_output_config)"
)


def _public_class(name: str) -> Any:
    kind = getattr(linmod, name) if name in linmod.__all__ else None
    return kind if isinstance(kind, type) and (hasattr(kind, "_defaults") or name == "Scorer") else None


def encode_model(model: Any, store: Callable[[Array], str], path: str = "") -> dict[str, Any]:
    """`store` keeps an array, and returns its name."""
    if _public_class(name := type(model).__name__) is not type(model):
        raise TypeError(
            f"Cannot store {path.rstrip('.') or 'the model'}: {type(model).__module__}.{name} is not plain data, "
            "nor one of linmod's classes. Set it to None, or save linmod.freeze(model)."
        )
    parts: dict[str, Any] = {"class": name, "parameters": {}, "attributes": {}}
    for key, value in model.__getstate__().items():
        part = "parameters" if key in getattr(model, "_defaults", ()) else "attributes"
        if part == "attributes" and not _ATTRIBUTE.fullmatch(key):
            raise TypeError(f"Cannot store {path}{key}: an attribute of your own needs a name that ends in '_'.")
        parts[part][key] = _encode(value, store, path + key)
    return parts


def _encode(value: Any, store: Callable[[Array], str], path: str) -> Any:
    def each(values: Any) -> list[Any]:
        return [_encode(item, store, path) for item in values]

    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float:
        return value if math.isfinite(value) else {"float": repr(value)}
    if isinstance(value, list | range):
        return each(value)
    if isinstance(value, tuple):
        return {"path" if type(value).__name__ == "PenaltyPath" else "tuple": each(value)}
    if isinstance(value, dict):
        return {"dict": [each(item) for item in value.items()]}
    if isinstance(value, np.random.RandomState):
        return {"random_state": _encode(value.get_state(legacy=False), store, path)}
    if isinstance(value, np.random.Generator):
        return {"generator": _encode(value.bit_generator.state, store, path)}
    if is_sparse(value):
        return {"csr": each(((value := value.tocsr()).data, value.indices, value.indptr, value.shape))}
    if hasattr(value, "to_dict") and all(isinstance(key, str) for key in getattr(value, "index", [0])):
        return _encode(value.to_dict(), store, path)  # a series that is labelled by column name
    if hasattr(value, "__array__"):
        if (array := np.asarray(value)).dtype.kind in PLAIN_KINDS:
            return {"scalar" if isinstance(value, np.generic) else "array": store(array)}
        if array.ndim == 1 and array.dtype.kind in "OT":
            return {"objects": each(array)}
    return {"model": encode_model(value, store, path + ".")}


def decode_model(parts: dict[str, Any], fetch: Callable[[str], Array]) -> Any:
    """Only linmod's public classes are made, and only their data is set."""
    if (kind := _public_class(parts["class"])) is None:
        raise ValueError(f"it holds a {parts['class']!r}, which is not one of this version's models")
    strays = [name for name in parts["parameters"] if name not in getattr(kind, "_defaults", ())]
    if strays := strays + [name for name in parts["attributes"] if not _ATTRIBUTE.fullmatch(name)]:
        raise ValueError(f"this version's {kind.__name__} has no {strays[0]!r}")
    state = {name: _decode(value, fetch) for name, value in (parts["parameters"] | parts["attributes"]).items()}
    model = object.__new__(kind)
    model.__setstate__(state)
    return model


def _decode(value: Any, fetch: Callable[[str], Array]) -> Any:
    if isinstance(value, list):
        return [_decode(item, fetch) for item in value]
    if not isinstance(value, dict):
        return value
    [(tag, content)] = value.items()
    match tag:
        case "model":
            return decode_model(content, fetch)
        case "array":
            return fetch(content)
        case "scalar":
            return fetch(content).reshape(())[()]
        case "float":
            return float(content)
        case "tuple":
            return tuple(_decode(content, fetch))
        case "path":
            return linmod.PenaltyPath(*_decode(content, fetch))
        case "dict":
            return dict(_decode(content, fetch))
        case "objects":
            return np.fromiter(_decode(content, fetch), object)
        case "csr":
            *arrays, shape = _decode(content, fetch)
            as_matrix(matrix := _backend.sparse.csr_matrix(tuple(arrays), shape), "coef_")  # checks its indices
            return matrix
        case "random_state" | "generator":
            return _generator(tag, _decode(content, fetch))
    raise ValueError(f"it has a value of the unknown type {tag!r}")


def _generator(tag: str, state: dict[str, Any]) -> Any:
    # NumPy indexes its buffers by these positions without checking them.
    positions = state["state"].get("pos", 0) in range(625) and state.get("buffer_pos", 0) in range(5)
    if state["bit_generator"] not in _BIT_GENERATORS or not positions:
        raise ValueError("it has the state of an unknown random generator")
    bits = getattr(np.random, state["bit_generator"])()
    if tag == "generator":
        bits.state = state
        return np.random.Generator(bits)
    (generator := np.random.RandomState(bits)).set_state(state)
    return generator
