"""Imports go one way."""

import ast
from pathlib import Path

import linmod

LAYERS = ["_design", "_solvers", "_estimators"]


def test_no_module_imports_a_higher_layer():
    root = Path(linmod.__file__).parent
    for path in root.glob("_*/*.py"):
        # The core predicts through the design's passes.
        highest = LAYERS.index(path.parent.name) if path.parent.name in LAYERS else 0
        for node in ast.parse(path.read_text("utf-8")).body:
            if isinstance(node, ast.ImportFrom) and (package := f"{node.module}.".split(".")[1]) in LAYERS:
                assert LAYERS.index(package) <= highest, f"{path.name} imports {node.module}"
