"""The kernels built for this processor, and SciPy, each imported on first use.

Prediction needs no kernel that calls BLAS, so it never pays for importing SciPy.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

try:
    from linmod._cpu import levels
except ModuleNotFoundError as error:
    raise ImportError(
        "This is linmod's source folder, which holds no compiled kernels. Run Python from another folder "
        "(`pytest` in place of `python -m pytest`), or make the editable install of CONTRIBUTING.md."
    ) from error

LEVEL = os.environ.get("LINMOD_CPU_LEVEL") or levels()[-1]
if LEVEL not in levels():
    raise ImportError(f"LINMOD_CPU_LEVEL must be one of {levels()} on this processor, not {LEVEL!r}.")

if TYPE_CHECKING:
    from linmod import (  # noqa: F401
        _cd_fast as cd,
        _glm_fast as glm,
        _grams as grams,
        _lars as lars,
        _layouts as layouts,
        _losses as losses,
        _polynomial as polynomial,
        _products as products,
        _qr as qr,
        _rows as rows,
        _sag as sag,
        _screen as screen,
        _sgd_fast as sgd,
        _subsets as subsets,
        _sweeper as sweeper,
    )

_KERNELS = "cd_fast glm_fast grams lars layouts losses polynomial products rows sag screen sgd_fast subsets sweeper"
_MODULES = {name.removesuffix("_fast"): f"linmod._{name}_{LEVEL}" for name in _KERNELS.split()} | {
    "qr": "linmod._qr",
    "linalg": "scipy.linalg",
    "optimize": "scipy.optimize",
    "sparse": "scipy.sparse",
    "sparse_linalg": "scipy.sparse.linalg",
    "special": "scipy.special",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(name)
    module = globals()[name] = import_module(_MODULES[name])
    return module
