"""The kernels built for this processor, and SciPy, each imported on first use.

Prediction needs no kernel that calls BLAS, so it never pays for importing SciPy.
"""

import os
from importlib import import_module
from typing import Any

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

_KERNELS = (
    "products",
    "grams",
    "layouts",
    "screen",
    "lars",
    "polynomial",
    "losses",
    "sag",
    "subsets",
    "rows",
    "sweeper",
)
_MODULES = {name: f"linmod._{name}_{LEVEL}" for name in _KERNELS} | {
    "cd": f"linmod._cd_fast_{LEVEL}",
    "glm": f"linmod._glm_fast_{LEVEL}",
    "sgd": f"linmod._sgd_fast_{LEVEL}",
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
